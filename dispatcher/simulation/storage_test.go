package simulation

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

var errCrashed = errors.New("the worker crashed")

// task runs one of the driver's as a coroutine, so that other events happen between its storage operations.
type task struct {
	*shard.Task
	deadline time.Time
	// sleep gives the turn away for a while, and reports whether the worker is still there afterwards.
	sleep func(time.Duration) bool
	stop  func()
	// copied has the records that it has put in the local changelog.
	copied []state.Record
}

func (n *worker) begin(from *shard.Task) {
	t := &task{Task: from}
	if from.Timeout > 0 {
		t.deadline = n.now.Add(from.Timeout)
	}
	var resume func() (time.Duration, bool)
	resume, t.stop = iter.Pull(func(yield func(time.Duration) bool) {
		t.sleep = yield
		from.Do(from.Context)
	})
	stop := t.stop
	t.stop = func() {
		n.running = t
		stop()
	}
	n.tasks = append(n.tasks, t)
	var proceed func()
	proceed = func() {
		n.running = t
		if wait, more := resume(); more {
			n.after(wait, n, proceed)
			return
		}
		n.tasks = slices.DeleteFunc(n.tasks, func(other *task) bool { return other == t })
		// What it has found can go stale on the way back.
		n.after(n.delay(t), n, func() {
			n.noteAcknowledged(t)
			n.step(func() { n.driver.Done(from) })
		})
	}
	n.after(n.delay(t), n, proceed)
}

// delay is short for the many small tasks of a beat, or no lease would last.
func (n *worker) delay(t *task) time.Duration {
	if t.Kind == shard.Coordinate && !n.oneIn(8) {
		return time.Duration(n.random.Int64N(int64(time.Millisecond)))
	}
	return n.ioTime()
}

// server is a Redis master, or the disk of an embedded store.
type server struct{ hangsUntil, fullUntil time.Time }

func (w *world) serverOf(partition int) *server { return &w.servers[w.placed[partition]] }

func (w *world) hangs(partition int) bool { return w.now.Before(w.serverOf(partition).hangsUntil) }

// troubleServers makes one hang or fill up, or moves a partition to another, and again a little later.
func (w *world) troubleServers() {
	if !w.faulty {
		clear(w.servers)
		return
	}
	w.after(time.Duration(w.random.Int64N(int64(1500*time.Millisecond))), nil, w.troubleServers)
	partition, until := w.random.IntN(w.partitions), w.now.Add(time.Duration(w.random.Int64N(int64(3*lease/2))))
	switch action := w.random.IntN(3); {
	case action == 0:
		w.serverOf(partition).hangsUntil = until
		w.tally["hangs"]++
	case action == 1 && w.onRedis:
		w.serverOf(partition).fullUntil = until
		w.tally["full servers"]++
	case len(w.servers) > 1:
		w.placed[partition] = w.random.IntN(len(w.servers))
		w.tally["reshardings"]++
	}
}

// reach waits for a partition's server. As in the real back end, the end of the claim ends the wait.
func (n *worker) reach(ctx context.Context, partition int) error {
	for t := n.running; !n.crashed; {
		switch {
		case !n.hangs(partition):
			return nil
		case n.onRedis && n.shared.claims[partition] == nil:
			return state.LostError{partition: state.ErrLeaseEnded}
		case ctx.Err() != nil:
			return ctx.Err()
		}
		if !t.sleep(20 * time.Millisecond) {
			break
		}
	}
	return errCrashed
}

// survives marks a moment just before or after a write, and may crash the worker there.
func (n *worker) survives() bool {
	n.writes++
	if n.writes == n.crashAt || (n.faulty && n.crashEvery > 0 && n.oneIn(2*n.crashEvery)) {
		n.crash()
	}
	return !n.crashed
}

// write makes one write to a partition's server, after a while. If that hangs, the write may have landed first.
func (n *worker) write(ctx context.Context, partition int, do func() error) error {
	if !n.running.sleep(n.delay(n.running)) {
		return errCrashed
	}
	if !n.hangs(partition) || n.oneIn(2) {
		if err := n.reach(ctx, partition); err != nil {
			return err
		}
	}
	if err := n.writeLocally(do); err != nil {
		return err
	}
	return n.reach(ctx, partition)
}

func (n *worker) writeLocally(do func() error) error {
	if n.crashed || !n.survives() {
		return errCrashed
	}
	err := do()
	if n.followCut(); !n.survives() {
		return errCrashed
	}
	if _, lost := errors.AsType[state.LostError](err); lost {
		n.tally["fenced writes"]++
	}
	return err
}

// each does something for some partitions in turn, and gathers those that are lost.
func each(partitions []int, do func(partition int) error) error {
	lost := state.LostError{}
	for _, partition := range partitions {
		if err := lost.Absorb(do(partition)); err != nil {
			return err
		}
	}
	return lost.OrNil()
}

// writeMarks writes them at once to a disk, and one by one to Redis.
func (n *worker) writeMarks(ctx context.Context, marks state.Marks, do func(context.Context, state.Marks) error) error {
	if !n.onRedis {
		return n.write(ctx, 0, func() error { return do(ctx, marks) })
	}
	return each(slices.Sorted(maps.Keys(marks)), func(partition int) error {
		return n.write(ctx, partition, func() error { return do(ctx, state.Marks{partition: marks[partition]}) })
	})
}

type slowStore struct {
	state.Store
	n *worker
}

