package dispatcher_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

func (a *app) mailbox(address protocol.Address) dispatcher.Mailbox {
	a.t.Helper()
	mailbox, err := a.Mailbox(a.t.Context(), address, 10)
	a.must(err)
	return mailbox
}

func TestAnEditAppliesBetweenTwoCallsOfABusyAddress(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.MaxBatch = 1
		a.carts.run(slowly(time.Second, remember))
		open()
		a.send(farCart, "a", "b", "c")
		pass(1500 * time.Millisecond)
		a.must(a.PutValue(t.Context(), farCart, seen, text("repaired")))
		pass(time.Minute)
		a.wantApplied(farCart, "repaired", "c")
		want(t, "calls", len(a.carts.runs(farCart.ID)), 3)

		err := a.PutValue(t.Context(), farCart, seen, protocol.StringValue("x"))
		wantIs(t, err, dispatcher.ErrInvalid)
		wantText(t, "error", err.Error(), `is a "test/text", and this value is a "io.statefun.types/string"`)
		a.must(a.DeleteValue(t.Context(), farCart, seen))
		a.wantApplied(farCart)
	})
}

func TestARepairGoesAheadOfACallThatHangs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		repair  func(*app) error
		applied []string
	}{
		"edit":  {func(a *app) error { return a.PutValue(a.t.Context(), cart("1"), seen, text("new")) }, []string{"new", "hangs", "b"}},
		"skip":  {func(a *app) error { return a.Skip(a.t.Context(), cart("1")) }, []string{"old", "b"}},
		"purge": {func(a *app) error { return a.Purge(a.t.Context(), cart("1")) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.carts.run(unless("hangs", slowly(time.Minute, remember), remember))
				a.open()
				a.send(cart("1"), "old")
				a.send(cart("1"), "hangs", "b")
				began := time.Now()
				a.must(c.repair(a))
				want(t, "wait", time.Since(began), 5*time.Second)
				pass(time.Hour)
				a.wantApplied(cart("1"), c.applied...)
				if runs := a.carts.runs("1"); len(runs) > 2 {
					want(t, "the next call's wait for the void one", runs[2].at.Sub(runs[1].at), time.Minute)
				}
				want(t, "backlog", a.status().Backlog, 0)
			})
		})
	}
}

func TestASkippedMessageIsRetriedAfterTheFixWithItsOccurrence(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.InitialBackoff, a.carts.MaxBackoff = time.Hour, time.Hour
		a.carts.run(failingOn("bad", errCrashing, remember))
		open()
		wantIs(t, a.Skip(t.Context(), farCart), dispatcher.ErrNotFound)
		a.send(farCart, "bad", "b")
		pass(time.Minute)
		stuck := a.mailbox(farCart)
		want(t, "mailbox", fmt.Sprintf("%d %s %s %s", stuck.Backlog, stuck.Error, stuck.Messages[0].Value.Data, time.Since(stuck.Since)), "2 answered 500 bad 1m0s")
		a.must(a.Skip(t.Context(), farCart))
		a.flush()
		a.wantApplied(farCart, "b")
		letter := only(t, "dead letters", a.deadLetters())
		wantText(t, "reason", letter.Reason, "skipped by an operator. Its last error was: answered 500")

		a.carts.run(remember)
		a.must(a.RetryDeadLetter(t.Context(), letter.ID))
		a.flush()
		a.wantApplied(farCart, "b", "bad")
		runs := a.carts.runs(farCart.ID)
		want(t, "occurrence", runs[len(runs)-1].occurrence(), runs[0].occurrence())
		for _, id := range []string{letter.ID, "", "zz", "00"} {
			wantIs(t, a.RetryDeadLetter(t.Context(), id), dispatcher.ErrNotFound)
		}
		a.wantIdle()
	})
}

func TestManyDeadLettersAreRetriedOnceEachAndOldestFirst(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.MaxBatch = 1
		a.carts.run(terminal)
		a.stocks.run(func(x *exchange) error {
			x.send(protocol.Address{Type: rows.QueueType, ID: outQueue}, "forged")
			x.send(review("unserved"), "x")
			x.emit(outEgress, "")
			return nil
		})
		open()
		bodies := numbered(600)
		a.send(farCart, bodies...)
		a.send(stock("1"), "x")
		a.flush()
		cleared, err := a.RetryDeadLetters(t.Context(), protocol.TypeName{})
		a.must(err)
		want(t, "retried while broken", cleared, dispatcher.Cleared{Done: 600, Refused: 3})
		a.flush()
		a.carts.run(remember)
		cleared, err = a.RetryDeadLetters(t.Context(), cartType)
		a.must(err)
		want(t, "retried", cleared, dispatcher.Cleared{Done: 600})
		a.flush()
		a.wantApplied(farCart, bodies...)
		wantIs(t, a.RetryDeadLetter(t.Context(), a.deadLetters()[0].ID), dispatcher.ErrConflict)
		wantList(t, "records", a.takeAll())
		cleared, err = a.DeleteDeadLetters(t.Context(), protocol.TypeName{})
		a.must(err)
		want(t, "deleted", cleared, dispatcher.Cleared{Done: 3})
		a.wantIdle()
	})
}

