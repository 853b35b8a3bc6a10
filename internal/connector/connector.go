// Package connector is what a connector to an outside system implements, and what it is given to work with. A
// connector is one or more of [Source], [Sink], [Router] and [Server]. It sees neither the dispatcher nor stored rows:
// the runner gives it queues, retries, hand-overs, holds, backpressure and tracing. docs/connectors.md says how to add one.
package connector

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/statefun-go/statefun/protocol"
)

// Connector is one ingress or egress of a module. Making one opens no connection. If it is an [io.Closer], it is
// closed once all its work has ended.
type Connector interface {
	// Describe returns its id, and its kind, such as kafka-egress.
	Describe() (id protocol.TypeName, kind string)
}

// Identity is embedded to implement [Connector].
type Identity struct {
	ID   protocol.TypeName
	Kind string
}

// Describe implements [Connector].
func (i Identity) Describe() (id protocol.TypeName, kind string) { return i.ID, i.Kind }

// Report is how a connector is doing on one worker.
type Report struct {
	ID   protocol.TypeName
	Kind string
	// Records counts those read or written since it started.
	Records int64
	// LagRecords and LagSeconds say how far an ingress is behind, in whichever its source can tell.
	LagRecords int64
	LagSeconds float64
	// Problem is why some of its work is not going on, or empty. It holds no secret.
	Problem string
}

// Router is an egress that names each record's queue itself, where a [Sink] leaves that to the runner.
type Router interface {
	Connector
	// Route checks a record, and says in which queue it waits and as what. An error makes it a dead letter.
	Route(sender protocol.Address, record protocol.Value) (queue QueueID, stored protocol.Value, err error)
}

// Server is a connector that clients reach over HTTP, on any worker.
type Server interface {
	Connector
	// Handler is cheap, and may be called for each request. trace may be nil.
	Handler(app App, trace RequestTrace) http.Handler
}

// RequestTrace begins the span of a request, and returns the traceparent for its messages.
type RequestTrace = func(r *http.Request, name string) (traceparent string, end func(error))

// QueueID names a durable queue, which also keeps notes. It is part of a connector's stored format.
type QueueID struct {
	Name string
	// Place decides its partition if Placed is set, and otherwise its name does. Queues with consecutive places
	// spread evenly over the workers.
	Place  uint64
	Placed bool
}

// Placed returns the id of a queue with a place.
func Placed(place uint64, name string) QueueID {
	return QueueID{Name: name, Place: place, Placed: true}
}

// Message is what [App.Send] takes.
type Message struct {
	Target protocol.Address
	Value  protocol.Value
	// Signal, unless it is empty, makes it a signal of that name.
	Signal string
	// IdempotencyKey, unless it is empty, lets its target take it only once.
	IdempotencyKey string
	// MinRetention keeps that key for at least so long, whatever the worker's retention is.
	MinRetention time.Duration
	Traceparent  string
}

// App is the whole application, as any worker reaches it.
type App interface {
	// Send returns once the messages are durable. If one is refused, none is accepted.
	Send(ctx context.Context, messages ...Message) error
	// IDs returns a page of the ids of a function type that have state, in order, with the cursor of the next page.
	// That is empty at the end.
	IDs(ctx context.Context, function protocol.TypeName, cursor string) (ids []string, next string, err error)
	// Note returns a queue's note, or nil.
	Note(ctx context.Context, queue QueueID, name string) ([]byte, error)
	// Enqueue adds a record to a queue. After an error it may be there all the same.
	Enqueue(ctx context.Context, queue QueueID, record protocol.Value) error
	// Take gives the first record of a queue to write, if it has one, and removes it unless write fails.
	Take(ctx context.Context, queue QueueID, write func(protocol.Value) error) (found bool, err error)
	// Settle returns once all that had been sent is in its mailbox or queue.
	Settle(ctx context.Context) error
}

// The kinds of refusal that [App] returns, and that a connector may give to a request of its own.
var (
	ErrInvalid     = errors.New("invalid request")
	ErrConflict    = errors.New("not possible")
	ErrUnavailable = errors.New("unavailable")
	// ErrUncertain is for a change that may have been made.
	ErrUncertain = fmt.Errorf("%w: it is not known whether the change was made", ErrUnavailable)
	// ErrKeyReused refuses a message whose idempotency key its target has had with another message.
	ErrKeyReused = errors.New("the idempotency key was used before")
)

// RoutineError is a failure that is expected now and then, such as throttling. It is retried like any other, and
// reported only from the fourth time in a row.
type RoutineError struct{ error }

// Routine returns a [RoutineError].
func Routine(err error) error { return RoutineError{err} }

func (e RoutineError) Unwrap() error { return e.error }

// TraceHeader is the record header that carries a traceparent, where records have headers.
const TraceHeader = "traceparent"

// Tracer makes the spans of one connector.
type Tracer interface {
	// Read makes the span of a record that was read. parent is what the record brought, and may be empty or malformed.
	Read(source, parent string) (traceparent string)
	// Write begins the span of a record that is being written. end is called once, with the outcome.
	Write(destination, parent string) (traceparent string, end func(error))
}

// Sleep reports whether it waited the whole time.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

// NotNil is for a client that takes nil for a missing value, and not for an empty one.
func NotNil(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}
