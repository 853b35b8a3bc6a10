package simulation

import (
	"fmt"
	"strconv"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol/pb"
)

func (w *world) takeSteps(batch *pb.ToFunction_InvocationBatchRequest, index, steps int) *pb.FromFunction_Suspension {
	return w.takeStepsWith(batch, index, steps, "")
}

// takeStepsWith does as the Go SDK does, and returns nil once an invocation has the outcomes of a number of steps.
// While there are faults, some calls reach a version of the function that has other steps. Each run of a step has
// its own result, which starts with its args. One that a durable request has shown must never change.
func (w *world) takeStepsWith(batch *pb.ToFunction_InvocationBatchRequest, index, steps int, args string) *pb.FromFunction_Suspension {
	var journal []*pb.Step
	if index == 0 {
		journal = batch.GetSteps()
	}
	invocation := fmt.Sprintf("%q %x", rows.PlainAddress(batch.GetTarget()), batch.GetInvocations()[index].GetOccurrence())
	w.checkJournal(invocation, journal, batch.GetDurable())
	if len(journal) > 0 && w.faulty && w.oneIn(20) {
		w.tally["divergences"]++
		return &pb.FromFunction_Suspension{Kept: uint32(w.random.IntN(len(journal))), Divergence: "another version"}
	}
	for i := range steps {
		step := &pb.Step{Name: invocation + " " + strconv.Itoa(i), Arguments: []byte(args)}
		suspension := &pb.FromFunction_Suspension{Index: uint32(index), Kept: uint32(i)}
		switch {
		case i == len(journal):
			suspension.Steps = []*pb.Step{step}
		case string(journal[i].GetArguments()) != args:
			w.tally["revised steps"]++
			suspension.Divergence, suspension.Revised = "other args", step
		case journal[i].GetOutcome() != nil:
			continue
		case batch.GetDurable():
			w.tally["steps"]++
			step.Outcome = &pb.Step_Result{Result: []byte(args + "#" + strconv.FormatUint(w.random.Uint64(), 36))}
			suspension.Steps = append([]*pb.Step{step}, journal[i+1:]...)
		}
		return suspension
	}
	return nil
}

func (w *world) checkJournal(invocation string, journal []*pb.Step, durable bool) {
	for i, step := range journal {
		name := invocation + " " + strconv.Itoa(i)
		if step.GetName() != name {
			w.failf("step %s has the record of %s", name, step.GetName())
		}
		if !durable || step.GetOutcome() == nil {
			continue
		}
		key := name + string(step.GetArguments())
		if earlier, shown := w.stepResults[key]; shown && earlier != string(step.GetResult()) {
			w.failf("step %s was run again", key)
		}
		w.stepResults[key] = string(step.GetResult())
	}
}
