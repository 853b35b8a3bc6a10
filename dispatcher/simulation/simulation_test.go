package simulation

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

const defaultSeeds = 60

var (
	seedCount = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
)

type scenario struct {
	adjust  func(*settings)
	prepare func(*world)
}

// play runs one seed to its end and checks it, and then does the same from one of its savepoints.
func play(t *testing.T, seed uint64, s scenario, tally map[string]int) *world {
	t.Helper()
	w := newWorld(seed, s.adjust, tally)
	defer func() {
		if cause := recover(); cause != nil {
			if _, expected := cause.(failure); !expected {
				cause = fmt.Sprintf("%v\n%s", cause, debug.Stack())
			}
			t.Fatalf("%v\nsettings: %+v, crash at write %d\nreplay: go test ./dispatcher/simulation -run '^%s$' -seeds 1 -seed %d",
				cause, w.settings, w.crashAt, t.Name(), seed)
		}
	}()
	s.prepare(w)
	w.runFor(200 * time.Millisecond)
	w.redeployed = true
	w.runFor(3 * time.Second)
	if w.endsInALoss() {
		return w
	}
	w.finish()
	if len(w.savepoints) > 0 {
		tally["savepoints"] += len(w.savepoints)
		// The first is taken when most is going on.
		pick(w.random, w.savepoints[0], pick(w.random, w.savepoints...)).restored().finish()
	}
	return w
}

func (w *world) finish() {
	w.settle()
	w.checkFlushesAreWhole()
	switch {
	case w.runsAgents:
		w.checkAgents()
	case w.runsWaits:
		w.checkWaits()
	default:
		w.check()
	}
	for _, m := range w.machines {
		m.worker.end()
	}
}

var everything = scenario{
	adjust: func(*settings) {},
	prepare: func(w *world) {
		for i := range 1 + w.random.IntN(6) {
			w.addClient(fmt.Sprintf("%x-%d", w.random.Uint32(), i), 5+w.random.IntN(25))
		}
		w.beginTrouble()
	},
}

func (w *world) beginTrouble() {
	w.soon(nil, w.jumpClocks)
	if w.onRedis {
		w.soon(nil, w.disturb)
	}
	if w.takesSavepoints {
		w.after(80*time.Millisecond, nil, w.beginSavepoints)
	}
	if w.oneIn(2) {
		w.after(lease, nil, w.troubleServers)
	}
	if w.oneIn(4) {
		w.soon(nil, w.floodAndPurge)
	}
	if w.oneIn(2) {
		w.soon(nil, w.meddle)
	}
}

func wantFaults(t *testing.T, tally map[string]int, faults ...string) {
	t.Helper()
	for _, fault := range faults {
		if tally[fault] == 0 && *seedCount >= defaultSeeds {
			t.Errorf("no seed had any %s", fault)
		}
	}
}

func TestAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	tally := map[string]int{}
	for seed := range *seedCount {
		play(t, *firstSeed+seed, everything, tally)
	}
	t.Logf("%d seeds: %v", *seedCount, tally)
	wantFaults(t, tally, "crashes", "pauses", "handovers", "fenced writes", "rewinds", "heals", "savepoints", "savepoints left unfinished",
		"steps", "reloads", "late returns", "disks lost", "disks retired", "evictions", "old backups", "trims", "holds", "holds that ended by themselves",
		"accepted losses", "abandoned histories", "operator's repairs", "stale edits", "clock jumps", "hangs", "full servers", "reshardings",
		"flushes that span partitions", "forwarded requests", "late first attempts", "reports", "large replies", "trials", "purged messages",
		"refusals for a full queue")
}

// A short run is played once for each moment before and after each of its writes, and crashed there.
func TestCrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	for offset := range max(2**seedCount/defaultSeeds, 1) {
		seed, tally := *firstSeed+offset, map[string]int{}
		for crashAt := 1; tally["crashes"] == crashAt-1; crashAt++ {
			play(t, seed, scenario{
				adjust: func(s *settings) {
					s.crashEvery, s.onRedis, s.workers, s.partitions = 0, seed%2 == 0, 1, 2
					s.config.MaterializeInterval, s.config.MemoryBudget = 200*time.Millisecond, 256<<20
				},
				prepare: func(w *world) {
					w.crashAt = crashAt
					w.addClient(fmt.Sprintf("%x", w.random.Uint32()), 3)
				},
			}, tally)
		}
		t.Logf("seed %d: crashed at each of %d moments", seed, tally["crashes"])
	}
}

func TestASeedRepeatsExactly(t *testing.T) {
	t.Parallel()
	for offset := range uint64(3) {
		seed := *firstSeed + offset
		first, second := play(t, seed, everything, map[string]int{}), play(t, seed, everything, map[string]int{})
		if first.writes != second.writes || !maps.EqualFunc(first.storedRows(), second.storedRows(), slices.Equal) {
			t.Errorf("seed %d made %d writes and then %d, or stored other bytes", seed, first.writes, second.writes)
		}
	}
}
