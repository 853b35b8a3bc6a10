package dispatcher_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

var farQueue = rows.PlacedQueue(farPartition, "connector")

// serveQueue passes each handle to the test, and keeps it until its context ends.
func (a *app) serveQueue(queue protocol.Address) <-chan *dispatcher.OwnedQueue {
	handles, d := make(chan *dispatcher.OwnedQueue, 1), a.Dispatcher
	go d.ServeQueue(a.t.Context(), queue, func(ctx context.Context, owned *dispatcher.OwnedQueue) {
		handles <- owned
		<-ctx.Done()
	})
	synctest.Wait()
	return handles
}

func arrivals(target protocol.Address, bodies ...string) (all []dispatcher.Arrival) {
	for _, body := range bodies {
		all = append(all, dispatcher.Arrival{Target: target, Argument: rows.WireValue(text(body)), Source: "offset " + body})
	}
	return all
}

var written, refused = partition.Outcome{Fate: partition.Written}, partition.Outcome{Fate: partition.Refused, Reason: "no"}

func fates(each ...partition.Outcome) []partition.Outcomes { return []partition.Outcomes{{Each: each}} }

func position(at string) map[string][]byte { return map[string][]byte{"position": []byte(at)} }

func (a *app) wantPosition(at string) {
	a.t.Helper()
	note, err := a.Note(a.t.Context(), farQueue, "position")
	a.must(err)
	want(a.t, "position", string(note), at)
}

func TestAnOwnedQueueStoresItsPositionWithItsMessagesOrNeither(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.open()
		owned := <-a.serveQueue(farQueue)
		defective := arrivals(cart("\xff"), "bad key")
		defective[0].Argument.Headers = []*pb.Header{{Key: "\xff"}}
		a.must(owned.Commit(t.Context(), dispatcher.Update{Notes: position("2"), Arrivals: append(defective, arrivals(nearCart, "a", "b")...)}))
		a.must(owned.Settle(t.Context()))
		a.logs[0].appends.hold()
		lost := inBackground(func() error {
			return owned.Commit(t.Context(), dispatcher.Update{Notes: position("3"), Arrivals: arrivals(nearCart, "c")})
		})
		a.crash()
		wantIs(t, <-lost, dispatcher.ErrOwnershipLost)
		a.open()
		a.wantPosition("2")
		a.flush()
		a.wantApplied(nearCart, "a", "b")
		letter := only(t, "dead letters", a.deadLetters())
		want(t, "source", letter.Source, "offset bad key")
		wantIs(t, a.RetryDeadLetter(t.Context(), letter.ID), dispatcher.ErrConflict)
	})
}

// An import takes no longer id, so it would refuse the export of that letter.
func TestTheDeadLetterOfAnOverlongIDIsCutToTheLimit(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		whole := strings.Repeat("a", protocol.MaxNameBytes-1)
		a.must((<-a.serveQueue(farQueue)).Commit(t.Context(), dispatcher.Update{Arrivals: arrivals(cart(whole+"é"), "long key")}))
		want(t, "the id", only(t, "dead letters", a.deadLetters()).Target.ID, whole)
	})
}

func TestAnOwnedQueueWaitsWhileItsTargetOnAnotherWorkerIsFull(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a := p.near
		a.carts.MaxBacklog = 30
		p.open()
		a.must(a.Pause(t.Context(), nearCart))
		owned := <-p.far.serveQueue(farQueue)
		a.must(owned.Commit(t.Context(), dispatcher.Update{Arrivals: arrivals(nearCart, "a", "b", "c")}))
		a.must(owned.Settle(t.Context()))
		waiting := inBackground(func() error {
			return owned.Commit(t.Context(), dispatcher.Update{Notes: position("4"), Arrivals: arrivals(nearCart, "d")})
		})
		pass(time.Minute)
		a.wantPosition("")
		a.must(a.Resume(t.Context(), nearCart))
		a.must(<-waiting)
		a.flush()
		a.wantApplied(nearCart, "a", "b", "c", "d")
	})
}

func TestAnOwnedQueueSeesOnlyDurableRecordsAndConsumesThemInOrder(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.MaxBatch = 1
		a.carts.run(slowly(time.Second, report))
		a.open()
		owned := <-a.serveQueue(rows.QueueAddress(outQueue))
		var records []dispatcher.Record
		peeked := inBackground(func() (err error) {
			records, err = owned.Peek(t.Context(), 2, 1<<20)
			return err
		})
		a.send(cart("1"), "a", "b", "c")
		a.logs[0].appends.hold()
		pass(time.Minute)
		want(t, "answers before the flush", len(peeked), 0)
		a.logs[0].appends.release()
		a.must(<-peeked)
		want(t, "record", fmt.Sprint(records[0].Sender, string(records[0].Value.Data)), "shop/cart/1a")
		want(t, "egress backlog", a.status().EgressBacklog, 3)
		wantIs(t, owned.Commit(t.Context(), dispatcher.Update{Outcomes: fates(written, written, written, written)}), dispatcher.ErrInvalid)
		a.must(owned.Commit(t.Context(), dispatcher.Update{Egress: outEgress, Outcomes: fates(refused)}))
		letter := only(t, "dead letters", a.deadLetters())
		want(t, "origin", letter.Origin, cart("1"))
		a.must(a.RetryDeadLetter(t.Context(), letter.ID))
		wantList(t, "records", a.takeAll(), "b", "c", "a")
	})
}

