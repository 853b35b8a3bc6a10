package dispatcher_test

import (
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

func matching(tag string) dispatcher.Precondition {
	return dispatcher.Precondition{Match: []string{tag}}
}

func unchanged(body string) dispatcher.Precondition { return matching(dispatcher.ValueTag(text(body))) }

func TestASkipTakesOnlyTheMessageThatItIsFor(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.MaxBatch = 1
		a.carts.run(slowly(3*time.Second, remember))
		open()
		a.send(farCart, "same", "same", "same", "same")
		shown := a.mailbox(farCart).Messages
		// Each of these waits for a call that then applies its message.
		wantIs(t, a.Skip(t.Context(), farCart, matching(shown[0].ID)), dispatcher.ErrStale)
		a.flush()
		wantIs(t, a.Skip(t.Context(), farCart), dispatcher.ErrConflict)
		a.must(a.Pause(t.Context(), farCart))
		wantIs(t, a.Skip(t.Context(), farCart, matching(shown[1].ID)), dispatcher.ErrStale)
		want(t, "dead letters", len(a.deadLetters()), 0)

		first := a.mailbox(farCart).Messages[0].ID
		a.must(a.Skip(t.Context(), farCart, matching(first)))
		wantIs(t, a.Skip(t.Context(), farCart, matching(first)), dispatcher.ErrStale)
		only(t, "dead letters", a.deadLetters())
	})
}

func TestACancelEndsOnlyTheRunThatItIsFor(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("research", slowly(time.Minute, remember))
		a.open()
		a.send(review("1"), "a", "b")
		first := a.run(review("1")).ID
		want(t, "the id of its message", a.mailbox(review("1")).Messages[0].ID, first)
		pass(90 * time.Second)
		wantIs(t, a.Cancel(t.Context(), review("1"), matching(first)), dispatcher.ErrStale)
		second := a.run(review("1")).ID
		a.must(a.Cancel(t.Context(), review("1"), matching(second)))
		wantIs(t, a.Cancel(t.Context(), review("1"), matching(second)), dispatcher.ErrStale)
		want(t, "the cancelled message", string(only(t, "dead letters", a.deadLetters()).Message.Data), "b")
	})
}

func TestARefusedRepairLeavesTheCallInFlightAlone(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(unless("slow", slowly(time.Minute, remember), remember))
		a.open()
		a.send(cart("1"), "a")
		a.send(cart("1"), "slow")
		ctx, began := t.Context(), time.Now()
		wantIs(t, a.Skip(ctx, cart("1"), matching("gone")), dispatcher.ErrStale)
		wantIs(t, a.Rerun(ctx, cart("1"), matching("gone")), dispatcher.ErrStale)
		wantIs(t, a.Cancel(ctx, cart("1"), matching("gone")), dispatcher.ErrStale)
		wantIs(t, a.PutValue(ctx, cart("1"), seen, text("new"), unchanged("older")), dispatcher.ErrStale)
		wantIs(t, a.PutValue(ctx, cart("1"), seen, text("new"), dispatcher.Precondition{Absent: true}), dispatcher.ErrStale)
		wantIs(t, a.PutValue(ctx, cart("1"), seen, protocol.LongValue(1)), dispatcher.ErrInvalid)
		wantIs(t, a.DeleteValue(ctx, cart("1"), "unset", matching("*")), dispatcher.ErrStale)
		want(t, "wait", time.Since(began), 0)
		wantIs(t, a.Rerun(ctx, cart("1")), dispatcher.ErrConflict)
		pass(time.Hour)
		a.wantApplied(cart("1"), "a", "slow")
		wantList(t, "calls", batches(a.carts.runs("1")), "a", "slow")
	})
}

func TestAnEditNeverOverwritesWhatItHasNotSeen(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.run(slowly(time.Second, remember))
		open()
		ctx := t.Context()
		a.must(a.PutValue(ctx, farCart, seen, text(largeText), dispatcher.Precondition{Absent: true}))
		a.must(a.PutValue(ctx, farCart, seen, text("read"), unchanged(largeText)))
		a.send(farCart, "a")
		wantIs(t, a.PutValue(ctx, farCart, seen, text("edited"), unchanged("read")), dispatcher.ErrStale)
		wantIs(t, a.DeleteValue(ctx, farCart, seen, unchanged("read")), dispatcher.ErrStale)
		a.wantApplied(farCart, "read", "a")
		a.must(a.DeleteValue(ctx, farCart, seen, unchanged("read a")))
		a.wantApplied(farCart)
	})
}

func TestAnExpiredValueCountsAsAbsent(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.deploy(remember, expiring(seen, pb.FromFunction_ExpirationSpec_AFTER_WRITE, time.Minute))
		a.open()
		a.must(a.PutValue(t.Context(), cart("1"), seen, text("old")))
		pass(time.Minute)
		wantIs(t, a.DeleteValue(t.Context(), cart("1"), seen, unchanged("old")), dispatcher.ErrStale)
		a.must(a.PutValue(t.Context(), cart("1"), seen, text("new"), dispatcher.Precondition{Absent: true}))
	})
}

func TestAnEditGoesByWhatTheFunctionDeclaresNow(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		agent := a.addAgent()
		open()
		ctx, seven := t.Context(), protocol.LongValue(7)
		// No call has been made yet, as after a restart.
		wantIs(t, a.PutValue(ctx, farCart, seen, seven), dispatcher.ErrInvalid)
		wantIs(t, a.PutValue(ctx, review("1"), seen, seven), dispatcher.ErrInvalid)
		a.must(a.PutValue(ctx, review("1"), seen, text("a")))
		want(t, "calls that ran an action", len(agent.runs("1")), 0)

		a.send(farCart, "a")
		a.flush()
		a.carts.deploy(always(nil), &valueSpec{StateName: seen, TypeTypename: protocol.LongType})
		wantIs(t, a.PutValue(ctx, farCart, seen, text("b")), dispatcher.ErrInvalid)
		a.must(a.PutValue(ctx, farCart, seen, seven))
		a.send(farCart, "c")
		pass(time.Second)
		a.wantIdle()
	})
}

func TestAFunctionThatIsDownTakesOnlyATypeThatItHasUsed(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		a.send(cart("1"), "a")
		a.carts.intercept(always(errRefused))
		ctx := t.Context()
		a.must(a.PutValue(ctx, cart("2"), seen, text("as last declared")))
		a.restart()
		a.must(a.PutValue(ctx, cart("1"), seen, text("as stored")))
		wantIs(t, a.PutValue(ctx, cart("1"), seen, protocol.LongValue(7)), dispatcher.ErrUnavailable)
		err := a.PutValue(ctx, cart("3"), seen, text("unknown"))
		wantIs(t, err, dispatcher.ErrUnavailable)
		wantText(t, "error", err.Error(), errRefused.Reason)
		a.wantApplied(cart("3"))
	})
}
