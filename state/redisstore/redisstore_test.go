package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
	"github.com/statefun-go/statefun/state/storetest"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// worker is one process's use of an application's store.
type worker struct {
	*Client
	t        *testing.T
	registry *Registry
	store    state.Store
	log      state.Log
	// copy gets what append has put in the log.
	copy    *memstore.Log
	self    state.Member
	lease   time.Duration
	logs    storetest.Logs
	history storetest.History
}

func connect(t *testing.T, options Options) *Client {
	t.Helper()
	client, err := Connect(t.Context(), options)
	storetest.Must(t, err)
	t.Cleanup(func() { _ = client.Close() }) // Some tests have closed it already.
	return client
}

// newWorker opens or creates a store, and claims nothing.
func newWorker(t *testing.T, url, appName, id string) *worker {
	t.Helper()
	w := &worker{t: t, self: state.Member{ID: id, Address: id + ":1"}, lease: time.Hour, copy: memstore.NewLog(storetest.Partitions)}
	w.Client = connect(t, Options{URL: url, App: appName, Logger: w.logs.Logger()})
	app, err := w.Create(t.Context(), storetest.Partitions)
	storetest.Must(t, err)
	w.registry, err = w.Open(t.Context(), app, id)
	storetest.Must(t, err)
	w.store, w.log = w.registry.Store(), w.registry.Log()
	return w
}

// startWorker returns a worker that has taken every partition.
func startWorker(t *testing.T, url, appName string) *worker {
	t.Helper()
	w := newWorker(t, url, appName, rand.Text())
	w.claim(0, 1, 2)
	return w
}

func (w *worker) tryBeat() (state.View, error) {
	reports, tips := make([]state.Report, w.registry.app.Partitions), w.copy.Tips()
	for partition := range reports {
		reports[partition] = state.Report{Worker: w.self, Tip: tips[partition], Known: w.copy.Memory().Successions[partition], Final: true}
	}
	return w.registry.Beat(w.t.Context(), w.self, w.lease, reports)
}

// beat tries until every server answers.
func (w *worker) beat() (view state.View) {
	w.t.Helper()
	eventually(w.t, "a beat succeeds", func() bool {
		var err error
		if view, err = w.tryBeat(); err != nil && (errors.Is(err, state.ErrStoreGone) || errors.Is(err, state.ErrSuperseded) || !canPass(err)) {
			w.t.Fatal(err)
		}
		return err == nil && !slices.ContainsFunc(view.Leases, func(lease state.Lease) bool { return lease.Unknown })
	})
	return view
}

func (w *worker) see(partition int) state.Lease {
	w.t.Helper()
	return w.beat().Leases[partition]
}

func (w *worker) request(partition int, seen state.Lease) state.Claim {
	return state.Claim{Partition: partition, Self: w.self, Lease: w.lease, Seen: seen}
}

func (w *worker) amend(partition int, kind state.AmendmentKind, seen state.Lease, next state.Succession) bool {
	return w.registry.Amend(w.t.Context(), []state.Amendment{{Partition: partition, Kind: kind, Seen: seen, Next: seen.Revise(next)}})[0]
}

// claim takes partitions out of turn, and whatever doubt they are in.
func (w *worker) claim(partitions ...int) {
	w.t.Helper()
	for _, partition := range partitions {
		if seen := w.see(partition); seen.Doubt != nil && !w.amend(partition, state.Resolve, seen, seen.Succession) {
			w.t.Fatalf("the doubt %+v did not end", seen.Doubt)
		}
		storetest.Must(w.t, w.registry.Claim(w.t.Context(), w.request(partition, w.see(partition))))
	}
}

// append adds a record to each of the first two partitions.
func (w *worker) append(ctx context.Context) error {
	records := []state.Record{w.history.Add(0, []byte(w.self.ID)), w.history.Add(1, []byte("one"))}
	if err := w.log.Append(ctx, records); err != nil {
		return err
	}
	return w.copy.Append(ctx, records)
}

func (w *worker) write(ctx context.Context, value string) error {
	return w.store.Write(ctx, 0, storetest.Rows{"key": value}.Puts())
}

