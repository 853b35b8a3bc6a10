package client_test

import (
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

func TestAnEditNamesTheValueThatWasRead(t *testing.T) {
	t.Parallel()
	worker, ctx, a := connect(t, workertest.Start(t).URL), t.Context(), address("echo", "a")
	_, none, err := worker.Value(ctx, a, "count")
	refusal(t, err, 404)
	refusal(t, worker.PutValue(ctx, a, "count", protocol.LongValue(1), client.IfMatch(none)), 400)
	if err := worker.PutValue(ctx, a, "count", protocol.LongValue(1), client.IfAbsent()); err != nil {
		t.Fatal(err)
	}
	refusal(t, worker.PutValue(ctx, a, "count", protocol.LongValue(2), client.IfAbsent()), 412)
	value, etag, err := worker.Value(ctx, a, "count")
	if text, _ := value.Text(); err != nil || text != "1" {
		t.Fatalf("read %q: %v", text, err)
	}
	if err := worker.PutValue(ctx, a, "count", protocol.LongValue(2), client.IfMatch(etag)); err != nil {
		t.Fatal(err)
	}
	refusal(t, worker.DeleteValue(ctx, a, "count", client.IfMatch(etag)), 412)
}

func TestTheZeroNameClearsNoDeadLetter(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	worker := connect(t, w.URL)
	w.Do(t, "POST /v1/call/test/doomed/a", "").Want(502)
	if _, err := worker.DeleteDeadLetters(t.Context(), protocol.TypeName{}); err == nil {
		t.Error("the zero name was taken for a deletion")
	}
	if _, err := worker.RetryDeadLetters(t.Context(), protocol.TypeName{}); err == nil {
		t.Error("the zero name was taken for a retry")
	}
	if deleted, err := worker.DeleteAllDeadLetters(t.Context()); deleted != 1 || err != nil {
		t.Errorf("deleted %d: %v", deleted, err)
	}
}
