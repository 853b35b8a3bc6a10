package partition

import (
	"fmt"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// unservedRetry is how often a task looks whether its action has an endpoint again.
const unservedRetry = 2 * time.Second

// task is one action called with one event, and the [Job] of making that call.
type task struct {
	row    *rows.Task
	run    *run
	number int64
	// active says that the host has it, and calling that its request is built.
	active, calling, resending bool
	// void says that a repair has changed the journal of the call in flight, whose result no longer counts.
	void bool

	// version is that of the state in its request, and listed names the values in it. first says that every
	// earlier task had committed by then.
	version int64
	listed  call.Declarations
	first   bool
	// event is that of the call in flight.
	event rows.Message
}

func (t *task) action() protocol.TypeName {
	return protocol.TypeName{Namespace: t.row.GetActionNamespace(), Name: t.row.GetActionName()}
}

func (t *task) String() string { return fmt.Sprintf("task %d (%.200s)", t.number, t.action().String()) }

func (t *task) Address() protocol.Address {
	return protocol.Address{Type: t.action(), ID: t.run.mailbox.address.ID}
}

func (t *task) Number() int     { return t.run.partition.id }
func (t *task) Rank() Rank      { return Rank{Run: max(t.run.GetStartedAt(), 1), Task: t.number} }
func (t *task) Failing() bool   { return t.row.GetFailure() != nil }
func (t *task) Resending() bool { return t.resending }
func (t *task) Hold() bool      { return t.run.partition.hold(t) }
func (t *task) Resend()         { t.resending = true }
func (t *task) Withdraw()       { t.settle(nil) }

func (t *task) Strike(servedSince time.Time) bool { return strike(t.row.GetFailure(), servedSince) }

func (t *task) store() {
	t.run.partition.cache.Put(rows.TaskKey(t.run.mailbox.key, t.number), rows.Encode(t.row))
}

// startIfDue hands the task to the host, or returns when it is due.
func (t *task) startIfDue() (retryAt int64) {
	p := t.run.partition
	// A restart or a resume ends the backoff, since it may come with the fix.
	if failure := t.row.GetFailure(); failure.GetRetryAt() > p.now() && failure.GetFailedAt() >= max(p.openedAt, t.run.GetResumedAt()) {
		return failure.GetRetryAt()
	}
	if p.host.Routes().Endpoint(t.action()) == nil {
		retryAt = p.after(unservedRetry.Milliseconds())
		t.noteFailure(call.UnservedReason(t.action())).RetryAt = retryAt
		t.store()
		return retryAt
	}
	t.active = true
	t.run.active++
	p.host.Ready(t)
	return 0
}

// settle takes the task back from the host. change, if any, applies unless the call no longer counts.
func (t *task) settle(change func()) {
	r, void := t.run, t.void
	t.active, t.calling, t.resending, t.void, t.event = false, false, false, false, nil
	if r.active--; r.ended {
		return
	}
	if change != nil && !void {
		change()
		t.store()
	}
	r.progress()
}

func (t *task) Prepare(plan Plan) {
	t.run.partition.run(func() bool {
		if t.run.ended || t.run.mailbox.held() {
			t.Withdraw()
			plan.Turn.Prepared(nil, ErrWithdrawn)
			return true
		}
		request, cached, err := t.buildRequest(plan)
		if cached {
			t.calling, t.void = request != nil, false
			t.version, t.listed, t.first = t.run.GetVersion(), plan.Declared, t.number == t.run.GetCommitted()
			plan.Turn.Prepared(request, err)
		}
		return cached
	})
}

func (t *task) buildRequest(plan Plan) (request *call.Request, cached bool, err error) {
	p, m := t.run.partition, t.run.mailbox
	if request, cached, err = p.beginRequest(m, plan, t.row.GetJournal(), t.row.GetEventBytes()); request == nil {
		return nil, cached, err
	}
	message, eventCached := t.load(rows.EventKey(m.key, t.number))
	if !cached || !eventCached {
		return nil, false, nil
	}
	p.noteCall(m, plan.Declared)
	if t.calling, t.event = true, message; t.row.GetStartedAt() == 0 {
		t.row.StartedAt = p.now()
		t.store()
		t.report(taskStarted)
	}
	request.Target, request.Messages = t.Address(), []rows.Message{message}
	request.Task = &call.Task{Agent: m.address, Identity: t.row.GetIdentity()}
	return request, true, nil
}

// load reads a row of the task's that must exist.
func (t *task) load(key string) (value []byte, cached bool) {
	row, cached := t.run.partition.cache.Get(key)
	if cached && !row.Found {
		rows.Missing(key)
	}
	return row.Value, cached
}

// Commit stores the result at once, so that no crash repeats it while it waits for its turn.
func (t *task) Commit(reply *call.Reply, endpoint *call.Endpoint) {
	event := t.event
	t.settle(func() {
		p, m, s := t.run.partition, t.run.mailbox, reply.Suspension
		if s != nil {
			if s.Divergence != "" && t.differ(reply) {
				return
			}
			if t.row.GetJournal().GetSteps() == 0 {
				t.row.JournalVersion = t.version
			}
			t.row.Journal = p.recordSteps(m.key, event, t.row.GetJournal(), reply)
		}
		switch {
		case reply.Failure != nil:
			t.blame(judgeReply(reply, t.row.GetJournal()), endpoint)
		case s == nil:
			p.cache.Insert(rows.ResultKey(m.key, t.row.GetIdentity()), reply.Stored())
			p.host.Hurry()
			t.conclude(rows.Task_FINISHED, len(reply.Mutations) > 0)
			t.row.Failure = nil
			t.row.Attempts++
		case len(s.Steps) > 0:
			t.row.Failure = nil
		}
	})
}

func (t *task) Fail(reason string, endpoint *call.Endpoint) {
	made := t.calling
	t.settle(func() { t.blame(judgeNoReply(reason, t.row.GetJournal(), made), endpoint) })
}

func (t *task) Postpone(cause *call.Error, endpoint *call.Endpoint) {
	t.settle(func() {
		failure := t.noteFailure(cause.Reason)
		failure.RetryAt = t.run.partition.countSetback(t.run.mailbox, failure, cause, endpoint)
		t.row.Attempts++
	})
}

func (t *task) blame(v verdict, endpoint *call.Endpoint) {
	p, failure := t.run.partition, t.noteFailure(v.reason)
	if failure.RetryAt = p.countAttempt(t.run.mailbox, failure, v, endpoint); failure.GetRetryAt() == 0 {
		t.conclude(rows.Task_GIVEN_UP, false)
	}
	t.row.Attempts++
}

// conclude notes the task's outcome and what that depends on, to be checked at its turn.
func (t *task) conclude(status rows.Task_Status, writes bool) {
	t.row.Status, t.row.FinishedAt, t.row.Version, t.row.Access = status, t.run.partition.now(), t.version, t.access(writes)
}

func (t *task) noteFailure(reason string) *rows.Failure {
	if t.row.GetFailure() == nil {
		t.row.Failure = &rows.Failure{}
	}
	t.row.Failure.Error, t.row.Failure.FailedAt = rows.StorableText(reason), t.run.partition.now()
	return t.row.GetFailure()
}

// prune deletes all of the task but its own row.
func (t *task) prune() {
	p, key := t.run.partition, t.run.mailbox.key
	p.cache.Delete(rows.EventKey(key, t.number))
	if t.row.GetStatus() == rows.Task_FINISHED {
		p.cache.Delete(rows.ResultKey(key, t.row.GetIdentity()))
	}
	p.cutJournal(key, t.row.GetJournal(), 0)
}
