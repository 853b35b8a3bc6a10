package dispatcher_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// tell sends out the event and the value that it was given.
func tell(x *exchange) error {
	x.emit(outEgress, x.messages[0]+":"+strings.TrimSpace(x.values[seen]))
	return nil
}

func TestSiblingsThatEachWriteWhatTheOtherReadsDoNotBothGoAhead(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("research", slowly(time.Second, func(x *exchange) error {
			if x.values[seen]+x.values["scratch"] == "" {
				x.set(x.messages[0], "taken")
			}
			return nil
		}))
		a.open()
		a.send(review("1"), "seen scratch")
		pass(time.Minute)
		want(t, "state", a.value(review("1"), seen)+"/"+a.value(review("1"), "scratch"), "taken/")
	})
}

func TestATaskThatFailedOnAStaleValueRunsAgain(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("research", unless("write", slowly(time.Second, remember), func(x *exchange) error {
			if x.values[seen] == "" {
				return terminal(x)
			}
			return tell(x)
		}))
		a.open()
		a.send(review("1"), "write read")
		pass(time.Minute)
		wantList(t, "records", a.takeAll(), "read:write")
		a.wantIdle()
	})
}

func TestStaleReadersOverlapAgain(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.on("research", unless("write", slowly(2*time.Second, remember), slowly(time.Second, tell)))
		a.open()
		a.send(review("1"), "write a b c d")
		pass(3500 * time.Millisecond)
		wantList(t, "records", a.takeAll(), "a:write", "b:write", "c:write", "d:write")
		want(t, "calls", len(g.ran("research", "")), 9)
	})
}

func TestATaskDoesNotRunAgainForAValueThatItLacksOrThatStaysTheSame(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.Actions[2].ListensTo, g.Actions[2].Serial = []string{"test/question"}, false
		g.intercept(func(x *exchange) error {
			if x.target.Type.Name == "gather" {
				x.specs = []*valueSpec{spec("scratch")}
			}
			return nil
		})
		g.on("plan", func(x *exchange) error { x.set("scratch", "same"); return plan(x) })
		g.on("research", slowly(time.Second, func(x *exchange) error { x.set("scratch", "same"); return remember(x) }))
		g.on("gather", report)
		a.open()
		a.send(review("1"), "a")
		pass(time.Minute)
		only(t, "calls of the sibling", g.ran("gather", ""))
		a.wantIdle()
	})
}

func TestATaskRunsAgainIfAValueThatItWasGivenExpires(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.specs = []*valueSpec{expiring(seen, pb.FromFunction_ExpirationSpec_AFTER_WRITE, time.Minute)}
		g.on("plan", func(x *exchange) error { _ = remember(x); return plan(x) })
		g.on("research", unless("slow", slowly(time.Hour, report), tell))
		a.open()
		a.send(review("1"), "slow read")
		pass(3 * time.Hour)
		wantList(t, "records", a.takeAll(), "slow", "read:")
	})
}

func TestAStepOnAStaleValueRunsOnceMoreUnderItsKeyAndOthersDoNot(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		o := newOutside()
		a.addAgent().on("research", onSDK(func(ctx statefun.Context, message statefun.Message) error {
			sofar, _ := sdkSeen.Get(ctx)
			_, _ = o.step(ctx, "before", "")
			sofar, _ = o.step(ctx, "extend", sofar+bodyOf(message))
			_, _ = o.step(ctx, "after", "")
			sdkSeen.Set(ctx, sofar)
			return nil
		}, sdkSeen.Spec()))
		a.open()
		a.send(review("1"), "a b c d")
		pass(time.Minute)
		want(t, "state", strings.TrimSpace(a.value(review("1"), seen)), `"abcd"`)
		o.want(t, "before extend after extend", 4*3)
		want(t, "steps run", o.count(), 4*3+3)
		a.wantIdle()
		a.wantPruned()
	})
}

func TestATaskThatTookAStepOnAStaleDecisionWaitsForAnOperator(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		o := newOutside()
		a.addAgent().on("research", onSDK(func(ctx statefun.Context, message statefun.Message) error {
			if _, taken := sdkSeen.Get(ctx); !taken {
				_, _ = o.step(ctx, "book", "")
				sdkSeen.Set(ctx, bodyOf(message))
			}
			return nil
		}, sdkSeen.Spec()))
		a.open()
		a.send(review("1"), "a b")
		pass(time.Hour)
		a.wantDifference(review("1"), `returns before step 1, "book". The state "seen" has changed`)
		a.must(a.Rerun(t.Context(), review("1")))
		a.flush()
		want(t, "state", strings.TrimSpace(a.value(review("1"), seen)), `"a"`)
		a.wantIdle()
	})
}

func TestARunsDeadLetterGoesOnWhereTheRunEnded(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		g, large := a.addAgent(), strings.Repeat("x", 2000)
		g.RunState = []string{"scratch"}
		g.on("plan", func(x *exchange) error { x.set("scratch", large); return plan(x) })
		work := func(x *exchange) error {
			x.emit(outEgress, x.messages[0]+strings.TrimPrefix(x.values["scratch"], large[1:]))
			return nil
		}
		g.on("research", unless("0001", always(errCrashing), work))
		a.open()
		// There are more tasks than are under way at once.
		questions := numbered(1100)
		a.send(review("1"), strings.Join(questions, " "))
		pass(time.Second)
		a.cool(review("1"))
		a.must(a.Cancel(t.Context(), review("1")))
		want(t, "run state", a.value(review("1"), "scratch"), "")
		a.wantPruned()

		g.on("research", work)
		a.must(a.Resume(t.Context(), review("1")))
		a.retryLetter()
		want(t, "records", strings.Join(a.takeAll(), " "), strings.Join(questions, "x ")+"x")
		only(t, "plans", g.ran("plan", ""))
		a.wantIdle()
		a.wantPruned()
	})
}

func TestTaskFailedHasALargeEventWhole(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g, event := a.addAgent(), strings.Repeat("x", 2<<20)
		g.listenToFailures()
		g.on("research", terminal)
		g.on("recover", report)
		a.open()
		a.send(review("1"), event)
		var failed protocol.TaskFailed
		a.must(json.Unmarshal([]byte(only(t, "records", a.takeAll())), &failed))
		want(t, "bytes of the event", len(failed.Event), len(event))
	})
}

func TestARunWithTooMuchLeftCannotBeRetried(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.on("plan", func(x *exchange) error {
			x.raise("test/question", strings.Repeat("x", 9<<20))
			x.raise("test/question", strings.Repeat("y", 9<<20))
			return nil
		})
		g.on("research", terminal)
		a.open()
		a.send(review("1"), "a")
		pass(time.Second)
		err := a.RetryDeadLetter(t.Context(), only(t, "dead letters", a.deadLetters()).ID)
		wantIs(t, err, dispatcher.ErrConflict)
		wantText(t, "error", err.Error(), "over 16 MiB of work left")
	})
}
