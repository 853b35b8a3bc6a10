package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	partitions          = 4
	materializeInterval = 10 * time.Second
	smallBudget         = 256 << 10
	textType            = "test/text"
	outQueue            = "out"
)

var (
	cartType  = protocol.TypeName{Namespace: "shop", Name: "cart"}
	stockType = protocol.TypeName{Namespace: "shop", Name: "stock"}
	outEgress = protocol.TypeName{Namespace: "shop", Name: "out"}
)

func cart(id string) protocol.Address  { return protocol.Address{Type: cartType, ID: id} }
func stock(id string) protocol.Address { return protocol.Address{Type: stockType, ID: id} }
func text(s string) protocol.Value     { return protocol.Value{Type: textType, Data: []byte(s)} }

func message(target protocol.Address, body string) dispatcher.Submission {
	return dispatcher.Submission{Target: target, Value: text(body)}
}

func keyed(target protocol.Address, body, key string) dispatcher.Submission {
	return dispatcher.Submission{Target: target, Value: text(body), IdempotencyKey: key}
}

// numbered returns texts that sort in the order of their numbers.
func numbered(count int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprintf("%04d", i))
	}
	return texts
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

// farID returns an id that is in another partition than the id "1".
func farID() string {
	other := "1"
	for rows.PartitionOf(cart(other), partitions) == rows.PartitionOf(cart("1"), partitions) {
		other += "'"
	}
	return other
}

// app is a dispatcher on a fake clock, with two function types on endpoints of their own, and an egress.
// Its settings and the endpoints' limits may be changed until it is opened.
type app struct {
	*dispatcher.Dispatcher
	t *testing.T

	carts, stocks *function
	routes        *routes.Table
	store         *faultyStore
	logs          []*faultyLog
	claims        *claims
	budget        int64
	sockets       int
	historyBytes  int64
	health, room  func() error
	peers         dispatcher.Peers
	address       string
	resume        bool
	tracer        dispatcher.Tracer
	logger        *slog.Logger
}

// withApp runs a test whose storage is like the embedded one. It fails if a goroutine outlives the app.
func withApp(t *testing.T, test func(*testing.T, *app)) { withLogs(t, 1, test) }

// withEachStorage runs a test with one atomic log, and again with two logs as on Redis.
func withEachStorage(t *testing.T, test func(*testing.T, *app)) {
	t.Parallel()
	t.Run("atomic", func(t *testing.T) { withLogs(t, 1, test) })
	t.Run("two logs", func(t *testing.T) { withLogs(t, 2, test) })
}

func withLogs(t *testing.T, logs int, test func(*testing.T, *app)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(t, newApp(t, logs))
	})
}

func newApp(t *testing.T, logs int) *app {
	a := &app{t: t, carts: newFunction(), stocks: newFunction(), claims: &claims{}, budget: 64 << 20}
	a.store = &faultyStore{Store: memstore.NewStore(partitions), claims: a.claims}
	a.logs = []*faultyLog{newFaultyLog(a.claims), newFaultyLog(&claims{})}[:logs]
	a.claims.log = a.logs[0]
	a.routes = &routes.Table{
		Endpoints: map[protocol.TypeName]*routes.Endpoint{cartType: a.carts.Endpoint, stockType: a.stocks.Endpoint},
		Egresses:  map[protocol.TypeName]call.Egress{outEgress: toOutQueue},
	}
	t.Cleanup(func() {
		if a.Dispatcher != nil {
			a.crash()
		}
	})
	return a
}

func toOutQueue(_ protocol.Address, record protocol.Value) (protocol.Address, protocol.Value, error) {
	if len(record.Data) == 0 {
		return protocol.Address{}, protocol.Value{}, errors.New("the record is empty")
	}
	return rows.QueueAddress(outQueue), record, nil
}

func (a *app) atomic() bool { return len(a.logs) == 1 }

// tryOpen is the only place that builds a storage and a dispatcher.
func (a *app) tryOpen() (err error) {
	storage := state.Storage{Partitions: partitions, Store: a.store, Log: a.logs[0]}
	if !a.atomic() {
		storage.Copy, storage.Registry = a.logs[1], a.claims
	}
	a.Dispatcher, err = dispatcher.Open(a.t.Context(), dispatcher.Config{
		Storage: storage, Routes: a.routes, MemoryBudget: a.budget, Sockets: a.sockets, MaterializeInterval: materializeInterval,
		Peers: a.peers, Address: a.address, Resume: a.resume, Health: a.health, Room: a.room, Logger: a.logger, Tracer: a.tracer, HistoryBytes: a.historyBytes,
	})
	return err
}

func (a *app) open() {
	a.t.Helper()
	a.must(a.tryOpen())
	synctest.Wait()
}

func (a *app) close() {
	a.t.Helper()
	a.must(a.Close(a.t.Context()))
}

