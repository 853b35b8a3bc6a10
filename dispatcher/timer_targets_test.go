package dispatcher_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// timersOf returns each timer's text and who has set it.
func (a *app) timersOf(address protocol.Address, own bool, limit int) (lines []string) {
	a.t.Helper()
	for after := ""; ; {
		page, err := a.Timers(a.t.Context(), address, own, after, limit)
		a.must(err)
		for _, timer := range page.Items {
			lines = append(lines, string(timer.Message.Data)+" by "+timer.SetBy.String())
		}
		if after = page.Next; after == "" {
			return lines
		}
	}
}

// reminding sets a timer for the stock "socks", or cancels it.
func reminding(x *exchange) error {
	if x.has("cancel") {
		x.cancel("token")
	} else {
		x.sendAfter(time.Hour, "token", stock("socks"), x.messages[0])
	}
	return nil
}

func TestTimersThatOthersHaveSetAreListedAndPurgedWithTheirTarget(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.run(reminding)
		open()
		socks := stock("socks")
		a.sendToCarts(numbered(600), "replaced")
		a.sendToCarts(numbered(600), "remind")
		a.sendToCarts(numbered(10), "cancel")
		for _, delay := range []time.Duration{time.Minute, time.Hour, 2 * time.Hour} {
			a.must(a.Send(t.Context(), dispatcher.Submission{Target: socks, Value: text(delay.String()), Delay: delay}))
		}
		all := a.timersOf(socks, false, 1000)
		want(t, "timers, the first and the last", fmt.Sprint(len(all), " ", all[0], ", ", all[592]), "593 1m0s by shop/stock/socks, 2h0m0s by shop/stock/socks")
		want(t, "whether the one of a cart is listed", slices.Contains(all, "remind by shop/cart/0010"), true)
		for _, limit := range []int{1, 7} {
			wantList(t, "timers in small pages", a.timersOf(socks, false, limit), all...)
		}
		want(t, "its own timers", len(a.timersOf(socks, true, 2)), 3)

		a.must(a.Purge(t.Context(), socks))
		a.wantIdle()
		pass(3 * time.Hour)
		a.wantApplied(socks)
		a.wantNoRows()
	})
}

func TestAPurgeGoesAheadWhileAnotherPartitionIsHeld(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		a, address := p.near, in(nearPartition, cart)
		a.send(address, "state")
		p.holdFarOnNextAnswer()
		wantIs(t, a.Purge(t.Context(), address), dispatcher.ErrUncertain)
		a.wantApplied(address)
		wantList(t, "its own timers", a.timersOf(address, true, 10))
	})
}

func TestAPurgeDoesNotWaitForAWorkerThatHangs(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		a, address := p.near, in(nearPartition, cart)
		a.send(address, "state")
		p.far.store.reads.hold()
		purged := inBackground(func() error { return a.Purge(t.Context(), address) })
		pass(2 * time.Second)
		a.wantApplied(address)
		a.send(address, "as from a timer")
		p.far.store.reads.release()
		a.must(<-purged)
		a.wantApplied(address)
	})
}

func TestTimersOfOlderFormatsComeToBeListedUnderTheirTargets(t *testing.T) {
	withApp(t, func(t *testing.T, old *app) {
		old.carts.run(reminding)
		old.open()
		old.sendToCarts(numbered(1500), "remind")
		old.close()
		a := newApp(t, 1)
		for _, row := range old.stored("") {
			if row.key == rows.VersionKey {
				row.value = rows.EncodeNumber(rows.TimerTargetsVersion - 1)
			}
			if row.key[:1] != rows.TimerTargets {
				a.plant(row)
			}
		}
		a.budget = smallBudget
		a.store.writes.hold()
		a.open()
		_, err := a.Timers(t.Context(), stock("socks"), false, "", 10)
		wantIs(t, err, dispatcher.ErrUnavailable)
		wantIs(t, a.Purge(t.Context(), stock("other")), dispatcher.ErrUncertain)
		a.store.writes.release()
		pass(time.Minute)
		want(t, "timers", len(a.timersOf(stock("socks"), false, 1000)), 1500)
		pass(2 * time.Hour)
		want(t, "rows of the index, and of its cursor", len(a.stored(rows.TimerTargets))+len(a.stored(rows.IndexedTimers)), 0)
	})
}
