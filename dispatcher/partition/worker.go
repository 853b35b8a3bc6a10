package partition

import (
	"time"

	"github.com/statefun-go/statefun/dispatcher/admit"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/protocol"
)

// Worker is what all of a worker's partitions share. Their driver sets the inputs before an event, and takes the
// [Output] after it.
type Worker struct {
	Now time.Time
	// Uptime is on a monotonic clock. Only its differences mean anything.
	Uptime time.Duration
	// Routes may change between events, and [Partition.Rerouted] is then called.
	Routes    *routes.Table
	Account   *admit.Account
	Functions Functions
	// Neighbours has, by number, the partitions that take requests.
	Neighbours []*Partition
	// History and Streams each have a share of the store, and the progress of steps one of the memory.
	History, Streams                       Allowance
	MaxProgressBytes, progressBytes, feeds int64

	Output
}

// Functions tells what the worker knows of function types. It changes nothing.
type Functions interface {
	Declared(protocol.TypeName) call.Declarations
	// EndpointError says why a function type is not being reached, or is empty.
	EndpointError(protocol.TypeName) string
	// WaitingFor says what keeps a function type's calls in a partition from starting, as [MailboxInfo.WaitingFor] does.
	WaitingFor(partition int, function protocol.TypeName) string
}

// Output is the work that partitions have for their driver.
type Output struct {
	// Jobs are calls that can be made.
	Jobs []ReadyJob
	// Runs are the mailboxes of agents, each owed a [Mailbox.Admit] or a [Mailbox.Withdraw]. RunsLeft are those that were
	// admitted, and give their slots back.
	Runs, RunsLeft []*Mailbox
	// RunsEnded has the agent of each run that has.
	RunsEnded []protocol.TypeName
	// Events each want a [Mailbox.Deliver].
	Events []*Mailbox
	// Outboxes each want a [Partition.Offer].
	Outboxes []Outbox
	// SentLive says that a live message has gone into an outbox.
	SentLive bool
	Notices  []Notice
	// TickAt is the Unix millisecond at which [Partition.Tick] is next needed.
	TickAt int64
}

// ReadyJob is a job, and whether it is live: its address was idle until a lone message came, which somebody may be waiting on.
type ReadyJob struct {
	Job  Job
	Live bool
}

// liveShare is how many live messages one may still lead to, and zero if it is not live. A message from outside has the
// whole, and each reply divides its share among what it sends. So a fan-out soon counts as bulk, however small each step is.
type liveShare int32

const wholeLiveShare liveShare = 64

// Outbox names the messages from one partition to another.
type Outbox struct {
	Source *Partition
	Target int
}

// Flushing is shared by the partitions that are written together. They set its flags, and their shard clears them.
type Flushing struct {
	// Awaited says that the next flush should come at once. Otherwise it is put off a little: rows that change again
	// meanwhile are written once, and messages consumed meanwhile not at all.
	Awaited bool
	// Behind reports whether storage is too far behind for long work. Stalled says that some now waits for
	// [Partition.ResumeOne].
	Behind  func() bool
	Stalled bool
}

// Number returns which of the application's partitions it is.
func (p *Partition) Number() int { return p.id }

// Hurry asks for the next flush to come at once.
func (p *Partition) Hurry() { p.Flushing.Awaited = true }

// AfterDurable runs release once every change made so far is durable, and the partition is known to be still this worker's.
func (p *Partition) AfterDurable(release func()) {
	p.Hurry()
	p.whenDurable(release)
}

// whenDurable is AfterDurable for what can wait until a flush is due.
func (p *Partition) whenDurable(release func()) {
	p.Releases = append(p.Releases, release)
	p.cache.Reserve(1)
}

func (w *Worker) wakeAt(millis int64) { w.TickAt = min(w.TickAt, millis) }

func (w *Worker) notify(notice Notice) { w.Notices = append(w.Notices, notice) }

func (w *Worker) ready(job Job, live bool) { w.Jobs = append(w.Jobs, ReadyJob{job, live}) }