func TestARejectedRecordIsRetriedOnceItsEgressExists(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(report)
		withEgress := a.routes
		a.routes = &routes.Table{Endpoints: withEgress.Endpoints}
		a.open()
		a.send(cart("1"), "record")
		a.SetRoutes(withEgress)
		a.must(a.RetryDeadLetter(t.Context(), only(t, "dead letters", a.deadLetters()).ID))
		wantList(t, "records", a.takeAll(), "record")
	})
}

func TestPausesSurviveARestartAndEndOneByOne(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.addAgent()
		a.open()
		ctx := t.Context()
		a.must(a.Pause(ctx, cart("1")))
		a.must(a.Pause(ctx, stock("1")))
		a.must(a.PauseFunction(ctx, stockType))
		a.must(a.PauseFunction(ctx, action("research")))
		wantIs(t, a.PauseFunction(ctx, protocol.TypeName{Namespace: "shop", Name: "typo"}), dispatcher.ErrNoEndpoint)
		wantIs(t, a.Pause(ctx, rows.QueueAddress(outQueue)), dispatcher.ErrInvalid)
		a.restart()
		a.sendAll(message(cart("1"), "a"), message(cart("2"), "a"), message(stock("1"), "a"), message(stock("2"), "a"), message(review("1"), "a"))
		a.restart()
		pass(time.Minute)
		want(t, "paused and waiting", fmt.Sprint(a.status().Paused, a.status().Backlog), "4 4")
		functions, err := a.PausedFunctions(ctx)
		a.must(err)
		wantList(t, "functions", functions, action("research"), stockType)
		addresses, err := a.PausedAddresses(ctx, "", 10)
		a.must(err)
		wantList(t, "addresses", addresses.Items, cart("1"), stock("1"))

		for left, resume := range []func() error{
			func() error { return a.ResumeFunction(ctx, stockType) }, func() error { return a.Resume(ctx, stock("1")) },
			func() error { return a.Resume(ctx, cart("1")) }, func() error { return a.ResumeFunction(ctx, action("research")) },
		} {
			a.must(resume())
			a.flush()
			want(t, "paused and waiting", fmt.Sprint(a.status().Paused, a.status().Backlog), fmt.Sprint(3-left, 3-left))
		}
		a.restart()
		want(t, "rows", len(a.stored(rows.Paused))+len(a.stored(rows.PausedTypes))+len(a.stored(rows.Mailboxes)), 0)
	})
}

func TestPurgeRemovesAnyAmountOfOneAddressAndNothingElse(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.budget = smallBudget
		a.carts.deploy(unless("fill", func(x *exchange) error {
			for _, token := range numbered(1200) {
				x.sendAfter(time.Hour, token, stock("1"), x.target.ID)
			}
			x.set("large", largeText)
			return nil
		}, always(errCrashing)), spec(seen), spec("large"))
		a.open()
		a.sendToCarts([]string{"1", "2"}, "fill")
		a.flush()
		timers, err := a.Timers(t.Context(), cart("1"), false, "", 2)
		a.must(err)
		want(t, "timer", fmt.Sprint(timers.Items[1].Token, timers.Items[1].Target), "0001shop/stock/1")
		a.send(cart("1"), numbered(9000)...)
		answered := inBackground(func() error {
			_, err := a.Call(t.Context(), message(cart("1"), "asked"), time.Hour)
			return err
		})
		a.must(a.Purge(t.Context(), cart("1")))
		wantText(t, "answer", wantAs[*dispatcher.DeadLetterError](t, <-answered).Error(), "purged")
		want(t, "status", fmt.Sprint(a.status().Backlog, a.status().Failing, a.status().Timers), "0 0 1200")
		a.must(a.Purge(t.Context(), cart("2")))
		a.restart()
		for _, table := range "mqsvtkdfr" {
			want(t, "rows in "+string(table), len(a.stored(string(table))), 0)
		}
	})
}

func TestAClientThatHangsUpOnARepairVoidsNoCall(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(time.Second, remember))
		a.open()
		a.send(cart("1"), "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_ = a.DeleteValue(ctx, cart("1"), "other")
		pass(time.Minute)
		only(t, "calls", a.carts.runs("1"))
	})
}
