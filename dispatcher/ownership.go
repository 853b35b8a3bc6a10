package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/state"
)

// lastStoreWait bounds a partition's last writes. The materialization among them only saves a replay.
const lastStoreWait = 4 * time.Second

// ErrHandedOver is why an ownership ends after [Ownership.HandOver].
var ErrHandedOver = errors.New("the partition was handed over")

// Ownership is this worker's ownership of one partition, for as long as it lasts.
type Ownership struct {
	dispatcher *Dispatcher
	tenure     *engine.Tenure
	// ctx ends with the ownership, and with it the partition's calls, reads and deliveries.
	ctx context.Context
	end context.CancelCauseFunc
	// serving ends sooner, when a hand-over begins. That waits for the posts, which the dispatcher's lock counts.
	serving context.Context
	leave   context.CancelFunc
	posts   int
}

// Attach recovers a partition that storage has claimed, and serves it. Any earlier ownership on it must have
// been awaited. If an ownership is returned along with an error, it has ended and must be awaited too. A
// partition that is lost meanwhile gives a [state.LostError].
func (d *Dispatcher) Attach(ctx context.Context, partition int) (*Ownership, error) {
	ownerships, err := d.attach(ctx, []int{partition})
	if len(ownerships) == 0 {
		return nil, err
	}
	if err != nil {
		ownerships[0].Drop(err)
	}
	return ownerships[0], err
}

func (d *Dispatcher) attach(ctx context.Context, partitions []int) (ownerships []*Ownership, err error) {
	recovered, err := d.config.Storage.Recover(ctx, partitions, engine.RecoveryBytes(d.config.MemoryBudget)/int64(d.Partitions()))
	if err != nil {
		return nil, err
	}
	d.step(func(e *engine.Engine) {
		for i, number := range partitions {
			owned := d.newOwnership(e.Attach(number, recovered[i]))
			d.ownerships[number].Store(owned)
			ownerships = append(ownerships, owned)
		}
		close(d.attached)
		d.attached = make(chan struct{})
	})
	for _, owned := range ownerships {
		if err := owned.awaitStart(ctx); err != nil {
			return ownerships, err
		}
	}
	return ownerships, context.Cause(d.storage)
}

func (d *Dispatcher) newOwnership(t *engine.Tenure) *Ownership {
	owned := &Ownership{dispatcher: d, tenure: t}
	owned.ctx, owned.end = context.WithCancelCause(d.storage)
	owned.serving, owned.leave = context.WithCancel(owned.ctx)
	return owned
}

func (o *Ownership) awaitStart(ctx context.Context) error {
	var refusal error
	err := o.dispatcher.waitUntil(ctx, func(*engine.Engine) (started bool) {
		if cause := o.Cause(); cause != nil {
			refusal = state.LostError{o.tenure.Number: cause}
			return true
		}
		started, refusal = o.tenure.Started()
		if at, stopped := o.tenure.StoppedAt(); started && stopped {
			refusal = o.dispatcher.noteStop(at)
		}
		return started || refusal != nil
	})
	return errors.Join(refusal, err)
}

func (d *Dispatcher) noteStop(at time.Time) error {
	if at.Before(d.openedAt.Truncate(time.Millisecond)) {
		return fmt.Errorf("the application was stopped at a savepoint at %s, so that it could go on elsewhere: restore that savepoint, "+
			"or add --resume to go on here instead", at.UTC().Format(time.RFC3339))
	}
	d.stopped.fire()
	return nil
}

// Done is closed when the ownership ends.
func (o *Ownership) Done() <-chan struct{} { return o.ctx.Done() }

// Cause returns why the ownership has ended, or nil.
func (o *Ownership) Cause() error { return context.Cause(o.ctx) }

// HandOver ends the ownership in order. The partition starts no more calls, and takes requests while those in
// flight finish, until ctx ends. Then it answers whoever waits on it, and is materialized.
func (o *Ownership) HandOver(ctx context.Context) { o.dispatcher.handOver(ctx, []*Ownership{o}) }

// handOver takes ownerships through each stage together. Where one write covers many partitions, a message
// moves between them in one step, and one that went ahead could miss its half of that.
func (d *Dispatcher) handOver(ctx context.Context, ownerships []*Ownership) {
	stepAll := func(event func(*engine.Engine, *Ownership)) {
		d.step(func(e *engine.Engine) {
			for _, o := range ownerships {
				event(e, o)
			}
		})
	}
	waitForAll := func(ctx context.Context, done func(*Ownership) bool) error {
		return d.waitUntil(ctx, func(*engine.Engine) bool {
			return !slices.ContainsFunc(ownerships, func(o *Ownership) bool { return o.ctx.Err() == nil && !done(o) })
		})
	}
	stepAll(func(e *engine.Engine, o *Ownership) {
		e.Drain(o.tenure)
		o.leave()
	})
	// Calls that are cut short are made again by the next owner.
	_ = waitForAll(ctx, func(o *Ownership) bool { return o.tenure.InFlight() == 0 && o.tenure.Idle() && o.posts == 0 })
	stepAll(func(e *engine.Engine, o *Ownership) { e.Close(o.tenure) })

	limit := lastStoreWait
	if d.config.Peers != nil {
		// Requests wait for the next owner meanwhile, and must not run out of patience.
		limit = min(limit, d.config.Peers.TakeoverTime()/2)
	}
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), limit, fmt.Errorf("storage did not finish within %s", limit))
	defer cancel()
	err := d.config.Health()
	if err == nil {
		err = waitForAll(ctx, func(o *Ownership) bool { return o.tenure.Stored() })
	}
	var unstored []int
	stepAll(func(e *engine.Engine, o *Ownership) {
		if err != nil && o.ctx.Err() == nil && !o.tenure.Stored() {
			unstored = append(unstored, o.tenure.Number)
		}
		o.drop(e, ErrHandedOver)
	})
	for _, number := range unstored {
		d.notices.log(notMaterialized(number, err))
	}
}

// Drop ends the ownership at once. Requests under way are left uncertain.
func (o *Ownership) Drop(cause error) {
	o.dispatcher.step(func(e *engine.Engine) { o.drop(e, cause) })
}

func (o *Ownership) drop(e *engine.Engine, cause error) {
	e.Detach(o.tenure)
	o.end(cause)
}

// Wait returns once an ended ownership has no write under way, so that the partition may be claimed again.
func (o *Ownership) Wait(ctx context.Context) error {
	return o.dispatcher.waitUntil(ctx, func(*engine.Engine) bool { return o.tenure.Quiet() })
}

// ownershipOf returns the ownership of a tenure, or nil if a newer one has replaced it.
func (d *Dispatcher) ownershipOf(t *engine.Tenure) *Ownership {
	if owned := d.ownerships[t.Number].Load(); owned.tenure == t {
		return owned
	}
	return nil
}
