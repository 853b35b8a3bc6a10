package simulation

import (
	"context"
	"errors"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/state"
)

const (
	lease        = 600 * time.Millisecond
	beatInterval = 40 * time.Millisecond
)

// claimed is a worker's dealings with one partition, from its claim until no write to it is left.
type claimed struct {
	tenure *engine.Tenure
	// closeAt is when a handover stops waiting for calls, and zero before one begins.
	closeAt  time.Time
	released bool
}

// beat does what a worker's cluster does, with time passing between seeing and acting.
func (n *worker) beat() {
	ctx, decider := context.Background(), n.placement
	if away := n.now.Sub(n.lastBeat) > lease; away && n.failsOver {
		decider.Paused()
	} else if away {
		decider.CutOff()
	}
	self := state.Member{ID: n.machine.id, Address: n.machine.id, Leaving: n.leaving}
	n.lastBeat, decider.Self, decider.Claimed = n.now, self, make([]bool, n.partitions)
	for number, c := range n.claims {
		decider.Claimed[number] = c != nil
	}
	decider.Tips, decider.Memory = n.storage.Copy.Tips(), n.storage.Copy.Memory()
	view, _ := n.storage.Registry.Beat(ctx, self, lease, decider.Reports())
	n.after(time.Duration(n.random.Int64N(int64(5*time.Millisecond))), n, func() {
		if memory, changed := decider.Learn(view); changed && n.write(func() error { return n.storage.Copy.Remember(memory) }) != nil {
			return
		}
		decisions := decider.Decide(view)
		for number, decision := range decisions {
			if c := n.claims[number]; c != nil && view.Leases[number].Lost != nil {
				n.step(func(e *engine.Engine) { e.Detach(c.tenure) })
			}
			if !n.crashed {
				n.act(decision.Move, state.Claim{Partition: number, Self: self, Lease: lease, Seen: view.Leases[number]})
			}
		}
		if n.crashed {
			return
		}
		n.storage.Registry.Amend(ctx, placement.Amendments(decisions, view))
		n.noteHolds(view)
		n.trim(view)
		if mayLeave, _ := decider.MayLeave(view); mayLeave && self.Leaving {
			n.leave(view)
		}
		n.after(beatInterval, n, n.beat)
	})
}

func (n *worker) act(move placement.Move, request state.Claim) {
	ctx, number := context.Background(), request.Partition
	var err error
	switch move {
	case placement.Stay:
	case placement.Claim:
		if err = n.storage.Registry.Claim(ctx, request); err == nil {
			n.checkNothingIsLost(number)
			n.claims[number] = &claimed{tenure: n.attach(number)[0]}
			n.tally["claims"]++
		}
	case placement.HandOver:
		n.handOver(n.claims[number])
	case placement.Repair:
		if _, err = n.storage.Repair(ctx, request); err == nil {
			n.tally["repairs"]++
		} else if errors.Is(err, state.ErrGap) || errors.Is(err, state.ErrDiverged) {
			n.placement.CannotRepair(number, request.Seen)
			err = nil
		}
		_ = n.storage.Registry.Release(ctx, number)
	case placement.MakeSafe:
		n.storage.Registry.MakeSafe(number)
	case placement.Abandon:
		_, err = n.storage.Copy.Abandon(ctx, number, request.Seen.Succession)
		n.tally["abandoned histories"]++
	}
	if err != nil && !errors.Is(err, state.ErrClaimRefused) {
		n.fatalf("partition %d on %s: %v", number, n.machine.id, err)
	}
}

func (n *worker) handOver(c *claimed) {
	if c != nil && c.closeAt.IsZero() && c.tenure.Open() {
		c.closeAt = n.now.Add(50 * time.Millisecond)
		n.tally["handovers"]++
		n.step(func(e *engine.Engine) { e.Drain(c.tenure) })
	}
}

// tend moves handovers and losses along.
func (n *worker) tend() {
	for number, c := range n.claims {
		switch {
		case c == nil:
		case n.engine.Tenure(number) != c.tenure && !c.released:
			c.released = true
			_ = n.storage.Registry.Release(context.Background(), number)
			n.abort(c.tenure)
		case c.released:
			if c.tenure.Quiet() {
				n.claims[number] = nil
			}
		case c.closeAt.IsZero():
			if n.leaving {
				n.handOver(c)
			}
		case c.tenure.Open():
			if c.tenure.InFlight() == 0 || n.now.After(c.closeAt) {
				n.step(func(e *engine.Engine) { e.Close(c.tenure) })
			}
		case c.tenure.Stored():
			n.step(func(e *engine.Engine) { e.Detach(c.tenure) })
		}
	}
	n.after(10*time.Millisecond, n, n.tend)
}

// deliver offers messages to whichever workers believe that they own the target. Offers and answers are
// lost, late and repeated.
func (n *worker) deliver(outbound engine.Outbound) {
	confirmed := false
	var offer func()
	offer = func() {
		if confirmed || !outbound.Source.Open() {
			return
		}
		n.after(30*time.Millisecond, n, offer)
		n.soon(nil, func() {
			target, tenure := n.owner(outbound.Delivery.Target)
			if target == nil || n.drops() {
				return
			}
			target.step(func(*engine.Engine) {
				tenure.Accept(outbound.Delivery, func(mark uint64) {
					n.soon(n, func() {
						if !confirmed && !n.drops() {
							confirmed = true
							n.step(func(e *engine.Engine) { e.Delivered(outbound, mark) })
						}
					})
				})
			})
		})
	}
	offer()
}

func (w *world) drops() bool { return w.faulty && w.oneIn(10) }

// disturb does something to the cluster, and again a little later.
func (w *world) disturb() {
	if !w.faulty {
		return
	}
	w.after(time.Duration(w.random.Int64N(int64(600*time.Millisecond))), nil, w.disturb)
	n := pick(w.random, w.machines...).worker
	switch action := w.random.IntN(4); {
	case n == nil || n.crashed:
	case action == 0:
		n.leaving = true
	case action == 1:
		// It wakes believing that it still owns its partitions.
		n.pausedUntil = w.now.Add(lease + time.Duration(w.random.Int64N(int64(lease))))
		w.tally["pauses"]++
		w.after(n.pausedUntil.Sub(w.now), n, n.readCached)
	case w.rewinds:
		w.harmRedis()
	}
}

// readCached reads what a worker can answer without the store, and so without noticing that it is stale.
func (n *worker) readCached() {
	for _, t := range n.tenures {
		if address, read := n.lastRead[t]; read && t.Open() {
			n.readState(t, address)
		}
	}
}
