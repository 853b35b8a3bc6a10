package shard_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

var errFenced = errors.New("another worker has claimed it")

// backEnd is a scenario's storage: a disk, or the masters of a Redis Cluster with one worker. It outlasts a crash.
type backEnd struct {
	store      *memstore.Store
	log, local *memstore.Log
	// shared says that it is Redis. server has each partition's "disk" or master.
	shared bool
	// atomic says that it is one server, and no Cluster.
	atomic bool
	server []string
	// hung holds the servers that do not answer, and may hold "reads" and "copy". full holds those over their maxmemory.
	hung, full map[string]bool
	// reads is how many may pass although they hang.
	reads  int
	leases []state.Lease
	// lost has why this worker's claim on each partition is over, or nil.
	lost []error
	// yield suspends the task that is running. It returns false if the worker has crashed meanwhile.
	yield func(struct{}) bool
}

func newBackEnd(partitions, masters int) *backEnd {
	b := &backEnd{
		store: memstore.NewStore(partitions), log: memstore.NewLog(partitions), local: memstore.NewLog(partitions), shared: masters > 0,
		hung: map[string]bool{}, full: map[string]bool{}, leases: make([]state.Lease, partitions), lost: make([]error, partitions),
	}
	for number := range partitions {
		if b.server = append(b.server, "disk"); b.shared {
			b.server[number] = "master" + strconv.Itoa(number%masters)
		}
	}
	return b
}

func (b *backEnd) storage() state.Storage {
	storage := state.Storage{Partitions: len(b.server), Store: heldStore{b.store, b}, Log: heldLog{b.log, b}}
	if b.shared {
		storage.Copy, storage.Registry = heldCopy{b.local, b}, registry{b}
	}
	return storage
}

func (b *backEnd) waitWhile(waits func() bool) error {
	// Other tasks run meanwhile, and each sets its own yield.
	for yield := b.yield; waits(); b.yield = yield {
		if !yield(struct{}{}) {
			return context.Canceled
		}
	}
	return nil
}

// reach waits until a partition's server answers, or its claim is over.
func (b *backEnd) reach(number int) error {
	if err := b.waitWhile(func() bool { return b.hung[b.server[number]] && b.lost[number] == nil }); err != nil {
		return err
	}
	if b.lost[number] != nil {
		return state.LostError{number: b.lost[number]}
	}
	return nil
}

type heldStore struct {
	*memstore.Store
	b *backEnd
}

func (s heldStore) Read(ctx context.Context, number int, query state.Query) (state.Result, error) {
	if err := s.b.waitWhile(func() bool { return s.b.hung["reads"] && s.b.reads == 0 }); err != nil {
		return state.Result{}, err
	}
	s.b.reads = max(s.b.reads-1, 0)
	if err := s.b.reach(number); err != nil {
		return state.Result{}, err
	}
	return s.Store.Read(ctx, number, query)
}

func (s heldStore) Write(ctx context.Context, number int, changes []state.Change) error {
	if err := s.b.reach(number); err != nil {
		return err
	}
	return s.Store.Write(ctx, number, changes)
}

type heldLog struct {
	*memstore.Log
	b *backEnd
}

func (l heldLog) Append(ctx context.Context, records []state.Record) error {
	if err := l.b.reach(0); err != nil {
		return err
	}
	return l.Log.Append(ctx, records)
}

type heldCopy struct {
	*memstore.Log
	b *backEnd
}

func (c heldCopy) Append(ctx context.Context, records []state.Record) error {
	if err := c.b.waitWhile(func() bool { return c.b.hung["copy"] }); err != nil {
		return err
	}
	return c.Log.Append(ctx, records)
}

// registry makes every succession safe at once.
type registry struct{ *backEnd }

func (r registry) Beat(_ context.Context, self state.Member, _ time.Duration, _ []state.Report) (state.View, error) {
	view := state.View{Members: []state.Member{self}}
	for number, lease := range r.leases {
		lease.Renewed, lease.Safe = lease.Held && r.lost[number] == nil, lease.Succession
		if !lease.Held {
			lease.Idle = time.Hour
		}
		if r.hung[r.server[number]] {
			lease = state.Lease{Unknown: true}
		}
		view.Leases = append(view.Leases, lease)
	}
	return view, nil
}

func (r registry) Claim(_ context.Context, claims ...state.Claim) error {
	for _, claim := range claims {
		r.leases[claim.Partition], r.lost[claim.Partition] = state.Lease{Held: true, Owner: claim.Self, Succession: claim.Succession()}, nil
	}
	return nil
}

func (r registry) Amend(_ context.Context, amendments []state.Amendment) (done []bool) {
	for _, amendment := range amendments {
		lease := &r.leases[amendment.Partition]
		lease.Succession, lease.Held, done = amendment.Next, lease.Held && amendment.Kind == state.Nominate, append(done, true)
	}
	return done
}

func (r registry) Flush(ctx context.Context, records []state.Record, unchanged []int) error {
	partitions, lost := slices.Clone(unchanged), state.LostError{}
	for _, record := range records {
		partitions = append(partitions, record.Partition)
	}
	for _, number := range partitions {
		if err := lost.Absorb(r.reach(number)); err != nil {
			return err
		}
	}
	if r.atomic && len(lost) > 0 {
		for _, number := range partitions {
			lost[number] = errFenced
		}
	}
	accepted := slices.DeleteFunc(slices.Clone(records), func(record state.Record) bool { return lost[record.Partition] != nil })
	return cmp.Or(r.log.Append(ctx, accepted), lost.OrNil())
}

func (r registry) Atomic() bool { return r.atomic }

func (r registry) Release(_ context.Context, number int) error {
	r.leases[number].Held, r.lost[number] = false, state.ErrLeaseEnded
	return nil
}

func (r registry) Condition(number int) state.Condition {
	return state.Condition{Server: r.server[number], Overgrown: r.full[r.server[number]]}
}

func (registry) MakeSafe(int)                              {}
func (registry) Leave(context.Context, state.Member) error { return nil }
