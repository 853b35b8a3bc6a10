package table

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/connector/runner"
	"github.com/statefun-go/statefun/internal/iceberg"
	"github.com/statefun-go/statefun/internal/iceberg/icebergtest"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/internal/objects/s3test"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

func TestMain(m *testing.M) {
	stopS3 := s3test.Main()
	code := m.Run()
	stopS3()
	if err := goleak.Find(); err != nil && code == 0 {
		log.Fatal(err)
	}
}

const (
	partitions     = 3
	commitInterval = 2 * time.Second
	minMergeFiles  = 8
	fileMode       = 0o600
)

func ordersSpec(path string, format module.TableFormat) module.Table {
	return module.Table{
		ID: protocol.TypeName{Namespace: "shop", Name: "orders"}, Path: path, Format: format,
		Columns: []module.Column{
			{Name: "order_id", Type: module.StringColumn}, {Name: "day", Type: module.StringColumn}, {Name: "total", Type: module.DoubleColumn},
		},
		Key: []string{"order_id"}, PartitionBy: []string{"day"}, Buckets: 2, CommitInterval: commitInterval,
		SnapshotRetention: time.Hour, OverwriteRetention: 24 * time.Hour,
	}
}

type order struct {
	ID    string  `json:"order_id"`
	Day   string  `json:"day"`
	Total float64 `json:"total"`
}

func (o order) String() string { return fmt.Sprint(o.ID, " ", o.Day, " ", o.Total) }

// orders returns a row for each of some keys.
func orders(prefix string, count int, day string, total float64) (made []order) {
	for i := range count {
		made = append(made, order{fmt.Sprint(prefix, i), day, total})
	}
	return made
}

// app is a real dispatcher and a table egress. It is on a fake clock with the table on a real disk, unless it has servers.
type app struct {
	*worker
	t       *testing.T
	spec    module.Table
	storage state.Storage
	// original is the storage of the application that went on after a savepoint.
	original state.Storage
	// moment is given to the next worker.
	moment func()
	// realTime is for an app with a bucket or a catalog, or for one that is compared with those.
	realTime bool
	// workers has all that it has started.
	workers []*worker
	bucket  s3test.Bucket
	catalog *icebergtest.Catalog
}

type worker struct {
	*dispatcher.Dispatcher
	egress *egress
	runner *runner.Runner
	cancel context.CancelFunc
	ended  chan struct{}
}

func withApp(t *testing.T, format module.TableFormat, test func(*testing.T, *app)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(t, newApp(t, ordersSpec(filepath.Join(t.TempDir(), "warehouse", "orders"), format)))
	})
}

func withEachFormat(t *testing.T, test func(*testing.T, *app)) {
	t.Parallel()
	for format := range formats {
		t.Run(string(format), func(t *testing.T) { withApp(t, format, test) })
	}
}

func newApp(t *testing.T, spec module.Table) *app {
	return &app{t: t, spec: spec, storage: newStorage(), moment: func() {}}
}

func newStorage() state.Storage {
	return state.Storage{Partitions: partitions, Store: memstore.NewStore(partitions), Log: memstore.NewLog(partitions)}
}

func (a *app) start() {
	a.t.Helper()
	e, err := newEgress(a.spec)
	must(a.t, err)
	a.run(e, e)
}

// run gives the runner c, which is e or a wrapper of it.
func (a *app) run(e *egress, c connector.Connector) {
	a.t.Helper()
	e.moment = a.moment
	r := runner.New(c)
	d, err := dispatcher.Open(a.t.Context(), dispatcher.Config{
		Storage: a.storage, MemoryBudget: 64 << 20, MaterializeInterval: time.Minute,
		Routes: &routes.Table{Egresses: map[protocol.TypeName]call.Egress{a.spec.ID: r.Egress()}},
	})
	must(a.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	w := &worker{Dispatcher: d, egress: e, runner: r, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(w.ended)
		r.Run(ctx, d)
	}()
	a.t.Cleanup(func() {
		w.depose()
		<-w.ended
	})
	if a.worker, a.workers = w, append(a.workers, w); !a.realTime {
		elapse(time.Second)
	}
}

func (w *worker) asApp() connector.App { return w.runner.App(w.Dispatcher) }

// depose takes the partitions away at once, and does not wait for the egress to notice.
func (w *worker) depose() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = w.Close(ctx)
	w.cancel()
}

