package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/admit"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

const lease = 600 * time.Millisecond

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

// worker is one life of a process, from a start to a crash. It runs the driver that ships, and does its I/O.
type worker struct {
	*world
	machine *machine
	driver  *shard.Driver
	stop    context.CancelFunc
	shared  *connection
	member  *shard.Member
	view    state.View

	crashed, leaving bool
	pausedUntil      time.Time
	tickAt           time.Time
	steps            int

	calling  map[callKey]*shard.Call
	lastRead map[int]protocol.Address
	// tasks are those under way, and running is the one that has the turn.
	tasks   []*task
	running *task
	// served has the requests that wait for an answer.
	served []*servedRequest
}

type callKey struct {
	owner   *shard.Ownership
	address protocol.Address
}

func (w *world) start(m *machine) {
	n := &worker{world: w, machine: m, calling: map[callKey]*shard.Call{}, lastRead: map[int]protocol.Address{}}
	config := w.config
	config.Storage = state.Storage{Partitions: w.partitions, Store: slowStore{w.store, n}, Log: slowLog{m.log, n}}
	config.Uptime = func() time.Duration { return time.Duration(n.now.UnixNano()) + n.skipped }
	if w.onRedis {
		n.shared = &connection{world: w, claims: map[int]*claim{}}
		config.Storage.Store, config.Storage.Log = slowStore{n.shared, n}, slowLog{n.shared, n}
		config.Storage.Registry, config.Storage.Copy = slowRegistry{n.shared, n}, slowCopy{m.log, n}
		n.member = &shard.Member{Self: state.Member{ID: m.id, Address: m.id}, Lease: lease, Observe: n.observe}
		config.Member = n.member
	}
	ctx, stop := context.WithCancel(context.Background())
	m.worker, n.driver, n.stop = n, shard.New(ctx, config, n.wallClock()), stop
	n.step(func() {
		if !w.onRedis {
			n.driver.Acquire(w.everyPartition()...)
		}
	})
}

func (w *world) everyPartition() (numbers []int) {
	for number := range w.partitions {
		numbers = append(numbers, number)
	}
	return numbers
}

func (n *worker) observe(view state.View) {
	n.view = view
	n.noteHolds(view)
}

// owner returns one of the workers that believe they own a partition, or nil.
func (w *world) owner(number int) (*worker, *shard.Ownership) {
	var owners []*worker
	for _, m := range w.machines {
		if n := m.worker; n != nil && !n.crashed && !n.pausedUntil.After(w.now) && n.driver.Ownership(number).Open() {
			owners = append(owners, n)
		}
	}
	if len(owners) == 0 {
		return nil, nil
	}
	n := pick(w.random, owners...)
	return n, n.driver.Ownership(number)
}

func (n *worker) crash() {
	if n.crashed {
		return
	}
	const restartTime = 40 * time.Millisecond
	n.crashed = true
	n.tally["crashes"]++
	downtime := time.Duration(n.random.Int64N(int64(restartTime)))
	if !n.onRedis {
		n.store.Crash(n.random.IntN(n.store.Uncommitted() + 1))
	} else {
		downtime = n.harmMachine(n.machine, downtime)
	}
	n.after(min(downtime, restartTime), nil, n.end)
	n.after(downtime, nil, func() { n.start(n.machine) })
}

// end lets go of what a worker was doing.
func (n *worker) end() {
	n.crashed = true
	n.stop()
	n.abandonRequests()
	for _, t := range slices.Clone(n.tasks) {
		t.stop()
	}
}

func (n *worker) step(event func()) {
	ready := n.driver.Step(n.wallClock(), event)
	if err := errors.Join(ready.Failure, ready.Unfit); err != nil {
		n.fatalf("%s: %v", n.machine.id, err)
	}
	for _, c := range ready.Calls {
		n.call(c)
	}
	for _, t := range ready.Tasks {
		n.begin(t)
	}
	for _, outbound := range ready.Deliveries {
		n.deliver(outbound)
	}
	for _, number := range ready.ReportTo {
		n.tally["reports"]++
		forward(n.world, n.someForwarder(), ops.Erase(&ops.Report{Partition: number, Worker: n.machine.id, Report: *ready.Report}), func(ops.None, error) {})
	}
	for _, notice := range ready.Notices {
		if notice.Task != nil {
			n.tally[notice.Event]++
		}
		if notice.Event == partition.LostHistory {
			n.failf("%+v", notice)
		}
	}
	if at := ready.TickAt; !at.IsZero() && (n.tickAt.IsZero() || at.Before(n.tickAt)) {
		n.tickAt = at
		n.after(max(at.Sub(n.wallClock()), 0), n, func() {
			if n.tickAt.Equal(at) {
				n.tick()
			}
		})
	}
	n.abandonRequests()
	if n.steps++; n.steps%16 == 0 {
		n.checkMemory()
	}
	if n.leaving && n.driver.Departure().Over && n.driver.HandedOver() {
		n.leaving = false
		n.after(0, n, n.leave)
	}
}

