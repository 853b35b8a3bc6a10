package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
)

func TestCallers(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		app := s.start(t)
		app.Send(functions.Actor, "ada", script("sent", tell("bob", "direct"), tell("ada", "self"), later(short, "", "eve", "delayed")))
		own := awaitNotes(t, app.Worker, "ada", "sent", "self")
		equal(t, "caller of a message from outside", own[0].Caller, "")
		equal(t, "caller of a message to self", own[1].Caller, "e2e/actor/ada")
		equal(t, "caller of a message", awaitNotes(t, app.Worker, "bob", "direct")[0].Caller, "e2e/actor/ada")
		equal(t, "caller of a delayed message", awaitNotes(t, app.Worker, "eve", "delayed")[0].Caller, "e2e/actor/ada")

		reply := app.Call(functions.Actor, "joe", script("called", functions.Step{Answer: "first"}, functions.Step{Answer: "second"}))
		equal(t, "reply", reply, text("first"))
		if caller := awaitNotes(t, app.Worker, "joe", "called")[0].Caller; !strings.HasPrefix(caller, "io.statefun.runtime/reply/") {
			t.Errorf("the caller of a call is %q, want a reply address", caller)
		}
	})
}

// Apache's Python SDK answers such a call with an empty body.
func TestACallWithNoEffectsSucceeds(t *testing.T) {
	onApachesSDKs(t, func(t *testing.T, s stack) {
		app := s.start(t, "retry: {maxAttempts: 1}")
		app.Send(functions.Expiring, "ada", text("read"))
		app.AwaitCounts(harness.Status{})
		equal(t, "requests, of which the first finds the states", len(app.tap.Batches("ada")), 2)
	})
}

func TestOrderHoldsPerSender(t *testing.T) {
	const count = 40
	onEveryStack(t, func(t *testing.T, s stack) {
		app := s.start(t)
		senders := numbered("sender", 4)
		var outside []string
		for _, note := range numbered("", count) {
			var lines []harness.Line
			for _, sender := range senders {
				lines = append(lines, harness.NewLine(functions.Actor, sender, script(note, tell("target", note+"a"), tell("target", note+"b"))))
			}
			app.SendAll(lines)
			app.Send(functions.Actor, "target", script(note))
			outside = append(outside, note)
		}

		got := map[string][]string{}
		for _, entry := range awaitJournal(t, app.Worker, "target", count+2*count*len(senders)) {
			got[entry.Caller] = append(got[entry.Caller], entry.Note)
		}
		want := map[string][]string{"": outside}
		for _, sender := range senders {
			for _, note := range outside {
				want["e2e/actor/"+sender] = append(want["e2e/actor/"+sender], note+"a", note+"b")
			}
		}
		equal(t, "messages by caller", got, want)
	})
}

// batchesBehindAHeldCall returns how messages that arrive during a call are batched.
func batchesBehindAHeldCall(t *testing.T, app application, notes []string) [][]string {
	t.Helper()
	discoverActor(app.Worker)
	release := app.tap.Hold("ada")
	app.Send(functions.Actor, "ada", script("held"))
	app.tap.AwaitBatch("ada")
	for _, note := range notes {
		app.Send(functions.Actor, "ada", script(note))
	}
	equal(t, "another address's reply", app.Call(functions.Actor, "bob", script("", functions.Step{Answer: "free"})), text("free"))
	equal(t, "calls in flight", batchNotes(t, app.tap, "ada"), [][]string{{"held"}})
	equal(t, "state during the call", len(journal(t, app.Worker, "ada")), 0)
	app.AwaitCounts(harness.Status{Backlog: 1 + len(notes)})

	release()
	awaitNotes(t, app.Worker, "ada", slices.Concat([]string{"held"}, notes)...)
	return batchNotes(t, app.tap, "ada")[1:]
}

func TestBacklogBecomesOneBatch(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		notes := numbered("", 25)
		equal(t, "batches", batchesBehindAHeldCall(t, s.start(t), notes), [][]string{notes})
	})
}

func TestMaxNumBatchRequestsCapsABatch(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		notes := numbered("", 25)
		batches := batchesBehindAHeldCall(t, s.start(t, "maxNumBatchRequests: 10"), notes)
		equal(t, "batches", batches, [][]string{notes[:10], notes[10:20], notes[20:]})
	})
}

func TestCallsAndKeysOutliveACrash(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		app := s.start(t)
		answered := harness.Post("call", functions.Counter, "ada", text("one")).WithKey("answered")
		equal(t, "reply", app.Expect(http.StatusOK, answered).Body, "1")

		release := app.tap.Hold("ada")
		missed := harness.Post("call", functions.Counter, "ada", text("two")).WithKey("missed")
		location := app.Expect(http.StatusGatewayTimeout, missed.With("timeout", "500ms")).Header.Get("Location")
		app.Send(functions.Counter, "ada", text("three")) // Once this is durable, so is the call before it.
		app.Kill()
		release()
		app.Start()

		equal(t, "reply at "+location, app.Expect(http.StatusOK, harness.Get(location)).Body, "2")
		equal(t, "repeat of the missed call", app.Expect(http.StatusOK, missed).Body, "2")
		equal(t, "repeat of the answered call", app.Expect(http.StatusOK, answered).Body, "1")
		reused := harness.Post("call", functions.Counter, "ada", text("other")).WithKey("answered")
		mentions(t, app.Problem(http.StatusUnprocessableEntity, reused), "key")
		equal(t, "next reply", app.Call(functions.Counter, "ada", text("four")), integer(4))
	})
}