// operations returns one of each kind on partition 0.
func (w *worker) operations(ctx context.Context) map[string]func() error {
	ends := state.Marks{0: w.history.Ends()[0]}
	return map[string]func() error{
		"read": func() error {
			_, err := w.store.Read(ctx, 0, state.Query{Keys: []string{"key"}})
			return err
		},
		"write":  func() error { return w.write(ctx, "late") },
		"commit": func() error { return w.store.Commit(ctx, ends) },
		"trim":   func() error { return w.log.Trim(ctx, ends) },
		"append": func() error { return w.log.Append(ctx, []state.Record{state.NewRecord(0, ends[0], nil)}) },
		"replay": func() error { return w.log.Replay(ctx, state.Marks{0: {}}, func(state.Record) error { return nil }) },
		"verify": func() error { return w.registry.Flush(ctx, nil, []int{0}) },
	}
}

func (w *worker) checkAllSucceed() {
	w.t.Helper()
	operations := w.operations(w.t.Context())
	for _, name := range slices.Sorted(maps.Keys(operations)) { // Replay comes before trim.
		if err := operations[name](); err != nil {
			w.t.Errorf("%s = %v", name, err)
		}
	}
}

// checkAllFail wants Redis itself to refuse each operation on partition 0, and then the loss to last.
func (w *worker) checkAllFail(t *testing.T, want error) {
	t.Helper()
	held := w.registry.current(0)
	for name, operation := range w.operations(t.Context()) {
		unaware := w.newClaim(0, held.epoch, held.role)
		unaware.confirmed = held.progress()
		w.registry.claims[0].Store(unaware)
		if err := operation(); !isLost(err, want) {
			t.Errorf("%s = %v, want %q", name, err, want)
		}
	}
	if _, err := w.store.Mark(t.Context(), 0); !isLost(err, want) {
		t.Errorf("Mark = %v, want %q", err, want)
	}
}

