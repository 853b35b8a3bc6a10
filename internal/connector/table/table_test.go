package table

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/connector/runner"
	"github.com/statefun-go/statefun/internal/module"
)

func TestRowsWaitForTheCommitInterval(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.spec.Buckets, a.spec.PartitionBy = 1, nil
		a.start()
		rows := orders("a", 2, "1", 1)
		elapse(time.Until(time.Now().Truncate(commitInterval).Add(commitInterval)))
		a.enqueue(rows[0])
		elapse(commitInterval - 100*time.Millisecond)
		a.enqueue(rows[1])
		a.wantFiles()
		elapse(400 * time.Millisecond)
		a.wantFiles(rows...)
		if files, report := a.dataFiles(), a.runner.Report(); len(files) != 1 || report.Records != 2 {
			t.Errorf("files %q, report %+v: want one file of two records", files, report)
		}
	})
}

func TestFullBatchesDoNotWait(t *testing.T) {
	withApp(t, module.Parquet, func(_ *testing.T, a *app) {
		a.spec.Buckets, a.spec.CommitInterval = 1, time.Hour
		a.start()
		var rows []order
		for day := range maxBatchFiles + 1 {
			rows = append(rows, order{"a", fmt.Sprint(day), 1})
		}
		rows = append(rows, order{strings.Repeat("x", maxBatchBytes), "0", 2})
		a.send(rows...)
		a.wantFiles(rows...)
	})
}

func TestBucketsShareASnapshot(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.spec.Buckets = 16
		a.start()
		before, rows := len(a.view().metadata.Snapshots), orders("a", 40, "1", 1)
		for _, row := range rows {
			a.enqueue(row)
			elapse(commitInterval / 100)
		}
		settle()
		if a.wantFiles(rows...); len(a.view().metadata.Snapshots) != before+1 {
			t.Errorf("one interval made %d snapshots", len(a.view().metadata.Snapshots)-before)
		}
	})
}

func TestAStopAtASavepointPublishesEveryRow(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec.CommitInterval = time.Hour
		a.start()
		rows := orders("a", 6, "1", 1)
		a.enqueue(rows...)
		_, err := a.Savepoint(t.Context(), true, func(int, []byte) error { return nil })
		must(t, err)
		a.wantFiles(rows...)
	})
}

func TestOverwriteHidesRowsThatAreStillQueued(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec.PartitionBy = nil
		a.start()
		for round := range 3 {
			a.send(orders("written", 4, "1", 1)...)
			a.enqueue(orders("queued", 4, "1", 1)...)
			var overwrites sync.WaitGroup
			for range 2 {
				overwrites.Go(func() {
					if err := a.egress.Overwrite(t.Context(), a.asApp(), ""); err != nil {
						t.Error(err)
					}
				})
			}
			overwrites.Wait()
			a.wantFiles()
			fresh := orders("queued", 2, "1", float64(round))
			a.enqueue(fresh...)
			// A request that was held up on its way, and the notices of a stale committer, arrive at last.
			late := notice{Table: a.view().ID, Generation: 1}
			must(t, a.Enqueue(t.Context(), runner.Address(a.egress.committerQueue()), late.record()))
			must(t, a.Enqueue(t.Context(), runner.Address(a.egress.bucketQueue(0)), late.record()))
			settle()
			a.wantFiles(fresh...)
			wantRows(t, a.latest(), fresh)
		}
		if err := a.egress.Overwrite(t.Context(), a.asApp(), "day=1"); !errors.Is(err, connector.ErrInvalid) {
			t.Errorf("got %v for a partition of a table that has none", err)
		}
	})
}

func TestColumnsMayBeAddedAndLeftOut(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		a.send(order{"first", "1", 1})
		a.stop()
		a.spec.Columns = append([]module.Column{{Name: "note", Type: module.StringColumn}}, a.spec.Columns[:2]...)
		a.spec.Path += ".moved"
		must(t, os.Rename(strings.TrimSuffix(a.spec.Path, ".moved"), a.spec.Path))
		a.start()
		for range minMergeFiles - 1 {
			a.enqueueJSON(`{"order_id": "second", "day": "1", "note": "x"}`)
			settle()
		}
		want := `{"order_id":"first","day":"1","total":1,"note":null,"_seq":1}` + "\n" +
			`{"order_id":"second","day":"1","total":null,"note":"x","_seq":8}` + "\n"
		if got, files := readText(t, a.spec.Path), a.dataFiles(); got != want || (len(files) == 1) != (a.spec.Format == module.Parquet) {
			t.Errorf("the files %q have\n%swant only Parquet merged, and\n%s", files, got, want)
		}
	})
}

func TestDeletedAndDamagedFilesDoNotStopTheWriter(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		a.send(order{"a", "deleted", 0}, order{"b", "damaged", 0})
		damaged := filepath.Join(a.spec.Path, a.dataFiles()[0])
		must(t, errors.Join(os.WriteFile(damaged, []byte("PAR1 and no more"), fileMode), os.RemoveAll(filepath.Join(a.spec.Path, "day=deleted"))))
		var sent []order
		for round := range minMergeFiles {
			rows := []order{{"a", "deleted", float64(round)}, {"b", "damaged", float64(round)}}
			sent = append(sent, rows...)
			a.send(rows...)
		}
		a.wantHealthy()
		if err := Read(t.Context(), a.spec.Path, false, nil); err == nil || !strings.Contains(err.Error(), damaged) {
			t.Errorf("got %v, want an error that names %s", err, damaged)
		}
		a.overwrite("day=damaged")
		if a.spec.Format == module.JSONLines {
			a.wantFiles(slices.DeleteFunc(sent, func(o order) bool { return o.Day == "damaged" })...)
		}
		a.overwrite("day=deleted")
		a.wantFiles()
	})
}

func TestMergingCostsLittleAndLeavesFewFiles(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for name, size := range map[string]func(i int) int64{
		"even":      func(int) int64 { return 100 },
		"uneven":    func(int) int64 { return 10 << random.IntN(19) },
		"shrinking": func(i int) int64 { return 10 + maxBatchBytes/int64(i+1) },
	} {
		var small []part
		var sent, rewritten int64
		most := 0
		for i := range 20_000 {
			bytes := size(i)
			small = append(small, part{dataFile{first: int64(i)}, bytes, bytes})
			sent, most = sent+bytes, max(most, len(small))
			if parts := mergeable(small); len(parts) > 0 {
				whole := part{dataFile: parts[0].dataFile}
				for _, p := range parts {
					whole.rows, whole.bytes = whole.rows+p.rows, whole.bytes+p.bytes
				}
				if small, rewritten = small[len(parts):], rewritten+whole.bytes; whole.bytes < largeBytes {
					small = append(small, whole)
				}
			}
		}
		if rewritten > 8*sent || most > 128 {
			t.Errorf("%s: %d bytes caused %d to be rewritten, and up to %d small files", name, sent, rewritten, most)
		}
	}
}
