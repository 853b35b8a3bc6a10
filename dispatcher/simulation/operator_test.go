package simulation

import (
	"errors"
	"maps"
	"time"

	"github.com/statefun-go/statefun/dispatcher/agent"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
)

// meddle does what an operator can do without changing the outcome: pause, resume, retry, reload, look, skip a
// message that is gone, and edit a value without changing it, ahead of the call in flight.
func (w *world) meddle() {
	if !w.faulty {
		return
	}
	w.after(time.Duration(w.random.Int64N(int64(40*time.Millisecond))), nil, w.meddle)
	address := pick(w.random, w.addresses()...)
	n, t := w.ownerOf(address)
	if n == nil {
		return
	}
	key := rows.KeyOf(address)
	repair := &partition.Repair{Kind: pick(w.random, partition.Pause, partition.Resume, partition.Resume, partition.Retry, partition.DeleteValue), Name: "none", Done: func(error) {}}
	n.step(func() {
		switch w.random.IntN(8) {
		case 0:
			routes := *w.config.Routes
			routes.Endpoints = maps.Clone(routes.Endpoints)
			n.driver.SetRoutes(&routes)
			w.tally["reloads"]++
		case 1:
			_ = t.PauseFunction(address.Type, w.oneIn(3)) // It is refused only during a halt.
		case 2:
			t.ReadMailbox(key, 5, func(partition.MailboxInfo) {})
			t.ReadRun(key, 0, 5, func(agent.RunInfo, error) {})
		case 3:
			repair.Kind, repair.If.Match = partition.Skip, []string{"gone"}
			t.Repair(key, repair)
		case 4:
			n.writeBack(t, key)
		default:
			t.Repair(key, repair)
			w.tally["operator's repairs"]++
		}
	})
	n.soonOn(t, func() { t.Insist(key, repair) })
}

// soonOn runs a step after a while, unless the partition has gone by then.
func (n *worker) soonOn(t *shard.Ownership, event func()) {
	n.soon(n, func() {
		if t.Open() {
			n.step(func() { event() })
		}
	})
}

// writeBack reads an address's history, and later puts what it read. Only the precondition keeps that from
// undoing the calls in between.
func (n *worker) writeBack(t *shard.Ownership, key rows.AddressKey) {
	t.ReadState(key, func(values map[string]protocol.Value) {
		history, found := values[historyState]
		if !found {
			return
		}
		edit := &partition.Repair{
			Kind: partition.PutValue, Name: historyState, Value: history, If: partition.Precondition{Match: []string{partition.ValueTag(history)}},
			Done: func(err error) {
				if errors.Is(err, partition.ErrStale) {
					n.tally["stale edits"]++
				}
			},
		}
		n.after(pick(n.random, 0, 100*time.Millisecond, time.Second), n, func() {
			n.soonOn(t, func() {
				t.Repair(key, edit)
				n.soonOn(t, func() { t.Insist(key, edit) })
			})
		})
	})
}

func (w *world) addresses() (all []protocol.Address) {
	types, ids := functionTypes, ids
	if w.runsWaits {
		types, ids = []protocol.TypeName{waiterType, waitingTeam}, waiterIDs
	}
	if w.runsAgents {
		types = []protocol.TypeName{agentType}
	}
	for _, function := range types {
		for _, id := range ids {
			all = append(all, protocol.Address{Type: function, ID: id})
		}
	}
	return all
}

// resumeAll ends whatever is still paused, again and again until stop says so, since a crash may undo that.
func (w *world) resumeAll(stop *bool) {
	if *stop {
		return
	}
	w.after(time.Second, nil, func() { w.resumeAll(stop) })
	if totals, _, _ := w.totals(); totals.Paused+totals.PausedFunctions == 0 {
		return
	}
	for _, address := range w.addresses() {
		if n, t := w.ownerOf(address); n != nil {
			n.step(func() {
				t.Repair(rows.KeyOf(address), &partition.Repair{Kind: partition.Resume, Done: func(error) {}})
			})
		}
		for number := range w.partitions {
			if n, t := w.owner(number); n != nil {
				n.step(func() { _ = t.PauseFunction(address.Type, false) })
			}
		}
	}
}
