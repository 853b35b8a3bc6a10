package simulation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/statefun-go/statefun/state"
)

// redis models the shared store and its registry, so that it can be copied and put back.
type redis struct {
	// run changes with every restart.
	run int
	// unbounded says that this run began from a snapshot.
	unbounded  bool
	members    map[string]membership
	partitions []stored
}

type membership struct {
	state.Member
	expires time.Time
}

type stored struct {
	epoch            string
	owner            state.Member
	expires, renewed time.Time
	succession       state.Succession
	vouchedRun       int
	// doubt is nil until a beat has noticed one, on the server's noticedRun.
	doubt      *state.Doubt
	noticedRun int
	healed     time.Time

	// history has the position of every record that led to this state, trimmed or not.
	history  []state.Position
	log      []state.Record
	at, mark state.Position
	rows     map[string][]byte
	version  int
	// missing names a key that has been evicted.
	missing string
}

func (s *stored) apply(changes []state.Change) {
	for _, change := range changes {
		if s.rows[change.Key] = change.Value; change.Delete {
			delete(s.rows, change.Key)
		}
	}
}

func newRedis(partitions int) *redis {
	r := &redis{run: 1, members: map[string]membership{}, partitions: make([]stored, partitions)}
	for i := range r.partitions {
		r.partitions[i] = stored{vouchedRun: r.run, succession: state.Succession{Version: 1, Released: true}, rows: map[string][]byte{}}
	}
	return r
}

func (r *redis) snapshot() *redis {
	copied := &redis{run: r.run, unbounded: r.unbounded, members: maps.Clone(r.members), partitions: slices.Clone(r.partitions)}
	for i := range copied.partitions {
		s := &copied.partitions[i]
		s.log, s.rows, s.history = slices.Clone(s.log), maps.Clone(s.rows), slices.Clip(s.history)
		if s.doubt != nil {
			s.doubt = new(*s.doubt)
		}
	}
	return copied
}

// connection is one process's [state.Store], [state.Log] and [state.Registry].
type connection struct {
	*world
	claims map[int]*claim
}

// claim is what Redis has confirmed to its owner.
type claim struct {
	epoch   string
	index   uint64
	version int
	// heals says that it only appends what the log has lost.
	heals bool
	lost  error
}

// guard returns a partition if the claim on it is sound.
func (c *connection) guard(partition int) (*stored, *claim, error) {
	s, held := &c.redis.partitions[partition], c.claims[partition]
	switch {
	case held == nil:
		return nil, nil, state.LostError{partition: state.ErrLeaseEnded}
	case held.lost != nil:
	case s.epoch != held.epoch:
		held.lost = state.ErrFenced
	case s.at.Index < held.index || s.version < held.version || s.missing != "":
		held.lost = state.ErrWentBackwards
	case !s.expires.After(c.now):
		held.lost = state.ErrLeaseEnded
	default:
		return s, held, nil
	}
	return nil, nil, state.LostError{partition: held.lost}
}

func (c *connection) each(partitions []int, do func(partition int, s *stored, held *claim)) error {
	lost := state.LostError{}
	for _, partition := range partitions {
		s, held, err := c.guard(partition)
		if _ = lost.Absorb(err); err == nil {
			do(partition, s, held)
		}
	}
	return lost.OrNil()
}

func (c *connection) Mark(_ context.Context, partition int) (mark state.Position, err error) {
	err = c.each([]int{partition}, func(_ int, s *stored, _ *claim) { mark = s.mark })
	return mark, err
}

func (c *connection) Read(_ context.Context, partition int, query state.Query) (result state.Result, err error) {
	err = c.each([]int{partition}, func(_ int, s *stored, _ *claim) {
		bytes := 0
		for _, key := range query.Keys {
			value, found := s.rows[key]
			result.Rows = append(result.Rows, state.Row{Value: value, Found: found})
			if bytes += len(value); query.MaxBytes > 0 && bytes >= query.MaxBytes {
				break
			}
		}
		for _, span := range query.Ranges {
			var keys []string
			for key := range s.rows {
				if span.From <= key && key < span.To {
					keys = append(keys, key)
				}
			}
			slices.Sort(keys)
			result.Pages = append(result.Pages, keys[:min(len(keys), span.Limit)])
		}
	})
	return result, err
}

func (c *connection) Write(_ context.Context, partition int, changes []state.Change) error {
	return c.each([]int{partition}, func(_ int, s *stored, held *claim) {
		s.apply(changes)
		s.version++
		held.version = s.version
	})
}

func (c *connection) Commit(_ context.Context, marks state.Marks) error {
	return c.each(slices.Collect(maps.Keys(marks)), func(partition int, s *stored, held *claim) {
		s.mark = marks[partition]
		s.version++
		held.version = s.version
	})
}

func (c *connection) Replay(_ context.Context, marks state.Marks, visit func(state.Record) error) error {
	for _, partition := range slices.Sorted(maps.Keys(marks)) {
		s, _, err := c.guard(partition)
		for i := 0; err == nil && i < len(s.log); i++ {
			if s.log[i].Position().Index > marks[partition].Index {
				err = visit(s.log[i])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) Append(_ context.Context, records []state.Record) error {
	lost := state.LostError{}
	for _, record := range records {
		_ = lost.Absorb(c.each([]int{record.Partition}, func(_ int, s *stored, held *claim) {
			if record.Previous != s.at {
				c.fatalf("partition %d is at %v, and its owner appends after %v", record.Partition, s.at, record.Previous)
			}
			s.log, s.at, s.history = append(s.log, record), record.Position(), append(s.history, record.Position())
			held.index = s.at.Index
		}))
	}
	return lost.OrNil()
}

func (c *connection) Trim(_ context.Context, marks state.Marks) error {
	return c.each(slices.Collect(maps.Keys(marks)), func(partition int, s *stored, _ *claim) {
		s.log = slices.DeleteFunc(s.log, func(record state.Record) bool { return record.Position().Index <= marks[partition].Index })
	})
}

// Flush is one script, which takes all of its partitions or loses them all.
func (c *connection) Flush(ctx context.Context, records []state.Record, unchanged []int) error {
	partitions := slices.Clone(unchanged)
	for _, record := range records {
		partitions = append(partitions, record.Partition)
	}
	err := c.each(partitions, func(int, *stored, *claim) {})
	if err == nil {
		return c.Append(ctx, records)
	}
	return c.loseAll(partitions, err)
}

func (c *connection) loseAll(partitions []int, err error) error {
	lost := state.LostError{}
	if err == nil || lost.Absorb(err) != nil {
		return err
	}
	first := slices.Min(slices.Collect(maps.Keys(lost)))
	for _, partition := range partitions {
		lost[partition] = cmp.Or(lost[partition], state.LostWith(first, lost[first]))
		if held := c.claims[partition]; held != nil {
			held.lost = cmp.Or(held.lost, lost[partition])
		}
	}
	return lost
}

func (c *connection) Atomic() bool { return c.atomic }

func (c *connection) Release(_ context.Context, partition int) error {
	if held, s := c.claims[partition], &c.redis.partitions[partition]; held != nil && held.epoch == s.epoch {
		s.expires = time.Time{}
	}
	delete(c.claims, partition)
	return nil
}

func (c *connection) Leave(_ context.Context, self state.Member) error {
	delete(c.redis.members, self.ID)
	return nil
}
