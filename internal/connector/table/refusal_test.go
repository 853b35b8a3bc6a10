package table

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/protocol"
)

// wantRefusal starts a worker that must report a problem, keep its rows, and leave the table as it is.
func (a *app) wantRefusal(rows []order, parts ...string) {
	a.t.Helper()
	before := tree(a.t, filepath.Dir(a.spec.Path))
	a.start()
	a.send(rows...)
	settle()
	a.wantProblem(parts...)
	if err := a.egress.Overwrite(a.t.Context(), a.asApp(), "day=1"); err == nil {
		a.t.Fatal("an overwrite succeeded")
	}
	if !maps.Equal(before, tree(a.t, filepath.Dir(a.spec.Path))) {
		a.t.Fatal("the table was changed")
	}
	if status, err := a.Status(a.t.Context()); err != nil || status.EgressBacklog != int64(len(rows)) {
		a.t.Fatalf("status %+v, %v: want %d rows waiting", status, err, len(rows))
	}
}

func TestRestoredApplication(t *testing.T) {
	early, late := orders("early", 6, "1", 1), orders("late", 6, "1", 2)

	t.Run("goes on with the table as it was at the savepoint", func(t *testing.T) {
		withApp(t, module.Parquet, func(_ *testing.T, a *app) {
			a.start()
			a.send(early...)
			a.enqueue(late...)
			restored := a.savepoint()
			a.stop()
			a.storage = restored
			a.start()
			settle()
			a.wantFiles(slices.Concat(early, late)...)
			a.wantHealthy()
		})
	})

	t.Run("goes on with a table that has only been merged since", func(t *testing.T) {
		withApp(t, module.Parquet, func(t *testing.T, a *app) {
			a.spec.Buckets = 1
			merging := make(chan struct{})
			a.moment = func() {
				if len(a.storedFiles(".parquet")) <= minMergeFiles {
					return
				}
				// The merged file may be written before the last row's commit has ended, and that commit must go on.
				if known, _ := a.egress.readLedger(t.Context(), a.asApp()); known.Done.position() == minMergeFiles {
					<-merging
				}
			}
			a.start()
			rows := orders("a", minMergeFiles, "1", 1)
			for _, row := range rows {
				a.send(row)
			}
			restored, before := a.savepoint(), a.dataFiles()
			close(merging)
			if settle(); len(before) != minMergeFiles || len(a.dataFiles()) != 1 {
				t.Fatalf("the savepoint was not just before the merge of %q", before)
			}
			a.stop()
			a.storage, a.moment = restored, func() {}
			a.start()
			a.send(late...)
			a.wantFiles(slices.Concat(rows, late)...)
			a.wantHealthy()
		})
	})

	for name, goOn := range map[string]func(*app){
		"one more row": func(a *app) { a.send(order{"extra", "1", 1}) },
		"an overwrite": func(a *app) { a.overwrite("day=1") },
	} {
		t.Run("refuses a table that has had "+name, func(t *testing.T) {
			withApp(t, module.Parquet, func(_ *testing.T, a *app) {
				a.start()
				a.send(early...)
				restored := a.savepoint()
				goOn(a)
				a.stop()
				a.storage = restored
				a.wantRefusal(late, "ahead of the application", "new path")

				a.stop()
				a.spec.Path += "2"
				a.start()
				settle()
				a.wantFiles(late...)
				a.wantHealthy()
			})
		})
	}
}

// A copy is restored while the original still runs. Whichever writes first keeps the table.
func TestTwoCopiesOfAnApplicationDoNotBothWrite(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		twin := newApp(t, a.spec)
		twin.storage = a.savepoint()
		twin.start()
		a.send(order{"a", "1", 1})
		twin.send(order{"b", "1", 1})
		twin.wantProblem("ahead of the application")
		a.wantFiles(order{"a", "1", 1})
		a.wantHealthy()
		a.stop()
		twin.chooseRewind()
		settle()
		twin.wantFiles(order{"b", "1", 1})
		twin.wantHealthy()
	})
}

func TestTableThatIsNotTheApplications(t *testing.T) {
	rows := orders("a", 6, "1", 1)
	for want, spoil := range map[string]func(a *app, older string){
		"belongs to another application": func(a *app, _ string) { a.storage = newStorage() },
		"it is missing":                  func(a *app, _ string) { must(a.t, os.RemoveAll(a.spec.Path)) },
		"an older copy": func(a *app, older string) {
			must(a.t, errors.Join(os.RemoveAll(a.spec.Path), os.Rename(older, a.spec.Path)))
		},
		"holds other things": func(a *app, _ string) { a.spec.Path = filepath.Join(a.spec.Path, "day=1") },
	} {
		t.Run(want, func(t *testing.T) {
			withEachFormat(t, func(t *testing.T, a *app) {
				a.start()
				older := filepath.Join(t.TempDir(), "older")
				must(t, os.CopyFS(older, os.DirFS(a.spec.Path)))
				a.send(rows...)
				a.stop()
				spoil(a, older)
				a.wantRefusal(rows, want)
			})
		})
	}
}

