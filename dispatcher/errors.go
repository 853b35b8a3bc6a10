package dispatcher

import (
	"fmt"

	"github.com/statefun-go/statefun/dispatcher/partition"
)

// Why a request is refused. Nothing was accepted when one of these is returned.
var (
	ErrInvalid     = partition.ErrInvalid
	ErrTooLarge    = partition.ErrTooLarge
	ErrNoEndpoint  = partition.ErrNoEndpoint
	ErrNoReply     = partition.ErrNoReply
	ErrKeyReused   = partition.ErrKeyReused
	ErrBacklogFull = partition.ErrBacklogFull
	ErrUnavailable = partition.ErrUnavailable
	ErrNotFound    = partition.ErrNotFound
	ErrConflict    = partition.ErrConflict
	ErrStale       = partition.ErrStale
)

// ErrUncertain is the one [ErrUnavailable] after which an operator's change may have been made, in whole or in part.
var ErrUncertain = fmt.Errorf("%w: it is not known whether the change was made", ErrUnavailable)

// ErrSavepointFailed means that a savepoint must be taken again. The application goes on.
var ErrSavepointFailed = partition.ErrSavepointFailed

var errStorageSlow = fmt.Errorf("storage did not answer within %s", storageWait)

func unavailable(cause error) error { return fmt.Errorf("%w: %w. Retry later", ErrUnavailable, cause) }

type (
	// PendingError says that a call is durable, and that its answer did not come in time.
	PendingError = partition.PendingError
	// DeadLetterError says that a call's message became a dead letter.
	DeadLetterError = partition.DeadLetterError
	// StillPausedError says that a resume or a retry was made, and that pauses still keep the messages waiting.
	StillPausedError = partition.StillPausedError
)

// SubmissionError names the submission for which a whole bulk send was refused.
type SubmissionError struct {
	Index int
	Err   error
}

func (e *SubmissionError) Error() string { return e.Err.Error() }
func (e *SubmissionError) Unwrap() error { return e.Err }

// UncertainError lists the submissions that may or may not have been accepted. The others were not.
type UncertainError struct {
	Indexes []int
	Cause   error
}

func (e *UncertainError) Error() string {
	return fmt.Sprintf("it is not known whether everything was accepted (%v). A repeat is safe only under the same idempotency key", e.Cause)
}
