package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

var (
	nearCart, nearStock = in(nearPartition, cart), in(nearPartition, stock)
	farCart, farStock   = in(farPartition, cart), in(farPartition, stock)
)

// forwardTo remembers, and sends each message on.
func forwardTo(target protocol.Address) handler {
	return func(x *exchange) error {
		for _, body := range x.messages {
			x.send(target, body)
		}
		return remember(x)
	}
}

func TestARequestWhoseAnswerIsLostIsAppliedOnce(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a := p.near
		a.carts.run(echo)
		a.stocks.run(forwardTo(farCart))
		p.open()
		answers := p.loseEveryOtherAnswer()
		a.must(a.Send(t.Context(), message(farCart, "send")))
		a.send(farCart, "bulk1", "bulk2")
		a.wantReply(a.Call(t.Context(), message(farCart, "call"), time.Second))("re:call")
		want(t, "answers", answers.Load(), 8)
		a.carts.run(remember)
		a.must(a.Send(t.Context(), message(nearStock, "delivery")))
		pass(time.Second)
		p.intercept(nil)
		a.wantApplied(farCart, "send", "bulk1", "bulk2", "call", "delivery")

		pass(2 * partition.RepeatWindow)
		want(t, "forwarders", len(a.stored(rows.Forwarders)), 0)
		want(t, "reply slots", len(a.stored(rows.ReplySlots)), 0)
	})
}

func TestAReadThatAHoldInterruptsIsHeldAndASendStaysUncertain(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		p.holdFarOnNextAnswer()
		status, err := p.near.Status(t.Context())
		p.near.must(err)
		want(t, "holds", len(status.Holds), partitions/2)

		p.holdFarOnNextAnswer()
		_, uncertain := errors.AsType[*dispatcher.UncertainError](p.near.Send(t.Context(), message(farCart, "send")))
		want(t, "whether the send is uncertain", uncertain, true)
	})
}

func TestARepeatIsRecognizedByThePartitionsNextOwner(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		p.intercept(func(context.Context) error {
			p.handOver(farPartition, p.near)
			return errReset
		})
		p.near.must(p.near.Send(t.Context(), message(farCart, "a")))
		synctest.Wait()
		p.near.wantApplied(farCart, "a")
	})
}

func TestARequestIsNotRepeatedOnceItsOwnerMayHaveForgottenIt(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		p.intercept(func(context.Context) error {
			p.intercept(nil)
			time.Sleep(2 * partition.RepeatWindow) // As if the process had been suspended.
			return errReset
		})
		err := p.near.Send(t.Context(), message(farCart, "a"))
		synctest.Wait()
		p.near.wantApplied(farCart, "a")
		wantIs(t, wantAs[*dispatcher.UncertainError](t, err).Cause, errReset)
	})
}

func TestARequestThatMayHaveBeenAcceptedIsNeverCalledRefused(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		p.intercept(func(context.Context) error {
			p.holds[farPartition].Drop(errReset)
			return errReset
		})
		wantList(t, "uncertain", wantAs[*dispatcher.UncertainError](t, p.near.Send(t.Context(), message(farCart, "a"))).Indexes, 0)
		p.intercept(nil)
		start := time.Now()
		wantIs(t, p.near.Send(t.Context(), message(farCart, "refused")), dispatcher.ErrUnavailable)
		wantBetween(t, "wait for an owner", time.Since(start), takeoverTime, takeoverTime+time.Second)
		p.attach(farPartition, p.near)
		synctest.Wait()
		p.near.wantApplied(farCart, "a")
	})
}

