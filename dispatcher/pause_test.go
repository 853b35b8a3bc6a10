package dispatcher_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
)

func TestAPauseReturnsOnceNoCallCanCommitOrSaysSo(t *testing.T) {
	t.Parallel()
	for name, pause := range map[string]func(*app) error{
		"address":  func(a *app) error { return a.Pause(a.t.Context(), farCart) },
		"function": func(a *app) error { return a.PauseFunction(a.t.Context(), cartType) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachCount(t, func(t *testing.T, a *app, open func()) {
				a.carts.MaxBatch = 1
				a.carts.run(slowly(12*time.Second, remember))
				a.stocks.run(slowly(time.Hour, remember))
				open()
				a.send(farStock, "of another function")
				a.send(farCart, "a", "b")
				for range 2 {
					want(t, "calls in flight", wantAs[*dispatcher.InFlightError](t, pause(a)).Calls, 1)
					want(t, "calls that the mailbox shows", a.mailbox(farCart).InFlight, 1)
				}
				a.must(pause(a))
				a.wantApplied(farCart, "a")
				pass(time.Minute)
				a.wantApplied(farCart, "a")
			})
		})
	}
}

func TestThePauseOfAnActionWaitsForAllTasksOfItsAgents(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("research", slowly(8*time.Second, report))
		a.open()
		a.send(review("1"), "a b")
		pass(time.Second)
		want(t, "calls in flight", wantAs[*dispatcher.InFlightError](t, a.PauseFunction(t.Context(), action("gather"))).Calls, 2)
		a.must(a.PauseFunction(t.Context(), action("gather")))
		wantList(t, "records", a.takeAll(), "a", "b")
	})
}

func TestAnEditOfAPausedAddressLosesNothingToTheCallInFlight(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(7*time.Second, remember))
		a.open()
		a.send(cart("1"), "a")
		_ = wantAs[*dispatcher.InFlightError](t, a.Pause(t.Context(), cart("1")))
		a.must(a.PutValue(t.Context(), cart("1"), seen, text("edited")))
		want(t, "calls that can commit", a.mailbox(cart("1")).InFlight, 0)
		pass(time.Minute)
		a.wantApplied(cart("1"), "edited")
		a.must(a.Resume(t.Context(), cart("1")))
		pass(time.Minute)
		a.wantApplied(cart("1"), "edited", "a")
	})
}

func TestAResumeSaysWhatStillHolds(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.addAgent()
		open()
		ctx, agent := t.Context(), in(farPartition, review)
		held := func(err error) string { return fmt.Sprint(wantAs[*dispatcher.StillPausedError](t, err).Pauses) }
		a.must(a.PauseFunction(ctx, action("gather")))
		a.must(a.PauseFunction(ctx, reviewType))
		a.must(a.Pause(ctx, agent))
		a.send(agent, "a")
		want(t, "after a retry", held(a.Retry(ctx, agent)), "{true [shop/review act/gather]}")
		want(t, "after resuming the address", held(a.Resume(ctx, agent)), "{false [shop/review act/gather]}")
		want(t, "after resuming the agent", held(a.ResumeFunction(ctx, reviewType)), "{false [act/gather]}")
		want(t, "the mailbox's pauses", fmt.Sprint(a.mailbox(agent).Pauses), "{false [act/gather]}")
		a.wantApplied(agent)
		a.must(a.ResumeFunction(ctx, action("gather")))
		a.flush()
		a.wantApplied(agent, "a")
	})
}

func TestARetryEndsTheBackoffAndNoPause(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.InitialBackoff, a.carts.MaxBackoff = time.Hour, time.Hour
		a.carts.run(always(errCrashing))
		a.open()
		a.send(cart("1"), "a")
		a.must(a.Retry(t.Context(), cart("1")))
		a.flush()
		want(t, "attempts", len(a.carts.runs("1")), 2)
		a.must(a.Pause(t.Context(), cart("1")))
		_ = wantAs[*dispatcher.StillPausedError](t, a.Retry(t.Context(), cart("1")))
		pass(day)
		want(t, "attempts while paused", len(a.carts.runs("1")), 2)
	})
}
