package main

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

// collectorSettings returns what reads the settings, and puts Go's defaults back at the end of the test.
func collectorSettings(t *testing.T) func() (percent, limit int64) {
	reset := func() {
		debug.SetGCPercent(100)
		debug.SetMemoryLimit(math.MaxInt64)
	}
	reset()
	t.Cleanup(reset)
	return func() (percent, limit int64) {
		samples := []metrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}}
		metrics.Read(samples)
		return int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
	}
}

func TestTheCollectorFollowsTheBudgetUnlessTheUserSetsIt(t *testing.T) {
	for _, test := range []struct {
		variable               string
		budget                 int64
		wantPercent, wantLimit int64
	}{
		{"GOGC=50", 256 << 20, 100, math.MaxInt64},
		{"GOMEMLIMIT=1GiB", 256 << 20, 100, math.MaxInt64},
		{"HOME=/", 4 << 30, 400, 8<<30 + 112<<20},
		{"HOME=/", math.MaxInt64, 400, 1<<61 + 112<<20},
	} {
		t.Run(test.variable, func(t *testing.T) {
			settings := collectorSettings(t)
			tuneCollector(t.Context(), []string{test.variable}, test.budget)
			if percent, limit := settings(); percent != test.wantPercent || limit != test.wantLimit {
				t.Errorf("%+v: got %d%% and %d bytes", test, percent, limit)
			}
		})
	}
}

func TestGarbageHasLessRoomAsTheHeapFills(t *testing.T) {
	for liveMiB, want := range map[int64]int{0: 400, 38: 400, 50: 275, 70: 150, 96: 100, 5000: 100} {
		if got := growthPercent(liveMiB<<20, 256<<20); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}

func TestTheCollectorIsPacedAgainAfterEachCollection(t *testing.T) {
	settings := collectorSettings(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	await := func(want int64) {
		for percent, _ := settings(); percent != want; percent, _ = settings() {
			if runtime.GC(); ctx.Err() != nil {
				t.Fatalf("the heap may grow by %d%%, want %d%%", percent, want)
			}
		}
	}
	tuneCollector(ctx, nil, 1<<30)
	await(400)
	held := make([]byte, 300<<20)
	await(100)
	runtime.KeepAlive(held)
	await(400)
}
