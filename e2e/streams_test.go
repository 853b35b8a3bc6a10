package e2e

import (
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/protocol"
)

func TestApachesSDKPublishesThroughTheStreamEgress(t *testing.T) {
	onStacks(t, harness.ApacheSDKs, harness.Backends, func(t *testing.T, s stack) {
		app, address := s.start(t), addressOf(functions.Herald, "ada")
		news := []string{"first", "zwölf <b>&</b>", "two\n\nevent: retry\ndata: lines", "last"}
		live := follow(t, app.Worker, address, "")
		app.Send(functions.Herald, "bob", text("for another stream"))
		app.Send(functions.Herald, "ada", text(news[0]))
		first := live.upTo(t, news[0])[0]
		equal(t, "the first event's value", first.Value, protocol.StringValue(news[0]))

		app.Crash()
		for _, item := range news[1:] {
			app.Send(functions.Herald, "ada", text(item))
		}
		equal(t, "the events across a crash", live.upTo(t, "last").published(), news)
		equal(t, "the events after the first", follow(t, app.Worker, address, first.ID).upTo(t, "last").published(), news[1:])
		app.AwaitCounts(harness.Status{})
	})
}