// restart leaves the cache empty, so that what follows is read from the store.
func (a *app) restart() {
	a.t.Helper()
	a.close()
	a.open()
}

// crash stops the dispatcher, and lets it write nothing more.
func (a *app) crash() {
	gates := []*gate{&a.store.reads, &a.store.writes}
	for _, log := range a.logs {
		gates = append(gates, &log.appends)
	}
	for _, g := range gates {
		g.fail(errors.New("crashed"))
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = a.Close(ctx)
	for _, g := range gates {
		g.release()
	}
	a.store.Crash(0)
}

// pass lets time go by, and then everything that can happen without more of it.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// flush waits for the changes that nothing has asked to be durable.
func (a *app) flush() { pass(260 * time.Millisecond) }

// inBackground starts a request, and returns once it is done or waits.
func inBackground(request func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- request() }()
	synctest.Wait()
	return done
}

// send submits texts to one address at once, so that they share a batch.
func (a *app) send(target protocol.Address, bodies ...string) {
	a.t.Helper()
	var submissions []dispatcher.Submission
	for _, body := range bodies {
		submissions = append(submissions, message(target, body))
	}
	a.sendAll(submissions...)
}

// sendToCarts submits one text to many addresses at once.
func (a *app) sendToCarts(ids []string, body string) {
	a.t.Helper()
	var submissions []dispatcher.Submission
	for _, id := range ids {
		submissions = append(submissions, message(cart(id), body))
	}
	a.sendAll(submissions...)
}

func (a *app) sendAll(submissions ...dispatcher.Submission) {
	a.t.Helper()
	a.must(a.SendAll(a.t.Context(), submissions, "", false))
	synctest.Wait()
}

// value returns a state value's text, or "" if it is not set.
func (a *app) value(address protocol.Address, name string) string {
	a.t.Helper()
	values, err := a.State(a.t.Context(), address)
	a.must(err)
	return string(values[name].Data)
}

// wantApplied checks the messages whose effects an address has committed.
func (a *app) wantApplied(address protocol.Address, want ...string) {
	a.t.Helper()
	wantList(a.t, "messages applied by "+address.String(), strings.Fields(a.value(address, seen)), want...)
}

func (a *app) status() dispatcher.Status {
	a.t.Helper()
	status, err := a.Status(a.t.Context())
	a.must(err)
	return status
}

// wantIdle checks that nothing waits, fails or is dead.
func (a *app) wantIdle() {
	a.t.Helper()
	if s := a.status(); s.Backlog != 0 || s.Timers != 0 || s.Failing != 0 || s.DeadLetters != 0 {
		a.t.Fatalf("status = %+v, want all counts zero; failing: %+v", s, a.failing())
	}
}

func (a *app) failing() []dispatcher.Failing {
	a.t.Helper()
	page, err := a.Failing(a.t.Context(), "", 1000)
	a.must(err)
	return page.Items
}

func (a *app) deadLetters() []dispatcher.DeadLetter {
	a.t.Helper()
	page, err := a.DeadLetters(a.t.Context(), protocol.TypeName{}, "", 1000)
	a.must(err)
	return page.Items
}

func (a *app) take(ctx context.Context) (record protocol.Value, found bool, err error) {
	found, err = a.Take(ctx, outQueue, func(written protocol.Value) error {
		record = written
		return nil
	})
	return record, found, err
}

// takeAll empties the egress queue.
func (a *app) takeAll() (records []string) {
	a.t.Helper()
	for {
		record, found, err := a.take(a.t.Context())
		if a.must(err); !found {
			return records
		}
		records = append(records, string(record.Data))
	}
}

func (a *app) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantList[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s = %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantBetween[T ~int | ~int64](t *testing.T, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("%s = %v, want %v to %v", what, got, low, high)
	}
}

func wantText(t *testing.T, what, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Fatalf("%s = %q, want it to contain %q", what, got, part)
	}
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("error = %v, want %v", err, target)
	}
}

func wantAs[E error](t *testing.T, err error) E {
	t.Helper()
	found, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("error = %v, want a %T", err, found)
	}
	return found
}

func only[T any](t *testing.T, what string, items []T) T {
	t.Helper()
	if len(items) != 1 {
		t.Fatalf("%s = %.500s, want exactly one", what, fmt.Sprintf("%+v", items))
	}
	return items[0]
}

// IDs is a search with no condition.
func (a *app) IDs(ctx context.Context, function protocol.TypeName, after string, limit int) (ids dispatcher.Page[string], _ error) {
	page, err := a.Search(ctx, dispatcher.Search{Function: function}, after, limit)
	for _, found := range page.Items {
		ids.Items = append(ids.Items, found.ID)
	}
	ids.Next = page.Next
	return ids, err
}
