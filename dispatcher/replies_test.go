package dispatcher_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

const day = 24 * time.Hour

func (a *app) wantReply(got protocol.Value, err error) func(body string) {
	return func(body string) {
		a.t.Helper()
		a.must(err)
		want(a.t, "reply type", got.Type, textType)
		want(a.t, "reply", string(got.Data), body)
	}
}

// missReply makes a call that times out, and returns its reply's id.
func (a *app) missReply(s dispatcher.Submission) string {
	a.t.Helper()
	_, err := a.Call(a.t.Context(), s, time.Millisecond)
	return wantAs[*dispatcher.PendingError](a.t, err).ReplyID
}

func TestACallGetsTheFirstAnswerAndLeavesNothingBehind(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.deploy(func(x *exchange) error {
			x.send(x.callers[0], "first")
			x.send(x.callers[0], "second")
			return nil
		})
		a.open()
		a.wantReply(a.Call(t.Context(), message(cart("1"), "a"), time.Second))("first")
		a.wantIdle()
		a.close()
		a.wantNoRows()
	})
}

func TestAnotherAddressMayAnswer(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.deploy(func(x *exchange) error {
			x.sendAfter(time.Second, "", stock(farID()), x.callers[0].ID)
			return nil
		})
		a.stocks.deploy(func(x *exchange) error {
			x.send(rows.ReplyAddress(x.messages[0]), "passed on")
			return nil
		})
		a.open()
		a.wantReply(a.Call(t.Context(), message(cart("1"), "a"), time.Minute))("passed on")
	})
}

func TestAMissedReplyIsKeptForADayAfterItCame(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.deploy(always(errCrashing))
		a.open()
		id := a.missReply(message(cart("1"), "a"))
		_, err := a.Reply(t.Context(), id, time.Minute)
		want(t, "pending", *wantAs[*dispatcher.PendingError](t, err), dispatcher.PendingError{ReplyID: id, LastError: errCrashing.Reason})

		a.crash()
		a.carts.run(slowly(time.Hour, func(x *exchange) error {
			x.send(x.callers[0], "late")
			return nil
		}))
		a.open()
		pass(time.Hour)
		a.restart()
		pass(day - time.Second)
		a.wantReply(a.Reply(t.Context(), id, time.Second))("late")
		a.wantReply(a.Reply(t.Context(), id, time.Second))("late")

		pass(time.Second)
		_, err = a.Reply(t.Context(), id, time.Second)
		wantIs(t, err, dispatcher.ErrNoReply)
		a.close()
		a.wantNoRows()
	})
}

func TestASlotThatIsNeverAnsweredIsSwept(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.deploy(always(nil))
		a.open()
		a.missReply(message(cart("1"), "a"))
		a.close()
		only(t, "slots", a.stored(rows.ReplySlots))
		a.open()
		pass(day / 2)
		a.crash()
		a.open()
		pass(day/2 + 10*time.Minute)
		a.close()
		a.wantNoRows()
	})
}

func TestUnknownReplyIDs(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		for id, refusal := range map[string]error{
			"": dispatcher.ErrNoReply, "\x00": dispatcher.ErrNoReply, rows.ReplyID(cart("1"), "x"): dispatcher.ErrNoReply,
			"\xff": dispatcher.ErrInvalid,
		} {
			_, err := a.Reply(t.Context(), id, 0)
			wantIs(t, err, refusal)
		}
	})
}

func TestACallerThatHangsUpLeavesItsMessageQueued(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(time.Minute, echo))
		a.open()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := a.Call(ctx, message(cart("1"), "a"), time.Hour); err == nil {
			t.Fatal("the call succeeded before the function answered")
		}
		want(t, "wait", time.Since(start), time.Second)
		pass(time.Minute)
		a.wantApplied(cart("1"), "a")
	})
}

func TestAnIdempotencyKeyHoldsForADayAndOneAddress(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		a.must(a.Send(t.Context(), keyed(cart("1"), "a", "key")))
		a.must(a.Send(t.Context(), keyed(cart("2"), "b", "key")))
		// The time without a worker does not count.
		a.crash()
		time.Sleep(2 * day)
		a.open()
		pass(day - time.Second)
		a.must(a.Send(t.Context(), keyed(cart("1"), "a", "key")))
		synctest.Wait()
		a.wantApplied(cart("1"), "a")
		a.wantApplied(cart("2"), "b")

		pass(time.Second)
		a.sendAll(keyed(cart("1"), "c", "key"))
		a.wantApplied(cart("1"), "a", "c")
		pass(sweepDelay)
		a.close()
		only(t, "receipts", a.stored(rows.Receipts))
		a.open()
		pass(day - sweepDelay - time.Minute)
		wantIs(t, a.Send(t.Context(), keyed(cart("1"), "d", "key")), dispatcher.ErrKeyReused)
	})
}

func TestAKeyIsRefusedForAnotherRequest(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		first := keyed(cart("1"), "a", "key")
		a.sendAll(first)
		otherType, delayed := first, first
		otherType.Value.Type, delayed.Delay = "test/other", time.Second
		for _, other := range []dispatcher.Submission{keyed(cart("1"), "b", "key"), otherType, delayed} {
			wantIs(t, a.Send(t.Context(), other), dispatcher.ErrKeyReused)
		}
		_, err := a.Call(t.Context(), first, time.Second)
		wantIs(t, err, dispatcher.ErrKeyReused)
		pass(time.Minute)
		a.wantApplied(cart("1"), "a")
	})
}

func TestARepeatedCallGetsTheFirstOutcome(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.MaxAttempts = 1
		a.carts.run(failingOn("poison", errCrashing, slowly(time.Second, echo)))
		a.open()
		request := keyed(cart("1"), "a", "key")
		want(t, "the repeat's reply id", a.missReply(request), a.missReply(request))
		beside := inBackground(func() error {
			_, err := a.Call(t.Context(), request, time.Minute)
			return err
		})
		a.wantReply(a.Call(t.Context(), request, time.Minute))("re:a")
		a.must(<-beside)
		a.restart()
		a.wantReply(a.Call(t.Context(), request, time.Minute))("re:a")
		a.wantApplied(cart("1"), "a")

		for range 2 {
			_, err := a.Call(t.Context(), keyed(cart("1"), "poison", "another"), time.Minute)
			want(t, "dead letter", wantAs[*dispatcher.DeadLetterError](t, err).ID, only(t, "dead letters", a.deadLetters()).ID)
		}
	})
}

func TestAReplyIsKeptForACallerThatGaveUpOnStorage(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(3*time.Second, echo))
		a.open()
		time.AfterFunc(2500*time.Millisecond, a.logs[0].appends.hold)
		_, err := a.Call(t.Context(), message(cart("1"), "a"), 5*time.Second)
		a.logs[0].appends.release()
		synctest.Wait()
		a.wantReply(a.Reply(t.Context(), wantAs[*dispatcher.PendingError](t, err).ReplyID, time.Second))("re:a")
	})
}
