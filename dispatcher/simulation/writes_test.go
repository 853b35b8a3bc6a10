package simulation

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

var errCrashed = errors.New("the worker crashed")

// survives marks a moment just before or after a write, and may crash the worker there.
func (n *worker) survives() bool {
	n.writes++
	if !n.crashed && (n.writes == n.crashAt || (n.faulty && n.crashEvery > 0 && n.oneIn(2*n.crashEvery))) {
		n.crash()
	}
	return !n.crashed
}

func (n *worker) write(do func() error) error {
	if !n.survives() {
		return errCrashed
	}
	err := do()
	if !n.survives() {
		return errCrashed
	}
	return err
}

// absorb reports whether the worker goes on after a write.
func (n *worker) absorb(err error, flush *engine.Flush) bool {
	lost := state.LostError{}
	if err = lost.Absorb(err); err != nil && !errors.Is(err, errCrashed) {
		n.fatalf("write: %v", err)
	}
	if err == nil && len(lost) > 0 {
		n.tally["fenced writes"]++
		n.step(func(e *engine.Engine) { e.Lose(lost, flush) })
	}
	return err == nil
}

func (n *worker) seal() {
	n.step(func(e *engine.Engine) {
		n.sealing = false
		if flush := e.Flush(); flush != nil {
			n.enter(0, flush)
		}
	})
}

func (n *worker) enter(stage int, flush *engine.Flush) {
	if n.stages[stage] = append(n.stages[stage], flush); len(n.stages[stage]) == 1 {
		n.soon(n, func() { n.appendFirst(stage) })
	}
}

func (n *worker) appendFirst(stage int) {
	ctx, flush, shared := context.Background(), n.stages[stage][0], n.onRedis && stage == 0
	// Redis takes each partition's record by itself, so a crash can fall between two.
	records, perWrite := slices.Clone(flush.Records), max(len(flush.Records), 1)
	if shared {
		perWrite = 1
		n.random.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
	}
	for part := range slices.Chunk(records, perWrite) {
		if !n.absorb(n.write(func() error { return storetest.Stages(n.storage)[stage].Append(ctx, part) }), flush) {
			return
		}
	}
	if shared {
		n.absorb(n.storage.Registry.Verify(ctx, flush.Unchanged), flush)
	}
	if n.stages[stage] = n.stages[stage][1:]; len(n.stages[stage]) > 0 {
		n.soon(n, func() { n.appendFirst(stage) })
	}
	n.step(func(e *engine.Engine) {
		if stage+1 < len(n.stages) {
			n.enter(stage+1, flush)
		} else {
			n.noteAcknowledged(flush)
			e.Durable(flush)
		}
	})
}

// materialize runs the real materializer as a coroutine, which lets other events happen between its writes.
func (n *worker) materialize(m *engine.Materialization) {
	var result error
	resume, stop := iter.Pull(func(yield func(struct{}) bool) {
		pacer := pacer(func(do func() error) error {
			if !yield(struct{}{}) {
				return errCrashed
			}
			return n.write(do)
		})
		paced := n.storage
		paced.Store, paced.Log = pacedStore{n.storage.Store, pacer}, pacedLog{n.storage.Log, pacer}
		result = paced.Materialize(context.Background(), m.Snapshots)
	})
	n.onLoss[nil] = append(n.onLoss[nil], stop)
	var proceed func()
	proceed = func() {
		if _, more := resume(); more {
			n.soon(n, proceed)
		} else if n.absorb(result, nil) {
			n.step(func(e *engine.Engine) { e.Materialized(m) })
		}
	}
	n.soon(n, proceed)
}

type pacer func(write func() error) error

type pacedStore struct {
	state.Store
	pace pacer
}

// Write cuts a chunk in two, since real ones are far larger than what a partition freezes here.
func (s pacedStore) Write(ctx context.Context, partition int, changes []state.Change) error {
	half := len(changes) / 2
	if err := s.pace(func() error { return s.Store.Write(ctx, partition, changes[half:]) }); err != nil || half == 0 {
		return err
	}
	return s.pace(func() error { return s.Store.Write(ctx, partition, changes[:half]) })
}

func (s pacedStore) Commit(ctx context.Context, marks state.Marks) error {
	return s.pace(func() error { return s.Store.Commit(ctx, marks) })
}

type pacedLog struct {
	state.Log
	pace pacer
}

func (l pacedLog) Trim(ctx context.Context, marks state.Marks) error {
	return l.pace(func() error { return l.Log.Trim(ctx, marks) })
}
