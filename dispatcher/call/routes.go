// Package call is one exchange with a function: where it goes, the request's bytes, the checked reply and
// the ways it can fail. It does no I/O. Like all of dispatcher, it is the worker's own part and no API.
package call

import (
	"context"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Caller posts an encoded ToFunction and returns the encoded FromFunction, which the caller then owns.
type Caller interface {
	Call(ctx context.Context, function protocol.TypeName, request []byte) ([]byte, error)
}

// AnyName as a function's name stands for every function of the namespace.
const AnyName = "*"

// DefaultMaxBacklog is that of an [Endpoint] or an [Agent].
const DefaultMaxBacklog = 1_000_000

// Endpoint is how, and how hard, a group of functions is called.
type Endpoint struct {
	Caller Caller
	// Bundler, if set, carries several batches in an exchange to the functions that announce bundles.
	Bundler Bundler
	// MaxBatch caps the messages in one call. Zero leaves only the cap in bytes.
	MaxBatch int
	// MaxConcurrency caps the calls in flight.
	MaxConcurrency int
	// RateLimit caps the calls a second. Zero means no cap.
	RateLimit float64
	// MaxBacklog is how many messages may wait for one function type before ingress is refused. An
	// address gets a tenth of it.
	MaxBacklog int64
	// MaxAttempts is how often a message may fail before it becomes a dead letter. Zero means never.
	MaxAttempts int
	// InitialBackoff doubles with each failure, up to MaxBackoff.
	InitialBackoff, MaxBackoff time.Duration
}

// NewEndpoint returns an endpoint with the default limits.
func NewEndpoint(caller Caller) *Endpoint {
	return &Endpoint{
		Caller:         caller,
		MaxBatch:       1000,
		MaxConcurrency: 1024,
		MaxBacklog:     DefaultMaxBacklog,
		InitialBackoff: 10 * time.Millisecond,
		MaxBackoff:     30 * time.Second,
	}
}

// Egress checks a record and says in which durable queue it waits for its sink, and as what. A rejected
// record becomes a dead letter. It is called concurrently, and must not change the record's bytes.
type Egress func(sender protocol.Address, record protocol.Value) (queue protocol.Address, stored protocol.Value, err error)

// Agent is a function type whose work is done by actions.
type Agent struct {
	// Serial runs one task at a time.
	Serial bool
	// MaxInFlight caps the runs in progress on one worker.
	MaxInFlight int
	// MaxTasks caps the tasks of one run, which ends a cycle of events.
	MaxTasks int64
	// MaxBacklog is that of [Endpoint].
	MaxBacklog int64
	// RunState names the values that are cleared when a run ends.
	RunState []string
	Actions  []Action
}

// NewAgent returns an agent with the default limits.
func NewAgent(actions ...Action) *Agent {
	return &Agent{MaxInFlight: 100, MaxTasks: 100_000, MaxBacklog: DefaultMaxBacklog, Actions: actions}
}

// Action is a function that is called with an agent's events.
type Action struct {
	Function protocol.TypeName
	// ListensTo holds typenames.
	ListensTo []string
	// Serial starts its tasks only when every earlier task has committed.
	Serial bool
}

// Routes is everything that a message can be sent to. It does not change once in use.
type Routes struct {
	// Endpoints is keyed by function type, or by a namespace with [AnyName].
	Endpoints map[protocol.TypeName]*Endpoint
	Egresses  map[protocol.TypeName]Egress
	// Agents outranks Endpoints.
	Agents map[protocol.TypeName]*Agent
}

// Serves reports whether a function type can be sent to.
func (r *Routes) Serves(function protocol.TypeName) bool { return r.MaxBacklog(function) > 0 }

// MaxBacklog returns a function type's [Endpoint.MaxBacklog], or zero if nothing serves it.
func (r *Routes) MaxBacklog(function protocol.TypeName) int64 {
	if agent := r.Agents[function]; agent != nil {
		return agent.MaxBacklog
	}
	if endpoint := r.Endpoint(function); endpoint != nil {
		return endpoint.MaxBacklog
	}
	return 0
}

// RouteStored is [Routes.RouteRecord] for a record that was stored as it was sent. Its new occurrence derives
// from the old one.
func (r *Routes) RouteStored(id protocol.TypeName, message rows.Message) (Send, error) {
	caller, record := message.Read()
	parts := message.Split()
	sender := rows.Sender{Caller: caller, Origin: rows.OriginOf(parts.Occurrence), Traceparent: string(parts.Traceparent)}
	return r.RouteRecord(&sender, id, record)
}

// Endpoint returns the endpoint that serves a function type, or nil.
func (r *Routes) Endpoint(function protocol.TypeName) *Endpoint {
	if function.Reserved() {
		return nil
	}
	if exact := r.Endpoints[function]; exact != nil {
		return exact
	}
	return r.Endpoints[protocol.TypeName{Namespace: function.Namespace, Name: AnyName}]
}
