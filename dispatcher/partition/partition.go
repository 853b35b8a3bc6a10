// Package partition is the state machine of one partition: its mailboxes, state, timers, outboxes, reply
// slots and dead letters. It is the worker's own part, and no API.
//
// It does no I/O, reads no clock and starts no goroutine. Events come in as method calls. Changes go out
// through [Partition.Seal], and effects through the [Host].
//
// Everything it knows is rows in a [state.Cache], so any row may have to be loaded. Each event is
// therefore an operation that reads first and writes only once every read has hit. One that misses is
// parked, and runs again from its start after the next load.
package partition

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// Host is a partition's view of the worker around it.
type Host interface {
	Now() time.Time
	// Uptime is on a monotonic clock. Only its differences mean anything.
	Uptime() time.Duration
	// WakeAt asks for a [Partition.Tick] at a Unix millisecond, or soon after.
	WakeAt(millis int64)
	// AfterDurable runs release once every change made so far is durable.
	AfterDurable(release func())
	// WhenDurable is AfterDurable for what can wait a few milliseconds, and Hurry ends that wait.
	WhenDurable(release func())
	Hurry()
	// Defer reports whether storage is too far behind for more changes. If so it runs resume once it has caught up.
	Defer(resume func()) bool
	// Routes may change between events, and [Partition.Rerouted] is then called.
	Routes() *call.Routes
	Declared(protocol.TypeName) call.Declarations
	// EndpointError says why a function type is not being reached, or is empty.
	EndpointError(protocol.TypeName) string
	// Ready hands over a call that can be made.
	Ready(Job)
	// RunReady hands over an agent's mailbox, which the host owes a [Mailbox.Admit] or a [Mailbox.Withdraw].
	RunReady(*Mailbox)
	// RunLeft gives back the slot of an agent's mailbox that was admitted.
	RunLeft(agent protocol.TypeName)
	// Neighbour returns a partition that this worker serves, this one included, or nil.
	Neighbour(number int) *Partition
	// Deliverable says that an outbox wants a [Partition.Offer].
	Deliverable(target int)
	// Backlog counts a function type's waiting messages, as far as the worker can tell.
	Backlog(protocol.TypeName) int64
	// Pin counts the bytes that a savepoint holds, and reports whether it is within its limit.
	Pin(savepoint string, bytes int64) bool
	Notify(Notice)
}

// Notice is something that an operator should hear of.
type Notice struct {
	// Event is a fixed text, and Subject and Detail are the particulars.
	Event, Subject, Detail string
	// Trouble is false for good news.
	Trouble bool
	// Task is set for an event in the life of a task, whose agent is the Subject.
	Task *TaskInfo
}

// Config is the same for all of a worker's partitions.
type Config struct {
	Partitions int
	// Atomic is [state.Storage.Atomic].
	Atomic bool
	// MaxReady caps the addresses of one function type that a partition has with the host. The rest wait
	// in the store.
	MaxReady int
	// PageSize is how many keys an index is read by, and how many items one step moves.
	PageSize int
	// ResumeBefore, if not zero, lifts a stop at a savepoint that was made before it.
	ResumeBefore time.Time
	// Tracing keeps traced messages apart from others.
	Tracing bool
	// IdempotencyRetention is how long a client's key is kept. Zero means [DefaultRetention].
	IdempotencyRetention time.Duration
}

// Partition is not safe for concurrent use.
type Partition struct {
	id     int
	config Config
	host   Host
	cache  *state.Cache

	version         uint64
	started, closed bool
	// openedAt is when this tenure began.
	openedAt int64
	// onStart is work that was found while starting, and needs all of it done.
	onStart []func()
	parked  []operation
	// gated counts the parked operations that wait for [Partition.retryParked], and not for rows.
	gated int

	// served holds the keys of the rows that name what a module has had.
	served map[string]bool
	// forwarding says that egress records which waited for their egress are moving to its queues.
	forwarding bool

	savepoints []*savepoint
	// held waits for a savepoint's barrier to come down.
	held []operation
	// stoppedAt is when the application was stopped at a savepoint, or zero.
	stoppedAt int64
	holds     []rows.Hold

	counters        *rows.Counters
	countersChanged bool

	mailboxes map[rows.AddressKey]*Mailbox
	lingering []*Mailbox
	backlogs  map[protocol.TypeName]*backlog
	paused    map[protocol.TypeName]bool
	outboxes  map[int]*outbox
	settling  []settling
	marks     map[int]uint64
	waiters   map[string][]*Waiter
	loans     map[rows.AddressKey]loan

	timers, retries, expiries, retained dueIndex
	clock                               steadyClock

	// scratch is room for the one state that an operation has in hand.
	scratch keyedState

	// What Seal has to write.
	touchedMailboxes []*Mailbox
	touchedBacklogs  []*backlog
	touchedOutboxes  []*outbox
}

