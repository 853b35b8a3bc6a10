package redisstore

import (
	"testing"
	"time"

	"github.com/statefun-go/statefun/state"
)

func TestASnapshotFreesNearlyAllThatItHasAndNoMore(t *testing.T) {
	t.Parallel()
	const snapshotTakes = 20
	at := func(second uint64) time.Time { return time.Unix(int64(second), 0) }
	// One record is appended each second, so an index is also a time.
	for _, began := range []uint64{5, 100, 129, 1000, 3600} {
		var s sighting
		var lease state.Lease
		for second := uint64(1); second <= began+snapshotTakes; second++ {
			lease.At.Index = second
			if s.update(&lease, "run", horizons{}, at(second)); lease.SafeIndex != 0 || len(s.index.pending) > maxIndexesKept {
				t.Fatalf("with no snapshot, record %d is safe and %d wait", lease.SafeIndex, len(s.index.pending))
			}
		}
		s.update(&lease, "run", horizons{proven: at(began)}, at(began+snapshotTakes))
		if lease.SafeIndex > began || lease.SafeIndex < began-1 {
			t.Errorf("a snapshot of %d records makes %d safe", began, lease.SafeIndex)
		}
		s.update(&lease, "another run", horizons{proven: at(began)}, at(began+snapshotTakes))
		if lease.SafeIndex != 0 {
			t.Errorf("after a restart, record %d is safe", lease.SafeIndex)
		}
	}
}

func TestOnlyTheNewestSuccessionIsAwaited(t *testing.T) {
	t.Parallel()
	var s sighting
	var lease state.Lease
	for version := range uint64(3) {
		lease.Succession.Version = version + 1
		s.update(&lease, "run", horizons{}, time.Unix(int64(version+1), 0))
	}
	if want := time.Unix(3, 0); !s.awaited().Equal(want) || lease.Safe.Version != 0 {
		t.Fatalf("version %d is safe and %v is awaited, want none and %v", lease.Safe.Version, s.awaited(), want)
	}
	s.update(&lease, "run", horizons{prompt: s.awaited()}, time.Unix(4, 0))
	if lease.Safe.Version != 3 || !s.awaited().IsZero() {
		t.Errorf("version %d is safe and %v is awaited, want 3 and nothing", lease.Safe.Version, s.awaited())
	}
}
