package state

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Registry is where workers that share a store find each other and take turns at its partitions. It only
// compares and sets: what to claim, and when, is decided by the caller. It is safe for concurrent use.
//
// The store and the log work only on partitions that are claimed. Each of their operations checks the
// claim's epoch, that its lease has not ended, and that nothing confirmed has been forgotten.
type Registry interface {
	// Beat renews this worker's membership and the leases of its claims, and returns what it then sees.
	// It makes one attempt, bounded by ctx.
	//
	// reports has one for each partition, made before the beat. A tip that is not part of the log puts the
	// partition in doubt, and the final reports are kept for as long as it is.
	Beat(ctx context.Context, self Member, lease time.Duration, reports []Report) (View, error)
	// Claim takes partitions of one server, each under a new epoch. It returns [ErrClaimRefused] if one is no longer as
	// seen, or if a claim to serve finds it in doubt. After an error the worker holds none of them.
	Claim(ctx context.Context, claims ...Claim) error
	// Amend changes successions, and reports for each whether its partition was still as seen. It makes one attempt.
	Amend(ctx context.Context, amendments []Amendment) []bool
	// MakeSafe asks the registry to hurry [Lease.Safe] and [Lease.SafeIndex] along. It does not wait.
	MakeSafe(partition int)
	// Flush is the log's Append, and also checks the claims on some partitions that have no record.
	Flush(ctx context.Context, records []Record, unchanged []int) error
	// Atomic reports whether a flush lands whole or not at all. It then loses all of its partitions or none,
	// and every partition has the same [Condition.Server].
	Atomic() bool
	// Release ends a claim here at once, and its lease in the registry if that still stands. The worker
	// stays the partition's last owner.
	Release(ctx context.Context, partition int) error
	// Condition does no I/O, and is cheap.
	Condition(partition int) Condition
	// Leave ends the worker's membership.
	Leave(ctx context.Context, self Member) error
}

var (
	// ErrClaimRefused means that the partition has changed since it was seen, or that no replica
	// confirmed the claim in time. The worker does not hold it.
	ErrClaimRefused = errors.New("the claim was refused")
	// ErrSuperseded means that a worker with the same id or address has joined since this one did.
	ErrSuperseded = errors.New("a newer worker has the same data directory or advertised address")
	// ErrStoreGone means that another store has taken this one's place. It and [ErrSuperseded]
	// are the only errors of a beat that do not pass.
	ErrStoreGone = errors.New("the store is gone")
	// ErrStoreDown is a beat's error where the server was reached and is not serving, so nobody else can use it either.
	ErrStoreDown = errors.New("the store is down")
)

// Member is one worker. Joining replaces any member with the same id or address.
type Member struct {
	// ID belongs to the data directory, so it survives a restart just when the worker's [Copy] does.
	ID string `json:"id"`
	// Address is where other workers reach it.
	Address string `json:"address"`
	// Leaving says that it is handing its partitions over.
	Leaving bool `json:"-"`
}

// View is the application as one beat saw it.
type View struct {
	// Members are the workers whose membership has not run out, in order of ID.
	Members []Member
	// Secret authenticates requests between workers. It is made with the store.
	Secret string
	// Leases has one entry for each partition.
	Leases []Lease
}

// Complete reports whether every partition's server has answered.
func (v View) Complete() bool {
	return !slices.ContainsFunc(v.Leases, func(lease Lease) bool { return lease.Unknown })
}

