package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/state"
)

// step runs one event, and starts the work that follows from it.
func (d *Dispatcher) step(event func(*engine.Engine)) { d.dispatch(d.advance(event)) }

// advance runs one event under the lock. After the dispatcher has stopped it does nothing.
func (d *Dispatcher) advance(event func(*engine.Engine)) engine.Work {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.storage.Err() != nil {
		return engine.Work{}
	}
	defer d.recoverPanic()
	now := time.Now()
	d.engine.SetTime(now)
	event(d.engine)
	work := d.engine.Work()
	if !work.TickAt.IsZero() && (d.tickAt.IsZero() || work.TickAt.Before(d.tickAt)) {
		d.tickAt = work.TickAt
		// Timers follow the wall clock, which may jump, so no sleep is long.
		d.ticker.Reset(min(work.TickAt.Sub(now), time.Second))
	}
	work.Notices = slices.DeleteFunc(work.Notices, func(notice Notice) bool { return !d.notices.add(notice) })
	if d.stepped != nil {
		close(d.stepped)
		d.stepped = nil
	}
	// Counted under the lock, so that halt's wait cannot miss a goroutine that dispatch is about to start.
	d.goroutines.Add(goroutinesFor(work))
	return work
}

// goroutinesFor counts what [Dispatcher.dispatch] starts for some work.
func goroutinesFor(work engine.Work) int {
	count := len(work.Calls) + len(work.Reads) + len(work.Deliveries)
	if work.Materialization != nil {
		count++
	}
	return count
}

// dispatch starts, outside the lock, what the engine has asked for.
func (d *Dispatcher) dispatch(work engine.Work) {
	d.startCalls(work.Calls, false)
	for _, read := range work.Reads {
		go d.read(read)
	}
	for _, outbound := range work.Deliveries {
		go d.deliver(outbound)
	}
	if work.Materialization != nil {
		go d.materialize(work.Materialization)
	}
	if work.Flush {
		select {
		case d.flushWanted <- struct{}{}:
		default:
		}
	}
	if len(work.Notices) > 0 {
		d.notices.write()
	}
}

func (d *Dispatcher) read(read engine.Read) {
	defer d.goroutines.Done()
	owned := d.ownershipOf(read.Tenure)
	if owned == nil {
		return
	}
	result, err := d.config.Storage.Store.Read(owned.ctx, read.Tenure.Number, read.Query)
	lost, isLost := errors.AsType[state.LostError](err)
	switch {
	case err == nil:
		d.step(func(e *engine.Engine) { e.Loaded(read, result) })
	case owned.ctx.Err() != nil:
	case isLost && d.config.Peers != nil:
		owned.Drop(lost[read.Tenure.Number])
	default:
		d.fail(fmt.Errorf("read partition %d: %w", read.Tenure.Number, err))
	}
}

// deliver offers messages to another partition's owner until it has them, however long that takes.
func (d *Dispatcher) deliver(outbound engine.Outbound) {
	defer d.goroutines.Done()
	delivery := &peerpb.Delivery{Source: uint32(outbound.Delivery.Source), From: outbound.Delivery.From}
	for _, envelope := range outbound.Delivery.Envelopes {
		delivery.Envelopes = append(delivery.Envelopes, envelope)
	}
	request := &peerpb.Request{Partition: uint32(outbound.Delivery.Target), Operation: &peerpb.Request_Deliver{Deliver: delivery}}
	for owned := d.ownershipOf(outbound.Source); owned != nil && owned.ctx.Err() == nil; pause(owned.ctx, maxOwnerPoll) {
		response, err := d.findOwner(owned.ctx, request)
		if err == nil {
			d.step(func(e *engine.Engine) { e.Delivered(outbound, response.GetMark()) })
			return
		}
		if owned.ctx.Err() == nil && !d.draining.fired() {
			d.notices.log(notDelivered(outbound.Delivery.Target, err))
		}
	}
}

func (d *Dispatcher) materialize(m *engine.Materialization) {
	defer d.goroutines.Done()
	if d.absorb("materialize", d.config.Storage.Materialize(d.storage, m.Snapshots), nil) {
		d.step(func(e *engine.Engine) { e.Materialized(m) })
	}
}

func (d *Dispatcher) tickLoop() {
	for {
		select {
		case <-d.ticker.C:
			d.step(func(e *engine.Engine) {
				d.tickAt = time.Time{}
				e.Tick()
			})
		case <-d.storage.Done():
			return
		}
	}
}

// waitUntil returns once a condition holds, checking it after every step.
func (d *Dispatcher) waitUntil(ctx context.Context, holds func(*engine.Engine) bool) error {
	for {
		stepped := d.check(holds)
		if stepped == nil {
			return nil
		}
		select {
		case <-stepped:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-d.storage.Done():
			return context.Cause(d.storage)
		}
	}
}

// check returns nil if a condition holds, and else a channel that the next step closes.
func (d *Dispatcher) check(holds func(*engine.Engine) bool) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.storage.Err() == nil && holds(d.engine) {
		return nil
	}
	if d.stepped == nil {
		d.stepped = make(chan struct{})
	}
	return d.stepped
}