func (a *app) stop() {
	a.t.Helper()
	must(a.t, a.Close(a.t.Context()))
	a.cancel()
	<-a.ended
}

// savepoint returns new storage with the application as it is now.
func (a *app) savepoint() state.Storage {
	a.t.Helper()
	restored, marks := newStorage(), state.Marks{}
	_, err := a.Savepoint(a.t.Context(), false, func(partition int, data []byte) error {
		marks[partition] = state.Position{}
		var changes []state.Change
		for change, err := range (state.Record{Data: data}).Changes() {
			if err != nil {
				return err
			}
			changes = append(changes, change)
		}
		return restored.Store.Write(a.t.Context(), partition, changes)
	})
	must(a.t, err)
	must(a.t, restored.Store.Commit(a.t.Context(), marks))
	return restored
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (a *app) enqueueJSON(lines ...string) {
	a.t.Helper()
	for _, line := range lines {
		queue, stored, err := a.runner.Egress()(protocol.Address{}, protocol.Value{Type: "shop/Order", Data: []byte(line)})
		must(a.t, err)
		must(a.t, a.Enqueue(a.t.Context(), queue, stored))
	}
}

func (a *app) enqueue(rows ...order) {
	a.t.Helper()
	for _, row := range rows {
		a.enqueueJSON(string(encode(row)))
	}
}

// send also gives the rows the time to be written.
func (a *app) send(rows ...order) {
	a.t.Helper()
	a.enqueue(rows...)
	a.settle()
}

// settle gives the worker the time to publish all that it has.
func (a *app) settle() {
	a.t.Helper()
	if !a.realTime {
		settle()
		return
	}
	a.await("the queues to empty", a.isIdle)
}

func (a *app) isIdle() bool {
	status, err := a.Status(a.t.Context())
	return err == nil && status.EgressBacklog == 0
}

func (a *app) await(what string, happened func() bool) {
	a.t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.t.Fatalf("waited in vain for %s. The problem is %q", what, a.runner.Report().Problem)
		}
	}
}

func (a *app) awaitProblem(parts ...string) {
	a.t.Helper()
	a.await(fmt.Sprintf("the problem %q", parts), func() bool {
		problem := a.runner.Report().Problem
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problem, part) })
	})
}

// places are where a Parquet table can be.
var places = []string{"directory", "S3", "catalog"}

// appAt returns one on the real clock. Its catalog's table is on S3.
func appAt(t *testing.T, place string) *app {
	a := newApp(t, ordersSpec(filepath.Join(t.TempDir(), "orders"), module.Parquet))
	if a.realTime, a.spec.CommitInterval = true, 5*time.Millisecond; place != "directory" {
		a.bucket = s3test.NewBucket(t)
		a.spec.Path = a.bucket.URL("warehouse/orders")
	}
	if place == "catalog" {
		a.addCatalog()
	}
	return a
}

func (a *app) addCatalog() {
	a.catalog = icebergtest.StartCatalog(a.t)
	a.spec.Catalog = &module.Catalog{URI: a.catalog.URL, Table: "sales.eu.orders"}
}

func atEach(t *testing.T, places []string, test func(*testing.T, *app)) {
	t.Parallel()
	for _, place := range places {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			test(t, appAt(t, place))
		})
	}
}

// place is where another engine finds the table.
func (a *app) place() string {
	if a.spec.Catalog != nil {
		return a.spec.Catalog.URI + "#" + a.spec.Catalog.Table
	}
	return a.spec.Path
}

func (a *app) overwrite(partition string) {
	a.t.Helper()
	must(a.t, a.egress.Overwrite(a.t.Context(), a.asApp(), partition))
}

// settle outlasts a commit interval and the longest wait before a retry.
func settle() { elapse(commitInterval + 6*time.Second) }

func (a *app) wantProblem(parts ...string) {
	a.t.Helper()
	wantText(a.t, a.runner.Report().Problem, parts...)
}

