package simulation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/state"
)

// harm is what a Redis that rewinds has to fear. Under the first two nothing may be lost, and no hold may last.
type harm int

const (
	// losesUnsafeWrites keeps a log or a replica, and comes back as it was at any moment since the last safe one.
	losesUnsafeWrites harm = iota
	// losesToItsSnapshot comes back from its last snapshot.
	losesToItsSnapshot
	// losesDisksToo is losesUnsafeWrites with workers that never return.
	losesDisksToo
	// losesKeys evicts keys, or goes back to any old backup or replica, while the copies are trimmed.
	losesKeys
	harms
)

// redisPast is what Redis could go back to, and what it must never be served without.
type redisPast struct {
	// past holds earlier states, oldest first, and past[safeAt] is the last that Redis has made safe.
	past   []*redis
	safeAt int
	saving bool
	// acknowledged is each partition's last record whose effects have been released.
	acknowledged state.Marks
	// held has the partitions that the last beat found held.
	held map[int]state.Lease
	// unhealable says that something has been destroyed which a hold may be waiting for.
	unhealable, trimmed, lossAccepted bool
}

func (w *world) safe() *redis { return w.past[w.safeAt] }

func (w *world) beginSnapshots() {
	w.past = []*redis{w.redis.snapshot()}
	var again func()
	again = func() {
		if w.faulty {
			w.saveSoon()
			w.after(time.Duration(w.random.Int64N(int64(2*time.Second))), nil, again)
		}
	}
	w.after(time.Duration(w.random.Int64N(int64(time.Second))), nil, again)
}

// saveSoon makes the present state safe, a little later, unless Redis has restarted by then.
func (w *world) saveSoon() {
	if w.saving {
		return
	}
	w.saving, w.past = true, append(w.past, w.redis.snapshot())
	at, run := len(w.past)-1, w.redis.run
	w.after(time.Duration(w.random.Int64N(int64(100*time.Millisecond))), nil, func() {
		if w.saving = false; w.redis.run == run {
			w.safeAt = max(w.safeAt, at)
		}
	})
}

func (w *world) harmRedis() {
	switch {
	case w.oneIn(3):
		w.past = append(w.past, w.redis.snapshot())
	case w.harm == losesKeys && w.oneIn(2):
		w.evict(w.random.IntN(w.partitions))
	case w.harm == losesKeys && w.allKnowEachOther():
		w.tally["old backups"]++
		w.unhealable = w.unhealable || w.trimmed
		w.restartFrom(w.random.IntN(len(w.past)), !w.failsOver)
	case w.harm == losesToItsSnapshot || w.harm == losesKeys:
		w.restartFrom(w.safeAt, true)
	default:
		w.restartFrom(w.safeAt+w.random.IntN(len(w.past)-w.safeAt), false)
	}
}

// allKnowEachOther is false where a backup from before a takeover could leave nobody who knows to wait for the taker.
func (w *world) allKnowEachOther() bool {
	return !slices.ContainsFunc(w.machines, func(m *machine) bool { return len(m.log.Memory().Workers) < len(w.machines)-1 })
}

// restartFrom restarts Redis, and now and then is a power cut that takes the workers with it.
func (w *world) restartFrom(at int, unbounded bool) {
	run := w.redis.run + 1
	w.redis, w.past, w.safeAt = w.past[at].snapshot(), w.past[:at+1], at
	w.redis.run, w.redis.unbounded = run, unbounded
	w.tally["rewinds"]++
	for _, m := range w.machines {
		if m.worker != nil && !m.worker.crashed && w.oneIn(3) {
			m.worker.crash()
		}
	}
}

func (w *world) evict(number int) {
	s := &w.redis.partitions[number]
	switch key := pick(w.random, "log", "rows"); {
	case s.missing != "":
		return
	case key == "log" && s.at != s.mark, key == "rows" && len(s.rows) > 0:
		// Redis still knows how far the log had come, even if a crash keeps its last records out of every copy.
		copied := slices.ContainsFunc(w.machines, func(m *machine) bool { return m.log.Tips()[number] == s.at })
		s.missing, w.unhealable = key, w.unhealable || w.trimmed || !copied
		w.tally["evictions"]++
	}
}