func TestEveryKindOfErrorCrossesTheWire(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a, ctx := p.near, t.Context()
		a.carts.MaxBacklog, a.stocks.MaxAttempts = 10, 1
		a.carts.run(always(errCrashing))
		a.stocks.run(always(errCrashing))
		unshared := protocol.TypeName{Namespace: "shop", Name: "new"}
		a.routes = &routes.Table{Endpoints: map[protocol.TypeName]*routes.Endpoint{
			cartType: a.carts.Endpoint, stockType: a.stocks.Endpoint, unshared: a.carts.Endpoint,
		}}
		p.open()

		_, err := a.Call(ctx, keyed(farCart, "a", "key"), time.Second)
		pending := wantAs[*dispatcher.PendingError](t, err)
		want(t, "last error", pending.LastError, errCrashing.Reason)
		_, err = a.Reply(ctx, pending.ReplyID, 0)
		want(t, "reply id", wantAs[*dispatcher.PendingError](t, err).ReplyID, pending.ReplyID)
		_, err = a.Reply(ctx, rows.ReplyID(farCart, "unknown"), 0)
		wantIs(t, err, dispatcher.ErrNoReply)

		_, err = a.Call(ctx, message(farStock, "a"), time.Second)
		letter := only(t, "dead letters", a.deadLetters())
		want(t, "dead letter", *wantAs[*dispatcher.DeadLetterError](t, err), dispatcher.DeadLetterError{ID: letter.ID, Reason: letter.Reason})

		wantIs(t, a.Send(ctx, message(farCart, "b")), dispatcher.ErrBacklogFull)
		err = a.SendAll(ctx, []dispatcher.Submission{message(nearStock, "b"), message(farStock, "b"), keyed(farCart, "b", "key")}, "", false)
		want(t, "index", wantAs[*dispatcher.SubmissionError](t, err).Index, 2)
		wantIs(t, err, dispatcher.ErrKeyReused)
		wantText(t, "error", err.Error(), "use a new key")

		stranger := in(farPartition, func(id string) protocol.Address { return protocol.Address{Type: unshared, ID: id} })
		wantIs(t, a.Send(ctx, message(stranger, "a")), dispatcher.ErrNoEndpoint)
	})
}

func TestNoRoomStopsIngressAndNothingElse(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		var full atomic.Bool
		errFull := errors.New("the disk is nearly full")
		p.far.room = func() error {
			if full.Load() {
				return errFull
			}
			return nil
		}
		p.near.carts.run(slowly(time.Second, forwardTo(farStock)))
		p.near.stocks.run(func(x *exchange) error {
			x.emit(outEgress, "record")
			return remember(x)
		})
		p.open()
		p.near.send(nearCart, "a")
		full.Store(true)
		wantIs(t, p.far.Ready(), errFull)
		for _, a := range []*app{p.far, p.near} {
			_, err := a.Call(t.Context(), message(farStock, "refused"), time.Second)
			for _, err := range []error{
				err, a.Send(t.Context(), message(farStock, "refused")),
				a.SendAll(t.Context(), []dispatcher.Submission{message(nearStock, "refused"), message(farStock, "refused")}, "", false),
			} {
				wantIs(t, err, dispatcher.ErrUnavailable)
				wantText(t, "error", err.Error(), errFull.Error())
			}
		}
		pass(materializeInterval)
		p.far.wantApplied(farStock, "a")
		p.far.wantApplied(nearStock)
		want(t, "changelog bytes", p.far.status().ChangelogBytes, 0)
		wantList(t, "records", p.far.takeAll(), "record")
		full.Store(false)
		p.near.send(farStock, "b")
	})
}

func TestLostHistoryIsReportedAndDeliveryGoesOn(t *testing.T) {
	t.Parallel()
	for name, forgotten := range map[string]string{"by the sender": rows.Outboxes, "by the receiver": rows.SourceMarks} {
		t.Run(name, func(t *testing.T) {
			withLogs(t, 2, func(t *testing.T, a *app) {
				var log strings.Builder
				a.logger = slog.New(slog.NewTextHandler(&log, nil))
				a.carts.run(forwardTo(farStock))
				a.open()
				a.send(nearCart, "a", "b")
				a.flush()
				a.close()
				row := only(t, "rows", a.stored(forgotten))
				row.value = map[string][]byte{rows.SourceMarks: rows.EncodeNumber(0)}[forgotten]
				a.plant(row)
				a.open()
				// More than were forgotten, and at once, so that the sender's position passes the stale mark.
				a.send(nearCart, "c", "d", "e", "f", "g")
				a.send(nearCart, "h")
				a.wantApplied(farStock, "a", "b", "c", "d", "e", "f", "g", "h")
				a.wantIdle()
				a.close()
				want(t, "reports", strings.Count(log.String(), partition.LostHistory), 1)
			})
		})
	}
}

func TestARepeatThatWaitsUntilItsForwarderIsForgottenIsRefused(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		// With a paused address, the partition must load each mailbox.
		p.near.must(p.near.Pause(t.Context(), stock(farCart.ID)))
		var once sync.Once
		p.intercept(func(context.Context) (err error) {
			once.Do(func() {
				// Once the message is consumed, the next owner has no cause to load its mailbox.
				p.near.flush()
				p.handOver(farPartition, p.near)
				p.near.store.reads.hold()
				err = errReset
			})
			return err
		})
		wantText(t, "error", fmt.Sprint(p.near.Send(t.Context(), message(farCart, "a"))), "it is not known")
		pass(2 * partition.RepeatWindow)
		p.near.store.reads.release()
		p.near.flush()
		p.near.wantApplied(farCart, "a")
	})
}