func (a *app) wantHealthy() {
	a.t.Helper()
	status, err := a.Status(a.t.Context())
	must(a.t, err)
	if problem := a.runner.Report().Problem; problem != "" || status.EgressBacklog != 0 || status.DeadLetters != 0 || len(status.Holds) > 0 {
		a.t.Fatalf("problem %q, backlog %d, %d dead letters: want none", problem, status.EgressBacklog, status.DeadLetters)
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	var out strings.Builder
	must(t, Read(t.Context(), path, false, func(line string) error {
		_, err := out.WriteString(line)
		return err
	}))
	return out.String()
}

func decodeLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		var value T
		must(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

func (a *app) latest() []order { return decodeLines[order](a.t, readText(a.t, a.spec.Path)) }

// tree returns the content of every file under a directory.
func tree(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, err := os.ReadFile(filepath.Join(dir, path))
			files[path] = string(data)
			return err
		}
		return err
	}))
	return files
}

func (a *app) files() objects.Store {
	files, err := objects.At(a.spec.Path)
	must(a.t, err)
	a.t.Cleanup(files.Close)
	return files
}

// storedFiles returns the names of all the files at the table's path that end in a suffix.
func (a *app) storedFiles(suffix string) (names []string) {
	must(a.t, a.files().List(a.t.Context(), "", func(entry objects.Entry) error {
		if strings.HasSuffix(entry.Name, suffix) {
			names = append(names, entry.Name)
		}
		return nil
	}))
	slices.Sort(names)
	return names
}

func (a *app) view() *view {
	a.t.Helper()
	found, err := load(a.t.Context(), iceberg.Table{Files: a.files()})
	must(a.t, err)
	return found
}

// dataFiles returns those that a reader takes: the current snapshot's, or every plain file.
func (a *app) dataFiles() []string {
	a.t.Helper()
	if a.spec.Format == module.JSONLines {
		return a.storedFiles(".jsonl")
	}
	r, err := openReader(a.t.Context(), a.files())
	must(a.t, err)
	return r.names
}

// allRows returns what a reader finds, the rows of a key in the order of their numbers. It checks that none is there twice,
// and that each bucket of a table partition has one file id.
func (a *app) allRows() (got []order) {
	a.t.Helper()
	s, err := a.view().schema()
	must(a.t, err)
	files, ids, bySequence := a.files(), map[string]string{}, map[string]map[int64]order{}
	for _, name := range a.dataFiles() {
		file, isOwn := parseFileName(name)
		must(a.t, s.readFile(a.t.Context(), files, name, func(r row) error {
			o := decodeLines[order](a.t, string(s.appendLine(nil, r)))[0]
			group := fmt.Sprint(file.partition, " bucket ", s.bucketOf(r))
			if other, found := ids[group]; found && other != file.id && isOwn {
				return fmt.Errorf("%s has the file ids %s and %s", group, other, file.id)
			} else if isOwn {
				ids[group] = file.id
			}
			if bySequence[o.ID] == nil {
				bySequence[o.ID] = map[int64]order{}
			}
			if _, found := bySequence[o.ID][r.sequence()]; found {
				return fmt.Errorf("%s has the row %v again", name, o)
			}
			bySequence[o.ID][r.sequence()] = o
			return nil
		}))
	}
	for _, rows := range bySequence {
		for _, sequence := range slices.Sorted(maps.Keys(rows)) {
			got = append(got, rows[sequence])
		}
	}
	return got
}

func (a *app) wantFiles(want ...order) {
	a.t.Helper()
	wantRows(a.t, a.allRows(), want)
}

// wantRows minds the order within a key only.
func wantRows(t *testing.T, got, want []order) {
	t.Helper()
	byKey := func(a, b order) int { return strings.Compare(a.ID, b.ID) }
	got, want = slices.SortedStableFunc(slices.Values(got), byKey), slices.SortedStableFunc(slices.Values(want), byKey)
	if !slices.Equal(got, want) {
		t.Fatalf("got %d rows, want %d:\n%.1500s\n%.1500s", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

// latestOf returns the last row of each key.
func latestOf(rows []order) []order {
	latest := map[string]order{}
	for _, row := range rows {
		latest[row.ID] = row
	}
	return slices.Collect(maps.Values(latest))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Fatalf("got %q, want it to contain %q", got, part)
		}
	}
}