// operation returns false, having changed nothing, if a row that it needs is not cached.
type operation func() (done bool)

// New returns a partition over a recovered cache. It takes no event until it has [Partition.Started].
func New(id int, config Config, host Host, cache *state.Cache) *Partition {
	p := &Partition{
		id: id, config: config, host: host, cache: cache, openedAt: host.Now().UnixMilli(),
		served:    map[string]bool{},
		paused:    map[protocol.TypeName]bool{},
		counters:  &rows.Counters{},
		mailboxes: map[rows.AddressKey]*Mailbox{},
		backlogs:  map[protocol.TypeName]*backlog{},
		outboxes:  map[int]*outbox{},
		marks:     map[int]uint64{},
		waiters:   map[string][]*Waiter{},
	}
	p.timers = newDueIndex(p, rows.DueIndex, p.loadTimer, p.fireTimer)
	p.retries = newDueIndex(p, rows.RetryIndex, p.loadRetry, p.fireRetry)
	p.expiries = newDueIndex(p, rows.ExpiryIndex, p.loadExpiring, p.sweep)
	p.startRetention()
	p.loadMeta(rows.Prefixed(rows.Meta, config.PageSize))
	return p
}

// Started reports whether the partition has loaded its totals, outboxes and source marks, or why it never will.
func (p *Partition) Started() (bool, error) {
	if p.version > rows.FormatVersion {
		return false, fmt.Errorf("partition %d is stored in row format %d, and this version of statefun reads formats up to %d: "+
			"run the newer version that wrote it", p.id, p.version, rows.FormatVersion)
	}
	return p.started, nil
}

func (p *Partition) loadMeta(span state.Range) {
	p.cache.Scan(span, func(page state.Page) {
		p.run(func() bool {
			if !all(page.Keys, p.cached) {
				return false
			}
			for _, key := range page.Keys {
				if p.restoreMeta(key, p.mustGet(key).Value); p.version > rows.FormatVersion {
					return true
				}
			}
			if span.From = page.Next; page.Next != "" {
				p.loadMeta(span)
			} else {
				p.start()
			}
			return true
		})
	})
}

func (p *Partition) restoreMeta(key string, value []byte) {
	switch {
	case key == rows.VersionKey:
		p.version = rows.DecodeNumber(value)
	case key == rows.StoppedKey:
		p.stoppedAt = int64(rows.DecodeNumber(value))
	case key == rows.ClockKey:
		p.clock.restore(value)
	case key == rows.CountersKey:
		rows.Decode(value, p.counters)
	case strings.HasPrefix(key, rows.Backlogs):
		p.restoreBacklog(rows.TypeIn(key), int64(rows.DecodeNumber(value)))
	case strings.HasPrefix(key, rows.Holds):
		p.holds = append(p.holds, rows.DecodeHold(value))
	case strings.HasPrefix(key, rows.ServedTypes), strings.HasPrefix(key, rows.ServedEgresses):
		p.served[key] = true
	case strings.HasPrefix(key, rows.PausedTypes):
		p.paused[rows.TypeIn(key)] = true
	case strings.HasPrefix(key, rows.Outboxes):
		p.restoreOutbox(rows.PeerIn(rows.Outboxes, key), rows.Decode(value, &rows.Queue{}))
	case strings.HasPrefix(key, rows.SourceMarks):
		p.marks[rows.PeerIn(rows.SourceMarks, key)] = rows.DecodeNumber(value)
	}
}

func (p *Partition) start() {
	if p.stoppedAt != 0 && p.stoppedAt < p.config.ResumeBefore.UnixMilli() {
		p.cache.Delete(rows.StoppedKey)
		p.stoppedAt = 0
	}
	// The rows of an older format are valid as they are. The new version keeps older workers from those to come.
	if p.version < rows.FormatVersion && p.stoppedAt == 0 {
		p.cache.Put(rows.VersionKey, rows.EncodeNumber(rows.FormatVersion))
	}
	p.started = true
	p.Rerouted()
	for _, work := range p.onStart {
		work()
	}
	p.onStart = nil
	p.host.WakeAt(p.now())
}

// Loaded takes the answer to the cache's query, and runs the parked operations again in their order.
func (p *Partition) Loaded(result state.Result) {
	parked := p.takeParked()
	p.cache.Loaded(result)
	for _, op := range parked {
		p.run(op)
	}
}

// retryParked runs the parked operations again, when what has gated some of them is over.
func (p *Partition) retryParked() {
	for _, op := range p.takeParked() {
		p.run(op)
	}
}

func (p *Partition) takeParked() (parked []operation) {
	parked, p.parked, p.gated = p.parked, nil, 0
	return parked
}

// Tick does a page of what is due, and asks for the next tick.
func (p *Partition) Tick() {
	if p.heldWhole() != nil {
		return
	}
	p.timers.tick()
	p.retries.tick()
	p.expiries.tick()
	p.tickRetention()
}

