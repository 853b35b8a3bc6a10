package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

func TestParallelStepsOverlapAndEachIsRecordedAsItEnds(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var runs atomic.Int64
		a.carts.run(script(func(ctx statefun.Context, _ string) (results string, _ error) {
			var futures []statefun.Future[string]
			for _, takes := range []time.Duration{time.Minute, time.Second, time.Second} {
				futures = append(futures, statefun.StartStep(ctx, "s", nil, func(ctx context.Context, key string) (string, error) {
					runs.Add(1)
					return stepOf(takes.String(), takes)(ctx, key)
				}))
			}
			for _, future := range futures {
				result, _ := future.Await(ctx)
				results += result
			}
			return results, nil
		}).handler())
		a.open()
		a.send(cart("1"), "a")
		pass(1500 * time.Millisecond)
		a.crash()
		a.open()
		pass(time.Minute + time.Second)
		a.wantApplied(cart("1"), "1m0s1s1s")
		want(t, "attempts", runs.Load(), 4)
		a.wantPruned()
	})
}

func TestAParallelStepsOutcomeIsDurableBeforeItIsReturned(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var returned atomic.Bool
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
			result, err := statefun.StartStep(ctx, "s", nil, stepOf("ran", time.Second)).Await(ctx)
			returned.Store(true)
			return result, err
		}).handler())
		a.open()
		a.send(cart("1"), "a")
		a.logs[0].appends.hold()
		pass(time.Minute)
		want(t, "whether it was returned early", returned.Load(), false)
		a.logs[0].appends.release()
		a.flush()
		a.wantApplied(cart("1"), "ran")
	})
}

func TestAFailingParallelStepIsListedAndCanBeRetried(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var fixed atomic.Bool
		a.carts.InitialBackoff, a.carts.MaxBackoff, a.carts.MaxAttempts = time.Hour, time.Hour, 1
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
			return statefun.StartStep(ctx, "s", nil, func(context.Context, string) (string, error) {
				if !fixed.Load() {
					return "", errors.New("the bank is down")
				}
				return "paid", nil
			}).Await(ctx)
		}).handler())
		a.open()
		a.send(cart("1"), "a")
		wantText(t, "error", only(t, "failing", a.failing()).Error, "the bank is down")
		fixed.Store(true)
		a.must(a.Retry(t.Context(), cart("1")))
		a.flush()
		a.wantApplied(cart("1"), "paid")
		a.wantIdle()
		a.wantPruned()
	})
}

func TestParallelStepsThatWaitForTheirTurnAreBounded(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		const addresses, steps = 1500, 8
		var begun, ran, ahead atomic.Int64
		a.budget, a.carts.MaxConcurrency = 256<<10, 4
		a.carts.intercept(func(x *exchange) error {
			if len(x.batch.GetSteps()) == 0 && len(x.listed) > 0 {
				ahead.Store(max(ahead.Load(), begun.Add(steps)-ran.Load()))
			} else if x.batch.GetAttempt() != 0 {
				ran.Add(1)
			}
			return x.take(10 * time.Millisecond)
		})
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
			for range steps {
				statefun.StartStep(ctx, "s", nil, stepOf("", 0))
			}
			return "", nil
		}).handler())
		a.open()
		for _, id := range numbered(addresses) {
			a.must(a.Send(t.Context(), message(cart(id), "a")))
			time.Sleep(5 * time.Millisecond)
		}
		pass(time.Hour)
		a.wantIdle()
		wantBetween(t, "steps begun and not run", ahead.Load(), steps, addresses*steps/3)
	})
}

func TestAParallelStepThatTimesOutUsesItsAttempts(t *testing.T) {
	withApp(t, func(_ *testing.T, a *app) {
		a.carts.intercept(func(x *exchange) error {
			if x.batch.GetAttempt() != 0 && x.batch.GetSteps()[0].GetFailedAttempts() < 3 {
				return errCrashing
			}
			return nil
		})
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
			_, err := statefun.StartStep(ctx, "s", nil, stepOf("ran", 0), statefun.MaxAttempts(3)).Await(ctx)
			return fmt.Sprint(errors.Is(err, statefun.ErrStepGaveUp)), nil
		}).handler())
		a.open()
		a.send(cart("1"), "a")
		pass(time.Minute)
		a.wantApplied(cart("1"), "true")
	})
}

func TestAParallelStepStartsAgainThoughItsMailboxIsTouchedFirst(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
			return statefun.StartStep(ctx, "s", nil, stepOf("ran", time.Minute)).Await(ctx)
		}).handler())
		a.open()
		a.send(cart("1"), "a")
		// The pause waits for the step, and keeps the next owner from its first pass over the ready index.
		paused := inBackground(func() error { return a.PauseFunction(t.Context(), cartType) })
		pass(time.Second)
		a.crash()
		<-paused
		a.open()
		a.send(cart("1"), "b")
		a.must(a.ResumeFunction(t.Context(), cartType))
		pass(time.Hour)
		a.wantApplied(cart("1"), "ran", "ran")
	})
}

func TestATimerEndsASelectOfMoreStepsThanAPartitionKeepsReady(t *testing.T) {
	withApp(t, func(_ *testing.T, a *app) {
		a.budget = 4 << 20
		a.carts.run(a.replica(cartType, script(func(ctx statefun.Context, _ string) (string, error) {
			futures := []statefun.Awaitable{statefun.After(ctx, time.Second)}
			for range 130 {
				futures = append(futures, statefun.StartStep(ctx, "s", nil, stepOf("", time.Minute)))
			}
			first, err := statefun.Select(ctx, futures...)
			return fmt.Sprint(first), err
		}).invoke, rawSeen.Spec()))
		a.open()
		a.send(cart("1"), "a")
		pass(2 * time.Second)
		a.wantApplied(cart("1"), "0")
	})
}

func TestAsManyParallelStepsAsMayBeOpenKeepTheirOwnLimits(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var runs atomic.Int64
		fail := func(context.Context, string) (string, error) { runs.Add(1); return "", errors.New("down") }
		a.carts.InitialBackoff, a.carts.MaxBackoff = time.Second, time.Second
		a.carts.run(a.replica(cartType, script(func(ctx statefun.Context, _ string) (string, error) {
			for range protocol.MaxOpenWaits {
				statefun.StartStep(ctx, "s", nil, fail, statefun.MaxAttempts(2))
			}
			return "", nil
		}).invoke, rawSeen.Spec()))
		a.open()
		a.send(cart("1"), "a")
		pass(5 * time.Second)
		want(t, "attempts", runs.Load(), 2*protocol.MaxOpenWaits)
	})
}

func TestDeferredCallsWaitForTheParallelStepsOfAnInvocationInMemory(t *testing.T) {
	withApp(t, func(_ *testing.T, a *app) {
		a.carts.run(a.replica(cartType, script(func(ctx statefun.Context, _ string) (string, error) {
			var closed atomic.Bool
			defer closed.Store(true)
			var last statefun.Future[string]
			for range 5 {
				last = statefun.StartStep(ctx, "s", nil, func(context.Context, string) (string, error) {
					time.Sleep(time.Minute)
					return fmt.Sprint(closed.Load()), nil
				})
			}
			return last.Await(ctx)
		}).invoke, rawSeen.Spec()))
		a.open()
		a.send(cart("1"), "a")
		pass(time.Hour)
		a.wantApplied(cart("1"), "false")
	})
}
