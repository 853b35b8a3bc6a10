package simulation

import (
	"slices"

	"github.com/statefun-go/statefun/state"
)

// flushes follows the atomic flushes that have records for several partitions.
type flushes struct {
	spanning [][]state.Record
	// remade has the records among those that were lost, and then made again with the same bytes.
	remade []*state.Record
	cut    *cut
}

// landFlush has Redis take a flush.
func (n *worker) landFlush(records []state.Record, land func() error) error {
	n.beginCut(records)
	if n.passes(beforeRedis, records); n.crashed {
		return errCrashed
	}
	if err := land(); err != nil {
		return err
	}
	if n.noteRemade(records); len(records) > 1 {
		n.spanning = append(n.spanning, slices.Clone(records))
		n.tally["flushes that span partitions"]++
	}
	n.passes(afterRedis, records)
	return nil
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