func (s slowStore) Read(ctx context.Context, partition int, query state.Query) (state.Result, error) {
	if err := s.n.reach(ctx, partition); err != nil {
		return state.Result{}, err
	}
	if s.n.faulty && s.n.oneIn(4) {
		query.MaxBytes = 1
	}
	return s.Store.Read(ctx, partition, query)
}

// Write cuts a chunk in two, since real ones are far larger than what a partition freezes here.
func (s slowStore) Write(ctx context.Context, partition int, changes []state.Change) error {
	half := len(changes) / 2
	if err := s.n.write(ctx, partition, func() error { return s.Store.Write(ctx, partition, changes[half:]) }); err != nil || half == 0 {
		return err
	}
	return s.n.write(ctx, partition, func() error { return s.Store.Write(ctx, partition, changes[:half]) })
}

func (s slowStore) Commit(ctx context.Context, marks state.Marks) error {
	return s.n.writeMarks(ctx, marks, s.Store.Commit)
}

type slowLog struct {
	state.Log
	n *worker
}

// Append lets a crash fall between two partitions on Redis, which takes each one's records by themselves.
func (l slowLog) Append(ctx context.Context, records []state.Record) error {
	if !l.n.onRedis {
		return l.n.write(ctx, 0, func() error { return l.Log.Append(ctx, records) })
	}
	return each(l.n.random.Perm(l.n.partitions), func(partition int) error {
		own := slices.DeleteFunc(slices.Clone(records), func(record state.Record) bool { return record.Partition != partition })
		if len(own) == 0 {
			return nil
		}
		return l.n.write(ctx, partition, func() error { return l.Log.Append(ctx, own) })
	})
}

func (l slowLog) Trim(ctx context.Context, marks state.Marks) error {
	return l.n.writeMarks(ctx, marks, l.Log.Trim)
}

type slowCopy struct {
	*memstore.Log
	n *worker
}

func (c slowCopy) Append(ctx context.Context, records []state.Record) error {
	c.n.running.copied = records
	return c.n.writeLocally(func() error {
		if c.n.passes(beforeCopy, records); c.n.crashed {
			return errCrashed
		}
		defer c.n.passes(afterCopy, records)
		return c.Log.Append(ctx, records)
	})
}

func (c slowCopy) Remember(memory state.Memory) error {
	return c.n.writeLocally(func() error { return c.Log.Remember(memory) })
}

// Trim drops all that Redis says is safe. A world that must heal from an old backup does so in only some of its runs.
func (c slowCopy) Trim(ctx context.Context, safe state.Marks) error {
	if c.n.harm == losesKeys && c.n.partitions%2 == 0 {
		return nil
	}
	for number, mark := range safe {
		if mark.Index > 0 {
			// The marks may be from before an eviction.
			c.n.trimmed, c.n.unhealable = true, c.n.unhealable || c.n.redis.partitions[number].missing != ""
			c.n.tally["trims"]++
		}
	}
	return c.Log.Trim(ctx, safe)
}

func (c slowCopy) Abandon(ctx context.Context, partition int, succession state.Succession) (string, error) {
	c.n.tally["abandoned histories"]++
	return c.Log.Abandon(ctx, partition, succession)
}

type slowRegistry struct {
	*connection
	n *worker
}

func (r slowRegistry) Beat(ctx context.Context, self state.Member, lease time.Duration, reports []state.Report) (state.View, error) {
	if !slices.ContainsFunc(r.everyPartition(), func(partition int) bool { return !r.hangs(partition) }) {
		t := r.n.running
		t.sleep(max(t.deadline.Sub(r.now), 0))
		return state.View{}, context.DeadlineExceeded
	}
	return r.connection.Beat(ctx, self, lease, reports)
}

// Claim lets other events come between the claims.
func (r slowRegistry) Claim(_ context.Context, requests ...state.Claim) error {
	for i, request := range requests {
		if i > 0 && (!r.n.running.sleep(r.n.delay(r.n.running)) || r.n.crashed) {
			return errCrashed
		}
		switch {
		case r.hangs(request.Partition) || r.claim(request) != nil:
			return state.ErrClaimRefused
		case request.Heal:
			r.tally["heals"]++
		default:
			r.checkNothingIsLost(request.Partition)
			r.tally["claims"]++
		}
		r.n.followCut()
	}
	return nil
}

func (r slowRegistry) Amend(ctx context.Context, amendments []state.Amendment) (applied []bool) {
	for _, amendment := range amendments {
		applied = append(applied, !r.hangs(amendment.Partition) && r.connection.Amend(ctx, []state.Amendment{amendment})[0])
	}
	r.n.followCut()
	return applied
}

func (r slowRegistry) Flush(ctx context.Context, records []state.Record, unchanged []int) error {
	if r.atomic {
		partitions := slices.Clone(unchanged)
		for _, record := range records {
			partitions = append(partitions, record.Partition)
		}
		return r.loseAll(partitions, r.n.write(ctx, partitions[0], func() error {
			return r.n.landFlush(records, func() error { return r.connection.Flush(ctx, records, unchanged) })
		}))
	}
	lost := state.LostError{}
	if err := lost.Absorb(slowLog{r.connection, r.n}.Append(ctx, records)); err != nil {
		return err
	}
	return cmp.Or(lost.Absorb(each(unchanged, func(partition int) error {
		if err := r.n.reach(ctx, partition); err != nil {
			return err
		}
		return r.connection.Flush(ctx, nil, []int{partition})
	})), lost.OrNil())
}

func (r slowRegistry) Release(ctx context.Context, partition int) error {
	if r.hangs(partition) {
		delete(r.claims, partition)
	}
	return r.connection.Release(ctx, partition)
}
