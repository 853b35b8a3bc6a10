package agent

import (
	"slices"

	"github.com/statefun-go/statefun/dispatcher/journal"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

// A cancelled run goes on only for the tasks that have steps or waits to make up for. Once those have had their turn it ends,
// as a dead letter if any task is left.

// Cancel keeps the run going for a task whose journal has been told.
func (t *Task) Cancel(reason string) {
	row := t.run.row
	row.Cancelled, row.EndsAfter = reason, max(row.GetEndsAfter(), t.number+1)
	if failure := t.row.GetFailure(); failure != nil {
		failure.RetryAt = 0
	}
}

// abandoned reports whether the task's run is cancelled, and has no more use for it.
func (t *Task) abandoned() bool {
	return t.run.row.GetCancelled() != "" &&
		(t.row.GetJournal().GetCancellation() == rows.Journal_NONE || t.row.GetStatus() == rows.Task_GIVEN_UP)
}

// putOff ends a cancelled run at its first task, unless a later one is compensating. This one then moves to the end, where the
// run's dead letter keeps it.
func (t *Task) putOff(r *state.Reads) {
	run := t.run
	if t.number+1 >= run.row.GetEndsAfter() {
		run.Mailbox.End(r, run.row.GetCancelled())
		return
	}
	event, kept := run.Steps.WithProgress(r, t.Event(r), t.row.GetJournal())
	w, ok := r.Writer()
	switch {
	case !ok:
	case !kept:
		run.Mailbox.End(r, run.row.GetCancelled())
	default:
		run.Add(w, t.afresh(event), event)
		t.void = true
		t.retire(w, rows.Task_PUT_OFF, nil)
	}
}

// Stepping reports whether the call of some task may be running a step. It may be called on nil.
func (run *Run) Stepping() bool {
	return run != nil && slices.ContainsFunc(run.window, (*Task).stepping)
}

func (t *Task) stepping() bool { return t.calling && t.row.GetJournal().GetUnderWay() != 0 }

// Interrupt ends the calls that are running a step of a cancelled task. It may be called on nil.
func (run *Run) Interrupt() {
	if run == nil {
		return
	}
	for _, t := range slices.Clone(run.window) {
		if !t.stepping() || !journal.Cancelling(t.row.GetJournal()) {
			continue
		}
		if t.void = true; t.Abort() {
			t.endCall(nil)
		}
	}
}
