// Package shard runs a worker's partitions as one state machine. It decides which address is called next, moves
// messages between partitions, and says when to flush, materialize, claim and hand over. It is the worker's own
// part, and no API.
//
// It does no I/O, reads no clock and starts no goroutine. Events go into [Driver.Step], and work comes out. A worker,
// the simulation, the SDK's test kit and the benchmark all run this driver, and differ only in who does that work.
package shard

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/statefun-go/statefun/dispatcher/admit"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

const (
	defaultPageSize = 128
	// DefaultHistoryBytes is that of [Config].
	DefaultHistoryBytes = 256 << 20
	never               = math.MaxInt64
)

// Config is a driver's settings.
type Config struct {
	// Name tells the worker from others in its [Stats].
	Name         string
	Storage      state.Storage
	Routes       *routes.Table
	MemoryBudget int64
	// HistoryBytes is how much of the store the whole application's history may take, and as much again its streams. Zero means the default.
	HistoryBytes int64
	// Sockets bounds the calls in flight to all endpoints together. Zero means no bound.
	Sockets             int
	MaterializeInterval time.Duration
	// FlushDelay is how long changes may stay unwritten while nothing waits for them to be durable.
	FlushDelay time.Duration
	// Member is set for a worker that shares its store, and so takes its partitions by leases.
	Member *Member
	// Health, if set, says why no storage is answering. It must be cheap.
	Health func() error
	// Uptime, if set, stands in for the monotonic reading of the time.
	Uptime func() time.Duration
	// Logger is used only by tasks.
	Logger *slog.Logger

	// The rest are those of [partition.Config]. A PageSize of zero means the default.
	PageSize             int
	ResumeBefore         time.Time
	Tracing              bool
	IdempotencyRetention time.Duration
}

// Driver holds a worker's shards, and what they share: the endpoints, the account and the membership. It is not
// safe for concurrent use, except where a method says so.
type Driver struct {
	config Config
	// ctx ends when the worker stops, and with it every task.
	ctx            context.Context
	budget         admit.Budget
	worker         partition.Worker
	now, startedAt time.Time
	// wakeAt is the Unix millisecond at which a step is next needed for anything but the partitions' own ticks.
	wakeAt int64

	shards []*shard
	// owned has each partition's ownership, in any phase. attached lists those that have their rows.
	owned              []atomic.Pointer[Ownership]
	attached, handover []*Ownership
	membership         *membership

	scheduler
	counts map[protocol.TypeName]*FunctionStats
	// reporters counts the calls that have reported progress.
	reporters partition.Reporter

	ready Ready
}

// Ready is the work that follows from a step. The order is free, and so is how long each part takes.
type Ready struct {
	// Calls are each answered with [Driver.Finish].
	Calls []*Call
	// Tasks are each answered with [Driver.Done].
	Tasks []*Task
	// Deliveries are for other workers. Each is offered until [Driver.Delivered] can be told that it was
	// accepted, or its source's ownership ends.
	Deliveries []Outbound
	// Report, if set, goes once to the owner of each partition in ReportTo, for [Ownership.Hear]. It may be lost.
	Report   *admit.Report
	ReportTo []int
	Notices  []partition.Notice
	// Started says that a partition has begun to take requests, and Stopped that the application has ended at a savepoint.
	Started, Stopped bool
	// Failure says that storage has failed for good, and that no further step may be taken. Unfit says why the worker
	// must stop too, but it can still hand its partitions over.
	Failure, Unfit error
	// TickAt, if not zero, is when [Driver.Tick] is next needed.
	TickAt time.Time
}

// Task is one piece of storage I/O.
type Task struct {
	Kind TaskKind
	// Context ends when the task is no longer wanted. Whoever does it adds the Timeout, unless that is zero.
	Context context.Context
	Timeout time.Duration
	// Do touches nothing of the driver's, so it runs beside it.
	Do   func(context.Context)
	done func()
}

// TaskKind says what a task is for.
type TaskKind uint8

const (
	// Read loads rows.
	Read TaskKind = iota
	// Gather does nothing. A flush is sealed when it is done, so events that come first share that write.
	Gather
	// Write is a flush or a materialization.
	Write
	// Coordinate is for leases, recovery and healing.
	Coordinate
)

