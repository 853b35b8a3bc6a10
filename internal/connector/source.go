package connector

import (
	"context"
	"time"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

// Source is a connector whose work comes in splits.
type Source interface {
	Connector
	// Splits is called once on each worker, which must all return the same.
	Splits() []Split
}

// Split is work that one worker does at a time, such as reading a Kafka partition. It follows its queue's
// partition from worker to worker.
type Split struct {
	// Name is for people, and unique within the connector.
	Name  string
	Queue QueueID
	// Note names the queue's note that has its position.
	Note string
	// Run works until ctx ends. After an error it is run again, with backoff, and must start from what is stored. If
	// it returns nil, it is finished until the queue next changes owner.
	Run func(ctx context.Context, queue Queue) error
	// Children, if set, lists further splits from the stored position. Every worker calls it when that has changed.
	Children func(position []byte) ([]Split, error)
	// Version restarts a child whose queue is the same as before, if it differs.
	Version string
}

// Background is a [Source] with work that every worker does beside its splits.
type Background interface {
	// RunBackground returns soon after ctx ends, which is once the splits have ended.
	RunBackground(ctx context.Context, status Status)
}

// Status is where a part of a connector tells how it is doing.
type Status interface {
	// BackOff reports a failure, and waits before the next attempt. It returns false if the work is over.
	BackOff(ctx context.Context, cause error) bool
	// Recover ends the part's problem, if it has one.
	Recover()
	// Watch reports a problem if stop is slow to be called. It is for a client that retries in silence.
	Watch() (stop func())
	// Lag says how far the part is behind.
	Lag(records int64, behind time.Duration)
	// Count adds records that were read or written.
	Count(records int)
	// Log tells an operator of an event, which is a fixed text. A cause makes it a warning.
	Log(event string, cause error)
}

// Queue is a split's handle on its queue, while this worker owns that. All that it returns is durable.
type Queue interface {
	Status
	// App reaches what other splits have stored.
	App() App
	// Note returns one of the queue's notes, or nil.
	Note(ctx context.Context, name string) ([]byte, error)
	// Peek waits for records, and returns the leading ones: at most maxCount, and none past the one that reaches maxBytes.
	Peek(ctx context.Context, maxCount, maxBytes int) ([]Queued, error)
	// PeekAfter is Peek for the records that follow so many. It waits only while the queue is empty, and may return none.
	PeekAfter(ctx context.Context, after, maxCount, maxBytes int) ([]Queued, error)
	// Commit stores an update, if this worker still owns the queue. It first waits for room in the targets of its
	// records. Like Healthy, it ends the split's hold.
	Commit(ctx context.Context, update Update) error
	// Settle waits until all that the split has sent is in its mailbox, so that no other split can overtake it.
	Settle(ctx context.Context) error
	// Ask returns the name of the choice that an operator has made about a doubt, which holds until the next commit.
	// With none it raises a hold, and returns an error for Run to return.
	Ask(ctx context.Context, doubt Doubt) (choice string, err error)
	// Healthy says that the split has no problem and no doubt.
	Healthy(ctx context.Context) error
	// Rest waits for a while, or until a child calls WakeParent. It is for a split that keeps no records in its queue.
	Rest(ctx context.Context, duration time.Duration) error
	WakeParent(ctx context.Context)
	// Draining reports whether a savepoint waits for the queue to empty, so that no batch should wait to grow.
	Draining() bool
	// TraceWrite is [Tracer.Write]. It does nothing if tracing is off or parent is empty.
	TraceWrite(destination, parent string) (traceparent string, end func(error))
}

// Queued is a record in a queue. Its bytes must not be changed.
type Queued struct {
	// Sender is zero if a connector put it there.
	Sender      protocol.Address
	Value       protocol.Value
	Traceparent string
}

// Update is what a split changes at once: all of it is stored, or none.
type Update struct {
	// Notes are set by name.
	Notes map[string][]byte
	// Records go to their functions, in order.
	Records []Record
	// Forwards go to other queues of the connector, in order.
	Forwards []Forward
	// Consume is how many leading records leave the queue. The first of them become dead letters, one for each of
	// the reasons in Refusals.
	Consume  int
	Refusals []string
}

// Forward is a record for another queue.
type Forward struct {
	Queue QueueID
	Value protocol.Value
}

// Record is what a source has read.
type Record struct {
	// ID is that of the functions that get it.
	ID      string
	Targets []Target
	Value   *pb.TypedValue
	// Source names the record's place for good and for people, such as a topic, partition and offset.
	Source string
	// Defect, if not empty, makes a dead letter of it for that reason, which no retry can cure.
	Defect string
	// Traceparent is what it brought, and may be empty or malformed.
	Traceparent string
}

// Target is a function that gets a source's records.
type Target struct {
	Function protocol.TypeName
	// Incarnation tells apart messages to one address whose Source is the same: those of a recreated topic, of
	// another ingress, or for a function that is listed twice. A message's occurrence derives from the two.
	Incarnation string
}

// Doubt is why going on could lose, repeat or mix up data.
type Doubt struct {
	// Cause stays the same for as long as the doubt is the same one.
	Cause string
	// Reason is for people, in whole sentences.
	Reason  string
	Choices []Choice
}

// Choice is one way to go on, and what comes of it, in whole sentences.
type Choice struct{ Name, Effect string }

// The choices that sources share.
const (
	Earliest = "earliest"
	Latest   = "latest"
)
