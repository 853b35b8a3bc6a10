package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// charging takes a step that lasts as long as its message says, and then waits. It notes how each ended.
func charging(running *atomic.Int64, parallel bool) script {
	return func(ctx statefun.Context, body string) (string, error) {
		takes, _ := time.ParseDuration(body)
		charge := func(ctx context.Context, key string) (string, error) {
			running.Add(1)
			defer running.Add(-1)
			return stepOf("charged", takes)(ctx, key)
		}
		var receipt string
		var err error
		if parallel {
			future := statefun.StartStep(ctx, "charge", nil, charge)
			_, _ = statefun.Select(ctx, future)
			receipt, err = future.Await(ctx)
		} else {
			receipt, err = statefun.Step(ctx, "charge", nil, charge)
		}
		slept := statefun.Sleep(ctx, time.Minute)
		return fmt.Sprintf("%s,%t,%t", receipt, errors.Is(err, statefun.ErrCancelled), errors.Is(slept, statefun.ErrCancelled)), nil
	}
}

func TestACancellationWaitsBrieflyForAStepAndThenEndsItsContext(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		takes, want string
		parallel    bool
	}{{"2s", "charged,false,true", false}, {"1h", ",true,false", false}, {"1h", ",true,false", true}} {
		for _, cancelled := range []protocol.Address{stock("1"), cart("1"), review("1")} {
			t.Run(fmt.Sprint(c, cancelled), func(t *testing.T) {
				withApp(t, func(t *testing.T, a *app) {
					var running atomic.Int64
					stepper, code := stock("1"), charging(&running, c.parallel).handler()
					a.stocks.run(code)
					a.addAgent().on("plan", code)
					a.carts.run(script(func(ctx statefun.Context, body string) (string, error) {
						_, _ = callTo(ctx, stock("1"), body).Await(ctx)
						return "", nil
					}).handler())
					a.open()
					if a.send(cancelled, c.takes); cancelled == review("1") {
						stepper = cancelled
					}
					a.must(a.Cancel(t.Context(), cancelled))
					pass(6 * time.Second)
					if want(t, "steps running", running.Load(), 0); c.takes == "1h" && cancelled == stepper {
						wantIs(t, a.Cancel(t.Context(), cancelled), dispatcher.ErrConflict)
					}
					pass(time.Minute)
					a.wantApplied(stepper, c.want)
					a.wantIdle()
					a.wantPruned()
				})
			})
		}
	}
}

func TestACancelledCallLeavesTheMiddleOfALongMailbox(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		callee := stock(farID())
		a.carts.run(script(func(ctx statefun.Context, body string) (string, error) { return callTo(ctx, callee, body).Await(ctx) }).handler())
		a.stocks.run(echo)
		a.open()
		a.must(a.Pause(t.Context(), callee))
		// Some calls have a row to themselves, and others share one.
		for _, ids := range [][]string{{"a", "b", "c"}, {"d"}, {"e"}, {"f", "g"}, {"h"}} {
			for _, id := range ids {
				a.must(a.Pause(t.Context(), cart(id)))
				a.send(cart(id), id)
			}
			for _, id := range ids {
				a.must(a.Resume(t.Context(), cart(id)))
				pass(time.Millisecond)
			}
			a.flush()
		}
		a.restart()
		for _, id := range []string{"b", "d", "h", "g", "a"} {
			a.must(a.Cancel(t.Context(), cart(id)))
			a.flush()
		}
		want(t, "backlog", a.status().Backlog, 3)
		a.must(a.Resume(t.Context(), callee))
		a.flush()
		a.wantApplied(callee, "c", "e", "f")
		a.wantApplied(cart("e"), "re:e")
		a.wantPruned()
		want(t, "rows of messages", len(a.stored("q")), 0)
	})
}

func TestACancelledCallLeavesNoSuspicionOnItsBatch(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
			return callTo(ctx, stock("1"), "poison").Await(ctx)
		}).handler())
		a.stocks.run(slowly(time.Second, failingOn("poison", errCrashing, remember)))
		a.open()
		a.must(a.Pause(t.Context(), stock("1")))
		a.send(stock("1"), "good")
		a.send(cart("1"), "a")
		a.must(a.Resume(t.Context(), stock("1")))
		a.flush()
		a.must(a.Cancel(t.Context(), cart("1")))
		pass(time.Minute)
		a.wantApplied(stock("1"), "good")
		want(t, "failing addresses", a.status().Failing, 0)
	})
}

func TestCancellingACallerLeavesItsCalleesCompensationAlone(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.stocks.run(script(func(ctx statefun.Context, _ string) (string, error) {
			_, _ = awaitGo(ctx, "")
			return statefun.Step(ctx, "refund", nil, stepOf("refunded", time.Minute))
		}).handler())
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) { return callTo(ctx, stock("1"), "").Await(ctx) }).handler())
		a.open()
		a.send(cart("1"), "a")
		for _, address := range []protocol.Address{stock("1"), cart("1")} {
			a.must(a.Cancel(t.Context(), address))
			a.flush()
		}
		pass(time.Minute)
		a.wantApplied(stock("1"), "refunded")
	})
}

func TestATaskThatACancelledRunHasNoUseForMakesNoCall(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("research", script(func(ctx statefun.Context, body string) (string, error) {
			if body == "compensating" {
				_ = statefun.Sleep(ctx, time.Hour)
				return "", statefun.Sleep(ctx, time.Minute)
			}
			time.Sleep(10 * time.Second)
			return callTo(ctx, stock("1"), "late").Await(ctx)
		}).handler())
		a.open()
		a.send(review("1"), "compensating slow")
		a.must(a.Cancel(t.Context(), review("1")))
		pass(time.Hour)
		a.wantApplied(stock("1"))
		only(t, "dead letters", a.deadLetters())
	})
}

func TestTheWaitingRunOfAnAgentThatIsGoneCanBeCancelled(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("plan", script(awaitGo).handler())
		a.open()
		a.send(review("1"), "a")
		a.close()
		a.routes.Agents = nil
		a.open()
		a.must(a.Cancel(t.Context(), review("1")))
		only(t, "dead letters", a.deadLetters())
		a.wantPruned()
	})
}