// harmMachine may take a crashed worker's disk, and returns how long the machine is down.
func (w *world) harmMachine(m *machine, downtime time.Duration) time.Duration {
	if c := w.cut; c != nil && !c.made {
		return c.ending.downtime
	}
	if (!w.rewinds && w.oneIn(3)) || (w.rewinds && w.harm == losesDisksToo && w.faulty && w.oneIn(6)) {
		w.unhealable = w.rewinds
		w.tally["disks lost"]++
		w.wipe(m)
	}
	if w.faulty && w.crashAt == 0 && w.oneIn(8) {
		w.tally["late returns"]++
		return time.Duration(w.random.Int64N(int64(4 * lease)))
	}
	return downtime
}

// leave ends a worker that has nothing left to make safe. Its disk may then go, at no cost.
func (n *worker) leave() {
	_ = n.shared.Leave(context.Background(), state.Member{ID: n.machine.id})
	inDoubt := slices.ContainsFunc(n.view.Leases, func(lease state.Lease) bool { return lease.Doubt != nil })
	if n.harm != losesKeys && !inDoubt && n.oneIn(2) {
		n.tally["disks retired"]++
		n.wipe(n.machine)
	}
	n.crash()
}

// noteAcknowledged takes a task that is about to be done. If it is the last stage of a flush, that releases its effects.
func (n *worker) noteAcknowledged(t *task) {
	for _, record := range t.copied {
		alive := t.Kind == shard.Write && n.driver.Ownership(record.Partition).Context().Err() == nil
		if alive && record.Position().Index > n.acknowledged[record.Partition].Index {
			n.acknowledged[record.Partition] = record.Position()
		}
	}
}

// checkNothingIsLost holds a partition that is about to be served to everything that was acknowledged.
func (w *world) checkNothingIsLost(number int) {
	if at, want := w.redis.partitions[number].at, w.acknowledged[number]; at.Index < want.Index || (at.Index == want.Index && at.Index > 0 && at != want) {
		w.fatalf("partition %d is served at %v, after %v was acknowledged", number, at, want)
	}
}

func (w *world) noteHolds(view state.View) {
	for number, seen := range view.Leases {
		_, wasHeld := w.held[number]
		switch _, held := placement.Held(seen, lease); {
		case held:
			if w.held[number] = seen; !wasHeld {
				w.tally["holds"]++
			}
		case wasHeld && !seen.Unknown && seen.Doubt == nil:
			delete(w.held, number)
			if !w.lossAccepted {
				w.tally["holds that ended by themselves"]++
			}
		}
	}
}

// awaitsOnlyRetiredRivals recognizes the one hold that nothing can end although nothing is lost: an owner was down while
// another worker left for good, and so cannot rule out that this one took over.
func (w *world) awaitsOnlyRetiredRivals(verdict placement.Verdict) bool {
	return len(verdict.Absent) > 0 && !slices.ContainsFunc(verdict.Absent, func(absent state.Member) bool {
		return verdict.Newest.Needs(absent.ID) || slices.ContainsFunc(w.machines, func(m *machine) bool { return m.id == absent.ID })
	})
}

// endsInALoss ends the faults and lets every machine return. A hold that outlasts that must have a cause. The operator
// then accepts the loss, after which all partitions must be served again, and no model says with what.
func (w *world) endsInALoss() bool {
	if w.faulty = false; !w.onRedis || !w.rewinds {
		return false
	}
	clear(w.servers)
	if w.runFor(10 * lease); len(w.held) == 0 {
		return false
	}
	if !w.unhealable {
		for number, seen := range w.held {
			if verdict, _ := placement.Held(seen, lease); !w.awaitsOnlyRetiredRivals(verdict) {
				w.fatalf("partition %d stays held, although nothing was destroyed: %+v, %+v", number, verdict, seen.Doubt)
			}
			w.checkNothingIsLost(number)
		}
	}
	w.lossAccepted = true
	w.tally["accepted losses"]++
	// The clients give up, since the answers that they wait for may be among what is lost.
	for _, c := range w.clients {
		c.next = len(c.requests)
	}
	for _, m := range w.machines {
		m.worker.crash()
	}
	for _, number := range slices.Sorted(maps.Keys(w.held)) {
		delete(w.acknowledged, number)
		if !(&connection{world: w}).Amend(context.Background(), []state.Amendment{placement.AcceptLoss(number, w.held[number])})[0] {
			w.fatalf("the loss in partition %d cannot be accepted", number)
		}
	}
	served := func() bool {
		_, _, served := w.totals()
		return served
	}
	if !w.runUntil(time.Minute, served) || w.runUntil(4*lease, func() bool { return !served() && len(w.held) > 0 }) {
		w.fatalf("partitions are not served after their loss was accepted; held: %+v", w.held)
	}
	for _, m := range w.machines {
		m.worker.end()
	}
	return true
}
