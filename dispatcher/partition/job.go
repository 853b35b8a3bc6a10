package partition

import (
	"errors"

	"github.com/statefun-go/statefun/dispatcher/agent"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Job is a call that waits to be made: a mailbox's next batch, a task of an agent's run, a parallel step or a query.
// The driver owes it a Prepare and then one of Commit, Fail and Postpone, or at any point a Withdraw.
type Job interface {
	// Address is whom to call, and Number the partition that the job belongs to.
	Address() protocol.Address
	Number() int
	Rank() Rank
	// Failure is nil unless its last call failed, and must not be changed. Resending reports whether that call only discovered state.
	Failure() *rows.Failure
	Resending() bool
	// Void reports whether a repair has gone ahead of its call, whose result then does not count.
	Void() bool

	// Hold takes the job back while the partition is halted, and reports whether it did.
	Hold() bool
	// Withdraw takes the job back untouched. It comes again if it can still be done.
	Withdraw()
	// Prepare builds the request. Its messages stay stored until they are committed, so a crash loses none.
	Prepare(Plan)
	// Resend makes the next Prepare build the same request, after a call that only discovered state.
	Resend()
	// Commit takes a reply in one step, so that one record holds all of it.
	Commit(*call.Reply, *routes.Endpoint)
	// Fail ends a call whose messages are to blame.
	Fail(reason string, endpoint *routes.Endpoint)
	// Postpone ends a call whose endpoint is to blame. It counts against no message.
	Postpone(cause *call.Error, endpoint *routes.Endpoint)
}

// Rank is zero for a job that just takes its turn.
type Rank = agent.Rank

// Why a [Job.Prepare] builds no request.
var (
	// ErrNoRoom says that its reservation was refused. The driver must prepare again later.
	ErrNoRoom = errors.New("the calls in flight have used their memory")
	// ErrWithdrawn says that the job has taken itself back, and is owed nothing more.
	ErrWithdrawn = errors.New("the job is no longer to be done")
)

// Plan is the driver's part of a request.
type Plan struct {
	// Declared is the state to list. With none, the function says what it declares.
	Declared call.Declarations
	// MaxBatch is [routes.Endpoint.MaxBatch].
	MaxBatch int
	Turn     Turn
}

// Turn is the driver's side of a [Job.Prepare].
type Turn interface {
	// Reserve asks for the call's memory, before anything large is loaded. Each time replaces the last.
	Reserve(bytes int64) bool
	// Prepared is called once. The error is [ErrNoRoom], [ErrWithdrawn] or a [call.TypeMismatchError].
	Prepared(*call.Request, error)
	// Abort ends a call that may run a step, or has not been made, unless its job has been given its result already. It
	// reports whether it did, and the job is then owed nothing more.
	Abort() bool
}
