package dispatcher_test

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

// gate lets storage operations through, holds them or fails them.
type gate struct {
	mu   sync.Mutex
	held chan struct{}
	err  error
}

func (g *gate) hold()          { g.set(make(chan struct{}), nil) }
func (g *gate) release()       { g.set(nil, nil) }
func (g *gate) fail(err error) { g.set(nil, err) }

func (g *gate) set(held chan struct{}, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held != nil {
		close(g.held)
	}
	g.held, g.err = held, err
}

func (g *gate) pass(ctx context.Context) error {
	for {
		g.mu.Lock()
		held, err := g.held, g.err
		g.mu.Unlock()
		if held == nil {
			return err
		}
		select {
		case <-held:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// claims is as much of a registry as a dispatcher uses.
type claims struct {
	state.Registry
	fenced [partitions]atomic.Bool
	log    state.Log
}

func (*claims) Atomic() bool { return false }

func (c *claims) Flush(ctx context.Context, records []state.Record, unchanged []int) error {
	lost := state.LostError{}
	if len(records) > 0 {
		if err := lost.Absorb(c.log.Append(ctx, records)); err != nil {
			return err
		}
	}
	return cmp.Or(lost.Absorb(c.Verify(ctx, unchanged)), lost.OrNil())
}

func (*claims) Condition(int) state.Condition { return state.Condition{} }

func (c *claims) Verify(_ context.Context, numbers []int) error {
	lost := state.LostError{}
	for _, number := range numbers {
		if c.fenced[number].Load() {
			lost[number] = state.ErrFenced
		}
	}
	return lost.OrNil()
}

type faultyLog struct {
	*memstore.Log
	claims  *claims
	appends gate
}

func newFaultyLog(c *claims) *faultyLog {
	return &faultyLog{Log: memstore.NewLog(partitions), claims: c}
}

func (l *faultyLog) Append(ctx context.Context, records []state.Record) error {
	if err := l.appends.pass(ctx); err != nil {
		return err
	}
	lost := state.LostError{}
	records = slices.DeleteFunc(slices.Clone(records), func(record state.Record) bool {
		return lost.Absorb(l.claims.Verify(ctx, []int{record.Partition})) == nil && lost[record.Partition] != nil
	})
	return cmp.Or(l.Log.Append(ctx, records), lost.OrNil())
}

type faultyStore struct {
	*memstore.Store
	claims        *claims
	reads, writes gate
	bytesRead     atomic.Int64
	// loads counts the queries for rows, and keysListed the keys in the pages that it has returned.
	loads, keysListed atomic.Int64
}

func (s *faultyStore) Read(ctx context.Context, partition int, query state.Query) (state.Result, error) {
	if err := cmp.Or(s.reads.pass(ctx), s.claims.Verify(ctx, []int{partition})); err != nil {
		return state.Result{}, err
	}
	result, err := s.Store.Read(ctx, partition, query)
	if len(query.Keys) > 0 {
		s.loads.Add(1)
	}
	for _, page := range result.Pages {
		s.keysListed.Add(int64(len(page)))
	}
	for _, row := range result.Rows {
		s.bytesRead.Add(int64(len(row.Value)))
	}
	return result, err
}

func (s *faultyStore) Write(ctx context.Context, partition int, changes []state.Change) error {
	if err := cmp.Or(s.writes.pass(ctx), s.claims.Verify(ctx, []int{partition})); err != nil {
		return err
	}
	return s.Store.Write(ctx, partition, changes)
}

type storedRow struct {
	partition int
	key       string
	value     []byte
}

// stored returns the materialized rows whose keys start with a prefix.
func (a *app) stored(prefix string) (found []storedRow) {
	a.t.Helper()
	everything := state.Query{Ranges: []state.Range{{To: "\xff", Limit: math.MaxInt}}}
	for partition := range partitions {
		keys, err := a.store.Store.Read(a.t.Context(), partition, everything)
		a.must(err)
		values, err := a.store.Store.Read(a.t.Context(), partition, state.Query{Keys: keys.Pages[0]})
		a.must(err)
		for i, key := range keys.Pages[0] {
			if strings.HasPrefix(key, prefix) {
				found = append(found, storedRow{partition, key, values.Rows[i].Value})
			}
		}
	}
	return found
}

// plant writes rows behind the dispatcher's back.
func (a *app) plant(planted ...storedRow) {
	a.t.Helper()
	for _, row := range planted {
		a.must(a.store.Store.Write(a.t.Context(), row.partition, []state.Change{{Key: row.key, Value: row.value}}))
	}
	a.store.Crash(a.store.Uncommitted())
}

// wantNoRows checks that the store holds nothing but the partitions' own bookkeeping.
func (a *app) wantNoRows() {
	a.t.Helper()
	for _, row := range a.stored("") {
		if row.key[0] != '#' {
			a.t.Errorf("partition %d still stores row %q", row.partition, row.key)
		}
	}
}
