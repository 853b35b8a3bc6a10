package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const shopModule = `kind: io.statefun.endpoints.v2/http
spec: {functions: shop/*, urlPathTemplate: "${SHOP}", retry: {initialBackoff: 20ms}}
---
kind: io.statefun.endpoints.v2/http
spec: {functions: shop/stock, urlPathTemplate: "${SHOP}", history: {all: true}}
---
kind: io.statefun.agent.v1/agent
spec:
  function: shop/review
  actions:
    - {function: shop/read, listensTo: [io.statefun.types/string]}
    - {function: shop/judge, listensTo: [shop/Opinion]}
`

type order struct {
	Item   string `json:"item"`
	Total  int    `json:"total"`
	Status string `json:"status,omitempty"`
}

var (
	orders    = statefun.JSON[order]("shop/Order")
	opinions  = statefun.JSON[string]("shop/Opinion")
	lastOrder = statefun.NewState("order", orders)
	card      = statefun.NewState("card", statefun.String)
	sold      = statefun.NewState("sold", statefun.Int64)
)

func TestShopInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareShop(t)
	app.Config.Environment = append(app.Config.Environment, "STATEFUN_ADMIN_TOKEN=administrator")
	play(t, "shop", app.Start(t).URL, controls)
}

// prepareShop makes the application for the scenes about history, search and streams.
//
//	customer takes an order: it calls stock, charges its card in a step, waits for the signal "packed", and tells mail
//	stock    replies with how many it has sold. Its history has every message
//	mail     writes to the playground's egress, and has no history
//	review   is an agent. Its second task fails for good on "spam", and waits for the signal "verdict" on "unsure"
//	chat     publishes its message. On "ask" a step first reports the words that the test gives it, until "fail" or "finish"
func prepareShop(t *testing.T) (*workertest.App, *http.ServeMux) {
	t.Helper()
	words := make(chan string)
	var specs []statefun.StatefulFunctionSpec
	for name, function := range map[string]statefun.StatefulFunctionPointer{
		"customer": customer, "stock": stock, "mail": mail, "read": readReview, "judge": judgeReview, "chat": chat(words),
	} {
		specs = append(specs, statefun.StatefulFunctionSpec{
			FunctionType: statefun.TypeNameFrom("shop/" + name), States: []statefun.ValueSpec{lastOrder.Spec(), card.Spec(), sold.Spec()}, Function: function,
		})
	}
	functions, err := statefun.Register(specs...)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(functions.AsHandler())
	t.Cleanup(server.Close)

	app := workertest.Prepare(t)
	app.Config.Modules = append(app.Config.Modules, harness.Module(t, strings.ReplaceAll(shopModule, "${SHOP}", server.URL)))
	controls := http.NewServeMux()
	controls.HandleFunc("POST /chat/{word}", func(_ http.ResponseWriter, r *http.Request) {
		select {
		case words <- r.PathValue("word"):
		case <-r.Context().Done():
		}
	})
	return app, controls
}

func inShop(name, id string) statefun.Address {
	return statefun.Address{FunctionType: statefun.TypeNameFrom("shop/" + name), Id: id}
}

func customer(ctx statefun.Context, message statefun.Message) error {
	placed, err := orders.Read(message)
	if err != nil {
		return statefun.Terminal(err)
	}
	mark := func(status string) {
		placed.Status = status
		lastOrder.Set(ctx, placed)
		statefun.Publish(ctx, statefun.StringType, "Your order is "+status)
	}
	mark("unpaid")
	if _, err := statefun.Call(ctx, statefun.Int64.To(inShop("stock", placed.Item), 1), statefun.Int64).Await(ctx); err != nil {
		return err
	}
	number, _ := card.Get(ctx)
	if strings.HasSuffix(number, "0069") {
		return statefun.Terminal(fmt.Errorf("the card %s has expired", number))
	}
	if _, err := statefun.Step(ctx, "charge", placed.Total, func(context.Context, string) (string, error) { return "receipt 7", nil }); err != nil {
		return err
	}
	mark("paid")
	if _, err := statefun.Select(ctx, statefun.Signal(ctx, "packed", statefun.String), statefun.After(ctx, 48*time.Hour)); err != nil {
		return err
	}
	mark("shipped")
	ctx.Send(statefun.String.To(inShop("mail", ctx.Self().Id), "It is on its way"))
	ctx.SendAfter(72*time.Hour, statefun.String.To(inShop("mail", ctx.Self().Id), "How was it?"))
	return nil
}

func stock(ctx statefun.Context, message statefun.Message) error {
	count, _ := sold.Get(ctx)
	count += message.AsInt64()
	sold.Set(ctx, count)
	if ctx.Caller() != nil {
		statefun.Reply(ctx, statefun.Int64, count)
	}
	return nil
}

func mail(ctx statefun.Context, message statefun.Message) error {
	ctx.SendEgress(statefun.GenericEgressBuilder{
		Target:    statefun.TypeNameFrom("io.statefun.playground/egress"),
		ValueType: statefun.MakeJsonType(statefun.TypeNameFrom("io.statefun.playground/EgressRecord")),
		Value:     map[string]string{"topic": "news", "payload": message.AsString()},
	})
	return nil
}

func readReview(ctx statefun.Context, message statefun.Message) error {
	_, err := statefun.Step(ctx, "translate", nil, func(context.Context, string) (bool, error) { return true, nil })
	statefun.Emit(ctx, opinions, message.AsString())
	return err
}

func judgeReview(ctx statefun.Context, message statefun.Message) error {
	opinion, err := opinions.Read(message)
	switch opinion {
	case "spam":
		return statefun.Terminal(errors.New("this is spam"))
	case "unsure":
		_, err = statefun.Signal(ctx, "verdict", statefun.String).Await(ctx)
	}
	return err
}

func chat(words <-chan string) statefun.StatefulFunctionPointer {
	answer := func(ctx context.Context, _ string) (string, error) {
		for {
			select {
			case <-ctx.Done():
				return "", ctx.Err()
			case word := <-words:
				switch word {
				case "fail":
					return "", errors.New("the model is busy")
				case "finish":
					return "Hello there", nil
				}
				statefun.Progress(ctx, statefun.StringType, word)
			}
		}
	}
	return func(ctx statefun.Context, message statefun.Message) (err error) {
		text := message.AsString()
		if text == "ask" {
			text, err = statefun.Step(ctx, "answer", nil, answer)
		}
		statefun.Publish(ctx, statefun.StringType, text)
		return err
	}
}
