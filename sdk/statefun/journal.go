package statefun

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/internal/stephook"
)

const (
	maxSteps    = 1000
	digestBytes = 16
)

// journal is how far an invocation has got through its recorded steps. Only its own goroutine uses it.
type journal struct {
	recorded []*pb.Step
	taken    int
	uses     map[string]uint64
}

// step returns a recorded outcome. If there is none it begins the step or makes an attempt, and stops the invocation.
func (v *invocation) step(ctx context.Context, call *stepCall) ([]byte, error) {
	if err := v.admitStep(call); err != nil {
		return nil, err
	}
	j := v.openJournal()
	use := j.uses[call.name]
	j.uses[call.name]++
	entry := j.next()
	begun := &pb.Step{
		Name: call.name, Arguments: call.digest, FailedBefore: entry.GetFailedBefore(), FirstAttemptAt: stephook.From(v.batch.ctx).Now().UnixMilli(),
	}
	switch {
	case entry == nil && j.taken >= maxSteps:
		v.halt(&stop{terminal: true, err: fmt.Errorf(
			"step %q is over the limit of %d steps in an invocation, and did not run: spread the work over several messages", call.name, maxSteps)})
	case entry != nil && entry.GetName() != call.name:
		v.halt(diverge(j.taken, nil, "step %d was %.100q and is now %.100q", j.taken+1, entry.GetName(), call.name))
	case entry == nil || outlined(entry):
		if err := checkArgs(call.args); err != nil {
			v.abort(fmt.Errorf("step %q: its args cannot be recorded: %w", call.name, err))
		}
		// The step is recorded before it runs. Otherwise a deploy could rename it while it runs, and nothing would tell.
		v.halt(j.record(begun, nil))
	case !bytes.Equal(entry.GetArguments(), call.digest):
		v.halt(diverge(j.taken, begun, "step %d, %.100q, has other args than before", j.taken+1, call.name))
	case entry.GetOutcome() != nil:
		j.taken++
		return outcomeOf(entry)
	case !v.batch.durable:
		v.halt(&stop{suspension: &pb.FromFunction_Suspension{Kept: uint32(len(j.recorded))}})
	}
	err := v.attempt(ctx, call, entry, idempotencyKey(v.batch.self, v.message.occurrence(), v.message.Value, call.name, use))
	v.halt(j.record(entry, err))
	return nil, nil
}

// outlined reports whether only a step's name is left, because its message has been a dead letter.
func outlined(entry *pb.Step) bool { return len(entry.GetArguments()) == 0 }

// record replaces the next entry. The later ones stay, unless they are the outline of a path that is no longer taken.
func (j *journal) record(entry *pb.Step, err error) *stop {
	later := j.recorded[min(j.taken+1, len(j.recorded)):]
	_, failed := entry.GetOutcome().(*pb.Step_TerminalError)
	if entry.GetOutcome() != nil && failed != entry.GetFailedBefore() && len(later) > 0 && outlined(later[0]) {
		later = nil
	}
	if entry.GetOutcome() != nil {
		entry.FailedBefore = false
	}
	return &stop{err: err, suspension: &pb.FromFunction_Suspension{Kept: uint32(j.taken), Steps: append([]*pb.Step{entry}, later...)}}
}

// diverge stops an invocation that differs from its journal after the kept steps.
func diverge(kept int, revised *pb.Step, format string, args ...any) *stop {
	difference := fmt.Sprintf(format, args...)
	return &stop{
		err:        errors.New("the replay differs from its journal: " + difference),
		suspension: &pb.FromFunction_Suspension{Kept: uint32(kept), Divergence: difference, Revised: revised},
	}
}

// leftOut returns nil unless a function that has come to an end has not asked for all of its journal.
func (v *invocation) leftOut() *stop {
	if len(v.batch.journal) == 0 || !v.batch.steps {
		return nil
	}
	j := v.openJournal()
	if entry := j.next(); entry != nil && !outlined(entry) {
		return diverge(j.taken, nil, "the function now returns before step %d, %.100q", j.taken+1, entry.GetName())
	}
	return nil
}

// admitStep stops an invocation that may not take the step. Where nothing can be stopped, it returns an error.
func (v *invocation) admitStep(call *stepCall) error {
	v.batch.mu.Lock()
	returned, stopped, nested := v.returned, v.stopped, v.inStep
	v.batch.mu.Unlock()
	switch {
	case returned:
		return fmt.Errorf("step %.100q did not run, because its invocation has returned: call Step before returning", call.name)
	case !onInvocationGoroutine():
		// Ending that goroutine could leave the function waiting for it for ever.
		err := fmt.Errorf("step %.100q was called on another goroutine than its function, and did not run: "+
			"start goroutines inside one step, or give each call an action of an agent", call.name)
		v.noteStop(&stop{err: err})
		return err
	case stopped != nil:
		v.halt(stopped)
	case !v.batch.steps:
		v.abort(fmt.Errorf("step %.100q did not run, because this runtime cannot record steps: use `statefun run`, or do without Step", call.name))
	case nested:
		v.abort(fmt.Errorf("step %.100q was called within another step: call one after the other", call.name))
	case call.invalid != nil:
		v.abort(call.invalid)
	}
	return nil
}

