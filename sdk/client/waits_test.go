package client_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

func TestSignalQueryWaitingAndCancel(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithWaits(t).Start(t)
	c, ctx, text := connect(t, w.URL), t.Context(), protocol.StringValue
	order := protocol.Address{Type: protocol.TypeName{Namespace: "wait", Name: "order"}, ID: "a/b"}
	succeeds := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	wantText := func(want string) func(protocol.Value, error) {
		return func(reply protocol.Value, err error) {
			t.Helper()
			if got, _ := reply.Text(); got != want || err != nil {
				t.Fatalf("got %q, %v, want %q", got, err, want)
			}
		}
	}
	for _, name := range []string{"..", "a/b?%"} {
		succeeds(c.Signal(ctx, order, name, text("for "+name)))
		wantText("for " + name)(c.Call(ctx, order, text(name)))
	}
	refusal(t, c.Signal(ctx, order, "", text("x")), http.StatusBadRequest)

	succeeds(c.Send(ctx, order, text("paid")))
	w.Await(t, "/v1/status", `"waiting":1`)
	wantText("waiting")(c.Query(ctx, order, text("status")))
	_, err := c.Query(ctx, order, text("paid"))
	refusal(t, err, http.StatusConflict)
	waiting := collect(t, c.Waiting(ctx, order.Type))
	if len(waiting) != 1 || waiting[0].Address != order.Path() || len(collect(t, c.Waiting(ctx, address("echo", "").Type))) > 0 {
		t.Fatalf("listed %+v", waiting)
	}
	refusal(t, c.Cancel(ctx, order, client.IfMatch("other")), http.StatusPreconditionFailed)
	succeeds(c.Cancel(ctx, order, client.IfMatch(waiting[0].Message)))
	succeeds(c.Signal(ctx, order, "refund", text("")))
	wantText("refunded")(c.Call(ctx, order, text("status")))
}

func TestAQueryIsNeverUncertain(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]http.HandlerFunc{
		"a proxy's error": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"no answer":       func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		server := httptest.NewServer(answer)
		_, err := connect(t, server.URL).Query(t.Context(), address("echo", "a"), protocol.StringValue("x"))
		server.Close()
		refused, _ := errors.AsType[*client.Error](err)
		if _, uncertain := errors.AsType[*client.UncertainError](err); err == nil || uncertain || (refused != nil && refused.Uncertain) {
			t.Errorf("%s: got %#v", name, err)
		}
	}
}
