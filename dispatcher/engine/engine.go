// Package engine joins a worker's partitions into one state machine. It decides which address is called
// next, moves messages between partitions, and says when to write a record and when to materialize. It is
// the worker's own part, and no API.
//
// Like a partition it does no I/O, so the same code runs in a worker, in the simulation and in the SDK's
// test kit. Its driver repeats three steps: [Engine.SetTime], any event, and [Engine.Work].
package engine

import (
	"math"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

const (
	defaultPageSize = 128
	never           = math.MaxInt64
)

// Config is an engine's settings.
type Config struct {
	Routes *call.Routes
	// Partitions is how many the application has.
	Partitions int
	// Atomic is [state.Storage.Atomic]. All partitions must then be attached in one step.
	Atomic              bool
	MemoryBudget        int64
	MaterializeInterval time.Duration
	// FlushDelay is how long changes may stay unwritten while nothing waits for them to be durable.
	FlushDelay time.Duration
	// The rest are those of [partition.Config]. A PageSize of zero means the default.
	PageSize             int
	ResumeBefore         time.Time
	Tracing              bool
	IdempotencyRetention time.Duration
}

// Engine is not safe for concurrent use.
type Engine struct {
	config         Config
	budget         budget
	now, startedAt time.Time
	uptime         time.Duration
	// tickAt is when a partition next has something due, and gateAt when a held call may start.
	tickAt, gateAt int64

	tenures  []*Tenure
	byNumber []*Tenure

	usage          state.Usage
	changelogBytes int64
	// pinnedBytes is by savepoint. They share their records, so each may have the whole budget.
	pinnedBytes map[string]int64

	deliverable []lane
	deferred    []deferred
	functions   map[protocol.TypeName]*function
	endpoints   []*endpoint
	// waiting holds the functions that have a ready address, in the order of their turns.
	waiting  []*function
	inFlight int
	agents   []*agent

	counts map[protocol.TypeName]*FunctionStats

	// awaited says that something waits for the next flush. Otherwise it is put off until flushAt: rows
	// that change again meanwhile are written once, and messages consumed meanwhile not at all.
	awaited, releasesWaiting bool
	flushAt                  time.Time
	// materializing lasts from a freeze until that snapshot's own result. Nothing else sets or clears it.
	materializing bool
	materializeAt time.Time
	// materializedAt is when the store last had every change.
	materializedAt time.Time

	work Work
}

// Work is what the driver must do next. The order is free, and so is how long each part takes.
type Work struct {
	// Calls are each answered with [Engine.Finish].
	Calls []*Call
	// Reads are each answered with [Engine.Loaded].
	Reads []Read
	// Deliveries are for other workers. Each is offered until [Engine.Delivered] can be told that it was
	// accepted, or its source is detached.
	Deliveries []Outbound
	// Materialization, if set, is answered with [Engine.Materialized].
	Materialization *Materialization
	Notices         []partition.Notice
	// Flush says that [Engine.Flush] has something. The driver calls it when the log is free, so that
	// everything until then shares one write.
	Flush bool
	// TickAt, if not zero, is when [Engine.Tick] is next needed.
	TickAt time.Time
}

// Read is a query for one partition's store.
type Read struct {
	Tenure *Tenure
	Query  state.Query
}

// New returns an engine with no partition attached.
func New(config Config, now time.Time) *Engine {
	return &Engine{
		config: config, budget: splitBudget(config.MemoryBudget), now: now, startedAt: now, tickAt: never,
		materializeAt:  now.Add(config.MaterializeInterval),
		materializedAt: now,
		counts:         map[protocol.TypeName]*FunctionStats{},
		byNumber:       make([]*Tenure, config.Partitions),
		pinnedBytes:    map[string]int64{},
		functions:      map[protocol.TypeName]*function{},
	}
}

// SetTime sets the time of the events that follow. If it has a monotonic reading, the uptime goes by that.
func (e *Engine) SetTime(now time.Time) { e.SetClocks(now, now.Sub(e.startedAt)) }

// SetClocks is [Engine.SetTime] with an uptime of its own, which no jump of the wall clock changes.
func (e *Engine) SetClocks(now time.Time, uptime time.Duration) { e.now, e.uptime = now, uptime }

// Tick does a share of what is due: timers, retries and sweeps.
func (e *Engine) Tick() {
	if e.Congested() || e.tickAt > e.now.UnixMilli() {
		return
	}
	e.tickAt = never
	for _, t := range e.tenures {
		if t.Open() {
			t.ExpireSavepoints()
		}
		if t.phase == serving {
			t.Tick()
		}
	}
}

// Loaded takes the answer to a [Read].
func (e *Engine) Loaded(read Read, result state.Result) {
	t := read.Tenure
	if t.phase == detached {
		return
	}
	t.Loaded(result)
	if started, _ := t.Started(); started && t.phase == starting {
		t.phase = serving
		e.deliverable, t.incoming = append(e.deliverable, t.incoming...), nil
	}
}

// Work does all that needs no I/O, and returns the rest.
func (e *Engine) Work() Work {
	e.gateAt = never
	e.resumeDeferred()
	e.deliver()
	e.admitRuns()
	e.startCalls()
	e.evict()
	for _, t := range e.tenures {
		if query, needed := t.cache.Query(); needed {
			e.work.Reads = append(e.work.Reads, Read{Tenure: t, Query: query})
		}
	}
	e.work.Flush = e.wantsFlush()
	next := min(e.gateAt, e.nextMaterialization())
	if !e.work.Flush && e.owesFlush() {
		next = min(next, e.wallMillis(e.flushAt))
	}
	if !e.Congested() {
		next = min(next, e.tickAt)
	}
	if next != never {
		// The horizon keeps a timer that is centuries away from overflowing the driver's.
		const horizon = 365 * 24 * time.Hour
		e.work.TickAt = time.UnixMilli(min(next, e.now.Add(horizon).UnixMilli()))
	}
	work := e.work
	e.work = Work{}
	return work
}

func (e *Engine) notify(notice partition.Notice) { e.work.Notices = append(e.work.Notices, notice) }
