package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	icebergformat "github.com/apache/iceberg-go"

	"github.com/statefun-go/statefun/internal/iceberg/icebergtest"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/internal/objects/s3test"
)

func (a *app) moveTo(path string) {
	from, names := a.files(), a.storedFiles("")
	a.spec.Path = path
	to := a.files()
	must(a.t, to.Make())
	for _, name := range names {
		data, _, err := objects.ReadAll(a.t.Context(), from, name)
		must(a.t, errors.Join(err, objects.WriteAll(a.t.Context(), to, name, objects.Condition{}, data), from.Remove(a.t.Context(), name)))
	}
}

// sendRounds sends a row for each of some keys, again and again, and returns them all.
func (a *app) sendRounds(rounds int, day string) (sent []order) {
	for round := range rounds {
		rows := orders("a", 4, day, float64(round))
		sent = append(sent, rows...)
		a.send(rows...)
	}
	return sent
}

type numbered struct {
	order
	Sequence int64 `json:"_seq"`
}

// wantScan checks the table with pyiceberg.
func (a *app) wantScan(want ...order) {
	a.t.Helper()
	found := icebergtest.Scan[numbered](a.t, a.place(), "true").Rows
	slices.SortFunc(found, func(a, b numbered) int { return cmp.Compare(a.Sequence, b.Sequence) })
	var got []order
	for _, row := range found {
		got = append(got, row.order)
	}
	wantRows(a.t, got, want)
}

func TestAnotherEnginesCommitsAreKept(t *testing.T) {
	atEach(t, places, func(t *testing.T, a *app) {
		a.start()
		sent := a.sendRounds(3, "1")
		icebergtest.Run(t, a.place(), "compact")
		icebergtest.Run(t, a.place(), "append", `{"order_id": "theirs", "day": "2", "total": 1}`)
		kept := append(a.sendRounds(1, "2"), order{"theirs", "2", 1})
		sent = slices.Concat(sent, kept, a.sendRounds(minMergeFiles, "1"))
		a.wantScan(sent...)
		a.wantFiles(sent...)
		if files := a.dataFiles(); !slices.ContainsFunc(files, func(name string) bool { return strings.HasPrefix(name, "data/") }) {
			t.Errorf("the compacted files are gone: %q", files)
		}
		a.overwrite("day=1")
		a.wantScan(kept...)
		a.wantHealthy()
	})
}

// The other engine commits after this one has read the table, to append or to merge, and before its own commit.
func TestACommitThatAnotherEngineOvertakesIsMadeAgain(t *testing.T) {
	atEach(t, places, func(t *testing.T, a *app) {
		var overtake atomic.Pointer[func(intent, progress) bool]
		a.spec.Buckets, a.moment = 1, func() {
			kept, err := a.egress.readLedger(t.Context(), a.asApp())
			if when := overtake.Load(); err == nil && kept.Intent != nil && when != nil && (*when)(*kept.Intent, kept.Done) && overtake.CompareAndSwap(when, nil) {
				icebergtest.Run(t, a.place(), "compact")
			}
		}
		a.start()
		sent := a.sendRounds(1, "1")
		overtake.Store(new(func(intent, progress) bool { return true }))
		sent = append(sent, a.sendRounds(1, "1")...)
		a.wantScan(sent...)

		overtake.Store(new(func(next intent, done progress) bool { return next.Progress.position() == done.position() }))
		sent = append(sent, a.sendRounds(minMergeFiles-1, "1")...)
		a.await("the merge", func() bool { return overtake.Load() == nil })
		sent = append(sent, a.sendRounds(1, "1")...)
		a.wantScan(sent...)
	})
}

func TestAColumnThatAnotherEngineRenamesKeepsItsValues(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.openFixture("v1", func(notes) {})
		a.start()
		icebergtest.Run(t, a.place(), "rename", "total", "was_total")
		a.sendRounds(minMergeFiles, "1")
		a.wantHealthy()
		for _, filter := range []string{"was_total == 1.5 and total is null", "total == 0 and was_total is null"} {
			if found := icebergtest.Scan[order](t, a.place(), filter); len(found.Rows) != 4 {
				t.Errorf("%s has the rows %v", filter, found.Rows)
			}
		}
	})
}

func TestAddedColumnsAreInTheSchemaOfLaterSnapshots(t *testing.T) {
	atEach(t, places, func(t *testing.T, a *app) {
		a.start()
		a.send(order{"first", "1", 1})
		a.stop()
		a.spec.Columns = append(a.spec.Columns, module.Column{Name: "note", Type: module.JSONColumn})
		a.start()
		a.enqueueJSON(`{"order_id": "second", "day": "1", "note": [1]}`)
		a.settle()
		snapshots := icebergtest.Snapshots[map[string]any](t, a.place())
		wantText(t, fmt.Sprint(snapshots[1].Rows), "day:1 order_id:first")
		wantText(t, fmt.Sprint(snapshots[len(snapshots)-1].Rows), "note:<nil> order_id:first", "note:[1] order_id:second")
		wantText(t, readText(t, a.spec.Path), `"note":[1],`)
	})
}

