package table

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/connector/connectortest"
	"github.com/statefun-go/statefun/internal/iceberg/icebergtest"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/state"
)

// getAhead restores the application from before its last rows, which a merge has put in one file with earlier ones.
func (a *app) getAhead() (kept []order) {
	a.start()
	const roundsKept = 3
	var rounds [][]order
	for round := range minMergeFiles + 1 {
		rounds = append(rounds, slices.Concat(orders("a", 6, "1", float64(round)), orders(fmt.Sprint("b", round), 2, fmt.Sprint(round), 1)))
	}
	for _, rows := range rounds[:roundsKept-1] {
		a.send(rows...)
	}
	// These are in the savepoint's queues, and later in the table too.
	a.enqueue(rounds[roundsKept-1]...)
	restored := a.savepoint()
	a.settle()
	for _, rows := range rounds[roundsKept:] {
		a.send(rows...)
	}
	a.await("a merge", func() bool {
		return a.spec.Format == module.JSONLines ||
			len(slices.DeleteFunc(a.dataFiles(), func(path string) bool { return !strings.HasPrefix(path, "day=1/") })) < minMergeFiles
	})
	a.stop()
	a.original, a.storage = a.storage, restored
	return slices.Concat(rounds[:roundsKept]...)
}

func (a *app) chooseRewind() {
	a.t.Helper()
	hold := connectortest.AwaitHold(a.t, a.Dispatcher, "rewind")
	wantText(a.t, hold.Kind+" "+hold.Reason, dispatcher.SinkHold, "ahead of the application")
	must(a.t, a.Release(a.t.Context(), hold.ID, "rewind"))
}

func TestARewindTakesATableBackToItsApplication(t *testing.T) {
	withEachFormat(t, func(_ *testing.T, a *app) {
		rows := a.getAhead()
		a.start()
		a.chooseRewind()
		settle()
		a.wantFiles(rows...)
		// Later merges meet no file that has gone.
		for round := range minMergeFiles {
			rows = append(rows, orders("a", 6, "1", float64(100+round))...)
			a.send(rows[len(rows)-6:]...)
		}
		a.stop()
		a.start()
		a.wantFiles(rows...)
		a.wantHealthy()
	})
}

func TestARewindThatIsCutShortIsFinishedByTheNextOwner(t *testing.T) {
	atEachMomentOfEachFormat(t, func(_ *testing.T, a *app, f *freeze) {
		a.spec.Buckets = 1
		rows := a.getAhead()
		a.moment = f.moment
		a.start()
		a.chooseRewind()
		settle()
		a.takeOver()
		a.wantFiles(rows...)
		a.wantHealthy()
	})
}

func TestASavepointWhoseRowsWereRewoundIsRefused(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		first, firstAgain := a.savepoint(), a.savepoint()
		a.send(order{"given-up", "1", 1})
		second := a.savepoint()
		for _, earlier := range []state.Storage{first, firstAgain} {
			a.stop()
			a.storage = earlier
			a.start()
			a.chooseRewind()
			a.send(order{"b", "1", 1})
			a.send(order{"c", "1", 1})
			a.wantFiles(order{"b", "1", 1}, order{"c", "1", 1})
		}
		a.stop()
		a.storage = second
		a.wantRefusal(orders("late", 1, "1", 1), "rewound past them")
		if holds := a.KnownHolds(); len(holds) > 0 {
			t.Errorf("a rewind is offered: %+v", holds)
		}
	})
}

func TestARewindUndoesOverwrites(t *testing.T) {
	atEach(t, places, func(t *testing.T, a *app) {
		a.start()
		a.send(orders("gone", 4, "1", 0)...)
		a.overwrite("day=1")
		rows := slices.Concat(orders("a", 4, "1", 1), orders("b", 4, "2", 1))
		a.send(rows...)
		a.stop()
		a.start()
		savepoints := []state.Storage{a.savepoint(), a.savepoint()}
		for round, restored := range savepoints {
			a.send(orders("a", 4, "1", 2)...)
			a.overwrite("day=1")
			a.overwrite("day=2")
			a.send(orders("a", 4, "1", 3)...)
			a.stop()
			a.storage = restored
			a.start()
			a.chooseRewind()
			more := orders(fmt.Sprint("c", round), 4, "1", 4)
			a.send(more...)
			a.wantFiles(slices.Concat(rows, more)...)
			wantRows(t, icebergtest.Scan[order](t, a.place(), "true").Rows, slices.Concat(rows, more))
		}
	})
}

