package agent

import (
	"iter"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/journal"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/state"
)

// Task reads the task with a number, if it may be under way.
func (run *Run) Task(r *state.Reads, number int64) *Task {
	run.LoadWindow(r)
	if at := number - run.row.GetCommitted(); at >= 0 && at < int64(len(run.window)) {
		return run.window[at]
	}
	return nil
}

// Journaled reads the tasks that have a journal.
func (run *Run) Journaled(r *state.Reads) iter.Seq[*Task] {
	run.LoadWindow(r)
	return func(yield func(*Task) bool) {
		for _, t := range run.window {
			if t.row.GetJournal() != nil && !yield(t) {
				return
			}
		}
	}
}

// Settle readies the task for its next call, and reports whether it must go on waiting instead.
func (t *Task) Settle(r *state.Reads) (blocked bool) {
	steps := t.run.Steps
	if event := t.Event(r); t.row.GetJournal() == nil && event.HasCommitted() {
		w, _ := r.Writer()
		_, progress := event.CutProgress()
		t.row.Journal = steps.Restore(w, t.row.GetIdentity(), t.number+1, progress)
		t.Save(w)
	}
	if journal.Unsettled(t.row.GetJournal()) {
		steps.Settle(r, t.row.GetJournal())
		if w, ok := r.Writer(); ok {
			t.Save(w)
		}
	}
	return !r.Waits() && journal.Blocked(t.row.GetJournal())
}

// commitWait takes a reply that stops at a wait, where what the task has done so far commits. Calls alone may leave at any
// time, as steps may run. A task that has read state or has other effects must have its turn first, on fresh state.
func (t *Task) commitWait(reply *call.Reply) {
	run, s, event := t.run, reply.Suspension, t.event
	inTurn := len(reply.Mutations)+len(reply.Timers)+len(reply.Rejected)+len(reply.Published) > 0 || len(reply.Sends) > len(s.Calls) ||
		slices.ContainsFunc(s.Entries, func(entry *pb.Step) bool { return len(entry.GetReads()) > 0 })
	var events []Event
	if !run.ended {
		events = run.takeEvents(reply)
	}
	run.Mailbox.Do(func(r *state.Reads) {
		_, stale := run.changedSince(t.version, t.access(false))
		switch {
		case t.Obsolete() || t.void:
			t.endCall(nil)
			return
		case inTurn && (!t.first || stale):
			t.endCall(func(state.Writer) {
				t.row.Serial = true
				journal.Forget(t.row.GetJournal())
			})
			return
		case run.overLimit(events) != "":
			run.Mailbox.End(r, run.overLimit(events))
			return
		}
		run.Mailbox.Touch()
		run.Steps.NeedAwaited(r, t.row.GetJournal(), s)
		if run.Mailbox.Apply(r, t.number+1, reply); r.Waits() {
			return
		}
		t.endCall(func(w state.Writer) {
			for _, e := range events {
				run.Raise(w, e)
			}
			// No replay depends on the state that it had before its wait.
			t.row.Journal = run.Steps.Record(w, event, t.number+1, t.row.GetJournal(), reply)
			t.row.JournalVersion, t.row.Failure = run.row.GetVersion(), nil
		})
	})
}