func (n *worker) tick() {
	n.tickAt = time.Time{}
	n.step(n.driver.Tick)
}

func (n *worker) call(c *shard.Call) {
	key := callKey{c.Owner, c.Request.Target}
	beside := c.Request.Task != nil || c.Request.Attempt != 0 || c.Request.Messages[0].Caller() == rows.ReplyAddress("query")
	if earlier := n.calling[key]; !beside && earlier != nil && earlier.Context().Err() == nil {
		n.failf("two calls in flight for %q", key.address)
	}
	if !beside {
		n.calling[key] = c
	}
	if c.OnTrial() {
		n.tally["trials"]++
	}
	n.soon(n, func() {
		n.replyBytes, n.reported = 0, nil
		reply, err := c.Do(context.Background())
		for _, token := range n.reported {
			n.step(func() { n.driver.Progress(c, protocol.Value{Data: []byte(token)}) })
		}
		if fault := n.callFault(c.Request.Target); fault != nil {
			reply, err = nil, fault
		}
		finish := func() { n.step(func() { n.driver.Finish(c, reply, err) }) }
		arrive := func() {
			if n.calling[key] == c {
				delete(n.calling, key)
			}
			if c.Context().Err() != nil && c.Owner.Open() {
				n.tally["aborted calls"]++
			}
			finish()
			if n.faulty && n.oneIn(10) {
				n.soon(n, finish)
			}
		}
		if bytes := n.replyBytes; bytes > call.SmallReplyBytes {
			n.soon(n, func() { n.read(c, pick(n.random, bytes, bytes/2), bytes, arrive) })
		} else {
			n.soon(n, arrive)
		}
	})
}

// read asks for a large reply's memory as the transport does: at once, or in steps if its length is unknown.
func (n *worker) read(c *shard.Call, first, bytes int64, arrive func()) {
	n.tally["large replies"]++
	n.step(func() {
		n.driver.ReserveReply(c, first, func() {
			if first < bytes {
				n.soon(n, func() { n.read(c, bytes, bytes, arrive) })
			} else {
				n.soon(n, arrive)
			}
		})
	})
}

// checkMemory holds the worker to its budget. What has been admitted may pass it by about one message, call or page.
func (n *worker) checkMemory() {
	const slack = 1 << 20
	stats, budget := n.driver.Stats(), admit.SplitBudget(n.config.MemoryBudget)
	if stats.ChangedBytes > 2*budget.Changed+slack || stats.RequestBytes > 2*budget.Requests+slack || stats.ReplyBytes > 2*budget.Replies+slack ||
		min(stats.ChangedBytes, stats.RequestBytes, stats.ReplyBytes) < 0 {
		n.fatalf("%s holds %d bytes of changes, %d of requests and %d of replies, and its budget is %+v",
			n.machine.id, stats.ChangedBytes, stats.RequestBytes, stats.ReplyBytes, budget)
	}
}

// disturb does something to the cluster, and again a little later.
func (w *world) disturb() {
	if !w.faulty {
		return
	}
	w.after(time.Duration(w.random.Int64N(int64(600*time.Millisecond))), nil, w.disturb)
	n := pick(w.random, w.machines...).worker
	switch action := w.random.IntN(4); {
	case n == nil || n.crashed || n.pausedUntil.After(w.now):
	case action == 0:
		n.handOver()
	case action == 1:
		// It wakes believing that it still owns its partitions.
		n.pausedUntil = w.now.Add(lease + time.Duration(w.random.Int64N(int64(lease))))
		w.tally["pauses"]++
		w.after(n.pausedUntil.Sub(w.now), n, n.readCached)
	case w.rewinds:
		w.harmRedis()
	}
}

func (n *worker) handOver() {
	n.leaving = true
	n.tally["handovers"]++
	n.step(func() { n.driver.HandOverAll(50 * time.Millisecond) })
}

// readCached reads what a worker can answer without the store, and so without noticing that it is stale.
func (n *worker) readCached() {
	for number := range n.partitions {
		if address, read := n.lastRead[number]; read {
			n.readState(address)
		}
	}
}
