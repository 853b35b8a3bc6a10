// Package backup restores savepoints, and exports and imports state and messages as JSON Lines.
// docs/backup.md describes all three.
//
// Each reads the whole of its input into a temporary store first. So bad input changes nothing, and memory
// does not grow with the input.
package backup

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/routes"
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
	// Incomplete lets an export leave out egress records, and what messages have already done.
	Incomplete bool
	// Routes, if not nil, is the module to which an import holds its names. Its functions are asked for theirs.
	Routes *routes.Table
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
	Counts     Counts
	// LeftOut is what an exported savepoint holds that no line does.
	LeftOut restore.Remainder
	// Unchecked names the functions whose state names an import could not check against Routes, each with the cause.
	Unchecked []string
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
		if summary.Unchecked, err = readChecked(ctx, lines, options.Routes, counter{builder, &summary.Counts}); err != nil {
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

func readChecked(ctx context.Context, lines io.Reader, table *routes.Table, visitor restore.Visitor) (unchecked []string, err error) {
	if table == nil {
		return nil, readLines(ctx, lines, time.Now(), visitor)
	}
	checker := newNameChecker(visitor, table)
	if err := readLines(ctx, lines, time.Now(), checker); err != nil {
		return nil, err
	}
	return checker.finish()
}

// Export writes a savepoint's state, timers, waiting messages, signals and dead letters as JSON Lines. No write to
// lines ends within a line.
func Export(ctx context.Context, file io.Reader, lines io.Writer, options Options) (summary Summary, err error) {
	err = withSavepoint(ctx, file, options.TempDir, "", func(s staged) (err error) {
		summary.Savepoint = s.Source
		if summary.LeftOut, err = restore.CountRemainder(ctx, s.store, s.Partitions); err != nil {
			return err
		}
		if err := checkComplete(summary.LeftOut); err != nil && !options.Incomplete {
			return err
		}
		const bufferBytes = 64 << 10
		out := bufio.NewWriterSize(lines, bufferBytes)
		if err := restore.Visit(ctx, s.store, s.Partitions, counter{lineWriter{out, options}, &summary.Counts}); err != nil {
			return err
		}
		return out.Flush()
	})
	return summary, err
}

// checkComplete refuses an export whose lines would lose output, or repeat work.
func checkComplete(leftOut restore.Remainder) error {
	const otherwise = "Nothing was exported: --incomplete exports all the same, and only a restore keeps everything"
	switch {
	case leftOut.EgressRecords > 0:
		return fmt.Errorf("no line can hold the egress records that wait in the savepoint (%d, as for %.200q). "+
			"Take a savepoint with --stop, which drains them. %s", leftOut.EgressRecords, leftOut.Egress, otherwise)
	case leftOut.HalfDone > 0:
		return fmt.Errorf("no line can hold the steps, waits and runs that are half done (%d, as at %.200q), so an import would begin them again, "+
			"and repeat the state changes and sends that they have committed. Let those that `statefun waiting` lists finish or cancel them, "+
			"retry or delete such dead letters, and take another savepoint. %s", leftOut.HalfDone, leftOut.HalfDoneAt.String(), otherwise)
	}
	return nil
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
