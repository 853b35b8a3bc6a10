package simulation

import (
	"context"
	"fmt"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
	"github.com/statefun-go/statefun/state/storetest"
)

// machine is a disk, and the worker that last ran on it.
type machine struct {
	id     string
	log    *memstore.Log
	worker *worker
}

func (w *world) wipe(m *machine) {
	w.disks++
	m.id, m.log = fmt.Sprintf("worker-%d", w.disks), memstore.NewLog(w.partitions)
}

// worker is one life of a process, from a start to a crash. It does for the engine what the dispatcher does.
type worker struct {
	*world
	machine *machine
	engine  *engine.Engine
	storage state.Storage
	claims  []*claimed
	// placement and lastBeat are for Redis only.
	placement *placement.Worker
	lastBeat  time.Time

	crashed, leaving bool
	pausedUntil      time.Time

	calling  map[callKey]bool
	lastRead map[*engine.Tenure]protocol.Address
	// stages holds the flushes on their way, by the log that they go to next.
	stages  [][]*engine.Flush
	sealing bool
	tickAt  time.Time
	// onLoss tells whoever waits on a partition that it is gone. Under nil are those to tell of a crash.
	onLoss  map[*engine.Tenure][]func()
	tenures []*engine.Tenure
}

type callKey struct {
	tenure  *engine.Tenure
	address protocol.Address
}

func (w *world) start(m *machine) {
	n := &worker{
		world: w, machine: m, engine: engine.New(w.settings.engine, w.now), claims: make([]*claimed, w.partitions),
		calling: map[callKey]bool{}, onLoss: map[*engine.Tenure][]func(){}, tenures: []*engine.Tenure{nil},
		lastRead: map[*engine.Tenure]protocol.Address{},
		storage:  state.Storage{Partitions: w.partitions, Store: w.store, Log: m.log},
	}
	if w.onRedis {
		shared := &connection{world: w, claims: map[int]*claim{}}
		n.storage.Store, n.storage.Log, n.storage.Registry, n.storage.Copy = shared, shared, shared, m.log
		n.placement = placement.NewWorker(w.partitions, lease)
	}
	m.worker, n.stages = n, make([][]*engine.Flush, len(storetest.Stages(n.storage)))
	if w.onRedis {
		n.beat()
		n.tend()
		return
	}
	var all []int
	for number := range w.partitions {
		all = append(all, number)
	}
	n.attach(all...)
}

func (n *worker) attach(numbers ...int) (tenures []*engine.Tenure) {
	recovered, err := n.storage.Recover(context.Background(), numbers, engine.RecoveryBytes(n.settings.engine.MemoryBudget))
	if err != nil {
		n.fatalf("recover: %v", err)
	}
	n.step(func(e *engine.Engine) {
		for i, number := range numbers {
			tenures = append(tenures, e.Attach(number, recovered[i]))
		}
	})
	n.tenures = append(n.tenures, tenures...)
	return tenures
}

// owner returns one of the workers that believe they own a partition, or nil.
func (w *world) owner(number int) (*worker, *engine.Tenure) {
	var owners []*worker
	for _, m := range w.machines {
		if n := m.worker; n != nil && !n.crashed && !n.pausedUntil.After(w.now) && n.engine.Tenure(number).Open() {
			owners = append(owners, n)
		}
	}
	if len(owners) == 0 {
		return nil, nil
	}
	n := pick(w.random, owners...)
	return n, n.engine.Tenure(number)
}

func (n *worker) abort(t *engine.Tenure) {
	for _, notify := range n.onLoss[t] {
		notify()
	}
	delete(n.onLoss, t)
}

func (n *worker) crash() {
	n.crashed = true
	n.tally["crashes"]++
	downtime := time.Duration(n.random.Int64N(int64(beatInterval)))
	if !n.onRedis {
		n.store.Crash(n.random.IntN(n.store.Uncommitted() + 1))
	} else {
		downtime = n.harmMachine(n.machine, downtime)
	}
	n.after(min(downtime, beatInterval), nil, func() {
		for _, t := range n.tenures {
			n.abort(t)
		}
	})
	n.after(downtime, nil, func() { n.start(n.machine) })
}

func (n *worker) step(event func(*engine.Engine)) {
	n.setClocks()
	event(n.engine)
	work := n.engine.Work()
	for _, c := range work.Calls {
		n.call(c)
	}
	for _, read := range work.Reads {
		n.read(read)
	}
	for _, outbound := range work.Deliveries {
		n.deliver(outbound)
	}
	if work.Materialization != nil {
		n.materialize(work.Materialization)
	}
	for _, notice := range work.Notices {
		if notice.Task != nil {
			n.tally[notice.Event]++
		}
		if notice.Event == partition.LostHistory {
			n.failf("%+v", notice)
		}
	}
	if work.Flush && !n.sealing && len(n.stages[0]) == 0 {
		n.sealing = true
		n.soon(n, n.seal)
	}
	if at := work.TickAt; !at.IsZero() && (n.tickAt.IsZero() || at.Before(n.tickAt)) {
		n.tickAt = at
		n.after(max(at.Sub(n.wallClock()), 0), n, func() {
			if n.tickAt.Equal(at) {
				n.tickAt = time.Time{}
				n.step((*engine.Engine).Tick)
			}
		})
	}
}

func (n *worker) call(c *engine.Call) {
	key := callKey{c.Tenure, c.Request.Target}
	if n.calling[key] && c.Request.Task == nil {
		n.failf("two calls in flight for %q", key.address)
	}
	n.calling[key] = true
	n.soon(n, func() {
		reply, err := c.Do(context.Background())
		if fault := n.callFault(); fault != nil {
			reply, err = nil, fault
		}
		finish := func() { n.step(func(e *engine.Engine) { e.Finish(c, reply, err) }) }
		n.soon(n, func() {
			delete(n.calling, key)
			finish()
			if n.faulty && n.oneIn(10) {
				n.soon(n, finish)
			}
		})
	})
}

// read lets time pass between the store's answer and its arrival, so that it can go stale.
func (n *worker) read(read engine.Read) {
	n.soon(n, func() {
		if n.faulty && n.oneIn(4) {
			read.Query.MaxBytes = 1
		}
		result, err := n.storage.Store.Read(context.Background(), read.Tenure.Number, read.Query)
		n.soon(n, func() {
			n.step(func(e *engine.Engine) {
				if err != nil {
					e.Detach(read.Tenure)
				}
				e.Loaded(read, result)
			})
		})
	})
}
