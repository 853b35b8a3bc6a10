package table

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
)

// freeze stops a worker's egress at one of the moments before and after the things that it does to the table.
type freeze struct {
	at      int
	moments atomic.Int64
	thawed  chan struct{}
	thaw    func()
}

func freezeAt(moment int) *freeze {
	f := &freeze{at: moment, thawed: make(chan struct{})}
	f.thaw = sync.OnceFunc(func() { close(f.thawed) })
	return f
}

func (f *freeze) reached() bool { return int(f.moments.Load()) > f.at }

func (f *freeze) moment() {
	if int(f.moments.Add(1)) > f.at {
		<-f.thawed
	}
}

// takeOver starts another worker, just as if this one had died.
func (a *app) takeOver() {
	a.depose()
	a.moment = func() {}
	a.start()
	a.settle()
}

// atEachMoment runs a test with a freeze at each moment in turn, until one comes too late. Once the test has ended, the frozen
// worker wakes and goes on with what it was doing, which must change nothing that a reader sees.
func atEachMoment(t *testing.T, within func(*testing.T, func(*testing.T, *app)), test func(*testing.T, *app, *freeze)) {
	for moment, reached := 0, true; reached && !t.Failed(); moment++ {
		t.Run(fmt.Sprint(moment), func(t *testing.T) {
			within(t, func(t *testing.T, a *app) {
				f := freezeAt(moment)
				defer f.thaw()
				test(t, a, f)
				if reached = f.reached(); !reached && moment < 3 {
					t.Fatal("the owner never froze")
				}
				a.stop()
				before, files := a.view().description, a.dataFiles()
				f.thaw()
				for _, w := range a.workers {
					<-w.ended
				}
				if after := a.view().description; !reflect.DeepEqual(before, after) || !slices.Equal(files, a.dataFiles()) {
					t.Fatalf("the stale owner changed the table from\n%+v %q to\n%+v %q", before, files, after, a.dataFiles())
				}
			})
		})
	}
}

func atEachMomentOfEachFormat(t *testing.T, test func(*testing.T, *app, *freeze)) {
	t.Parallel()
	for format := range formats {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			atEachMoment(t, func(t *testing.T, run func(*testing.T, *app)) {
				synctest.Test(t, func(t *testing.T) { run(t, newApp(t, ordersSpec(filepath.Join(t.TempDir(), "orders"), format))) })
			}, test)
		})
	}
}

// An owner freezes at each moment of a table's life in turn: its creation, a partition's first file, a merge and
// an overwrite. Another takes over and goes through the rest.
func TestTakeoverAtEveryMoment(t *testing.T) { atEachMomentOfEachFormat(t, liveThrough) }

func liveThrough(t *testing.T, a *app, f *freeze) {
	var alike atomic.Bool
	a.spec.Buckets, a.moment = 1, func() {
		if !alike.Load() {
			f.moment()
		}
	}
	a.start()
	first := a.worker
	takeOverIfFrozen := func() {
		if f.reached() && a.worker == first {
			a.takeOver()
		}
	}
	takeOverIfFrozen()

	var sent []order
	for round := range minMergeFiles {
		// The rounds between the first and the merge are all alike.
		alike.Store(round > 0 && round < minMergeFiles-1)
		rows := []order{{"hot", "old", float64(round)}, {fmt.Sprint("cold", round), "old", 1}}
		if round == 0 {
			rows = append(rows, order{"other", "kept", 1})
		}
		if a.send(rows...); round > 0 && len(a.allRows()) == len(sent) {
			// A reader sees each of the earlier rows once, even in the middle of a merge.
			a.wantFiles(sent...)
		}
		sent = append(sent, rows...)
		takeOverIfFrozen()
		a.wantFiles(sent...)
	}

	outcome, asked := make(chan error, 1), a.worker
	go func() { outcome <- asked.egress.Overwrite(t.Context(), asked.asApp(), "day=old") }()
	settle()
	fresh := []order{{"other", "kept", 1}}
	if seen := a.allRows(); len(seen) == 1 {
		// The old rows are gone, so what is sent now must stay, though the overwrite may be far from done.
		fresh = append(fresh, order{"early", "old", 2})
		a.enqueue(fresh[1])
	} else {
		wantRows(t, seen, sent)
	}
	takeOverIfFrozen()
	if err := <-outcome; err != nil && a.worker == asked {
		t.Fatal(err)
	}
	fresh = append(fresh, order{"hot", "old", 3})
	a.send(fresh[len(fresh)-1])
	takeOverIfFrozen()
	a.wantFiles(fresh...)
	wantRows(t, a.latest(), fresh)
	a.wantHealthy()
}

