package partition

import (
	"fmt"
	"maps"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// This file makes the tasks of a run end as they would one at a time. No SDK says what it has read, so a task
// depends on every value that its request listed.

// noteChange records that a value has changed, so that a task which was given the older one runs again.
func (r *run) noteChange(name string) {
	if r.ChangedIn == nil {
		r.ChangedIn = map[string]int64{}
	}
	r.Version++
	r.ChangedIn[name] = r.GetVersion()
}

// changedSince returns a value that a call could have read, and that has changed since a version of the state.
func (r *run) changedSince(version int64, access *rows.Access) (name string, changed bool) {
	reads := access.GetReads()
	if access == nil {
		reads = slices.Sorted(maps.Keys(r.GetChangedIn()))
	}
	for _, name := range reads {
		if r.GetChangedIn()[name] > version {
			return name, true
		}
	}
	return "", false
}

// access describes the latest call.
func (t *task) access(writes bool) *rows.Access {
	access := &rows.Access{Writes: writes}
	for _, declaration := range t.listed {
		access.Reads = append(access.Reads, declaration.Name)
	}
	return access
}

// stale takes a task that has finished or failed for good.
func (t *task) stale() bool {
	_, changed := t.run.changedSince(t.row.GetVersion(), t.row.GetAccess())
	return changed
}

// runAgain restarts the first task, with its steps. No task can now commit before it. If it has only read, so do
// the stale readers that follow it, which can overlap again. Each of those gets only one such try.
func (r *run) runAgain() {
	for i, t := range r.window {
		reader := t.row.GetStatus() == rows.Task_FINISHED && t.row.GetAccess() != nil && !t.row.GetAccess().GetWrites()
		if i > 0 && (!reader || t.row.GetAttempts() > 1) {
			return
		}
		if t.stale() {
			r.partition.cache.Delete(rows.ResultKey(r.mailbox.key, t.row.GetIdentity()))
			t.row.Status, t.row.FinishedAt, t.row.Failure = rows.Task_PENDING, 0, nil
			t.store()
		}
		if !reader {
			return
		}
	}
}

// differ takes a replay that differs from the task's journal, which a change of the state may explain. It
// reports whether the task can go on without an operator.
func (t *task) differ(reply *call.Reply) (resolved bool) {
	p, m, s := t.run.partition, t.run.mailbox, reply.Suspension
	name, changed := t.run.changedSince(t.row.GetJournalVersion(), t.access(false))
	switch {
	case !changed:
		return false
	case !t.first:
		// The state may change again, so only a replay at the task's turn can tell which steps it needs.
		t.row.Serial = true
	case s.Revision != nil && int64(s.Kept) >= t.row.GetSettledSteps():
		// The step keeps its name, and with that its idempotency key.
		t.row.Journal, t.row.SettledSteps = p.extendJournal(m.key, t.row.GetJournal(), s.Revision), int64(s.Kept)+1
	default:
		reply.Failure.Message = call.DivergenceReason(m.address, s.Divergence, fmt.Sprintf(
			"The state %.100q has changed since the task began its steps. If it decided on that value, undo what the step has done, "+
				"and declare the action with parallel: false. After a deploy, roll it back", name))
		return false
	}
	t.row.Failure = nil
	return true
}
