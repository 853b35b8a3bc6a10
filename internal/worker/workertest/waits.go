package workertest

import (
	"errors"
	"math"
	"net/http/httptest"
	"testing"

	"github.com/statefun-go/statefun/sdk/statefun"
)

const waitsText = `kind: io.statefun.endpoints.v2/http
spec: {functions: wait/*, urlPathTemplate: "${WAITS}"}
---
kind: io.statefun.endpoints.v2/http
spec: {functions: wait/vault, urlPathTemplate: "${WAITS}", private: true}
---
kind: io.statefun.agent.v1/agent
spec:
  function: wait/team
  actions:
    - {function: wait/order, listensTo: [io.statefun.types/string, test/Both]}
    - {function: wait/vault, listensTo: [test/Secret, test/Both]}
---
kind: io.statefun.agent.v1/agent
spec:
  function: wait/guard
  actions: [{function: wait/vault, listensTo: [io.statefun.types/string]}]
---
kind: io.statefun.webhook.v1/ingress
spec: {id: wait/payments, valueType: io.statefun.types/string, targets: [wait/order, wait/vault], key: /order, deduplicateBy: /id, signal: paid}
`

// WithWaits adds functions that wait: wait/order, and wait/vault, which is the same on a private endpoint. Both are actions of
// the agent wait/team, and the second alone of wait/guard. The webhook wait/payments gives both the signal "paid".
//
// They take a string:
//
//	status   replies with the state value "status", or "new"
//	mute     does nothing
//	fail     fails
//	forward  calls wait/vault with "open", and replies with its reply
//
// Any other is the name of a signal to wait for, beside a timer, with the status "waiting". The status then becomes the signal's
// text, which is also the reply. After a cancellation it is "refunding" until the signal "refund", and then "refunded".
func (a *App) WithWaits(t testing.TB) *App {
	t.Helper()
	a.serve(t, "WAITS", order, "wait/order", "wait/vault")
	return a.withModule(t, waitsText)
}

// serve runs a function of the Go SDK under some names, each with the state value "status", and gives modules its URL as a variable.
func (a *App) serve(t testing.TB, variable string, function statefun.StatefulFunctionPointer, names ...string) {
	t.Helper()
	functions := statefun.StatefulFunctionsBuilder()
	for _, name := range names {
		err := functions.WithSpec(statefun.StatefulFunctionSpec{
			FunctionType: statefun.TypeNameFrom(name), States: []statefun.ValueSpec{status.Spec()}, Function: function,
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	server := httptest.NewServer(functions.AsHandler())
	t.Cleanup(server.Close)
	a.Config.Environment = append(a.Config.Environment, variable+"="+server.URL)
}

var status = statefun.NewState("status", statefun.String)

func order(ctx statefun.Context, message statefun.Message) error {
	text, err := statefun.String.Read(message)
	switch {
	case err != nil:
		return statefun.Terminal(err)
	case text == "mute":
		return nil
	case text == "fail":
		return errors.New("out of stock")
	case text == "status":
		if text, _ = status.Get(ctx); text == "" {
			text = "new"
		}
	case text == "forward":
		vault := statefun.Address{FunctionType: statefun.TypeNameFrom("wait/vault"), Id: ctx.Self().Id}
		text, err = statefun.Call(ctx, statefun.String.To(vault, "open"), statefun.String).Await(ctx)
	default:
		text, err = awaitSignal(ctx, text)
		status.Set(ctx, text)
	}
	if ctx.Caller() != nil && err == nil {
		statefun.Reply(ctx, statefun.String, text)
	}
	return err
}

func awaitSignal(ctx statefun.Context, name string) (string, error) {
	status.Set(ctx, "waiting")
	signal := statefun.Signal(ctx, name, statefun.String)
	if _, err := statefun.Select(ctx, signal, statefun.After(ctx, math.MaxInt64)); err == nil {
		return signal.Await(ctx)
	}
	status.Set(ctx, "refunding")
	_, err := statefun.Signal(ctx, "refund", statefun.String).Await(ctx)
	return "refunded", err
}