// The three races for a bucket's first file, at each moment from the table's creation to the end of that file's commit.
// Each ends with the first owner waking, as a stale one, long after its successor has published.
func TestRacesForABucketsFirstFile(t *testing.T) {
	t.Parallel()
	for race, replace := range map[string]func(*app, *freeze){
		"a death, and later a stale owner": func(a *app, _ *freeze) { a.takeOver() },
		// The first owner goes on while it hands over.
		"a handover": func(a *app, f *freeze) {
			a.cancel()
			f.thaw()
			a.stop()
			a.takeOver()
		},
		// The first owner wakes while its successor is at the same work.
		"a stale owner beside its successor": func(a *app, f *freeze) {
			a.depose()
			a.moment = f.thaw
			a.start()
		},
	} {
		for _, place := range []string{"directory", "S3"} {
			t.Run(race+"/"+place, func(t *testing.T) {
				t.Parallel()
				atEachMoment(t, func(t *testing.T, run func(*testing.T, *app)) { run(t, appAt(t, place)) }, func(t *testing.T, a *app, f *freeze) {
					a.spec.Buckets, a.moment = 1, f.moment
					a.start()
					rows := []order{{"a", "1", 1}, {"a", "1", 2}}
					a.enqueue(rows[0])
					a.await("the first file or the freeze", func() bool { return f.reached() || a.isIdle() })
					if !f.reached() {
						return
					}
					replace(a, f)
					a.send(rows[1])
					a.wantFiles(rows...)
					for _, name := range a.storedFiles(".parquet") {
						wantText(t, name, "day=1/"+fileID("shop/orders", "day=1", 0, 0)+"_")
					}
				})
			})
		}
	}
}

func TestNoBucketWaitsForACommit(t *testing.T) {
	atEach(t, []string{"catalog"}, func(_ *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		rows := orders("a", 5, "1", 1)
		a.send(rows[0])
		stalled := make(chan struct{})
		resume := sync.OnceFunc(func() { close(stalled) })
		defer resume()
		a.catalog.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			<-stalled
			next.ServeHTTP(w, r)
		})
		for i, row := range rows[1:] {
			a.enqueue(row)
			a.await("the next file", func() bool { return len(a.storedFiles(".parquet")) == i+2 })
		}
		a.wantFiles(rows[0])
		resume()
		a.settle()
		a.wantFiles(rows...)
	})
}

func TestABucketWritesOnlySoFarAheadOfItsCommitter(t *testing.T) {
	withApp(t, module.JSONLines, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		away := filepath.Join(t.TempDir(), descriptionFile)
		must(t, os.Rename(filepath.Join(a.spec.Path, descriptionFile), away))
		rows := orders(strings.Repeat("x", maxBatchBytes), maxBatchesAhead+2, "1", 1)
		a.send(rows...)
		if staged := a.storedFiles(stagedSuffix); len(staged) != maxBatchesAhead {
			t.Errorf("it has written %d batches", len(staged))
		}
		must(t, os.Rename(away, filepath.Join(a.spec.Path, descriptionFile)))
		settle()
		a.wantFiles(rows...)
	})
}

func TestStaleOwnerThatStartsLateLeavesItsSuccessorAlone(t *testing.T) {
	t.Parallel()
	e, err := newEgress(ordersSpec(t.TempDir(), module.JSONLines))
	must(t, err)
	take := func(commit func() error) (*staging, error) { return e.takeStaging(commit) }
	var successor *staging
	// The first owner's commit lands, and it freezes before it hears so.
	stale, err := take(func() (err error) {
		successor, err = take(func() error { return nil })
		return err
	})
	must(t, err)
	if _, err := take(func() error { return dispatcher.ErrOwnershipLost }); !errors.Is(err, dispatcher.ErrOwnershipLost) {
		t.Errorf("an owner that could not commit got %v", err)
	}
	write := func(s *staging) error {
		return objects.WriteAll(t.Context(), objects.Dir{Root: s.root, Mode: fileMode, Staging: s.dir}, "file", objects.Condition{}, nil)
	}
	must(t, write(successor))
	if write(stale) == nil || stale.remove("file") == nil {
		t.Error("the stale owner could change the table")
	}
}

// A merge gets its turn just after a commit of rows has failed, before that failure has stopped it.
func TestNoCommitFollowsOneThatIsInDoubt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c := &committer{ledger: ledger{Intent: &intent{}}, turn: semaphore.NewWeighted(1)}
		if err := c.inTurn(ctx, func() error { return nil }); err == nil {
			t.Error("the merge had its turn")
		}
	})
}
