package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/state"
)

// farewellWait bounds telling the registry that something has ended. It would run out by itself.
const farewellWait = time.Second

// claim is this worker's dealings with one partition, from asking for it until no write to it is left.
type claim struct {
	// ctx ends when the partition is lost.
	ctx context.Context
	end context.CancelCauseFunc
	// lapse ends it when no renewal has come for a lease. The store fences it anyway: this only stops a
	// worker that is cut off from calling functions and keeping requests waiting.
	lapse *time.Timer
	owned *dispatcher.Ownership

	// handOver is closed to ask for one, and grace then ends with the wait for calls in flight.
	handOver     chan struct{}
	ask          func()
	grace        context.Context
	endGrace     context.CancelFunc
	askRebalance func()

	// settled is closed once it serves or has failed to, and released once another worker may have it.
	settled, released chan struct{}
	settle            func()
}

// askHandOver gives calls in flight until ctx ends, and so too a recovery or a repair.
func (c *claim) askHandOver(ctx context.Context) {
	context.AfterFunc(ctx, func() {
		select {
		case <-c.settled:
			c.endGrace()
		default:
			c.end(dispatcher.ErrStopped)
		}
	})
	c.ask()
}

// begin runs work under a new claim, and then lets the partition go. The caller holds the lock.
func (c *Cluster) begin(number int, work func(*claim) error) {
	n := &claim{handOver: make(chan struct{}), settled: make(chan struct{}), released: make(chan struct{})}
	n.ctx, n.end = context.WithCancelCause(c.ctx)
	n.grace, n.endGrace = context.WithCancel(n.ctx)
	n.lapse = time.AfterFunc(c.config.Lease, func() { n.end(state.ErrLeaseEnded) })
	n.ask = sync.OnceFunc(func() { close(n.handOver) })
	n.settle = sync.OnceFunc(func() { close(n.settled) })
	n.askRebalance = sync.OnceFunc(func() {
		time.AfterFunc(rebalanceWait, n.endGrace)
		n.ask()
	})
	c.claims[number] = n
	c.goroutines.Go(func() {
		c.explain(number, n, work(n))
		n.settle()
		c.release(number, n)
	})
}

func (c *Cluster) serve(n *claim, request state.Claim) (err error) {
	if err := c.config.Storage.Registry.Claim(n.ctx, request); err != nil {
		return err
	}
	if n.owned, err = c.dispatcher.Attach(n.ctx, request.Partition); err != nil {
		return err
	}
	n.settle()
	stop := context.AfterFunc(n.ctx, func() { n.owned.Drop(context.Cause(n.ctx)) })
	defer stop()
	select {
	case <-n.handOver:
		n.owned.HandOver(n.grace)
	case <-n.owned.Done():
	}
	if cause := n.owned.Cause(); !errors.Is(cause, dispatcher.ErrHandedOver) {
		return state.LostError{request.Partition: cause}
	}
	return nil
}

// explain reports why a claim ended. Losing a partition is routine, and anything else ends the worker.
func (c *Cluster) explain(number int, n *claim, err error) {
	lost, isLost := errors.AsType[state.LostError](err)
	switch {
	case err == nil || errors.Is(err, state.ErrClaimRefused) || errors.Is(err, dispatcher.ErrStopped):
	case isLost:
		c.warnings.warn("lost a partition", number, slog.Any("cause", lost[number]))
		c.mu.Lock()
		defer c.mu.Unlock()
		c.served = -1 // The log then says when it is over, even if the share is as before.
	case n.ctx.Err() == nil:
		c.fail(err)
	}
}

func (c *Cluster) release(number int, n *claim) {
	n.lapse.Stop()
	n.end(nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), farewellWait)
	defer cancel()
	_ = c.config.Storage.Registry.Release(ctx, number) // A lease that is not released runs out.
	close(n.released)
	if n.owned != nil {
		_ = n.owned.Wait(c.ctx) // It fails only when the worker is stopping.
	}
	c.mu.Lock()
	delete(c.claims, number)
	c.mu.Unlock()
	c.Refresh()
}
