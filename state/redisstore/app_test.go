package redisstore

import (
	"errors"
	"testing"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

func TestNoStoreIsCreatedOverWhatIsLeftOfAnother(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWorker(t, server.URL(), "app")
	server.Do("DEL", w.appKey(), w.partitionKey(0, "meta"))
	if _, err := w.Create(t.Context(), storetest.Partitions); !errors.Is(err, state.ErrStoreGone) {
		t.Errorf("Create = %v", err)
	}
	_, err := w.Restore(t.Context(), storetest.Partitions, nil)
	storetest.WantError(t, err, "already holds")
}

func TestLaterRestoreReplacesAnUnfinishedOne(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	options := Options{URL: cluster.URL(), App: "app"}
	_, err := connect(t, options).Restore(t.Context(), 7, func(store state.Store) error {
		for partition := range 7 {
			storetest.Must(t, store.Write(t.Context(), partition, storetest.Rows{"first": "1"}.Puts()))
		}
		next := connect(t, options)
		_, err := next.Create(t.Context(), storetest.Partitions)
		storetest.WantError(t, err, "unfinished restore")
		_, err = next.Restore(t.Context(), storetest.Partitions, func(store state.Store) error {
			return store.Write(t.Context(), 1, storetest.Rows{"second": "2"}.Puts())
		})
		return err
	})
	if _, lost := errors.AsType[state.LostError](err); !lost {
		t.Fatalf("the first restore = %v", err)
	}
	w := newWorker(t, cluster.URL(), "app", "a")
	if lease := w.see(1); lease.Held || lease.Doubt != nil || len(lease.Succession.Witnesses()) > 0 {
		t.Fatalf("lease = %+v", lease)
	}
	w.claim(0, 1)
	storetest.CheckRows(t, w.store, 0, storetest.Rows{})
	storetest.CheckRows(t, w.store, 1, storetest.Rows{"second": "2"})
	if rows := w.partitionKey(6, "rows"); cluster.MasterOf(rows).Do("EXISTS", rows).Val() != int64(0) {
		t.Error("rows of the first restore are left")
	}
}

func TestRewindFailsARestore(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	_, err := connect(t, Options{URL: server.URL(), App: "app"}).Restore(t.Context(), 2, func(store state.Store) error {
		snapshot := server.Snapshot()
		defer server.RestartFrom(snapshot)
		return store.Write(t.Context(), 1, storetest.Rows{"key": "value"}.Puts())
	})
	if !errors.Is(err, state.ErrWentBackwards) {
		t.Fatalf("Restore = %v", err)
	}
}
