package dispatcher_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state/memstore"
)

// sweepDelay is how long a receipt that is kept for a day may stay after its end.
const sweepDelay = day / 16

func (a *app) retainedRows() (count, bytes int) {
	for _, table := range []string{rows.Receipts, rows.ReceiptIndex, rows.ReplySlots, rows.RetentionIndex, rows.OldReceipts, rows.OldTokens} {
		for _, row := range a.stored(table) {
			count, bytes = count+1, bytes+len(row.key)+len(row.value)
		}
	}
	return count, bytes
}

func TestAKeyedCallLeavesOneShortRowUntilItIsSwept(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		const calls = 4 * rows.MaxListedReceipts
		a.carts.run(echo)
		open()
		for _, key := range numbered(calls) {
			a.wantReply(a.Call(t.Context(), keyed(farCart, "a", strings.Repeat(key, 100)), time.Second))("re:a")
		}
		pass(2 * materializeInterval)
		count, bytes := a.retainedRows()
		want(t, "rows", count, calls+calls/rows.MaxListedReceipts)
		if each := bytes/calls - len(textType) - len("re:a"); each > 110 {
			t.Errorf("a call leaves %d bytes beside its reply", each)
		}
		pass(day + sweepDelay)
		count, _ = a.retainedRows()
		want(t, "rows left", count, 0)
	})
}

func TestKeysThatARestoreListsTogetherEachKeepTheirTime(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		for _, key := range numbered(40) {
			brief := keyed(cart("1"), "brief", "brief "+key)
			brief.BriefKey = true
			a.sendAll(brief, keyed(cart("1"), "long", key))
		}
		a.close()
		copied := memstore.NewStore(partitions)
		a.must(restore.Repartition(t.Context(), a.store.Store, partitions, copied, partitions))
		restored := a.fromRows(copied)
		restored.open()
		pass(day - time.Minute)
		want(t, "receipts", len(restored.stored(rows.Receipts)), 40)
		wantIs(t, restored.Send(t.Context(), keyed(cart("1"), "other", numbered(1)[0])), dispatcher.ErrKeyReused)
		pass(sweepDelay + time.Minute)
		restored.close()
		count, _ := restored.retainedRows()
		want(t, "rows left", count, 0)
	})
}

func TestAKeyThatIsUsedAgainLeavesEachCallItsOwnReply(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(time.Hour, echo))
		a.open()
		var ids []string
		for _, body := range []string{"a", "b"} {
			request := keyed(cart("1"), body, "key")
			request.BriefKey = true
			ids = append(ids, a.missReply(request))
			pass(partition.BriefRetention)
		}
		pass(day)
		a.wantReply(a.Reply(t.Context(), ids[0], time.Second))("re:a")
		a.wantReply(a.Reply(t.Context(), ids[1], time.Second))("re:b")
		_, err := a.Reply(t.Context(), ids[1]+"X", time.Second)
		wantIs(t, err, dispatcher.ErrNoReply)
		pass(2*time.Hour + sweepDelay)
		a.close()
		left, _ := a.retainedRows()
		want(t, "rows left", left, 0)
	})
}

func TestASlowCallWithABriefKeyIsSweptSoonAfterItsReply(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(partition.BriefRetention+30*time.Second, echo))
		a.open()
		request := keyed(cart("1"), "a", "key")
		request.BriefKey = true
		a.missReply(request)
		pass(partition.BriefRetention - time.Second)
		a.wantReply(a.Call(t.Context(), request, time.Minute))("re:a")
		pass(2 * partition.BriefRetention)
		a.close()
		want(t, "receipts", len(a.stored(rows.Receipts)), 0)
	})
}

func TestAKeyInConstantUseIsListedOnce(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		request := keyed(cart("1"), "a", "key")
		request.BriefKey = true
		for range 5 {
			a.must(a.Send(t.Context(), request))
			pass(partition.BriefRetention + time.Millisecond)
		}
		a.close()
		listed := 0
		for _, list := range a.stored(rows.ReceiptIndex) {
			listed += len(slices.Collect(rows.ReceiptList(list.value).Keys()))
		}
		want(t, "entries", listed, 1)
	})
}
