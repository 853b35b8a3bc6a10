package call

import (
	"errors"
	"fmt"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

// The limits of one invocation's journal. Every replay carries all of it.
const (
	maxSteps        = 1000
	maxJournalBytes = protocol.MaxMessageBytes
)

// Suspension is a change to an invocation's journal.
type Suspension struct {
	// Identity is that of the invocation.
	Identity []byte
	// Kept counts the leading steps that stay, and Steps follow them.
	Kept  int
	Steps [][]byte
	// UnderWay says that the first of Steps has no outcome.
	UnderWay bool
	// Bytes is the size of the journal that results.
	Bytes int

	// Divergence, if not empty, says how the invocation differs from the step after the kept ones. The journal
	// then stays as it is, and the reply has a failure.
	Divergence string
	// Revision is set with a divergence in arguments alone. It begins that step again and keeps the later ones.
	Revision *Suspension
}

func (r *replyReader) readSuspension(wire *pb.FromFunction_Suspension) error {
	request, index, kept := r.request, int(wire.GetIndex()), int(wire.GetKept())
	var journal [][]byte
	if index == 0 {
		journal = request.Steps
	}
	differs := wire.GetDivergence() != "" && len(wire.GetSteps()) == 0
	switch {
	case index >= len(request.Messages) || (r.Failure != nil && index != r.Applied) || kept > len(journal) || (differs && kept == len(journal)):
		return fmt.Errorf("the reply suspends invocation %d after step %d, which the batch does not have: fix the function's SDK", index, kept)
	case differs:
		r.Applied = index
		r.readDivergence(wire)
		return nil
	case len(wire.GetSteps()) == 0 && request.Durable && r.Failure == nil:
		return errors.New("the reply suspends an invocation without taking a step: fix the function's SDK")
	}
	s := request.suspension(index, journal[:kept], wire.GetSteps(), nil)
	if r.Applied = index; kept+len(s.Steps) > maxSteps || s.Bytes > maxJournalBytes {
		r.Failure = &pb.FromFunction_InvocationFailure{Terminal: true, Message: fmt.Sprintf(
			"the invocation's journal has %d steps and %d bytes, over the limit of %d steps or 16 MiB: "+
				"spread the work over several messages, or return references from steps", kept+len(s.Steps), s.Bytes, maxSteps)}
		return nil
	}
	if r.Suspension = s; wire.GetDivergence() != "" && r.Failure == nil {
		// The step has run, and would at every retry unless it is recorded. The failure makes a loop of such steps back off.
		r.Failure = &pb.FromFunction_InvocationFailure{Message: fmt.Sprintf(
			"the function ran a step although its replay differs from its journal (%.500s): build it with the current SDK, which stops first",
			wire.GetDivergence())}
	}
	return nil
}

// suspension puts some steps between those that stay before and after them.
func (r *Request) suspension(index int, before [][]byte, steps []*pb.Step, after [][]byte) *Suspension {
	s := &Suspension{Kept: len(before), UnderWay: len(steps) > 0 && steps[0].GetOutcome() == nil}
	for _, step := range steps {
		s.Steps = append(s.Steps, rows.Encode(step))
	}
	s.Steps = append(s.Steps, after...)
	for _, part := range [][][]byte{before, s.Steps} {
		for _, step := range part {
			s.Bytes += len(step)
		}
	}
	if r.Task != nil {
		s.Identity = r.Task.Identity
	} else {
		s.Identity = r.Messages[index].Identity()
	}
	return s
}

func (r *replyReader) readDivergence(wire *pb.FromFunction_Suspension) {
	journal, kept := r.request.Steps, int(wire.GetKept())
	r.Suspension = &Suspension{Kept: kept, Divergence: wire.GetDivergence()}
	if revised := wire.GetRevised(); revised != nil {
		r.Suspension.Revision = r.request.suspension(0, journal[:kept], []*pb.Step{revised}, journal[kept+1:])
	}
	remedy := "After a deploy, roll it back and the message goes on by itself. Keep times and random values out of a step's name and args"
	if r.request.Task != nil {
		remedy += ", and declare the action with parallel: false if its steps depend on state that other tasks change"
	}
	r.Failure = &pb.FromFunction_InvocationFailure{Message: DivergenceReason(r.request.caller(), wire.GetDivergence(), remedy)}
}

// DivergenceReason says why an address waits after a replay that differs, and what can be done.
func DivergenceReason(address protocol.Address, difference, remedy string) string {
	return fmt.Sprintf("the replay differs from its journal: %.500s. %s. To drop the journal from that step on, which may repeat the "+
		"effects of those steps, use `statefun rerun %.300s`", difference, remedy, address.Path())
}

// AddAttempts returns a stored step with more failed attempts.
func AddAttempts(stored []byte, attempts uint32) []byte {
	step := rows.Decode(stored, &pb.Step{})
	step.FailedAttempts += attempts
	return rows.Encode(step)
}

// Outline returns what a dead letter keeps of a journal: enough that its retry takes the same steps, and so uses
// the same idempotency keys.
func Outline(journal [][]byte) (outline [][]byte) {
	for _, stored := range journal {
		step := rows.Decode(stored, &pb.Step{})
		_, failed := step.GetOutcome().(*pb.Step_TerminalError)
		outline = append(outline, rows.Encode(&pb.Step{Name: step.GetName(), FailedBefore: failed || step.GetFailedBefore()}))
	}
	return outline
}
