package dispatcher_test

import (
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
)

func TestProbesGoRoundAmongTasks(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.on("plan", always(errRefused))
		a.open()
		for _, id := range numbered(20) {
			a.send(review(id), "always refused")
		}
		pass(time.Second)
		a.send(review("young"), "healthy")
		pass(time.Minute)
		g.on("plan", unless("healthy", report, always(errRefused)))
		pass(2 * time.Minute)
		wantList(t, "records", a.takeAll(), "healthy")
	})
}

func TestWaitingResultsCommitWithinTheBudget(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g, large := a.addAgent(), strings.Repeat("x", 100<<10)
		a.budget = 4 << 20
		g.on("research", unless("0000", slowly(time.Hour, report), func(x *exchange) error {
			x.emit(outEgress, large)
			return nil
		}))
		g.MaxConcurrency = 4
		a.open()
		a.send(review("1"), strings.Join(numbered(200), " "))
		pass(time.Hour - time.Minute)
		a.store.writes.hold()
		pass(2 * time.Minute)
		wantBetween(t, "cached bytes", a.Stats().CachedBytes, 0, a.budget)
		a.store.writes.release()
		pass(time.Minute)
		want(t, "records", a.status().EgressBacklog, 200)
	})
}

func TestTheTasksOfACancelledRunUseNoneOfTheRateLimit(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.RateLimit = 1
		a.open()
		a.send(review("1"), strings.Join(numbered(600), " "))
		pass(5 * time.Second)
		a.must(a.Cancel(t.Context(), review("1")))
		a.send(review("2"), "a")
		pass(5 * time.Second)
		a.wantApplied(review("2"), "a")
	})
}

func TestResumingWakesARunAtOnce(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.InitialBackoff, g.MaxBackoff = time.Minute, time.Minute
		g.on("research", unless("slow", slowly(day, report), always(errCrashing)))
		a.open()
		a.send(review("1"), "flaky slow")
		pass(time.Second)
		a.must(a.Resume(t.Context(), review("1")))
		a.flush()
		want(t, "attempts after resuming the address", len(g.ran("research", "flaky")), 2)

		want(t, "calls in flight", wantAs[*dispatcher.InFlightError](t, a.PauseFunction(t.Context(), reviewType)).Calls, 1)
		pass(time.Hour)
		a.must(a.ResumeFunction(t.Context(), reviewType))
		a.flush()
		want(t, "attempts after resuming the type", len(g.ran("research", "flaky")), 3)
	})
}
