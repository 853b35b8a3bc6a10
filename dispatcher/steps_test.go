package dispatcher_test

import (
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

// stepping takes some steps for the first message, whose results count the steps run so far, and then goes on.
func stepping(runs *atomic.Int64, names func(*exchange) []string, then handler) handler {
	return func(x *exchange) error {
		var results []string
		for _, name := range names(x) {
			result, done := x.step(name, func() string { return strconv.FormatInt(runs.Add(1), 10) })
			if !done {
				return nil
			}
			results = append(results, result)
		}
		x.messages = []string{x.messages[0] + ":" + strings.Join(results, ",")}
		return then(x)
	}
}

func named(names ...string) func(*exchange) []string {
	return func(*exchange) []string { return names }
}

func TestFinishedStepsAreNotRunAgainAfterACrash(t *testing.T) {
	withEachStorage(t, func(_ *testing.T, a *app) {
		var runs atomic.Int64
		a.carts.MaxBatch = 1
		a.carts.run(stepping(&runs, named("reserve", "pay"), slowly(time.Minute, remember)))
		a.open()
		a.send(cart("1"), "a", "b")
		a.crash()
		a.open()
		pass(time.Hour)
		a.wantApplied(cart("1"), "a:1,2", "b:3,4")
		a.wantIdle()
		a.wantPruned()
	})
}

func TestAStepWaitsUntilItsMessageIsDurable(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var runs atomic.Int64
		a.carts.run(slowly(time.Second, forwardTo(farStock)))
		a.stocks.run(stepping(&runs, named("pay"), remember))
		a.open()
		// The second round meets a function that is already known to take steps.
		for round := range int64(2) {
			a.send(nearCart, "a")
			a.logs[0].appends.hold()
			pass(time.Minute)
			want(t, "steps run", runs.Load(), round)
			a.logs[0].appends.release()
			a.flush()
			want(t, "steps run", runs.Load(), round+1)
		}
	})
}

func TestAStepSlowsOnlyItsOwnAddress(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var runs atomic.Int64
		a.carts.run(func(x *exchange) error {
			time.Sleep(time.Second)
			for _, text := range numbered(100) {
				x.send(stock("plain"), text)
			}
			return nil
		})
		a.stocks.run(unless("step", stepping(&runs, named("pay"), remember), remember))
		a.open()
		a.send(stock("stepping"), "step")
		a.wantApplied(stock("stepping"), "step:1")
		a.send(cart("plain"), "go")
		a.logs[0].appends.hold()
		pass(time.Minute)
		want(t, "messages in the one call, which did not wait for the changelog", len(only(t, "calls", a.stocks.runs("plain")).messages), 100)
		a.logs[0].appends.release()
	})
}

func TestEachMessageHasItsOwnOccurrenceWhichARestoreKeepsAndNeverReuses(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(always(errCrashing))
		a.open()
		a.send(cart("1"), "kept")
		saved := []*reader{a.savepoint(false), a.savepoint(false)}
		occurrences := map[string]int{a.carts.runs("1")[0].occurrence(): 1}
		for _, r := range saved {
			restored := a.fromRows(r.store)
			restored.stocks.MaxBatch = 1
			restored.carts.run(func(x *exchange) error {
				x.send(stock("1"), "same")
				x.send(stock("1"), "same")
				return nil
			})
			restored.open()
			restored.send(stock("1"), "same")
			for _, x := range append(restored.carts.runs("1"), restored.stocks.runs("1")...) {
				occurrences[x.occurrence()]++
			}
		}
		var uses []string
		for _, count := range occurrences {
			uses = append(uses, strconv.Itoa(count))
		}
		// The two new inputs, the two siblings in both restores, and the stored message everywhere.
		wantList(t, "uses of each occurrence", sorted(uses), "1", "1", "2", "2", "3")
	})
}

func TestAJournalPastItsLimitIsADeadLetter(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string][]*pb.Step{
		"steps": make([]*pb.Step, protocol.MaxJournalEntries+1),
		"bytes": {{Outcome: &pb.Step_Result{Result: make([]byte, protocol.MaxJournalBytes)}}},
	} {
		t.Run(name, func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				suspend := func(x *exchange) error {
					x.suspension = &pb.FromFunction_Suspension{Steps: steps}
					return nil
				}
				a.addAgent().on("plan", suspend)
				a.carts.run(suspend)
				a.open()
				a.sendAll(message(cart("1"), "x"), message(review("1"), "x"))
				letters := a.deadLetters()
				want(t, "dead letters", len(letters), 2)
				for _, letter := range letters {
					wantText(t, "reason", letter.Reason, "over the limit of 10000 entries or 32 MiB")
				}
			})
		})
	}
}

func TestASuspensionCommitsTheInvocationsBeforeItAndABadOneFails(t *testing.T) {
	t.Parallel()
	for problem, suspension := range map[string]*pb.FromFunction_Suspension{
		"without taking a step":     {},
		"invocation 5 after step 0": {Index: 5},
		"invocation 0 after step 9": {Kept: 9, Steps: []*pb.Step{{}}},
	} {
		t.Run(problem, func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.carts.run(func(x *exchange) error {
					if x.suspension = suspension; x.has("a") {
						x.messages, x.suspension = x.messages[:1], &pb.FromFunction_Suspension{Index: 1}
					}
					return remember(x)
				})
				a.open()
				a.send(cart("1"), "a", "b")
				pass(time.Second)
				a.wantApplied(cart("1"), "a")
				wantText(t, "error", only(t, "failing", a.failing()).Error, problem)
			})
		})
	}
}

func TestWhatANewMessageSendsAfterARestoreHasItsOwnOccurrence(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		a.must(a.Pause(t.Context(), cart("1")))
		a.send(cart("1"), "kept")
		var last []string
		for _, r := range []*reader{a.savepoint(false), a.savepoint(false)} {
			restored := a.fromRows(r.store)
			restored.stocks.MaxBatch = 1
			restored.carts.run(func(x *exchange) error {
				for range x.messages {
					x.send(stock("1"), "charge 5")
				}
				return nil
			})
			restored.open()
			restored.send(cart("1"), "new")
			restored.must(restored.Resume(t.Context(), cart("1")))
			restored.flush()
			last = append(last, restored.stocks.runs("1")[1].occurrence())
		}
		want(t, "whether two new messages' charges share an occurrence", last[0] == last[1], false)
	})
}
