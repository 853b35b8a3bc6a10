package state_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/statefun-go/statefun/state"
)

var errDisk = errors.New("input/output error")

// failingStore fails the write or commit with a given number.
type failingStore struct {
	state.Store
	steps, failAt int
	rows, largest int
}

func (s *failingStore) step() error {
	if s.steps++; s.steps == s.failAt {
		return errDisk
	}
	return nil
}

func (s *failingStore) Write(ctx context.Context, partition int, changes []state.Change) error {
	s.rows, s.largest = s.rows+len(changes), max(s.largest, len(changes))
	if err := s.step(); err != nil {
		return err
	}
	return s.Store.Write(ctx, partition, changes)
}

func (s *failingStore) Commit(ctx context.Context, marks state.Marks) error {
	if err := s.step(); err != nil {
		return err
	}
	return s.Store.Commit(ctx, marks)
}

func TestMaterializeWritesChunksAndTrimsOnlyBehindACommit(t *testing.T) {
	t.Parallel()
	const rows = 1200
	h := history(0, "a")
	snapshot := state.Snapshot{Mark: h[0].Position()}
	for i := range rows {
		snapshot.Changes = append(snapshot.Changes, state.Change{Key: strconv.Itoa(i)})
	}
	for failAt, failed := 1, true; failed; failAt++ {
		storage := storageWith(t, state.Position{}, h, h)
		store := &failingStore{Store: storage.Store, failAt: failAt}
		storage.Store = store
		failed = errors.Is(storage.Materialize(t.Context(), []state.Snapshot{snapshot}), errDisk)

		mark, err := store.Mark(t.Context(), 0)
		if err != nil || (mark == state.Position{}) != failed {
			t.Fatalf("failing step %d: mark = %+v, %v", failAt, mark, err)
		}
		if kept := len(positionsIn(t, storage.Log)) > 0; kept != failed {
			t.Fatalf("failing step %d: failed %t, but kept the record %t", failAt, failed, kept)
		}
		wantRecords(t, "the copy, since the store may yet lose what it has taken", storage.Copy, h)
		if !failed && (store.rows != rows || store.largest == rows) {
			t.Fatalf("wrote %d rows, %d of them at once; want %d in several chunks", store.rows, store.largest, rows)
		}
	}
}

// fencedStore refuses writes to partition 0.
type fencedStore struct{ state.Store }

func (s fencedStore) Write(ctx context.Context, partition int, changes []state.Change) error {
	if partition == 0 {
		return state.LostError{0: state.ErrFenced}
	}
	return s.Store.Write(ctx, partition, changes)
}

func TestMaterializeFinishesThePartitionsThatAreNotLost(t *testing.T) {
	t.Parallel()
	records := append(history(0, "a"), history(1, "b")...)
	storage := storageWith(t, state.Position{}, records, records)
	storage.Store = fencedStore{storage.Store}
	var snapshots []state.Snapshot
	for _, record := range records {
		snapshots = append(snapshots, state.Snapshot{Partition: record.Partition, Changes: []state.Change{{Key: "row"}}, Mark: record.Position()})
	}
	if lost, _ := errors.AsType[state.LostError](storage.Materialize(t.Context(), snapshots)); len(lost) != 1 || lost[0] == nil {
		t.Fatalf("lost = %v, want partition 0", lost)
	}
	for partition, want := range []state.Position{{}, records[1].Position()} {
		if mark, err := storage.Store.Mark(t.Context(), partition); err != nil || mark != want {
			t.Errorf("partition %d is at %+v, %v, want %+v", partition, mark, err, want)
		}
	}
	wantRecords(t, "the log", storage.Log, records[:1])
}
