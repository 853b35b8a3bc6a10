package dispatcher_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// cost is what some work has asked of the store.
type cost struct{ loads, keysListed, bytes int64 }

func (a *app) costOf(work func()) cost {
	s := a.store
	before := cost{s.loads.Load(), s.keysListed.Load(), s.bytesRead.Load()}
	work()
	return cost{s.loads.Load() - before.loads, s.keysListed.Load() - before.keysListed, s.bytesRead.Load() - before.bytes}
}

func TestASavepointCostsNoMoreWithAWarmCache(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		ids := numbered(3000)
		a.sendToCarts(ids, "a")
		a.restart()
		cold := a.costOf(func() { a.savepoint(false) })
		wantBetween(t, "loads with a cold cache", cold.loads, 1, 3*partitions)
		a.restart()
		for some := range slices.Chunk(ids, 10) {
			a.value(cart(some[0]), seen)
		}
		warm := a.costOf(func() { a.savepoint(false) })
		wantBetween(t, "loads with a warm cache", warm.loads, 1, cold.loads)
		want(t, "keys listed", warm.keysListed, cold.keysListed)
	})
}

func TestASavepointLoadsLargeRowsAboutOnce(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		const count, size = 128, 200 << 10
		a.open()
		a.sendToCarts(numbered(count), strings.Repeat("x", size))
		a.budget = smallBudget
		a.restart()
		wantBetween(t, "bytes read", a.costOf(func() { a.savepoint(false) }).bytes, count*size, count*size*5/4)
	})
}

// storeLetters leaves a dead letter for each id, those of one partition after those of another, and none cached.
func (a *app) storeLetters(ids []string) {
	a.carts.run(reportingPoison(true))
	a.open()
	for number := range partitions {
		elsewhere := func(id string) bool { return rows.PartitionOf(cart(id), partitions) != number }
		a.sendToCarts(slices.DeleteFunc(slices.Clone(ids), elsewhere), "poison")
		pass(time.Second)
	}
	a.restart()
}

func TestAListLoadsItsRowsTogetherAndReadsFewMoreKeys(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		const limit = 100
		a.storeLetters(numbered(1000))
		spent := a.costOf(func() {
			page, err := a.DeadLetters(t.Context(), protocol.TypeName{}, "", limit)
			a.must(err)
			want(t, "dead letters", len(page.Items), limit)
		})
		wantBetween(t, "loads", spent.loads, 1, partitions)
		a.sendToCarts(numbered(1000), "a")
		a.restart()
		spent = a.costOf(func() {
			_, err := a.IDs(t.Context(), cartType, "", limit)
			a.must(err)
		})
		wantBetween(t, "keys listed", spent.keysListed, limit, 2*limit+partitions)
	})
}

func TestABulkActionReadsEachKeyOnce(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		const count = 3000
		a.storeLetters(numbered(count))
		spent := a.costOf(func() {
			cleared, err := a.DeleteDeadLetters(t.Context(), protocol.TypeName{})
			a.must(err)
			want(t, "deleted", cleared.Done, count)
		})
		want(t, "keys listed", spent.keysListed, count)
		wantBetween(t, "loads", spent.loads, 1, count/100)
	})
}

func TestRetryingDeadLettersBeyondTheBudgetIsLinear(t *testing.T) {
	for _, count := range []int64{1000, 4000} {
		t.Run(strconv.FormatInt(count, 10), func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.storeLetters(numbered(int(count)))
				a.carts.run(remember)
				a.budget = smallBudget
				a.restart()
				spent := a.costOf(func() {
					_, err := a.RetryDeadLetters(t.Context(), protocol.TypeName{})
					a.must(err)
					pass(time.Second)
				})
				a.wantIdle()
				// The passes over the mailboxes list keys too.
				wantBetween(t, "keys listed", spent.keysListed, count, 4*count)
				wantBetween(t, "loads", spent.loads, 1, count/4)
			})
		})
	}
}

func TestRecordsForAnEgressThatIsBackLoadTogether(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		const count = 400
		whole := a.routes
		a.carts.deploy(func(x *exchange) error {
			x.emit(outEgress, "record")
			return nil
		})
		a.open()
		a.routes = onlyCarts(a.carts)
		a.SetRoutes(a.routes)
		a.sendToCarts(numbered(count), "a")
		a.restart()
		spent := a.costOf(func() {
			a.SetRoutes(whole)
			pass(time.Second)
		})
		wantBetween(t, "loads", spent.loads, 1, count/20)
		want(t, "records", len(a.takeAll()), count)
	})
}

func TestAMessageLoadsItsMailboxOnlyIfThatMayBeStored(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		a.store.reads.hold()
		a.send(cart("1"), "first")
		a.store.reads.release()
		a.flush()

		// A paused address has a row even while it has no message.
		a.must(a.Pause(t.Context(), cart("1")))
		a.restart()
		a.send(cart("1"), "second")
		a.flush()
		a.wantApplied(cart("1"), "first")
		a.must(a.Resume(t.Context(), cart("1")))

		// So has one whose messages wait for its function.
		a.must(a.PauseFunction(t.Context(), cartType))
		a.send(cart("2"), "stored")
		a.restart()
		a.send(cart("2"), "next")
		a.must(a.ResumeFunction(t.Context(), cartType))
		a.flush()
		a.wantApplied(cart("2"), "stored", "next")
	})
}
