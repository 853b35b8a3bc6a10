package table

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/internal/connector/runner"
	"github.com/statefun-go/statefun/internal/iceberg/icebergtest"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

var writeFixtures = flag.Bool("write-fixtures", false, "add the fixtures of a new table format")

// notes has the notes of each queue, by the queue's id.
type notes map[string]map[string]string

// atEachQueue visits the egress's queues while it does not run.
func (a *app) atEachQueue(visit func(queue protocol.Address, owned *dispatcher.OwnedQueue)) {
	a.cancel()
	<-a.ended
	for _, queue := range []protocol.Address{runner.Address(a.egress.committerQueue()), runner.Address(a.egress.bucketQueue(0)), runner.Address(a.egress.bucketQueue(1))} {
		ctx, cancel := context.WithCancel(a.t.Context())
		a.ServeQueue(ctx, queue, func(_ context.Context, owned *dispatcher.OwnedQueue) {
			defer cancel()
			visit(queue, owned)
		})
	}
}

// notesOf finds a queue's notes among the rows of a savepoint.
func (a *app) notesOf(queue protocol.Address) map[string]string {
	found, prefix := map[string]string{}, rows.NoteKey(rows.KeyOf(queue), "")
	_, err := a.Savepoint(a.t.Context(), false, func(_ int, changes []byte) error {
		for change, err := range (state.Record{Data: changes}).Changes() {
			must(a.t, err)
			if name, isNote := strings.CutPrefix(change.Key, prefix); isNote && change.Delete {
				delete(found, name)
			} else if isNote {
				found[name] = strings.ReplaceAll(string(change.Value), a.spec.Path, "orders")
			}
		}
		return nil
	})
	must(a.t, err)
	return found
}

// writeFixture has a fixed path, since Iceberg's metadata holds it.
func (a *app) writeFixture(dir string, rows []order) {
	a.spec.Path = "/tmp/statefun-fixture-" + string(a.spec.Format) + "/orders"
	a.t.Cleanup(func() { must(a.t, os.RemoveAll(filepath.Dir(a.spec.Path))) })
	a.start()
	a.send(orders("old", 4, "1", 1)...)
	must(a.t, a.egress.Overwrite(a.t.Context(), a.asApp(), "day=1"))
	a.send(rows...)
	kept := notes{}
	a.atEachQueue(func(queue protocol.Address, _ *dispatcher.OwnedQueue) { kept[queue.ID] = a.notesOf(queue) })
	must(a.t, os.CopyFS(filepath.Join(dir, "orders"), os.DirFS(a.spec.Path)))
	must(a.t, os.WriteFile(filepath.Join(dir, "notes.json"), append(encode(kept), '\n'), fileMode))
}

// openFixture gives the app a copy of a table, and the notes of the application that wrote it. edit may change either.
func (a *app) openFixture(version string, edit func(notes)) {
	dir := filepath.Join("testdata", version+"-"+string(a.spec.Format))
	kept, err := readOptional[notes](a.t.Context(), objects.Dir{Root: dir}, "notes.json")
	must(a.t, err)
	must(a.t, os.CopyFS(a.spec.Path, os.DirFS(filepath.Join(dir, "orders"))))
	edit(kept)
	a.storeNotes(kept)
}

// storeNotes makes a new application that has only those.
func (a *app) storeNotes(kept notes) {
	a.storage = newStorage()
	d, err := dispatcher.Open(a.t.Context(), dispatcher.Config{Storage: a.storage, MemoryBudget: 64 << 20, MaterializeInterval: time.Minute, Routes: &routes.Table{}})
	must(a.t, err)
	for id, each := range kept {
		ctx, cancel := context.WithCancel(a.t.Context())
		d.ServeQueue(ctx, protocol.Address{Type: rows.QueueType, ID: id}, func(_ context.Context, owned *dispatcher.OwnedQueue) {
			defer cancel()
			update := dispatcher.Update{Notes: map[string][]byte{}}
			for name, note := range each {
				update.Notes[name] = []byte(note)
			}
			must(a.t, owned.Commit(ctx, update))
		})
	}
	must(a.t, d.Close(a.t.Context()))
}

var fixtureRows = orders("a", 4, "1", 1.5)

// A table of each format, with the notes of its application, is read and written on under the same file ids.
func TestEveryFormatOpens(t *testing.T) {
	for _, version := range []string{"v1", "v2"} {
		t.Run(version, func(t *testing.T) {
			withEachFormat(t, func(t *testing.T, a *app) {
				dir, sent := filepath.Join("testdata", version+"-"+string(a.spec.Format)), fixtureRows
				if *writeFixtures && version == fmt.Sprint("v", formatVersion) {
					a.writeFixture(dir, sent)
					return
				}
				wantRows(t, decodeLines[order](t, readText(t, filepath.Join(dir, "orders"))), sent)
				a.openFixture(version, func(notes) {})
				before := a.dataFiles()
				a.start()
				if a.wantFiles(sent...); !slices.Equal(before, a.dataFiles()) {
					t.Errorf("the files were %q, and are %q", before, a.dataFiles())
				}
				if left := slices.DeleteFunc(a.storedFiles(".json"), func(name string) bool {
					return strings.HasPrefix(name, "metadata/") || name == descriptionFile && a.spec.Format == module.JSONLines
				}); len(left) > 0 {
					t.Errorf("%q are left", left)
				}
				for round := range minMergeFiles - 1 {
					rows := orders("a", 4, "1", float64(round))
					sent = slices.Concat(sent, rows)
					a.send(rows...)
				}
				a.wantFiles(sent...)
				if a.wantHealthy(); a.spec.Format == module.JSONLines {
					return
				}
				if files := a.dataFiles(); len(files) != a.spec.Buckets {
					t.Errorf("the old files were not merged with the new: %q", files)
				}
				wantRows(t, icebergtest.Snapshots[order](t, a.place())[0].Rows, fixtureRows)
			})
		})
	}
}

func TestMetadataThatCannotBeUsed(t *testing.T) {
	t.Parallel()
	good := tree(t, filepath.Join("testdata", "v1-jsonl", "orders"))[descriptionFile]
	for text, want := range map[string]string{
		`{"version": 3, "buckets": "many"}`: "table format 3",
		good[:len(good)/2]:                  "is damaged",
		"{}":                                "is damaged",
		strings.Replace(good, `"buckets":2`, `"buckets":0`, 1): "not a layout",
		strings.Replace(good, "double", "decimal", 1):          `type "decimal"`,
		strings.Replace(good, `["day"]`, `["../day"]`, 1):      "not a column",
	} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, descriptionFile), []byte(text), fileMode))
		if err := Read(t.Context(), dir, false, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
		if _, err := NewEgress(ordersSpec(dir, "jsonl")); err == nil {
			t.Errorf("%s: an egress would write to it", text)
		}
	}
}
