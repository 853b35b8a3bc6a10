package dispatcher_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
)

func TestTimersFireOnTimeAndInOrderAcrossACrash(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		bodies, target := numbered(700), stock(farID())
		a.carts.deploy(func(x *exchange) error {
			for _, body := range bodies {
				x.sendAfter(time.Minute, body, target, body)
			}
			return nil
		})
		a.open()
		a.send(cart("1"), "a")
		pass(30 * time.Second)
		a.crash()
		a.open()
		pass(30*time.Second - time.Millisecond)
		want(t, "timers", a.status().Timers, 700)
		pass(time.Millisecond)
		a.wantApplied(target, bodies...)
		want(t, "caller", a.stocks.requests()[0].callers[0], cart("1"))
		a.close()
		want(t, "rows of timers and tokens", len(a.stored("t"))+len(a.stored("k"))+len(a.stored("d")), 0)
	})
}

func TestATokenIsKnownOnlyUnderTheSendersID(t *testing.T) {
	withApp(t, func(_ *testing.T, a *app) {
		a.carts.deploy(func(x *exchange) error {
			x.sendAfter(time.Minute, "token", stock("target"), x.messages[0])
			return nil
		})
		a.stocks.run(func(x *exchange) error {
			if x.has("cancel") {
				x.cancel("token")
			}
			return remember(x)
		})
		a.open()
		a.send(cart("1"), "replaced")
		a.send(cart("2"), "cancelled")
		a.restart()
		a.send(cart("1"), "replacement")
		a.send(stock("2"), "cancel")
		a.send(stock("3"), "cancel")
		pass(time.Minute)
		a.wantApplied(stock("target"), "replacement")
		a.wantIdle()
	})
}

// sharingTokens has carts and stocks set a timer with one token for each message, or cancel it. A timer is
// due after as many minutes as its message has bytes.
func sharingTokens(a *app) {
	setOrCancel := func(x *exchange) error {
		if x.has("cancel") {
			x.cancel("token")
		} else {
			x.sendAfter(time.Duration(len(x.messages[0]))*time.Minute, "token", stock("target"), x.messages[0])
		}
		return nil
	}
	a.carts.deploy(setOrCancel)
	a.stocks.run(func(x *exchange) error {
		if x.target == stock("target") {
			return remember(x)
		}
		return setOrCancel(x)
	})
	a.open()
}

func TestATokenReplacesOnlyATimerOfTheSameFunctionType(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		sharingTokens(a)
		a.send(cart("1"), "old")
		a.send(stock("1"), "stock")
		a.restart()
		a.send(cart("1"), "cart")
		want(t, "timers", a.status().Timers, 2)
		pass(4 * time.Minute)
		a.wantApplied(stock("target"), "cart")
		a.restart()
		pass(time.Minute)
		a.wantApplied(stock("target"), "cart", "stock")
		a.close()
		want(t, "rows of timers and tokens", len(a.stored("t"))+len(a.stored("k"))+len(a.stored("d")), 0)
	})
}

func TestCancellingTakesTheOwnTimerOrElseAnotherTypes(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		sharingTokens(a)
		for _, id := range []string{"once", "twice", "fired", "purged"} {
			a.send(cart(id), id)
			a.send(stock(id), "by the stock")
		}
		a.restart()
		a.send(stock("once"), "cancel")
		a.send(stock("twice"), "cancel")
		a.send(stock("twice"), "cancel")
		a.must(a.Purge(t.Context(), cart("purged")))
		a.send(cart("purged"), "cancel")
		want(t, "timers", a.status().Timers, 3)
		pass(5 * time.Minute)
		a.send(cart("fired"), "cancel")
		pass(time.Hour)
		a.wantApplied(stock("target"), "once", "fired")
		a.close()
		want(t, "rows of timers and tokens", len(a.stored("t"))+len(a.stored("k"))+len(a.stored("d")), 0)
	})
}

func TestCancellingATokenThatHasFiredDoesNothing(t *testing.T) {
	withApp(t, func(_ *testing.T, a *app) {
		a.carts.deploy(func(x *exchange) error {
			if x.has("cancel") {
				x.cancel("token")
			} else {
				x.sendAfter(time.Minute, "token", stock("1"), "fired")
			}
			return nil
		})
		a.stocks.intercept(always(errRefused))
		a.open()
		a.send(cart("1"), "set")
		pass(time.Minute)
		a.send(cart("1"), "cancel")
		a.stocks.intercept(nil)
		pass(2 * time.Second)
		a.wantApplied(stock("1"), "fired")
		a.wantIdle()
	})
}

func TestExtremeDelays(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.deploy(func(x *exchange) error {
			x.sendAfter(-time.Hour, "", stock("1"), "negative")
			x.sendAfter(0, "", stock("1"), "zero")
			x.sendAfter(0, "", stock("1"), "never")
			x.result.DelayedInvocations[2].DelayInMs = math.MaxInt64
			return nil
		})
		a.open()
		a.send(cart("1"), "a")
		a.sendAll(
			dispatcher.Submission{Target: stock("1"), Value: text("centuries"), Delay: math.MaxInt64},
			dispatcher.Submission{Target: stock("1"), Value: text("nanosecond"), Delay: 1},
		)
		a.wantApplied(stock("1"), "negative", "zero")
		pass(time.Minute)
		a.wantApplied(stock("1"), "negative", "zero", "nanosecond")
		want(t, "timers", a.status().Timers, 2)
	})
}

func TestLargeTimersAreLoadedNoFasterThanTheyAreWritten(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		const timers, size = 40, 512 << 10
		a.budget = 1 << 20
		a.carts.deploy(always(nil))
		a.open()
		for range timers {
			a.sendAll(dispatcher.Submission{Target: cart("1"), Value: text(strings.Repeat("x", size)), Delay: time.Minute})
		}
		a.restart()
		a.logs[0].appends.hold()
		before := a.store.bytesRead.Load()
		pass(time.Minute)
		wantBetween(t, "bytes loaded while the log is stuck", a.store.bytesRead.Load()-before, size, timers*size*2/3)

		a.logs[0].appends.release()
		pass(time.Second)
		a.wantIdle()
	})
}