// New returns a driver with no partition. A member claims its share as it steps, and any other worker calls [Driver.Acquire].
func New(ctx context.Context, config Config, now time.Time) *Driver {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	d := &Driver{
		config: config, ctx: ctx, budget: admit.SplitBudget(config.MemoryBudget),
		now: now, startedAt: now,
		owned:  make([]atomic.Pointer[Ownership], config.Storage.Partitions),
		counts: map[protocol.TypeName]*FunctionStats{},
	}
	d.worker = partition.Worker{
		Routes: config.Routes, Account: admit.NewAccount(config.Routes, d.budget), Functions: functions{d},
		Neighbours: make([]*partition.Partition, len(d.owned)), Output: partition.Output{TickAt: never},
	}
	d.worker.MaxProgressBytes = d.budget.Progress
	d.allow(0)
	d.scheduler = newScheduler(d.budget, config.Sockets)
	if config.Member != nil {
		d.membership = newMembership(d)
	}
	return d
}

// allow sets the shares of history and streams. Each may take a tenth of a store that has a limit.
func (d *Driver) allow(capacity int64) {
	bytes := cmp.Or(d.config.HistoryBytes, DefaultHistoryBytes)
	if capacity > 0 {
		bytes = min(bytes, capacity/10)
	}
	share := bytes / int64(len(d.owned))
	if share < d.worker.History.Share {
		d.worker.TickAt = min(d.worker.TickAt, d.now.UnixMilli())
	}
	d.worker.History.Share, d.worker.Streams.Share = share, share
}

// Step runs an event, which may call any method of the driver or of an open [Ownership]. It then does all that needs
// no I/O, and returns the rest.
func (d *Driver) Step(now time.Time, event func()) Ready {
	d.now, d.worker.Now, d.worker.Uptime, d.wakeAt = now, now, now.Sub(d.startedAt), never
	if d.config.Uptime != nil {
		d.worker.Uptime = d.config.Uptime()
	}
	event()
	if d.membership != nil {
		d.membership.advance()
	}
	d.schedule()
	if d.advanceHandovers() {
		d.schedule()
	}
	d.evict()
	for _, s := range d.shards {
		for _, number := range s.usage.TakeLoading() {
			d.Ownership(number).load()
		}
		s.planWrites()
	}
	if next := min(d.wakeAt, d.worker.TickAt); next != never {
		// The horizon keeps a timer that is centuries away from overflowing the caller's.
		const horizon = 365 * 24 * time.Hour
		d.ready.TickAt = time.UnixMilli(min(next, d.now.Add(horizon).UnixMilli()))
	}
	ready := d.ready
	d.ready, ready.Notices, d.worker.Notices = Ready{}, d.worker.Notices, nil
	return ready
}

// Tick does a share of what is due: timers, retries and sweeps.
func (d *Driver) Tick() {
	if d.worker.TickAt > d.now.UnixMilli() {
		return
	}
	d.worker.TickAt = never
	for _, o := range d.attached {
		if o.Open() {
			o.CheckDeadlines()
		}
		switch s := o.shard; {
		case o.phase != serving:
		case s.condition.Overgrown || s.pressure() > calm:
			s.owesTick = true
		default:
			o.Tick()
		}
	}
}

// Done takes a task whose Do has returned.
func (d *Driver) Done(t *Task) { t.done() }

// NoteStop says that a partition is durably stopped at a savepoint.
func (d *Driver) NoteStop() { d.ready.Stopped = true }

// start asks for a task, and has done run in the step that hears of its end.
func (d *Driver) start(t Task, done func()) {
	t.Context, t.done = cmp.Or(t.Context, d.ctx), done
	d.ready.Tasks = append(d.ready.Tasks, &t)
}

// due reports whether a time has come. If not, it asks for a step then.
func (d *Driver) due(t time.Time) bool {
	if !d.now.Before(t) {
		return true
	}
	// This goes by the monotonic clock, as comparisons do. If the wall clock has jumped ahead, t's own reading would
	// ask for steps that find nothing due.
	d.wakeAt = min(d.wakeAt, d.now.Add(t.Sub(d.now)).Add(time.Millisecond-1).UnixMilli())
	return false
}

// evict takes the same share from every cache, and a little more than it must, so that it runs rarely.
func (d *Driver) evict() {
	var clean int64
	for _, s := range d.shards {
		clean += s.usage.Clean
	}
	if clean <= d.budget.Clean {
		return
	}
	const margin = 0.99
	for _, o := range d.attached {
		o.cache.Evict(margin * float64(d.budget.Clean) / float64(clean))
	}
}

func (d *Driver) notify(notice partition.Notice) { d.worker.Notices = append(d.worker.Notices, notice) }