// Links stand in for a filesystem that ignores case, unless this is one.
func TestPartitionsThatDifferInCaseDoNotShareADirectory(t *testing.T) {
	withApp(t, module.JSONLines, func(t *testing.T, a *app) {
		lower, upper := order{"a", "mon", 1}, order{"b", "Mon", 1}
		a.start()
		a.send(lower)
		links := []string{filepath.Join(a.spec.Path, "day=Mon"), filepath.Join(a.spec.Path, "DAY=MON")}
		_, absent := os.Stat(links[0])
		if absent != nil {
			must(t, errors.Join(os.Symlink("day=mon", links[0]), os.Symlink("day=mon", links[1])))
		}
		if err := a.egress.Overwrite(t.Context(), a.asApp(), "day=Mon"); !errors.Is(err, connector.ErrConflict) {
			t.Fatalf("the overwrite of the other partition gave %v", err)
		}
		a.send(upper)
		a.wantProblem("day=Mon would share the directory day=mon")
		wantRows(t, a.latest(), []order{lower})
		if absent != nil {
			must(t, errors.Join(os.Remove(links[0]), os.Remove(links[1])))
			settle()
			a.wantFiles(lower, upper)
		}
	})
}

func TestLayoutChangesAreRefusedByName(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.start()
		for want, change := range map[string]func(*module.Table){
			"buckets is 2 in the table and 3 in the module": func(s *module.Table) { s.Buckets = 3 },
			"key is [order_id] in the table and [day]":      func(s *module.Table) { s.Key = []string{"day"} },
			"format is parquet in the table and jsonl":      func(s *module.Table) { s.Format = module.JSONLines },
			"partitionBy is [day] in the table and []":      func(s *module.Table) { s.PartitionBy = nil },
			"column total is double in the table and long":  func(s *module.Table) { s.Columns[2].Type = module.LongColumn },
			"name is total in the table and Total":          func(s *module.Table) { s.Columns[2].Name = "Total" },
			"the egress shop/orders, not of shop/sales":     func(s *module.Table) { s.ID.Name = "sales" },
		} {
			spec := ordersSpec(a.spec.Path, a.spec.Format)
			change(&spec)
			if _, err := NewEgress(spec); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

// A worker cannot check its module against a table that is not there yet, and queues rows as the module says.
func TestRowsQueuedUnderAnotherLayoutAreNotLost(t *testing.T) {
	withApp(t, module.JSONLines, func(t *testing.T, a *app) {
		a.start()
		a.stop()
		must(t, os.Rename(a.spec.Path, a.spec.Path+".away"))
		a.spec.Buckets = 5
		a.start()
		must(t, os.Rename(a.spec.Path+".away", a.spec.Path))
		rows := orders("a", 30, "1", 1)
		a.send(rows...)
		a.wantProblem("buckets is 2 in the table and 5 in the module")
		a.stop()

		a.spec.Buckets = 2
		a.start()
		settle()
		cleared, err := a.RetryDeadLetters(t.Context(), protocol.TypeName{})
		if must(t, err); cleared == (dispatcher.Cleared{}) {
			t.Fatal("no row was a dead letter")
		}
		settle()
		a.wantFiles(rows...)
		a.wantHealthy()
	})
}

func TestAFileThatCannotBeWrittenIsReportedAndOutlasted(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.start()
		obstacle := filepath.Join(a.spec.Path, "day=2")
		if a.spec.Format == module.JSONLines {
			obstacle = filepath.Join(a.spec.Path, stagedDir)
		}
		must(t, os.WriteFile(obstacle, nil, fileMode))
		rows := slices.Concat(orders("a", 6, "1", 1), orders("a", 6, "2", 2))
		a.send(rows...)
		for range 20 {
			elapse(commitInterval / 3)
			a.wantProblem(obstacle, "not a directory")
		}
		must(t, os.Remove(obstacle))
		settle()
		a.wantFiles(rows...)
		a.wantHealthy()
	})
}

func TestRowsWhoseFilesVanishBeforeTheyArePublishedAreWrittenAgain(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		var removed atomic.Bool
		a.spec.Buckets, a.moment = 1, func() {
			for _, name := range slices.Concat(a.storedFiles(".parquet"), a.storedFiles(stagedSuffix)) {
				if !removed.Swap(true) {
					must(t, os.Remove(filepath.Join(a.spec.Path, name)))
				}
			}
		}
		a.start()
		rows := orders("a", 6, "1", 1)
		a.send(rows...)
		a.wantFiles(rows...)
		if a.wantHealthy(); !removed.Load() {
			t.Error("no file was removed")
		}
	})
}
