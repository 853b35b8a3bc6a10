// Package dispatcher runs a worker's partitions: it gives the engine a clock, a changelog, a store and
// calls to functions, and serves requests from many goroutines. It is the worker's own part, and no API.
//
// All decisions are made in the engine, under one lock, by whichever goroutine brings an event. Encoding,
// decoding and I/O happen outside it.
package dispatcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/state"
)

// Config is a dispatcher's settings.
type Config struct {
	Storage state.Storage
	Routes  *call.Routes
	// MemoryBudget is in bytes, for cached rows, open mailboxes and calls in flight.
	MemoryBudget        int64
	MaterializeInterval time.Duration
	// IdempotencyRetention is how long a client's idempotency key is remembered.
	IdempotencyRetention time.Duration
	// Peers is nil for a worker that is alone and owns every partition. Otherwise the caller attaches them.
	Peers Peers
	// Address is this worker's [Worker.Address].
	Address string
	// Resume runs an application that was stopped at a savepoint.
	Resume bool
	// Health, if set, says why storage is not answering. Requests are then refused instead of waiting.
	Health func() error
	// Room, if set, says why storage should take no new messages.
	Room func() error
	// Tracer, if set, follows the messages that have a traceparent.
	Tracer Tracer
	Logger *slog.Logger
}

// Dispatcher is safe for concurrent use.
type Dispatcher struct {
	config   Config
	openedAt time.Time
	notices  *noticeLog
	senders  senders
	routes   atomic.Pointer[call.Routes]

	incarnation string
	position    atomic.Uint64

	// storage ends when the dispatcher stops, and its cause is why.
	storage    context.Context
	stop       context.CancelCauseFunc
	goroutines sync.WaitGroup
	// Messages are no longer taken once draining fires, and replies no longer awaited once closing does.
	failed, stopped, draining, closing *signal
	// Each request under way holds one unit of routing, so that Close can wait for them by taking all.
	routing *semaphore.Weighted

	flushWanted chan struct{}
	ticker      *time.Timer
	// ownerships has each partition's latest, and changes only under mu.
	ownerships []atomic.Pointer[Ownership]

	mu     sync.Mutex
	engine *engine.Engine
	tickAt time.Time
	// stepped, if set, is closed by the next step.
	stepped chan struct{}
	// attached is closed and replaced whenever an ownership begins.
	attached chan struct{}
	failure  error
}

// ErrStopped is why an ownership ends when its dispatcher does.
var ErrStopped = errors.New("the worker has stopped")

// Open starts a dispatcher. One that is alone recovers what is stored first. The context bounds only the opening.
func Open(ctx context.Context, config Config) (*Dispatcher, error) {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	for _, check := range []*func() error{&config.Health, &config.Room} {
		if *check == nil {
			*check = func() error { return nil }
		}
	}
	d := &Dispatcher{
		config: config, incarnation: rand.Text(), attached: make(chan struct{}), openedAt: time.Now(), notices: newNoticeLog(config.Logger),
		failed: newSignal(), stopped: newSignal(), draining: newSignal(), closing: newSignal(),
		flushWanted: make(chan struct{}, 1), ticker: time.NewTimer(0), routing: semaphore.NewWeighted(math.MaxInt64),
		ownerships: make([]atomic.Pointer[Ownership], config.Storage.Partitions),
	}
	d.storage, d.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	d.routes.Store(config.Routes)
	settings := engine.Config{
		Routes: config.Routes, Partitions: d.Partitions(), Atomic: config.Storage.Atomic(),
		MemoryBudget: config.MemoryBudget, MaterializeInterval: config.MaterializeInterval, FlushDelay: flushDelay,
		Tracing: config.Tracer != nil, IdempotencyRetention: config.IdempotencyRetention,
	}
	if config.Resume {
		settings.ResumeBefore = d.openedAt
	}
	d.engine = engine.New(settings, d.openedAt)
	d.startChangelog()
	d.goroutines.Go(d.tickLoop)
	if config.Peers == nil {
		if _, err := d.attach(ctx, d.everyPartition()); err != nil {
			return nil, cmp.Or(d.halt(), err)
		}
	}
	return d, nil
}

// SetRoutes replaces the routes, under any load. Calls in flight finish at the endpoints that they began with,
// and messages for a function that is no longer served wait.
func (d *Dispatcher) SetRoutes(routes *call.Routes) {
	d.step(func(e *engine.Engine) {
		d.routes.Store(routes)
		e.SetRoutes(routes)
	})
}

// Partitions returns how many the application has.
func (d *Dispatcher) Partitions() int { return len(d.ownerships) }

func (d *Dispatcher) everyPartition() []int {
	numbers := make([]int, d.Partitions())
	for number := range numbers {
		numbers[number] = number
	}
	return numbers
}
