package dispatcher_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state/memstore"
)

func runsFixturePath(version int) string {
	return fmt.Sprintf("rows/testdata/format%d-runs.txt", version)
}

// fillRunTables leaves a run and a journal half done, two pauses, and a connector's note and record.
func fillRunTables(a *app) {
	var steps atomic.Int64
	g := a.addAgent()
	g.listenToFailures()
	g.on("research", unless("slow", stepping(&steps, named("pay"), slowly(time.Hour, report)), unless("bad", terminal, func(x *exchange) error {
		x.sendAfter(time.Second, "token", cart("2"), "timer")
		x.emit(cartType, "dead")
		x.set("scratch", x.messages[0])
		return report(x)
	})))
	a.carts.run(stepping(&steps, named("pay"), slowly(time.Hour, remember)))
	a.open()
	a.send(review("1"), "slow finished bad")
	a.send(cart("1"), "a")
	a.must(a.Pause(a.t.Context(), cart("3")))
	a.must(a.PauseFunction(a.t.Context(), stockType))
	a.must(a.Enqueue(a.t.Context(), farQueue, text("record")))
	a.must((<-a.serveQueue(farQueue)).Commit(a.t.Context(), dispatcher.Update{Notes: position("7")}))
	pass(fixtureAge)
}

func readRunTables(t *testing.T, a *app) {
	for table := range strings.FieldsSeq("#p g n p") {
		want(t, "whether table "+table+" has rows", len(a.stored(table)) > 0, true)
	}
	var steps atomic.Int64
	g, log := a.addAgent(), a.keepLog()
	g.listenToFailures()
	g.on("research", unless("bad", terminal, stepping(&steps, named("pay"), report)))
	a.carts.run(unless("a", stepping(&steps, named("pay"), remember), remember))
	a.open()
	pass(time.Minute)
	wantList(t, "records", a.takeAll(), "slow:1", "finished")
	a.wantApplied(cart("1"), "a:2")
	a.wantApplied(cart("2"), "timer")
	want(t, "steps run again", steps.Load(), 0)
	want(t, "state of the finished task", a.value(review("1"), "scratch"), "finished")
	wantText(t, "TaskFailed", a.value(review("1"), seen), "no such product")
	log.wantCount(t, "task reused", 1)
	only(t, "dead letters", a.deadLetters())
	a.wantPosition("7")
	a.sendAll(message(cart("3"), "waits"), message(stock("1"), "waits"))
	want(t, "status", fmt.Sprint(a.status().Paused, a.status().Backlog, a.status().EgressBacklog), "2 2 1")
	a.wantPruned()
}

func TestRunsPausesAndNotesAreWrittenAndOutliveRestores(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		fillRunTables(a)
		a.updateFixture(runsFixturePath(rows.FormatVersion))
		readRunTables(t, a.restoredTwice())
	})
}

// restoredTwice returns the app as a savepoint has it, after a restore with another number of partitions and one back.
func (a *app) restoredTwice() *app {
	const others = 7
	saved, between, back := a.savepoint(false), memstore.NewStore(others), memstore.NewStore(partitions)
	a.must(restore.Repartition(a.t.Context(), saved.store, partitions, between, others))
	a.must(restore.Repartition(a.t.Context(), between, others, back, partitions))
	return a.fromRows(back)
}

func TestRunsPausesAndNotesOfEveryRowFormatAreRead(t *testing.T) {
	t.Parallel()
	for version := 1; version <= rows.FormatVersion; version++ {
		t.Run(fmt.Sprint("format ", version), func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.plantFixture(runsFixturePath(version))
				time.Sleep(fixtureAge)
				readRunTables(t, a)
			})
		})
	}
}