// Seal returns the record of every change since the last one, unless it would be empty.
func (p *Partition) Seal() (state.Record, bool) {
	sealEach(&p.touchedMailboxes, p.sealMailbox)
	sealEach(&p.touchedBacklogs, p.sealBacklog)
	sealEach(&p.touchedOutboxes, p.sealOutbox)
	if p.countersChanged {
		p.cache.Put(rows.CountersKey, rows.Encode(p.counters))
		p.countersChanged = false
	}
	record, changed := p.cache.Seal()
	p.tap(record.Data)
	return record, changed
}

func sealEach[T any](touched *[]*T, seal func(*T)) {
	for _, item := range *touched {
		seal(item)
	}
	clear(*touched)
	*touched = (*touched)[:0]
}

// Totals counts what a partition holds.
type Totals struct {
	Backlog, EgressBacklog, Timers, Failing, DeadLetters int64
	// Paused counts addresses. PausedFunctions is the same in every partition, so it is not added up.
	Paused, PausedFunctions int64
	// Delivered grows whenever a message arrives from a partition that is written separately.
	Delivered uint64
}

// AddTotals adds the partition's counts to totals.
func (p *Partition) AddTotals(totals *Totals) {
	for function, b := range p.backlogs {
		if !rows.HoldsRecords(function) {
			totals.Backlog += b.messages
		} else {
			totals.EgressBacklog += b.messages
		}
	}
	for _, o := range p.outboxes {
		totals.Backlog += o.queue.head.GetCount()
	}
	for _, lent := range p.loans {
		if p.halting() && lent.expiresAt > p.now() {
			// A record that is being handed to a client may yet be put back, so a drain must wait for it.
			totals.EgressBacklog++
		}
	}
	for _, mark := range p.marks {
		totals.Delivered += mark
	}
	totals.Paused += p.counters.GetPaused()
	totals.PausedFunctions = max(totals.PausedFunctions, int64(len(p.paused)))
	totals.Timers += p.counters.GetTimers()
	totals.Failing += p.counters.GetFailing()
	totals.DeadLetters += p.counters.GetDeadLetters()
}

// Scan delivers a page of keys, once they are durable.
func (p *Partition) Scan(span state.Range, deliver func(state.Page)) {
	p.cache.Scan(span, func(page state.Page) { p.host.AfterDurable(func() { deliver(page) }) })
}

// Get delivers one row, once it is durable.
func (p *Partition) Get(key string, deliver func(state.Row)) {
	p.run(func() bool {
		row, known := p.cache.Get(key)
		if known {
			p.host.AfterDurable(func() { deliver(row) })
		}
		return known
	})
}

// Close lets go of everything that waits on the partition, which is about to take no more events. Waiters
// can come back to its next owner, and savepoints fail. It is complete once the partition is [Partition.Idle].
func (p *Partition) Close() {
	p.dropSavepoints(func(*savepoint) bool { return true })
	p.closed = true
	for _, id := range slices.Sorted(maps.Keys(p.waiters)) {
		for _, w := range p.waiters[id] {
			p.Expire(w)
		}
	}
}

// Idle reports whether no operation is waiting for rows. A gated reply is not applied by a partition that closes,
// so the next owner makes its call again.
func (p *Partition) Idle() bool { return len(p.parked) <= p.gated }

func (p *Partition) run(op operation) {
	if !op() {
		p.park(op)
	}
}

// park is for the hottest operations, which try first so that they need no closure unless they miss.
func (p *Partition) park(op operation) { p.parked = append(p.parked, op) }

func (p *Partition) cached(key string) bool {
	_, known := p.cache.Get(key)
	return known
}

// mustGet reads a row that the running operation has already found cached.
func (p *Partition) mustGet(key string) state.Row {
	row, known := p.cache.Get(key)
	if !known {
		panic(fmt.Sprintf("partition %d wrote before it had read row %q", p.id, key))
	}
	return row
}

// all asks of every item, even after a miss, so that one load brings everything.
func all[T any](items []T, cached func(T) bool) bool {
	hit := true
	for _, item := range items {
		hit = cached(item) && hit
	}
	return hit
}

// count returns the counters for a change.
func (p *Partition) count() *rows.Counters {
	p.countersChanged = true
	return p.counters
}

func (p *Partition) nextSequence() uint64 {
	p.count().Sequence++
	return p.counters.GetSequence()
}

func (p *Partition) now() int64 { return p.host.Now().UnixMilli() }

// after returns the first whole millisecond at which a delay from now has fully passed.
func (p *Partition) after(delayMillis int64) int64 {
	if delayMillis <= 0 {
		return p.now()
	}
	return saturatingAdd(p.host.Now().Add(time.Millisecond-1).UnixMilli(), delayMillis)
}

func saturatingAdd(at, delay int64) int64 { return at + min(delay, math.MaxInt64-max(at, 0)) }
