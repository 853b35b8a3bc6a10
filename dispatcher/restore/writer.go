package restore

import (
	"context"
	"maps"
	"slices"

	"github.com/statefun-go/statefun/state"
)

const (
	maxPendingBytes = 8 << 20
	// changeOverhead is what a change costs in memory beyond its bytes.
	changeOverhead = 96
)

// Writer gathers changes into large writes. The last change to a key wins.
type Writer struct {
	store   state.Store
	pending []map[string]state.Change // by partition
	bytes   int
}

// NewWriter returns a Writer that must be flushed.
func NewWriter(store state.Store, partitions int) *Writer {
	return &Writer{store: store, pending: make([]map[string]state.Change, partitions)}
}

// Apply takes a run of changes in the layout of [state.Record.Data], and keeps its bytes.
func (w *Writer) Apply(ctx context.Context, partition int, changes []byte) error {
	for change, err := range (state.Record{Data: changes}).Changes() {
		if err != nil {
			return damage(err)
		}
		w.add(partition, change)
	}
	return w.flushIfFull(ctx)
}

func (w *Writer) put(partition int, key string, value []byte) {
	w.add(partition, state.Change{Key: key, Value: value})
}

func (w *Writer) add(partition int, change state.Change) {
	if w.pending[partition] == nil {
		w.pending[partition] = map[string]state.Change{}
	}
	w.pending[partition][change.Key] = change
	w.bytes += len(change.Key) + len(change.Value) + changeOverhead
}

func (w *Writer) flushIfFull(ctx context.Context) error {
	if w.bytes < maxPendingBytes {
		return nil
	}
	return w.Flush(ctx)
}

// Flush writes what is gathered. It commits nothing.
func (w *Writer) Flush(ctx context.Context) error {
	for partition, pending := range w.pending {
		changes := slices.AppendSeq(make([]state.Change, 0, len(pending)), maps.Values(pending))
		if err := state.WriteAll(ctx, w.store, partition, changes); err != nil {
			return err
		}
		w.pending[partition] = nil
	}
	w.bytes = 0
	return ctx.Err()
}
