package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/state"
)

// flushes follows the atomic flushes that have records for several partitions.
type flushes struct {
	spanning [][]state.Record
	// remade has the records among those that were lost, and then made again with the same bytes.
	remade []*state.Record
	cut    *cut
}

// cut kills the worker between Redis accepting a flush and the worker copying it. Once so many recoveries have copied records, a
// power cut takes all the workers, and Redis goes back as far as its harm allows.
type cut struct {
	flush, copies int
	// downtime is that of the worker which is killed.
	downtime time.Duration
	// before is the place of Redis's state before the flush, in its past.
	before        int
	made, rewound bool
}

// landFlush has Redis take a flush.
func (n *worker) landFlush(records []state.Record, land func() error) error {
	c := n.cut
	cuts := c != nil && !c.made && len(records) > 1 && len(n.spanning)+1 == c.flush
	if cuts {
		n.past = append(n.past, n.redis.snapshot())
		c.before, n.safeAt = len(n.past)-1, len(n.past)-1
	}
	err := land()
	if err == nil {
		n.noteRemade(records)
	}
	if err == nil && len(records) > 1 {
		n.spanning = append(n.spanning, slices.Clone(records))
		n.tally["flushes that span partitions"]++
		if cuts {
			n.crash()
			c.made = true
		}
	}
	return err
}

func (w *world) noteRemade(records []state.Record) {
	for _, flush := range w.spanning {
		for i, old := range flush {
			if slices.ContainsFunc(records, func(r state.Record) bool { return r.Partition == old.Partition && r.Position() == old.Position() }) {
				w.remade = append(w.remade, &flush[i])
			}
		}
	}
}

// noteCopy follows an append to a local changelog.
func (n *worker) noteCopy() {
	w, c := n.world, n.cut
	if c == nil || !c.made || c.rewound || n.running.Kind != shard.Coordinate {
		return
	}
	if c.copies--; c.copies > 0 {
		return
	}
	c.rewound = true
	for _, m := range w.machines {
		m.worker.crash()
	}
	if w.harm == losesKeys {
		w.unhealable = true
		w.restartFrom(c.before, true)
	} else {
		w.restartFrom(w.safeAt, w.harm == losesToItsSnapshot)
	}
}

// checkFlushesAreWhole is for when every partition is served, and no loss has been accepted.
func (w *world) checkFlushesAreWhole() {
	for _, flush := range w.spanning {
		lasted := func(i int) bool {
			return slices.Contains(w.redis.partitions[flush[i].Partition].history, flush[i].Position()) && !slices.Contains(w.remade, &flush[i])
		}
		for i, record := range flush {
			if lasted(i) != lasted(0) {
				w.fatalf("of one flush's records, %v of partition %d and %v of partition %d, only one has lasted",
					flush[0].Position(), flush[0].Partition, record.Position(), record.Partition)
			}
		}
	}
}

// A worker dies with a flush in Redis alone. It comes back, or others take over, and Redis goes back at each step of that.
func TestFlushesStayWhole(t *testing.T) {
	t.Parallel()
	const partitions, seedsPerFlush = 4, 20
	tally := map[string]int{}
	for offset := range max(*seedCount/seedsPerFlush, 1) {
		for _, harm := range []harm{losesUnsafeWrites, losesKeys} {
			for _, downtime := range []time.Duration{0, 3 * lease} {
				for copies := 1; copies <= 2; copies++ {
					seed := *firstSeed + offset
					c := &cut{flush: 2 + int(seed%7), copies: copies, downtime: downtime}
					play(t, seed, scenario{
						adjust: func(s *settings) {
							s.onRedis, s.rewinds, s.atomic, s.masters, s.harm, s.failsOver = true, true, true, 1, harm, false
							s.takesSavepoints, s.crashEvery, s.partitions, s.workers = false, 0, partitions, 1+min(int(downtime), 1)
							s.config.MaterializeInterval, s.config.MemoryBudget = 10*time.Second, []int64{256 << 20, 1 << 10}[seed%2]
						},
						prepare: func(w *world) {
							w.after(lease, nil, func() {
								c.flush += len(w.spanning)
								w.cut = c
								for i := range 3 {
									w.addClient(fmt.Sprintf("%x-%d", w.random.Uint32(), i), 4)
								}
							})
						},
					}, tally)
					if c.rewound {
						tally["cuts"]++
					}
				}
			}
		}
	}
	t.Log(tally)
	wantFaults(t, tally, "cuts", "heals")
}
