package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/statefun-go/statefun/state"
)

const (
	trimInterval = time.Second
	// crowdedInterval is how often a Redis is asked to make its writes safe only so that the copy can be trimmed.
	crowdedInterval = 30 * time.Second
)

func (c *Cluster) repair(n *claim, request state.Claim) error {
	_, err := c.config.Storage.Repair(n.ctx, request)
	switch {
	case errors.Is(err, state.ErrGap), errors.Is(err, state.ErrDiverged):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.placement.CannotRepair(request.Partition, request.Seen)
		return nil
	case err == nil:
		c.warnings.warn("Redis had lost its latest writes, and the local changelog has restored them", request.Partition)
	}
	return err
}

// abandon drops from the copy the histories that an operator has given up. It is part of a beat, so that no other
// write of the worker's memory can overlap it.
func (c *Cluster) abandon() error {
	abandoned := c.abandoned
	c.abandoned = nil
	// One a beat, since reading the copy takes time, and the leases must be renewed meanwhile.
	for _, request := range abandoned[:min(len(abandoned), 1)] {
		keptAt, err := c.config.Storage.Copy.Abandon(c.ctx, request.Partition, request.Seen.Succession)
		if err != nil {
			return fmt.Errorf("%w: %w", errCopy, err)
		}
		if keptAt != "" {
			c.config.Logger.Error("DATA IS LOST, as an operator has accepted: the partition goes on without records of this worker's, "+
				"which have been set aside", "partition", request.Partition, "path", keptAt)
		}
		c.Refresh()
	}
	return nil
}

// trimLoop trims the copy behind what Redis has made safe.
func (c *Cluster) trimLoop() {
	var askedAt time.Time
	for ticks := time.Tick(trimInterval); ; {
		select {
		case <-ticks:
		case <-c.ctx.Done():
			return
		}
		crowded := c.config.Crowded != nil && time.Since(askedAt) >= crowdedInterval && c.config.Crowded()
		if crowded {
			askedAt = time.Now()
		}
		safe := state.Marks{}
		for number, lease := range c.directory.Load().leases {
			if safe[number] = (state.Position{Index: lease.SafeIndex}); crowded {
				c.config.Storage.Registry.MakeSafe(number)
			}
		}
		if err := c.config.Storage.Copy.Trim(c.ctx, safe); err != nil {
			c.fail(fmt.Errorf("%w: %w", errCopy, err))
			return
		}
	}
}
