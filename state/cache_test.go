package state_test

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

// Two small tables, so that operations keep meeting on the same rows.
var (
	modelKeys = []string{"a", "a1", "a1\x00", "a2", "a3", "a4", "b1", "b2"}
	anyKey    = rapid.SampledFrom(modelKeys)
	anyValue  = rapid.SliceOfN(rapid.Byte(), 0, 3)
)

// cacheModel drives a cache as a worker does, beside a plain map of what it must hold.
type cacheModel struct {
	t     *rapid.T
	store *memstore.Store
	log   *memstore.Log
	cache *state.Cache
	usage *state.Usage

	current, sealed map[string]string
	// answer is what the store said to the query that is out. It grows stale until it is loaded.
	answer *state.Result
	// snapshot holds the frozen rows that are not written yet.
	snapshot *state.Snapshot
	scans    int
}

func newCacheModel(t *rapid.T) *cacheModel {
	m := &cacheModel{t: t, store: memstore.NewStore(1), log: memstore.NewLog(1), sealed: map[string]string{}}
	for _, key := range rapid.SliceOfDistinct(anyKey, rapid.ID).Draw(t, "stored") {
		m.sealed[key] = "old"
		m.must(m.store.Write(context.Background(), 0, []state.Change{{Key: key, Value: []byte("old")}}))
	}
	m.crash(len(m.sealed))
	return m
}

func (m *cacheModel) must(err error) {
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *cacheModel) storage() state.Storage {
	return state.Storage{Partitions: 1, Store: m.store, Log: m.log}
}

func (m *cacheModel) crash(writesKept int) {
	m.store.Crash(writesKept)
	recovered, err := m.storage().Recover(context.Background(), []int{0}, 0)
	m.must(err)
	m.cache, m.usage, m.current = recovered[0].Cache, &state.Usage{}, maps.Clone(m.sealed)
	m.cache.Join(m.usage)
	m.answer, m.snapshot, m.scans = nil, nil, 0
}

func (m *cacheModel) put(key string, value []byte, insert bool) {
	if _, exists := m.current[key]; insert && !exists && len(value) == 1 {
		m.cache.InsertCold(key, value)
	} else if insert && !exists {
		m.cache.Insert(key, value)
	} else {
		m.cache.Put(key, value)
	}
	m.current[key] = string(value)
}

func (m *cacheModel) get(key string) (known bool) {
	row, known := m.cache.Get(key)
	if value, exists := m.current[key]; known && (row.Found != exists || string(row.Value) != value) {
		m.t.Fatalf("Get(%q) = %+v, want %q, found %t", key, row, value, exists)
	}
	return known
}

func (m *cacheModel) scan(from string, limit int) {
	span := state.Range{From: from, To: string(from[0] + 1), Limit: limit}
	m.scans++
	m.cache.Scan(span, func(page state.Page) {
		m.scans--
		end := span.To
		if page.Next != "" {
			end = page.Next
		}
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(m.current)), func(key string) bool { return key < from || key >= end })
		if !slices.Equal(page.Keys, want) || len(page.Keys) > limit || end <= from {
			m.t.Fatalf("Scan(%+v) = %q, want keys %q", span, page, want)
		}
	})
}

func (m *cacheModel) peek(keys []string, maxBytes int) {
	m.scans++
	m.cache.Peek(keys, maxBytes, func(rows []state.Row) {
		if m.scans--; len(rows) == 0 {
			m.t.Fatalf("Peek(%q) has no row", keys)
		}
		for i, row := range rows {
			if value, exists := m.current[keys[i]]; row.Found != exists || string(row.Value) != value {
				m.t.Fatalf("Peek(%q) = %+v, want %q, found %t", keys[i], row, value, exists)
			}
		}
	})
}

func (m *cacheModel) query(maxBytes int) {
	query, needed := m.cache.Query()
	if !needed {
		return
	}
	if m.answer != nil {
		m.t.Fatal("two queries are out")
	}
	query.MaxBytes = maxBytes
	result, err := m.store.Read(context.Background(), 0, query)
	m.must(err)
	m.answer = &result
}

func (m *cacheModel) load() {
	if answer := m.answer; answer != nil {
		m.answer = nil
		m.cache.Loaded(*answer)
	}
}

