package table

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/statefun-go/statefun/internal/module"
)

func TestReadingInManyPassesGivesTheSameRows(t *testing.T) {
	withApp(t, module.JSONLines, func(t *testing.T, a *app) {
		a.start()
		rows := slices.Concat(orders("a", 60, "1", 1), orders("a", 30, "2", 2), orders("a", 10, "1", 3))
		a.send(rows...)
		var text string
		r, err := openReader(t.Context(), a.files())
		must(t, err)
		must(t, r.readLatest(t.Context(), 1000, func(line string) error {
			text += line
			return nil
		}))
		wantRows(t, decodeLines[order](t, text), latestOf(rows))
		if text == readText(t, a.spec.Path) {
			t.Error("the rows are sorted as a whole, so they were all in memory")
		}
	})
}

func TestAReaderKeepsItsSnapshotThroughAMergeAndAnOverwrite(t *testing.T) {
	withApp(t, module.Parquet, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		var rows []order
		for round := range minMergeFiles - 1 {
			rows = append(rows, order{"a", "1", float64(round)})
			a.send(rows[round])
		}
		var text string
		must(t, Read(t.Context(), a.spec.Path, true, func(line string) error {
			if text == "" {
				if a.send(order{"a", "1", -1}); len(a.dataFiles()) != 1 {
					t.Error("there was no merge")
				}
				a.overwrite("day=1")
			}
			text += line
			return nil
		}))
		wantRows(t, decodeLines[order](t, text), rows)
	})
}

func TestArchivesBesideATableAreNotAPartOfIt(t *testing.T) {
	withApp(t, module.JSONLines, func(t *testing.T, a *app) {
		a.start()
		kept := order{"a", "1", 1}
		a.send(kept, order{"b", "2", 1})
		must(t, os.CopyFS(filepath.Join(a.spec.Path, "day=2", "archive"), os.DirFS(filepath.Join(a.spec.Path, "day=1"))))
		a.overwrite("day=2")
		wantRows(t, a.latest(), []order{kept})
		if left := tree(t, filepath.Join(a.spec.Path, "day=2")); len(left) != 1 {
			t.Errorf("the overwritten partition has %q, want the archive", left)
		}
	})
}
