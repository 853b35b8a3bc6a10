package dispatcher_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

// manyStops takes a number of steps, awaited calls and parallel steps, sending and counting between them.
func manyStops(rounds int, entered *atomic.Int64) script {
	return func(ctx statefun.Context, _ string) (string, error) {
		entered.Add(1)
		sum := 0
		for i := range rounds {
			ctx.SendEgress(rawText.ToEgress(statefun.TypeNameFrom(outEgress.String()), numbered(rounds)[i]))
			step, _ := statefun.Step(ctx, "step", i, stepOf("1", 0))
			reply, _ := callTo(ctx, stock("1"), "").Await(ctx)
			parallel, _ := statefun.StartStep(ctx, "parallel", i, stepOf("1", 0)).Await(ctx)
			sum += len(step + reply + parallel)
		}
		return strconv.Itoa(sum), nil
	}
}

func TestAStopCarriesNothingOfTheEntriesBeforeIt(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var entered atomic.Int64
		a.carts.run(a.replica(cartType, manyStops(200, &entered).invoke, rawSeen.Spec()))
		a.stocks.run(echo)
		a.open()
		a.send(cart("1"), "a")
		a.wantApplied(cart("1"), "1000")
		wantList(t, "records", a.takeAll(), numbered(200)...)
		wantBetween(t, "runs from the start", entered.Load(), 1, 6)
		for _, x := range a.carts.requests() {
			wantBetween(t, "entries in a request", len(x.batch.GetSteps()), 0, 5)
		}
	})
}

func TestRequestsThatReachAnotherProcessReplayAndEndTheSame(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var entered, requests atomic.Int64
		code := manyStops(20, &entered).invoke
		replicas := []handler{a.replica(cartType, code, rawSeen.Spec()), a.replica(cartType, code, rawSeen.Spec()), manyStops(20, &entered).handler()}
		a.carts.run(func(x *exchange) error { return replicas[requests.Add(1)/4%3](x) })
		a.stocks.run(echo)
		a.open()
		a.send(cart("1"), "a", "b")
		a.wantApplied(cart("1"), "100", "100")
		wantList(t, "records", a.takeAll(), slices.Repeat(numbered(20), 2)...)
		want(t, "calls", len(a.stocks.runs("1")), 40)
		a.wantPruned()
	})
}

func TestAnInvocationInMemorySeesAnEditAsAReplayWould(t *testing.T) {
	t.Parallel()
	for stop, outcome := range map[string]string{"step": "edited,edited", "wait": "first,edited"} {
		t.Run(stop, func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.stocks.run(slowly(time.Second, echo))
				a.carts.run(a.replica(cartType, func(ctx statefun.Context, _ statefun.Message) error {
					before, _ := rawSeen.Get(ctx)
					for range 10 {
						_, _ = statefun.Step(ctx, "quick", nil, stepOf("", 0))
					}
					if stop == "step" {
						_, _ = statefun.Step(ctx, "slow", nil, stepOf("", time.Second))
					} else {
						_, _ = callTo(ctx, stock("1"), "").Await(ctx)
					}
					after, _ := rawSeen.Get(ctx)
					rawSeen.Set(ctx, before+","+after)
					return nil
				}, rawSeen.Spec()))
				a.open()
				a.must(a.PutValue(t.Context(), cart("1"), seen, text("first")))
				a.send(cart("1"), "a")
				a.must(a.PutValue(t.Context(), cart("1"), seen, text("edited")))
				pass(time.Minute)
				want(t, "state", a.value(cart("1"), seen), outcome)
			})
		})
	}
}

func TestAContextThatTheFunctionDerivesOutlastsEachStop(t *testing.T) {
	withApp(t, func(_ *testing.T, a *app) {
		a.carts.run(a.replica(cartType, script(func(ctx statefun.Context, _ string) (results string, _ error) {
			limited, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			for range 10 {
				result, _ := statefun.Step(statefun.DeriveContext(ctx, limited), "s", nil, stepOf("+", time.Second), statefun.MaxAttempts(1))
				results += result
			}
			return results, nil
		}).invoke, rawSeen.Spec()))
		a.open()
		a.send(cart("1"), "a")
		pass(time.Minute)
		a.wantApplied(cart("1"), "++++++++++")
	})
}

func TestAnInvocationLeavesMemoryAndRunsItsDeferredCalls(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var inside atomic.Int64
		a.stocks.run(slowly(time.Minute, echo))
		a.carts.run(a.replica(cartType, script(func(ctx statefun.Context, _ string) (string, error) {
			inside.Add(1)
			defer inside.Add(-1)
			defer ctx.SendEgress(rawText.ToEgress(statefun.TypeNameFrom(outEgress.String()), "deferred"))
			for range 10 {
				_, _ = statefun.Step(ctx, "quick", nil, stepOf("", 0))
			}
			return callTo(ctx, stock("1"), "").Await(ctx)
		}).invoke, rawSeen.Spec()))
		a.open()
		a.send(cart("1"), "a")
		want(t, "invocations in memory", inside.Load(), 1)
		pass(3 * time.Second)
		want(t, "invocations in memory later", inside.Load(), 0)
		pass(time.Hour)
		a.wantApplied(cart("1"), "re:")
		wantList(t, "records", a.takeAll(), "deferred")
	})
}

func TestAParallelStepMayNotUseItsFunctionsEffects(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(a.replica(cartType, script(func(ctx statefun.Context, _ string) (string, error) {
			for range 10 {
				statefun.Now(ctx)
			}
			return statefun.StartStep(ctx, "s", nil, func(context.Context, string) (string, error) {
				rawSeen.Set(ctx, "from the step")
				return "ran", nil
			}).Await(ctx)
		}).invoke, rawSeen.Spec()))
		a.open()
		a.send(cart("1"), "a")
		// The first attempts find the invocation in memory, and later ones replay it.
		for range 2 {
			wantText(t, "error", only(t, "failing", a.failing()).Error, "Set was called within a step")
			pass(time.Minute)
		}
		a.wantApplied(cart("1"))
	})
}
