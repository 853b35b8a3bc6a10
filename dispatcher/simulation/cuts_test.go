package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/state"
)

// point is a place on a flush's way to Redis and then to the local changelog.
type point int

const (
	beforeRedis point = iota
	afterRedis
	beforeCopy
	afterCopy
	points
)

// ending is how the worker that makes a flush loses its partitions.
type ending struct {
	name    string
	workers int
	// handsOver says that it is asked to stop. Otherwise it is killed, and is down for downtime.
	handsOver bool
	downtime  time.Duration
}

var endings = []ending{
	{name: "restart", workers: 1},
	{name: "takeover", workers: 2, downtime: 3 * lease},
	{name: "handover", workers: 2, handsOver: true},
}

// cut ends a worker at one point of one flush. Redis then goes back as far as its harm allows, at one moment of the recovery.
type cut struct {
	// flush counts the flushes that span partitions, up to the one that is cut.
	flush  int
	point  point
	ending ending
	// moment counts the claims, amendments and writes, up to the rewind.
	moment int
	// powerCut says that the rewind takes every worker with it.
	powerCut bool

	// first is the flush's first record, and writer its worker.
	first  *state.Record
	writer *worker
	// before is the place of Redis's state before the flush, in its past.
	before int
	// builtOn counts the moments since every partition was served again.
	builtOn       int
	made, rewound bool
}

// beginCut picks the flush to cut, and lets Redis make all before it safe.
func (n *worker) beginCut(records []state.Record) {
	if c := n.cut; c != nil && c.first == nil && len(records) > 1 && len(n.spanning) >= c.flush {
		n.past = append(n.past, n.redis.snapshot())
		c.first, c.writer, c.before, n.safeAt = new(records[0]), n, len(n.past)-1, len(n.past)-1
	}
}

// passes says that some records have come to a point.
func (n *worker) passes(p point, records []state.Record) {
	c := n.cut
	if c == nil || c.made || c.writer != n || c.point != p ||
		!slices.ContainsFunc(records, func(r state.Record) bool {
			return r.Partition == c.first.Partition && r.Position() == c.first.Position()
		}) {
		return
	}
	if c.ending.handsOver {
		n.after(0, n, n.handOver)
	} else {
		n.crash()
	}
	c.made = true
}

// followCut marks a moment of the recovery, or of the first writes that build on it.
func (w *world) followCut() {
	const laterMoments = 8
	c := w.cut
	if c == nil || !c.made || c.rewound {
		return
	}
	if c.builtOn > 0 || (c.writer.crashed && !slices.ContainsFunc(w.everyPartition(), w.isUnserved)) {
		if c.builtOn++; c.builtOn > laterMoments {
			return
		}
	}
	if c.moment--; c.moment > 0 {
		return
	}
	c.rewound = true
	if c.powerCut {
		for _, m := range w.machines {
			m.worker.crash()
		}
	}
	if w.harm == losesKeys {
		w.unhealable = true
		w.restartFrom(c.before, true)
	} else {
		w.restartFrom(w.safeAt, false)
	}
}

func (w *world) isUnserved(partition int) bool {
	return !slices.ContainsFunc(w.machines, func(m *machine) bool { return !m.worker.crashed && m.worker.driver.Ownership(partition).Open() })
}

func (c *cut) scenario(harm harm, seed uint64) scenario {
	return scenario{
		adjust: func(s *settings) {
			s.onRedis, s.rewinds, s.atomic, s.masters, s.harm, s.failsOver = true, true, true, 1, harm, false
			s.takesSavepoints, s.crashEvery, s.partitions, s.workers = false, 0, 2*c.ending.workers, c.ending.workers
			s.config.MaterializeInterval, s.config.MemoryBudget = 10*time.Second, []int64{1 << 10, 256 << 20}[seed%2]
		},
		prepare: func(w *world) {
			w.after(lease, nil, func() {
				c.flush += len(w.spanning)
				w.cut = c
				for i := range 3 {
					w.addClient(fmt.Sprintf("%x-%d", w.random.Uint32(), i), 2)
				}
			})
		},
	}
}

// seedsPerCutSeed is large, since one seed here is played a thousand times.
const seedsPerCutSeed = 500

// A flush is cut at each of its points, in each way. Each such run is played again for every moment of its recovery.
func TestFlushesStayWhole(t *testing.T) {
	t.Parallel()
	for _, ending := range endings {
		t.Run(ending.name, func(t *testing.T) {
			t.Parallel()
			tally := map[string]int{}
			for offset := range max(*seedCount/seedsPerCutSeed, 1) {
				seed := *firstSeed + offset
				for point := range points {
					for _, harm := range []harm{losesUnsafeWrites, losesKeys} {
						for moment, rewound := 1, true; rewound; moment++ {
							c := &cut{flush: 1 + int(seed%7), point: point, ending: ending, moment: moment, powerCut: seed%3 != 0}
							play(t, seed, c.scenario(harm, seed), tally)
							if rewound = c.rewound; rewound {
								tally[fmt.Sprint("cuts at point ", point)]++
							}
						}
					}
				}
			}
			t.Log(tally)
			wantFaults(t, tally, "cuts at point 0", "cuts at point 1", "cuts at point 2", "cuts at point 3", "heals")
		})
	}
}