func (v *invocation) openJournal() *journal {
	if v.journal == nil {
		v.journal = &journal{uses: map[string]uint64{}}
		if v.batch.applied == 0 {
			v.journal.recorded = v.batch.journal
		}
	}
	return v.journal
}

// next returns the entry that the next step must match, or nil at the end of the journal.
func (j *journal) next() *pb.Step {
	if j.taken == len(j.recorded) {
		return nil
	}
	return j.recorded[j.taken]
}

// outcomeOf reads what attempt wrote. Only a step that gave up has both an outcome and failed attempts.
func outcomeOf(entry *pb.Step) ([]byte, error) {
	if _, failed := entry.GetOutcome().(*pb.Step_TerminalError); failed {
		return nil, Terminal(&recordedError{text: entry.GetTerminalError(), gaveUp: entry.GetFailedAttempts() > 0})
	}
	return entry.GetResult(), nil
}

type recordedError struct {
	text   string
	gaveUp bool
}

func (e *recordedError) Error() string        { return e.text }
func (e *recordedError) Is(target error) bool { return e.gaveUp && target == ErrStepGaveUp }

// attempt runs a step unless its limits are spent, and updates its entry. An error asks for another attempt.
func (v *invocation) attempt(ctx context.Context, call *stepCall, entry *pb.Step, key string) error {
	hook := stephook.From(v.batch.ctx)
	if entry.GetFailedAttempts() == 0 {
		entry.FirstAttemptAt = hook.Now().UnixMilli()
	}
	elapsed := func() time.Duration { return hook.Now().Sub(time.UnixMilli(entry.GetFirstAttemptAt())) }
	if call.limits.spent(entry.GetFailedAttempts(), elapsed()) {
		giveUp(entry, "it has no time or attempts left")
		return nil
	}
	ctx, cancel := call.limits.bound(ctx, elapsed())
	defer cancel()
	result, err := v.runStep(ctx, hook, stephook.Attempt{
		Address: v.batch.self.ToProtocol(), Name: call.name, Args: call.args, IdempotencyKey: key, Number: int(entry.GetFailedAttempts()) + 1,
		Run: func(ctx context.Context) (any, error) { return call.run(ctx, key) },
	})
	switch {
	case err == nil:
		entry.Outcome, entry.FailedAttempts = &pb.Step_Result{Result: v.recordable(call, result)}, 0
	case v.batch.ctx.Err() != nil:
		// A step that is cut short may blame itself, but another attempt could succeed.
		entry.FailedAttempts++
		return fmt.Errorf("the request ended during step %q: %w", call.name, err)
	case IsTerminal(err):
		entry.Outcome, entry.FailedAttempts = &pb.Step_TerminalError{TerminalError: errorText(err)}, 0
	default:
		if entry.FailedAttempts++; !call.limits.spent(entry.GetFailedAttempts(), elapsed()) {
			return fmt.Errorf("step %q, attempt %d: %w", call.name, entry.GetFailedAttempts(), err)
		}
		giveUp(entry, errorText(err))
	}
	return nil
}

func giveUp(entry *pb.Step, reason string) {
	entry.Outcome = &pb.Step_TerminalError{
		TerminalError: fmt.Sprintf("step %q gave up after attempt %d: %s", entry.GetName(), entry.GetFailedAttempts(), reason),
	}
}

func (v *invocation) runStep(ctx context.Context, hook stephook.Hook, attempt stephook.Attempt) (result any, err error) {
	v.setInStep(true)
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
		v.setInStep(false)
	}()
	return hook.Attempt(ctx, attempt)
}

func (v *invocation) setInStep(inStep bool) {
	v.batch.mu.Lock()
	defer v.batch.mu.Unlock()
	v.inStep = inStep
}

// recordable encodes a result, or makes the message a dead letter. A retry would repeat the step's effect
// without end, and an error would tell the function that there was none.
func (v *invocation) recordable(call *stepCall, result any) []byte {
	encoded, err := call.encodeResult(result)
	if len(encoded) > protocol.MaxMessageBytes {
		err = fmt.Errorf("its %d bytes are over the limit of 16 MiB", len(encoded))
	}
	if err != nil {
		v.halt(&stop{terminal: true, err: fmt.Errorf(
			"step %q ran, but its result cannot be recorded (%w): return plain data or a reference, then retry the dead letter", call.name, err)})
	}
	return encoded
}

// idempotencyKey must never change: a step that is retried across an upgrade needs the key that it had.
func idempotencyKey(self Address, occurrence []byte, message protocol.Value, name string, use uint64) string {
	address, hash := self.ToProtocol(), sha256.New()
	for _, part := range [][]byte{
		[]byte(address.Type.Namespace), []byte(address.Type.Name), []byte(address.ID),
		occurrence, []byte(message.Type), message.Data, []byte(name), binary.AppendUvarint(nil, use),
	} {
		_, _ = hash.Write(binary.AppendUvarint(nil, uint64(len(part)))) // A hash's Write cannot fail.
		_, _ = hash.Write(part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:digestBytes])
}