func (m *cacheModel) seal() {
	if record, changed := m.cache.Seal(); changed {
		m.must(m.log.Append(context.Background(), []state.Record{record}))
		named := map[string]bool{}
		for change, err := range record.Changes() {
			if m.must(err); named[change.Key] {
				m.t.Fatalf("row %q is twice in one record", change.Key)
			}
			named[change.Key] = true
			if m.sealed[change.Key] = string(change.Value); change.Delete {
				delete(m.sealed, change.Key)
			}
		}
	}
	if !maps.Equal(m.sealed, m.current) || m.usage.Unsealed != 0 {
		m.t.Fatalf("the records give %q, want %q; usage %+v", m.sealed, m.current, *m.usage)
	}
}

func (m *cacheModel) freeze() {
	if m.seal(); m.snapshot == nil && !m.cache.Frozen() {
		m.snapshot = new(m.cache.Freeze())
	}
}

func (m *cacheModel) writeOneRow() {
	if m.snapshot != nil && len(m.snapshot.Changes) > 0 {
		m.must(m.store.Write(context.Background(), 0, m.snapshot.Changes[:1]))
		m.snapshot.Changes = m.snapshot.Changes[1:]
	}
}

func (m *cacheModel) materialize() {
	if m.snapshot != nil {
		m.must(m.storage().Materialize(context.Background(), []state.Snapshot{*m.snapshot}))
		m.snapshot = nil
		m.cache.Thaw()
	}
}

// finish checks that the store alone ends up with every row, and the cache with no memory.
func (m *cacheModel) finish() {
	for range 2 + m.scans {
		m.load()
		m.query(0)
	}
	m.load()
	m.materialize()
	m.freeze()
	m.materialize()
	if m.cache.Evict(0); m.usage.Clean != 0 || m.usage.Changed != 0 || m.usage.Unsealed != 0 || m.scans != 0 {
		m.t.Fatalf("usage = %+v with %d scans undelivered, want none", *m.usage, m.scans)
	}
	for _, key := range modelKeys {
		if m.get(key) {
			m.t.Fatalf("row %q outlived the eviction of everything", key)
		}
	}
	m.query(0)
	m.load()
	for _, key := range modelKeys {
		if !m.get(key) {
			m.t.Fatalf("row %q was not loaded", key)
		}
	}
}

func TestCacheAgreesWithAMap(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := newCacheModel(t)
		actions := map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				m.put(anyKey.Draw(t, "key"), anyValue.Draw(t, "value"), rapid.Bool().Draw(t, "insert"))
			},
			"delete": func(t *rapid.T) {
				key := anyKey.Draw(t, "key")
				m.cache.Delete(key)
				delete(m.current, key)
			},
			"get": func(t *rapid.T) {
				for _, key := range rapid.SliceOf(anyKey).Draw(t, "keys") {
					m.get(key)
				}
			},
			"scan": func(t *rapid.T) { m.scan(anyKey.Draw(t, "from"), rapid.IntRange(1, 4).Draw(t, "limit")) },
			"peek": func(t *rapid.T) {
				m.peek(rapid.SliceOfN(anyKey, 1, 4).Draw(t, "keys"), rapid.IntRange(0, 4).Draw(t, "max bytes"))
			},
			"query":       func(t *rapid.T) { m.query(rapid.IntRange(0, 4).Draw(t, "max bytes")) },
			"load":        func(*rapid.T) { m.load() },
			"seal":        func(*rapid.T) { m.seal() },
			"freeze":      func(*rapid.T) { m.freeze() },
			"write":       func(*rapid.T) { m.writeOneRow() },
			"materialize": func(*rapid.T) { m.materialize() },
			"evict":       func(t *rapid.T) { m.cache.Evict(rapid.Float64Range(0, 1).Draw(t, "keep")) },
			"": func(t *rapid.T) {
				if min(m.usage.Clean, m.usage.Changed, m.usage.Unsealed) < 0 {
					t.Fatalf("usage = %+v", *m.usage)
				}
			},
		}
		for range 5 {
			t.Repeat(actions)
			if rapid.Bool().Draw(t, "crash") {
				m.crash(rapid.IntRange(0, m.store.Uncommitted()).Draw(t, "writes kept"))
			}
		}
		m.finish()
	})
}