// isLost reports whether an error loses just partition 0, for that reason.
func isLost(err error, why error) bool {
	lost, _ := errors.AsType[state.LostError](err)
	return len(lost) == 1 && errors.Is(lost[0], why)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (w *worker) awaitTrouble(t *testing.T, text string) {
	t.Helper()
	eventually(t, "Health says "+text, func() bool {
		err := w.Health()
		return err != nil && strings.Contains(err.Error(), text)
	})
}

func (w *worker) awaitHealthy(t *testing.T) {
	t.Helper()
	eventually(t, "Health clears", func() bool { return w.Health() == nil })
}

func factory[T any](url string, pick func(*worker) T) storetest.Factory[T] {
	apps := 0
	return func(t *testing.T, _ int) storetest.Reopen[T] {
		apps++
		var last *worker
		return func() T {
			if last != nil {
				storetest.Must(t, last.Close())
			}
			last = startWorker(t, url, "app"+strconv.Itoa(apps))
			return pick(last)
		}
	}
}

func TestStoreContract(t *testing.T) {
	t.Parallel()
	storetest.RunStore(t, factory(redistest.Start(t).URL(), func(w *worker) state.Store { return w.store }))
}

func TestLogContract(t *testing.T) {
	t.Parallel()
	storetest.RunLog(t, factory(redistest.Start(t).URL(), func(w *worker) state.Log { return w.log }))
}

func TestTrimFreesRecordsAndNothingExpires(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWorker(t, server.URL(), "app")
	storetest.Must(t, errors.Join(w.append(t.Context()), w.append(t.Context()), w.write(t.Context(), "")))
	marks := w.history.Ends()
	storetest.Must(t, errors.Join(w.append(t.Context()), w.log.Trim(t.Context(), marks)))
	if length := server.Do("XLEN", "statefun:{app:0}:log").Val(); length != int64(1) {
		t.Errorf("%v records are left, want 1", length)
	}
	if keyspace := server.Do("INFO", "keyspace").String(); !strings.Contains(keyspace, "keys=9,expires=0") {
		t.Errorf("%s, want 9 keys that never expire", keyspace)
	}
}

func TestReplayPagesAreBounded(t *testing.T) {
	t.Parallel()
	w := startWorker(t, redistest.Start(t).URL(), "app")
	for range 5 {
		storetest.Must(t, w.log.Append(t.Context(), []state.Record{w.history.Add(0, make([]byte, pageBytes/2))}))
	}
	page, err := changelog{w.registry}.page(t.Context(), w.registry.current(0), 0)
	if err != nil || len(page) != 2 {
		t.Fatalf("a page has %d records (%v), want 2", len(page), err)
	}
}

func TestReadsFormat1(t *testing.T) {
	t.Parallel()
	server := loadFixture(t, "testdata/format1.txt")
	client := connect(t, Options{URL: server.URL(), App: "shop"})
	app, found, err := client.Lookup(t.Context())
	if want := (App{StoreID: "FIXTURE", Partitions: 2, format: 1, complete: true}); err != nil || !found || app != want {
		t.Fatalf("Lookup = %+v, %t, %v; want %+v", app, found, err, want)
	}
	server.Do("HDEL", client.membersKey(), "A")
	w := newWorker(t, server.URL(), "shop", "B")
	view := w.beat()
	owner := state.Member{ID: "A", Address: "a:1"}
	if lease := view.Leases[0]; view.Secret != "SECRET" || lease.Epoch != "3-TOKEN" || !lease.Held || lease.Owner != owner ||
		lease.Succession != (state.Succession{Version: 1, Owner: owner}) || lease.Doubt.Wanted != 9 || view.Leases[1].Doubt != nil {
		t.Fatalf("view = %+v", view)
	}
	if app, _, _ := client.Lookup(t.Context()); app.format != formatVersion {
		t.Errorf("after a beat the format is %d, which an older worker would join", app.format)
	}
	checkFixtureRows(t, w)
}

func TestReadsFormat2(t *testing.T) {
	t.Parallel()
	server := loadFixture(t, "testdata/format2.txt")
	// A worker does not join beside a member of an older format.
	server.Do("HDEL", "statefun:{shop}:members", "A")
	w := newWorker(t, server.URL(), "shop", "C")
	server.Do("HSET", w.membersKey(), "A", "9999999999999 1700000000000 PROCESS 1 a:1")
	checkSuccessions(t, w)
}

func TestReadsFormat3(t *testing.T) {
	t.Parallel()
	checkSuccessions(t, newWorker(t, loadFixture(t, "testdata/format3.txt").URL(), "shop", "C"))
}

func checkSuccessions(t *testing.T, w *worker) {
	t.Helper()
	a, b := state.Member{ID: "A", Address: "a:1"}, state.Member{ID: "B", Address: "b:1"}
	want := state.Succession{Version: 12, Owner: a, Heir: b, Released: true, Promised: true, Index: 9, Loss: state.Loss{Version: 5, After: 2}}
	view := w.beat()
	if lease := view.Leases[0]; !w.registry.app.BeganEmpty || view.Members[0].Address != a.Address || lease.Succession != want ||
		lease.Doubt == nil || lease.Doubt.Wanted != 9 || !lease.Doubt.Unbounded || !lease.Doubt.FailedOver || lease.Doubt.Conflict != b.Address {
		t.Fatalf("view = %+v", view)
	}
	checkFixtureRows(t, w)
}

// A fixture is the commands that rebuild an application's keys, with binary arguments quoted as in Go.
func loadFixture(t *testing.T, path string) *redistest.Server {
	t.Helper()
	server := redistest.Start(t)
	fixture, err := os.ReadFile(path)
	storetest.Must(t, err)
	for line := range strings.Lines(string(fixture)) {
		var args []any
		for field := range strings.FieldsSeq(line) {
			if unquoted, err := strconv.Unquote(field); err == nil {
				field = unquoted
			}
			args = append(args, field)
		}
		server.Do(args...)
	}
	return server
}

func checkFixtureRows(t *testing.T, w *worker) {
	t.Helper()
	w.claim(0, 1)
	store, log := w.store, w.log
	marks := state.Marks{0: {Index: 7, Checksum: 1<<64 - 1}, 1: {}}
	storetest.CheckMarks(t, store, marks)
	storetest.CheckRows(t, store, 0, storetest.Rows{"a": "1", "\x00\xff": ""})
	storetest.CheckRows(t, store, 1, storetest.Rows{})
	want := storetest.History{{
		{Previous: marks[0], Checksum: 88, Data: []byte("\x02b\x012")},
		{Previous: state.Position{Index: 8, Checksum: 88}, Checksum: 99, Data: []byte("\x03a")},
	}}
	if got := storetest.Replay(t, log, marks); !got.Equal(&want) {
		t.Fatalf("replayed %v, want %v", got, want)
	}
	storetest.Must(t, log.Append(t.Context(), []state.Record{want.Add(0, nil)}))
}
