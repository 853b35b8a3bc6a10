// Package backup restores savepoints, and exports and imports state and timers as JSON Lines.
// docs/backup.md describes all three.
//
// Each reads the whole of its input into a temporary store first. So bad input changes nothing, and memory
// does not grow with the input.
package backup

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"time"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/internal/storage"
	"github.com/statefun-go/statefun/state"
)

// Options may be zero.
type Options struct {
	// TempDir is where the temporary store goes.
	TempDir string
	// Progress is told how many more rows or lines have been written.
	Progress func(written int)
	// Live lets a restored application start without a hold, although its original may have gone on.
	Live bool
}

func (o Options) report(written int) {
	if o.Progress != nil {
		o.Progress(written)
	}
}

// Summary says what was done.
type Summary struct {
	// Savepoint is zero for an import.
	Savepoint Source
	// Hold is what a restored application starts with, or nil.
	Hold *rows.Hold
	// Partitions is the count of the new store.
	Partitions int
	// Values and Timers count the lines of an export or an import.
	Values, Timers int64
	// LeftOut is what an exported savepoint holds besides them.
	LeftOut restore.Remainder
}

// Restore makes a new store from a savepoint. With no count in target, it keeps the savepoint's partitions.
func Restore(ctx context.Context, file io.Reader, target storage.Config, options Options) (summary Summary, err error) {
	err = withSavepoint(ctx, file, options.TempDir, target.DataDir, func(s staged) (err error) {
		summary.Savepoint, target.Partitions = s.Source, cmp.Or(target.Partitions, s.Partitions)
		if summary.Hold, err = decideHold(ctx, s, options.Live); err != nil {
			return err
		}
		summary.Partitions, err = fill(ctx, s.store, s.Partitions, target, options)
		return err
	})
	return summary, err
}

// Import makes a new store from JSON Lines.
func Import(ctx context.Context, lines io.Reader, target storage.Config, options Options) (summary Summary, err error) {
	err = withStaging(options.TempDir, target.DataDir, 1, func(staged state.Store) (err error) {
		builder := restore.NewBuilder(staged)
		if err := readLines(ctx, lines, time.Now(), counter{builder, &summary}); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if err := builder.Finish(ctx); err != nil {
			return err
		}
		summary.Partitions, err = fill(ctx, staged, 1, target, options)
		return err
	})
	return summary, err
}

// Export writes a savepoint's state and timers as JSON Lines. No write to lines ends within a line.
func Export(ctx context.Context, file io.Reader, lines io.Writer, options Options) (summary Summary, err error) {
	err = withSavepoint(ctx, file, options.TempDir, "", func(s staged) (err error) {
		summary.Savepoint = s.Source
		if summary.LeftOut, err = restore.CountRemainder(ctx, s.store, s.Partitions); err != nil {
			return err
		}
		const bufferBytes = 64 << 10
		out := bufio.NewWriterSize(lines, bufferBytes)
		if err := restore.Visit(ctx, s.store, s.Partitions, counter{lineWriter{out, options}, &summary}); err != nil {
			return err
		}
		return out.Flush()
	})
	return summary, err
}

func fill(ctx context.Context, staged state.Store, stagedPartitions int, target storage.Config, options Options) (partitions int, err error) {
	err = storage.Restore(ctx, target, func(store state.Store, count int) error {
		partitions = count
		return restore.Repartition(ctx, staged, stagedPartitions, watchedStore{store, options}, count)
	})
	return partitions, err
}

type watchedStore struct {
	state.Store
	options Options
}

func (s watchedStore) Write(ctx context.Context, partition int, changes []state.Change) error {
	defer s.options.report(len(changes))
	return s.Store.Write(ctx, partition, changes)
}

// counter counts what it passes on.
type counter struct {
	next    restore.Visitor
	summary *Summary
}

func (c counter) StateValue(ctx context.Context, value restore.StateValue) error {
	c.summary.Values++
	return c.next.StateValue(ctx, value)
}

func (c counter) Timer(ctx context.Context, timer restore.Timer) error {
	c.summary.Timers++
	return c.next.Timer(ctx, timer)
}