func describe(changes []state.Change) string {
	var parts []string
	for _, change := range changes {
		if change.Delete {
			parts = append(parts, "-"+change.Key)
		} else {
			parts = append(parts, change.Key+"="+string(change.Value))
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

func TestPeeksTakeTurnsWithLoadsAndColdRowsLeaveTheCache(t *testing.T) {
	t.Parallel()
	usage := &state.Usage{}
	cache := state.NewCache(0, state.Position{}, usage)
	cache.InsertCold("cold", []byte("value"))
	cache.Seal()
	cache.Freeze()
	cache.Thaw()
	for _, key := range []string{"a", "b", "c"} {
		cache.Peek([]string{key}, 0, func([]state.Row) {})
	}
	var asked []string
	for {
		if len(asked) > 0 {
			cache.Get("hot")
		} else if usage.Clean != 0 {
			t.Fatalf("a cold row takes %d bytes", usage.Clean)
		}
		query, needed := cache.Query()
		if !needed {
			break
		}
		asked = append(asked, query.Keys...)
		cache.Loaded(state.Result{Rows: []state.Row{{Found: true}}})
	}
	if _, cached := cache.Get("a"); cached || !slices.Equal(asked, []string{"a", "hot", "b", "c"}) {
		t.Fatalf("the store was asked for %q, and a row of a peek is cached: %t", asked, cached)
	}
}

func TestCacheCoalesces(t *testing.T) {
	t.Parallel()
	cache := state.NewCache(0, state.Position{}, &state.Usage{})
	cache.Insert("brief", nil)
	cache.Delete("brief")
	if record, changed := cache.Seal(); changed {
		t.Fatalf("a row that came and went made the record %q", record.Data)
	}

	cache.Insert("queued", nil)
	cache.Put("maybe stored", nil)
	cache.Put("hot", []byte("1"))
	cache.Seal()
	cache.Delete("queued")
	cache.Delete("maybe stored")
	cache.Put("hot", []byte("2"))
	cache.Insert("frozen", nil)
	cache.Seal()
	if got, want := describe(cache.Freeze().Changes), "-maybe stored frozen= hot=2"; got != want {
		t.Fatalf("frozen changes = %q, want %q", got, want)
	}

	cache.Delete("frozen")
	cache.Seal()
	cache.Thaw()
	if got, want := describe(cache.Freeze().Changes), "-frozen"; got != want {
		t.Fatalf("frozen changes = %q, want %q", got, want)
	}
}

func TestAStaleLoadDoesNotBringBackADeletedRow(t *testing.T) {
	t.Parallel()
	cache := state.NewCache(0, state.Position{}, &state.Usage{})
	cache.Get("row")
	cache.Query()
	cache.Delete("row")
	cache.Seal()
	cache.Freeze()
	cache.Thaw()
	cache.Evict(0)
	cache.Loaded(state.Result{Rows: []state.Row{{Value: []byte("stale"), Found: true}}})
	if row, _ := cache.Get("row"); row.Found {
		t.Fatalf("Get = %q, want no row", row.Value)
	}
}

func TestEvictionDropsTheLeastRecentlyUsedAndSparesAWaitingReader(t *testing.T) {
	t.Parallel()
	cache := state.NewCache(0, state.Position{}, &state.Usage{})
	load := func(key string) {
		cache.Get(key)
		cache.Query()
		cache.Loaded(state.Result{Rows: []state.Row{{Value: bytes.Repeat([]byte("x"), 64), Found: true}}})
	}
	cached := func(key string) bool {
		_, known := cache.Get(key)
		return known
	}
	load("a")
	load("b")
	cache.Get("a")
	cache.Evict(0.5)
	if !cached("a") || cached("b") {
		t.Fatal("eviction did not take the least recently used row")
	}
	if cache.Evict(0); !cached("a") {
		t.Fatal("a row was evicted while its reader waited for another")
	}
}

func TestAWatchedCacheRecordsARowThatCameAndWent(t *testing.T) {
	t.Parallel()
	cache := state.NewCache(0, state.Position{}, &state.Usage{})
	cache.Watched = true
	cache.Insert("brief", nil)
	cache.Delete("brief")
	if record, _ := cache.Seal(); !bytes.Equal(record.Data, state.AppendChange(nil, state.Change{Key: "brief", Delete: true})) {
		t.Fatalf("record = %q, want the delete", record.Data)
	}
}

func TestARowCountsOnceTowardsTheNextRecord(t *testing.T) {
	storage := state.Storage{Partitions: 1, Store: memstore.NewStore(1), Log: memstore.NewLog(1)}
	recovered, err := storage.Recover(t.Context(), []int{0}, 0)
	if err != nil {
		t.Fatal(err)
	}
	cache, usage := recovered[0].Cache, &state.Usage{}
	cache.Join(usage)
	for _, size := range []int{100, 100, 300, 0} {
		cache.Put("key", make([]byte, size))
		if want := int64(len("key") + size); usage.Unsealed != want {
			t.Errorf("with a value of %d bytes, %d are unsealed, want %d", size, usage.Unsealed, want)
		}
	}
}