func TestATableMovesAndJoinsACatalog(t *testing.T) {
	t.Parallel()
	a := appAt(t, "directory")
	a.start()
	sent := a.sendRounds(2, "1")
	for _, move := range []func(){
		func() { a.moveTo(filepath.Join(t.TempDir(), "moved")) },
		a.addCatalog,
		func() {
			a.moveTo(s3test.NewBucket(t).URL("orders"))
			a.spec.Catalog.Table = "sales.moved"
		},
	} {
		a.stop()
		move()
		wantRows(t, a.latest(), latestOf(sent))
		a.start()
		sent = append(sent, a.sendRounds(1, "2")...)
		a.wantScan(sent...)
		a.wantFiles(sent...)
		if a.catalog != nil && slices.ContainsFunc(a.storedFiles(".metadata.json"), func(name string) bool { return strings.HasPrefix(name, "metadata/v") }) {
			t.Error("a version from before the catalog is left")
		}
	}

	a.stop()
	catalog := a.spec.Catalog
	a.spec.Catalog = nil
	a.start()
	a.awaitProblem("sales.moved of a catalog", "name that catalog again")
	a.stop()
	a.spec.Catalog, a.spec.Path = catalog, t.TempDir()
	a.start()
	a.awaitProblem("the catalog has sales.moved at s3://")
}

func TestOldSnapshotsAndOrphansAreCleared(t *testing.T) {
	atEach(t, places, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		a.send(order{"tagged", "0", 1})
		icebergtest.Run(t, a.place(), "tag", "theirs")
		a.sendRounds(2, "2")
		a.overwrite("day=0")
		a.overwrite("day=2")
		sent := a.sendRounds(minMergeFiles, "1")
		a.await("the merge", func() bool { return len(a.dataFiles()) < minMergeFiles })
		a.stop()
		orphan := dataFile{partition: "day=1", id: fileID("shop/orders", "day=1", 0, 0), first: 1, last: 1, token: "stale", format: module.Parquet}
		unpublished := orphan
		unpublished.first, unpublished.last = 1000, 1000
		kept := []string{"archive/" + orphan.name(), "data/theirs.parquet", "notes.parquet", unpublished.name()}
		for _, name := range append(kept, orphan.name()) {
			must(t, objects.WriteAll(t.Context(), a.files(), name, objects.Condition{}, nil))
		}
		if len(a.storedFiles(".parquet")) <= minMergeFiles+len(kept) {
			t.Fatal("files were removed at once")
		}
		// The tags keep the files of the overwritten days.
		kept = slices.Concat(kept, a.dataFiles(), slices.DeleteFunc(a.storedFiles(".parquet"), func(name string) bool {
			return !strings.HasPrefix(name, "day=0/") && !strings.HasPrefix(name, "day=2/")
		}))
		slices.Sort(kept)

		// S3 tells the time in seconds.
		time.Sleep(time.Second)
		a.spec.SnapshotRetention = time.Millisecond
		a.start()
		a.await("the sweep", func() bool {
			return slices.Equal(a.storedFiles(".parquet"), kept) && len(a.storedFiles(".avro")) < 2*minMergeFiles+4
		})
		snapshots := icebergtest.Snapshots[order](t, a.place())
		if wantRows(t, snapshots[0].Rows, []order{{"tagged", "0", 1}}); len(snapshots) != 4 {
			t.Errorf("%d snapshots are kept, want the current one and three with tags", len(snapshots))
		}
		a.wantScan(sent...)
	})
}

func TestFilesAreKeptForTheRetentionAfterTheyWereReplaced(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		a.sendRounds(minMergeFiles-1, "1")
		elapse(5 * time.Hour)
		// The filesystem's clock is not the fake one.
		for _, name := range a.storedFiles("") {
			must(t, os.Chtimes(filepath.Join(a.spec.Path, name), time.Time{}, time.Now()))
		}
		a.sendRounds(1, "1")
		elapse(59 * time.Minute)
		before := len(a.storedFiles(".parquet"))
		elapse(32 * time.Minute)
		// The last part and the merged file were written a moment ago, by the filesystem's clock.
		if after := len(a.storedFiles(".parquet")); before != minMergeFiles+1 || after != 2 {
			t.Errorf("there are %d files within the retention, and %d after it", before, after)
		}
	})
}

func TestMetadataStaysSmall(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.spec.SnapshotRetention = time.Minute
		a.start()
		sent := a.sendRounds(60, "1")
		elapse(15 * time.Minute)
		a.wantScan(append(sent, a.sendRounds(1, "1")...)...)
		metadata := a.view().metadata
		list, _, err := objects.ReadAll(t.Context(), a.files(), strings.TrimPrefix(metadata.Snapshots[len(metadata.Snapshots)-1].ManifestList, metadata.Location))
		must(t, err)
		manifests, err := icebergformat.ReadManifestList(bytes.NewReader(list))
		must(t, err)
		if versions := a.storedFiles(".metadata.json"); len(metadata.Snapshots) > 12 || len(manifests) > 16 || len(versions) > 51 {
			t.Errorf("%d snapshots, %d manifests and %d versions", len(metadata.Snapshots), len(manifests), len(versions))
		}
	})
}

func TestAHintThatALateWriterSetsBackIsMended(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.start()
		sent := a.sendRounds(3, "1")
		hint := filepath.Join(a.spec.Path, "metadata", "version-hint.text")
		must(t, errors.Join(os.Remove(filepath.Join(a.spec.Path, "metadata", "v3.metadata.json")), os.WriteFile(hint, []byte("2"), fileMode)))
		a.wantFiles()
		a.wantFiles(append(sent, a.sendRounds(1, "1")...)...)
		a.wantHealthy()
	})
}

func TestAHintOfACatalogThatTheModuleLacksIsRefused(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.start()
		folder := filepath.Join(a.spec.Path, "metadata")
		must(t, errors.Join(os.Rename(folder+"/v2.metadata.json", folder+"/00002-a.metadata.json"), os.WriteFile(folder+"/version-hint.text", []byte("00002-a"), fileMode)))
		a.sendRounds(1, "1")
		a.wantProblem("00002-a.metadata.json, as a catalog does")
	})
}