func TestAnOverwriteIsFinalOnceItsRetentionIsOver(t *testing.T) {
	for format, after := range map[module.TableFormat]time.Duration{module.Parquet: 25 * time.Hour, module.JSONLines: 0} {
		t.Run(string(format), func(t *testing.T) {
			withApp(t, format, func(t *testing.T, a *app) {
				a.start()
				a.send(orders("a", 4, "1", 1)...)
				restored := a.savepoint()
				a.overwrite("day=1")
				elapse(after)
				a.stop()
				a.storage = restored
				a.wantRefusal(orders("late", 1, "1", 1), "an overwrite that cannot be undone")
				if holds := a.KnownHolds(); len(holds) > 0 {
					t.Errorf("a rewind is offered: %+v", holds)
				}
			})
		})
	}
}

func TestARewindNeedsNoSnapshotAsOldAsTheSavepoint(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		rows := a.getAhead()
		restored := a.storage
		a.storage = a.original
		a.start()
		a.overwrite("day=1")
		a.send(order{"a", "1", 1})
		elapse(3 * time.Hour)
		a.stop()
		if snapshots := a.view().metadata.Snapshots; len(snapshots) != 2 {
			t.Fatalf("%d snapshots are kept, want the current one and that from before the overwrite", len(snapshots))
		}
		a.storage = restored
		a.start()
		a.chooseRewind()
		settle()
		a.wantFiles(rows...)
		a.wantHealthy()
	})
}

func TestARewindDoesNotMissTheFilesThatItsSavepointHadYetToPublish(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		a.stop()
		beforeCommit := freezeAt(0)
		defer beforeCommit.thaw()
		a.moment = func() {
			if known, _ := a.egress.readLedger(t.Context(), a.asApp()); known.Intent != nil {
				beforeCommit.moment()
			}
		}
		a.start()
		rows := orders("a", 6, "1", 1)
		a.send(rows...)
		restored, unpublished := a.savepoint(), a.storedFiles(".parquet")
		beforeCommit.thaw()
		for round := range minMergeFiles {
			a.send(orders("a", 6, "1", float64(2+round))...)
		}
		a.stop()
		if len(unpublished) == 0 {
			t.Fatal("no file was waiting for the commit")
		}
		// A sweep does this an hour after the merge.
		for _, name := range unpublished {
			if slices.Contains(a.dataFiles(), name) {
				t.Fatalf("%s has not been merged", name)
			}
			must(t, a.files().Remove(t.Context(), name))
		}
		a.storage, a.moment = restored, func() {}
		a.start()
		a.chooseRewind()
		for end := time.Now().Add(2 * commitInterval); time.Now().Before(end); elapse(10 * time.Millisecond) {
			if problem := a.runner.Report().Problem; strings.Contains(problem, errLost.Error()) {
				t.Fatal(problem)
			}
		}
		a.wantFiles(rows...)
		a.wantHealthy()
	})
}

func TestARewindCutsWhatAnotherEngineHasCompacted(t *testing.T) {
	atEach(t, []string{"directory"}, func(t *testing.T, a *app) {
		rows := a.getAhead()
		icebergtest.Run(t, a.place(), "compact")
		icebergtest.Run(t, a.place(), "append", `{"order_id": "theirs", "day": "1", "total": 1}`)
		a.start()
		a.chooseRewind()
		a.send(order{"more", "1", 1})
		rows = append(rows, order{"theirs", "1", 1}, order{"more", "1", 1})
		a.wantFiles(rows...)
		wantRows(t, a.latest(), latestOf(rows))
	})
}
