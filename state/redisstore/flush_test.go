package redisstore

import (
	"errors"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

func TestAFlushLandsWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	// Partition 2 only takes part, and has no record.
	for fenced := range storetest.Partitions {
		app := "app" + strings.Repeat("x", fenced)
		w, rival := startWorker(t, server.URL(), app), newWorker(t, server.URL(), app, "rival")
		first := []state.Record{w.history.Add(1, []byte("a")), w.history.Add(0, []byte("b")), w.history.Add(1, []byte("c"))}
		for range 2 {
			storetest.Must(t, w.registry.Flush(t.Context(), first, []int{2}))
		}
		ends := w.history.Ends()
		rival.claim(fenced)

		err := w.registry.Flush(t.Context(), []state.Record{w.history.Add(0, []byte("send")), w.history.Add(1, []byte("receipt"))}, []int{2})
		lost, _ := errors.AsType[state.LostError](err)
		for partition, lease := range rival.beat().Leases {
			together := partition != fenced
			if !errors.Is(lost[partition], state.ErrFenced) || strings.Contains(lost[partition].Error(), "together") != together {
				t.Errorf("with partition %d fenced, partition %d is lost with %v", fenced, partition, lost[partition])
			}
			if lease.At != ends[partition] {
				t.Errorf("with partition %d fenced, partition %d is at %v, want %v", fenced, partition, lease.At, ends[partition])
			}
		}
	}
}

func TestAFlushIsAtomicOnlyWhereAScriptSpansThePartitions(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	spanning := "return run"
	for name, test := range map[string]struct {
		service redistest.Service
		atomic  bool
	}{
		"single":  {atomic: true},
		"cluster": {service: redistest.Service{Cluster: true}},
		"refuses": {service: redistest.Service{Rewrite: []string{spanning, "if KEYS[2] then return redis.error_reply('CROSSSLOT no') end " + spanning}}},
		"routes":  {service: redistest.Service{Rewrite: []string{spanning, "return run .. (string.find(KEYS[1], ':2}') and 'another' or '')"}}},
	} {
		w := startWorker(t, server.Host(test.service).URL(), name)
		if storetest.Must(t, w.append(t.Context())); w.registry.Atomic() != test.atomic {
			t.Errorf("%s: Atomic = %t", name, w.registry.Atomic())
		}
	}
}

func TestClaimsThatAreMadeTogetherFailTogether(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w, rival := newWorker(t, server.URL(), "app", "first"), newWorker(t, server.URL(), "app", "rival")
	seen := w.beat().Leases
	rival.claim(0)
	if err := w.registry.Claim(t.Context(), w.request(0, seen[0]), w.request(1, seen[1])); !errors.Is(err, state.ErrClaimRefused) {
		t.Fatalf("Claim = %v", err)
	}
	if err := w.registry.Flush(t.Context(), nil, []int{1}); !errors.Is(err, state.ErrLeaseEnded) {
		t.Errorf("the other partition is held: %v", err)
	}
	seen = w.beat().Leases
	storetest.Must(t, w.registry.Claim(t.Context(), w.request(1, seen[1]), w.request(2, seen[2])))
	storetest.Must(t, w.registry.Flush(t.Context(), nil, []int{1, 2}))
}

func TestAWorkerStopsOnceANewerFormatHasTakenOver(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWorker(t, server.URL(), "app")
	server.Do("HSET", w.appKey(), "format", formatVersion+1)
	if _, err := w.tryBeat(); !errors.Is(err, state.ErrStoreGone) || !strings.Contains(err.Error(), "newer statefun") {
		t.Errorf("Beat = %v", err)
	}
}
