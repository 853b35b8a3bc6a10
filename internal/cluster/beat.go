package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/state"
)

const (
	// A lease sees several beats, so that one or two may fail.
	beatsPerLease   = 5
	maxBeatInterval = 250 * time.Millisecond
	// hurriedInterval is for when a partition has no owner, or a request has missed it.
	hurriedInterval = 20 * time.Millisecond
	// rebalanceWait is how long calls may finish when a partition moves only to even the load. All of its
	// addresses wait meanwhile, so it is short.
	rebalanceWait = 2 * time.Second
)

// Refresh implements [dispatcher.Peers].
func (c *Cluster) Refresh() {
	select {
	case c.refresh <- struct{}{}:
	default:
	}
}

func (c *Cluster) beatLoop() {
	defer c.stopWaiting()
	interval := min(c.config.Lease/beatsPerLease, maxBeatInterval)
	for {
		select {
		case <-time.After(hurriedInterval):
		case <-c.ctx.Done():
			return
		}
		select {
		case <-time.After(interval - hurriedInterval):
		case <-c.refresh:
		case <-c.ctx.Done():
			return
		}
		// Storage reports trouble that can pass, and a claim that is not renewed ends by itself.
		if err := c.beat(c.ctx); errors.Is(err, state.ErrSuperseded) {
			c.fail(fmt.Errorf("%w, %s: give each worker its own --data-dir, and an --advertise address at which the others reach it",
				err, c.config.Self.Address))
			return
		} else if isFinal(err) {
			c.fail(err)
			return
		}
	}
}

var errCopy = errors.New("the local changelog failed")

func isFinal(err error) bool {
	return errors.Is(err, state.ErrSuperseded) || errors.Is(err, state.ErrStoreGone) || errors.Is(err, errCopy)
}

// beat runs on one goroutine at a time.
func (c *Cluster) beat(ctx context.Context) error {
	began, reports := time.Now(), c.report()
	ctx, cancel := context.WithTimeout(ctx, c.config.Lease/2)
	defer cancel()
	view, err := c.config.Storage.Registry.Beat(ctx, c.placement.Self, c.config.Lease, reports)
	c.noteContact(began, errors.Is(err, state.ErrStoreDown) || (err == nil && view.Complete()))
	if err != nil {
		return err
	}
	c.publish(view)

	c.mu.Lock()
	for number, lease := range view.Leases {
		c.follow(number, lease, began)
	}
	memory, changed := c.placement.Learn(view)
	c.mu.Unlock()
	if changed {
		if err := c.config.Storage.Copy.Remember(memory); err != nil {
			return fmt.Errorf("%w: %w", errCopy, err)
		}
	}
	if amendments := c.decide(view); len(amendments) > 0 {
		c.config.Storage.Registry.Amend(ctx, amendments)
		c.Refresh()
	}
	return c.abandon()
}

// noteContact takes a beat's outcome: whether it has shown that no other worker was taking over unseen.
func (c *Cluster) noteContact(began time.Time, inTouch bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.lastContact) > c.config.Lease {
		c.placement.CutOff()
	}
	if inTouch {
		c.lastContact = began
	}
}

// report brings placement up to date with this worker, and returns what it tells the registry.
func (c *Cluster) report() []state.Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	worker := c.placement
	// The wall clock goes on while a machine is suspended.
	if max(time.Since(c.lastBeat), time.Since(c.lastBeat.Round(0))) > c.config.Lease {
		worker.Paused()
	}
	c.lastBeat, worker.Self = time.Now(), c.config.Self
	worker.Self.Leaving, worker.Claimed = c.leaving, make([]bool, c.config.Storage.Partitions)
	for number := range c.claims {
		worker.Claimed[number] = true
	}
	worker.Tips, worker.Memory = c.config.Storage.Copy.Tips(), c.config.Storage.Copy.Memory()
	return worker.Reports()
}

// decide makes placement's moves, and returns its amendments.
func (c *Cluster) decide(view state.View) []state.Amendment {
	c.mu.Lock()
	defer c.mu.Unlock()
	decisions, holds := c.placement.Decide(view), c.Holds()
	for number, decision := range decisions {
		lease := view.Leases[number]
		c.act(decision.Move, state.Claim{Partition: number, Self: c.config.Self, Lease: c.config.Lease, Seen: lease})
		if _, held := holds[number]; !held && (!lease.Held || c.leaving) {
			c.Refresh()
		}
	}
	if view.Complete() {
		c.lastView = time.Now()
	}
	if mayLeave, diskMayGo := c.placement.MayLeave(view); mayLeave && c.placement.Self.Leaving {
		c.safeToLeave = diskMayGo
		c.stopWaiting()
	}
	c.logShare(view)
	return placement.Amendments(decisions, view)
}

// follow tells a claim what the beat found.
func (c *Cluster) follow(number int, lease state.Lease, began time.Time) {
	switch claim := c.claims[number]; {
	case claim == nil:
	case lease.Lost != nil:
		claim.end(lease.Lost)
	case lease.Renewed:
		claim.lapse.Reset(time.Until(began.Add(c.config.Lease)))
	}
}

func (c *Cluster) act(move placement.Move, request state.Claim) {
	switch number := request.Partition; move {
	case placement.Stay:
	case placement.Claim:
		if !c.leaving {
			c.begin(number, func(claim *claim) error { return c.serve(claim, request) })
		}
	case placement.HandOver:
		// A worker that is leaving has asked already, and gives its calls longer.
		if claim := c.claims[number]; claim != nil && !c.leaving {
			claim.askRebalance()
		}
	case placement.Repair:
		c.begin(number, func(claim *claim) error { return c.repair(claim, request) })
	case placement.MakeSafe:
		c.config.Storage.Registry.MakeSafe(number)
	case placement.Abandon:
		c.abandoned = append(c.abandoned, request)
	}
}

func (c *Cluster) logShare(view state.View) {
	served := 0
	for _, lease := range view.Leases {
		if !lease.Held {
			return
		}
		if lease.Owner.ID == c.config.Self.ID {
			served++
		}
	}
	if served != c.served {
		c.served = served
		c.config.Logger.Info("serving", "partitions", served, "of", len(view.Leases), "workers", len(view.Members))
	}
}
