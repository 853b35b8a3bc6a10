package dispatcher_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state/memstore"
)

func TestABriefKeyAndItsReplyAreKeptForMinutes(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.run(echo)
		open()
		request := keyed(farCart, "a", "key")
		request.BriefKey = true
		a.wantReply(a.Call(t.Context(), request, time.Second))("re:a")
		pass(partition.BriefRetention - time.Second)
		a.wantReply(a.Call(t.Context(), request, time.Second))("re:a")
		a.wantApplied(farCart, "a")
		want(t, "forwarders", len(a.stored(rows.Forwarders)), 0)
		pass(partition.BriefRetention*17/16 + 2*materializeInterval)
		left, _ := a.retainedRows()
		want(t, "rows left", left, 0)
	})
}

func TestAReplyThatWasMissedOutlastsItsBriefKey(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(time.Hour, echo))
		a.open()
		request := keyed(cart("1"), "a", "key")
		request.BriefKey = true
		id := a.missReply(request)
		pass(day)
		a.wantReply(a.Reply(t.Context(), id, time.Second))("re:a")
	})
}

// To the new store, a day without an owner looks just as an owner whose clock is a day ahead does.
func TestAKeyOutlastsARestoreByAClockThatIsAhead(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		a.sendAll(keyed(cart("1"), "a", "key"))
		a.close()
		copied := memstore.NewStore(partitions)
		a.must(restore.Repartition(t.Context(), a.store.Store, partitions, copied, partitions))
		time.Sleep(2 * day)
		restored := a.fromRows(copied)
		restored.open()
		restored.sendAll(keyed(cart("1"), "a", "key"))
		restored.wantApplied(cart("1"), "a")
		pass(day)
		restored.sendAll(keyed(cart("1"), "a", "key"))
		restored.wantApplied(cart("1"), "a", "a")
	})
}

func TestARepeatedBulkSendAddsOnlyWhatIsMissing(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a := p.near
		p.open()
		var submissions []dispatcher.Submission
		bodies := numbered(1200)
		for _, body := range bodies {
			submissions = append(submissions, message(nearCart, body), message(farCart, body))
		}
		// The far worker passes the checks of its three slices, takes one, and is not heard from again.
		answers := 0
		p.intercept(func(context.Context) error {
			if answers++; answers > 3 {
				return errReset
			}
			return nil
		})
		_ = wantAs[*dispatcher.UncertainError](t, a.SendAll(t.Context(), submissions, "key", true))
		p.intercept(nil)
		a.wantApplied(farCart, bodies[:512]...)
		for range 2 {
			a.must(a.SendAll(t.Context(), submissions, "key", true))
			a.flush()
			a.wantApplied(nearCart, bodies...)
			a.wantApplied(farCart, bodies...)
		}
		wantIs(t, a.SendAll(t.Context(), slices.Concat(submissions, submissions[:1]), "key", true), dispatcher.ErrKeyReused)
		a.must(a.Send(t.Context(), keyed(nearCart, "of one message", "0 key")))
	})
}

func TestDeadLettersFromAClockThatIsAheadAreCleared(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		number, sender := rows.PartitionOf(cart("1"), partitions), rows.Sender{}
		letter := &rows.DeadLetter{Envelope: sender.Envelope(cart("1"), rows.WireValue(text("a")))}
		a.plant(
			storedRow{number, rows.DeadLetterKey(time.Now().Add(time.Minute).UnixMilli(), rows.Hash(cart("1")), 1, cartType), rows.Encode(letter)},
			storedRow{number, rows.CountersKey, rows.Encode(&rows.Counters{Sequence: 1, DeadLetters: 1})},
		)
		a.open()
		cleared, err := a.RetryDeadLetters(t.Context(), protocol.TypeName{})
		a.must(err)
		want(t, "retried", cleared.Done, 1)
	})
}

// recorder is a pair that keeps the last request which it has forwarded.
type recorder struct {
	*pair
	last []byte
}

func (r *recorder) Forward(ctx context.Context, number int, request []byte) ([]byte, error) {
	r.last = request
	return r.pair.Forward(ctx, number, request)
}

// To the partition, minutes without an owner look just as a new owner whose clock is that far ahead does.
func TestARepeatedForwardAppliesOnceUnderAClockThatIsAhead(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		network := &recorder{pair: p}
		p.near.peers = network
		p.open()
		p.near.send(farCart, "a")
		forwarded := network.last
		p.far.crash()
		time.Sleep(2 * partition.RepeatWindow)
		for number := partitions / 2; number < partitions; number++ {
			p.attach(number, p.near)
		}
		p.near.ServePeer(t.Context(), forwarded)
		p.near.send(farCart, "b")
		p.near.wantApplied(farCart, "a", "b")
	})
}

// A browser repeats a request whose connection breaks, however long it has waited.
func TestABriefKeyOutlastsALongCall(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(time.Hour, echo))
		a.open()
		request := keyed(cart("1"), "a", "key")
		request.BriefKey = true
		broken, cancel := context.WithTimeout(t.Context(), 2*partition.BriefRetention)
		defer cancel()
		if _, err := a.Call(broken, request, time.Hour); err == nil {
			t.Fatal("the call was answered before its connection broke")
		}
		a.wantReply(a.Call(t.Context(), request, day))("re:a")
		pass(day)
		a.wantApplied(cart("1"), "a")
	})
}

func TestForwardedRequestsLoadNothingAndLeaveOneRow(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a := p.near
		a.carts.run(echo)
		p.open()
		a.wantReply(a.Call(t.Context(), message(farCart, "a"), time.Second))("re:a")
		a.store.reads.hold()
		for range 20 {
			a.wantReply(a.Call(t.Context(), message(farCart, "a"), time.Second))("re:a")
		}
		a.store.reads.release()
		pass(2 * materializeInterval)
		want(t, "the slots, of which the last is unconfirmed", len(a.stored(rows.ReplySlots)), 1)
		want(t, "bytes for the forwarder", len(only(t, "forwarders", a.stored(rows.Forwarders)).value), 3)
	})
}

func TestALateFirstAttemptIsRefusedByTheNextOwner(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		network := &recorder{pair: p}
		p.near.peers = network
		p.open()
		p.near.send(farCart, "a")
		late := network.last
		p.near.send(farCart, "b")
		p.handOver(farPartition, p.near)
		p.near.ServePeer(t.Context(), late)
		p.near.send(farCart, "c")
		p.near.wantApplied(farCart, "a", "b", "c")
	})
}

func TestAForwardedRepeatOfAKeyedCallSurvivesALostAnswer(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.near.carts.run(echo)
		p.open()
		p.loseEveryOtherAnswer()
		for range 2 {
			p.near.wantReply(p.near.Call(t.Context(), keyed(farCart, "a", "key"), time.Second))("re:a")
		}
		p.intercept(nil)
		p.near.wantApplied(farCart, "a")
	})
}