func TestAnOwnedQueueFinishesBeforeItsPartitionMovesAndGoesOnThere(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.open()
		next, finished := p.near.serveQueue(farQueue), make(chan error, 1)
		serving, stop := context.WithCancel(t.Context())
		defer stop()
		go p.far.ServeQueue(serving, farQueue, func(ctx context.Context, owned *dispatcher.OwnedQueue) {
			<-ctx.Done()
			time.Sleep(100 * time.Millisecond)
			finished <- owned.Commit(ctx, dispatcher.Update{Notes: position("last")})
		})
		synctest.Wait()
		p.near.must(p.near.Enqueue(t.Context(), farQueue, text("record")))
		want(t, "handles on a worker that lacks the partition", len(next), 0)
		p.handOver(farPartition, p.near)
		p.near.must(<-finished)
		stop()
		owned := <-next
		note, err := owned.Note(t.Context(), "position")
		p.near.must(err)
		want(t, "the note", string(note), "last")
		records, err := owned.Peek(t.Context(), 10, 1<<20)
		p.near.must(err)
		want(t, "record", string(only(t, "records", records).Value.Data), "record")

		// A stale owner commits nothing.
		p.attach(farPartition, p.far)
		wantIs(t, owned.Commit(t.Context(), dispatcher.Update{Notes: position("stale")}), dispatcher.ErrOwnershipLost)
		p.far.wantPosition("last")
	})
}

func TestSettleWaitsForMessagesBetweenWorkers(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.near.carts.run(forwardTo(farStock))
		p.open()
		p.far.logs[0].appends.hold()
		p.near.send(nearCart, "a")
		settled := inBackground(func() error { return p.near.Settle(t.Context()) })
		pass(time.Second)
		want(t, "answers while the message is on its way", len(settled), 0)
		p.far.logs[0].appends.release()
		p.near.must(<-settled)
	})
}

func TestAnOwnedQueueCommitsNothingAfterTheCutOfAStop(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		owned := <-a.serveQueue(farQueue)
		a.must(owned.Commit(t.Context(), dispatcher.Update{Notes: position("1")}))
		saved := a.savepoint(true)
		held := inBackground(func() error { return owned.Commit(t.Context(), dispatcher.Update{Notes: position("2")}) })
		a.must(a.ConfirmStop(t.Context(), saved.id))
		wantIs(t, <-held, dispatcher.ErrOwnershipLost)
		a.wantPosition("1")
		restored := a.fromRows(saved.store)
		restored.open()
		restored.wantPosition("1")
	})
}

func TestARecordHasOneOccurrenceForEachTargetHoweverOftenItIsRead(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		owned := <-a.serveQueue(farQueue)
		for range 2 {
			a.must(owned.Commit(t.Context(), dispatcher.Update{Arrivals: append(arrivals(cart("1"), "a"), arrivals(stock("1"), "a")...)}))
			a.flush()
		}
		carts := a.carts.runs("1")
		want(t, "the occurrence of a replay", carts[1].occurrence(), carts[0].occurrence())
		want(t, "whether two targets share one", a.stocks.runs("1")[0].occurrence() == carts[0].occurrence(), false)
	})
}

func TestForwardsKeepTheirOrderAndCanBePeekedAfterOthers(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.open()
		next := rows.PlacedQueue(farPartition+1, "next")
		owned := <-a.serveQueue(farQueue)
		var sent []string
		for round := range 4 {
			var update dispatcher.Update
			for i := range round + 1 {
				sent = append(sent, fmt.Sprint(round, ".", i))
				update.Forwards = append(update.Forwards, dispatcher.Forward{Queue: next, Value: text(sent[len(sent)-1])})
			}
			a.must(owned.Commit(t.Context(), update))
			a.must(owned.Settle(t.Context()))
		}
		a.crash()
		a.open()
		owned = <-a.serveQueue(next)
		for ; len(sent) > 0; sent = sent[2:] {
			for after := len(sent) + 1; after >= 0; after-- {
				records, err := owned.PeekAfter(t.Context(), after, 3, 1<<20)
				a.must(err)
				want(t, "the count", len(records), max(min(len(sent)-after, 3), 0))
				for i, record := range records {
					want(t, "the record", string(record.Value.Data), string(text(sent[after+i]).Data))
				}
			}
			a.must(owned.Commit(t.Context(), dispatcher.Update{Outcomes: fates(written, written)}))
		}
	})
}