// Lease is what the registry knows of one partition.
type Lease struct {
	// Unknown says that the partition's server did not answer. Nothing else is then set.
	Unknown bool
	// Epoch names the last claim, and Owner the worker that made it. Both are empty before the first.
	Epoch string
	Owner Member
	// Held says that the last claim has neither run out nor been released.
	Held bool
	// Renewed says that the last claim is this worker's, and that this beat has extended it.
	Renewed bool
	// Lost is why this beat found a claim of this worker's gone.
	Lost error
	// Idle is how long ago a claim was last made or renewed.
	Idle time.Duration
	// At is the end of the partition's log. If a key is missing, it is where the log can be built up from.
	At Position
	// Now is the registry's clock, in Unix milliseconds.
	Now        uint64
	Succession Succession
	// Safe is the newest succession that a restart or failover cannot undo, as far as the registry can see to
	// that. SafeIndex is how far the log is known to be safe from them, so that copies can be trimmed.
	Safe      Succession
	SafeIndex uint64
	// EndIsSafe says that the log has stood at At since a moment which is as safe as Safe is.
	EndIsSafe bool
	// Doubt is nil unless the log may lack acknowledged records. Nobody can then claim the partition to serve it.
	Doubt *Doubt
}

// Doubt is what is known of a partition that may have gone backwards. It ends with an [Amendment], or when the
// owner's claim turns out to have lasted through it.
type Doubt struct {
	// Since is when a worker first noticed, and tells one doubt from the next.
	Since time.Time
	// Quiet is how long ago that was, or the last healing if that is later.
	Quiet time.Duration
	// Unbounded says that the registry came back from a snapshot, without the partition, or as a replica that had been
	// down, and so may have lost even what was safe. After a restart from a log of its own, it has not.
	Unbounded bool
	// FailedOver says that a running replica took over. It has all that was safe, unless its master had given up on it.
	FailedOver bool
	// Missing is "rows", "keys" or "log" if that key of the partition has vanished.
	Missing string
	// Unplaced says that the rows are there, but nothing tells how far they have come. Accepting the loss keeps them,
	// and begins a new log.
	Unplaced bool
	// Wanted is the highest index that is known to have been reached.
	Wanted uint64
	// Conflict is the address of a worker that has other records than the log under the same index, or empty.
	Conflict string
	// Reports are the final ones that workers have made since the doubt began, in order of worker id.
	Reports []Report
}

// Revise returns a succession with the version that it needs to take the place of the lease's.
func (l Lease) Revise(next Succession) Succession {
	// The clock keeps a version that the registry has forgotten from being given out again.
	next.Version = max(next.Version+1, l.Succession.Version+1, l.Now)
	return next
}

// Amendment replaces a partition's succession.
type Amendment struct {
	Partition int
	Kind      AmendmentKind
	Seen      Lease
	Next      Succession
}

// AmendmentKind says what else an [Amendment] does. All but Nominate end the lease, and need the log to be as seen.
type AmendmentKind string

const (
	// Nominate changes the heir.
	Nominate AmendmentKind = "nominate"
	// Relinquish is the owner's last word on the partition.
	Relinquish AmendmentKind = "relinquish"
	// Resolve ends a doubt, since nothing is missing.
	Resolve AmendmentKind = "resolve"
	// AcceptLoss ends a doubt, and makes what is left of the partition the whole of it.
	AcceptLoss AmendmentKind = "accept"
)

// Claim is a request for a partition.
type Claim struct {
	Partition int
	Self      Member
	Lease     time.Duration
	// Seen is the partition as the last beat saw it. If it was held then, the claim overrides that lease.
	Seen Lease
	// Heal claims it only to append records that the log has lost. Any other claim makes the worker the
	// owner in the partition's succession.
	Heal bool
}

// Succession returns what a claim to serve makes of the partition's succession.
func (c Claim) Succession() Succession {
	last := c.Seen.Succession
	next := Succession{Owner: Member{ID: c.Self.ID, Address: c.Self.Address}, Index: last.Index, Loss: last.Loss}
	// An owner that has not released the partition cannot say how much of the log it acknowledged. And an end that is safe
	// may be part of a flush that others have built on.
	if last.Owner.ID != c.Self.ID && (!last.Released || c.Seen.EndIsSafe) {
		next.Index = c.Seen.At.Index
	}
	return c.Seen.Revise(next)
}
