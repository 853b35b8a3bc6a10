package partition

import (
	"errors"
	"math"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// maxBatchBytes ends a batch after the message that reaches it. It stays below the 1 MiB that many HTTP
// servers allow a request by default.
const maxBatchBytes = 512 << 10

// Hold is [Job.Hold].
func (m *Mailbox) Hold() bool { return m.partition.hold(m) }

// Withdraw is [Job.Withdraw].
func (m *Mailbox) Withdraw() {
	m.partition.beginTurn(m)
	m.partition.endTurn(m)
}

// Prepare is [Job.Prepare].
func (m *Mailbox) Prepare(plan Plan) {
	p := m.partition
	p.beginTurn(m)
	if !p.tryPrepare(m, plan) {
		p.park(func() bool { return p.tryPrepare(m, plan) })
	}
}

func (p *Partition) tryPrepare(m *Mailbox, plan Plan) bool {
	if m.runnable() && !m.backlog.agent && m.queue.head.GetRun() != nil {
		// Beginning again would repeat what has committed, and the agent may be back with the next module.
		p.noteFailure(m, "a run is under way, but the module has no such agent: declare the agent again, or cancel the run")
		p.backOffUntil(m, p.after(unservedRetry.Milliseconds()))
	}
	if !m.runnable() || m.backlog.agent {
		p.endTurn(m)
		plan.Turn.Prepared(nil, ErrWithdrawn)
		return true
	}
	request, cached, err := p.buildRequest(m, plan)
	if cached {
		plan.Turn.Prepared(request, err)
	}
	return cached
}

func (p *Partition) buildRequest(m *Mailbox, plan Plan) (request *call.Request, cached bool, err error) {
	head, limit := m.queue.head, batchLimit(m, plan)
	bytes := min(head.GetBytes(), maxBatchBytes+head.GetLargest(), limit*head.GetLargest())
	request, cached, err = p.beginRequest(m, plan, head.GetJournal(), bytes)
	switch {
	case err != nil && !errors.Is(err, ErrNoRoom):
		// No message is to blame, but only the first is held up by it.
		m.batch, cached = m.queue.peek(1, maxBatchBytes)
		m.void, m.called = false, false
		return nil, cached, err
	case request == nil:
		return nil, cached, err
	}
	if m.replays() && slices.ContainsFunc(p.scratch.Values, func(value rows.StoredValue) bool { return p.expired(&value, plan.Declared) }) {
		// Only the first message may see what has expired.
		limit = 1
	}
	batch, batchCached := m.queue.peek(limit, maxBatchBytes)
	if !cached || !batchCached {
		return nil, false, nil
	}
	if p.config.Tracing {
		batch = untangled(batch)
	}
	m.batch, m.void, m.called = batch, false, true
	p.noteCall(m, plan.Declared)
	request.Target, request.Messages = m.address, batch
	return request, true, nil
}

// untangled gives a traced message a batch of its own, since a reply does not say which message caused what.
func untangled(batch []rows.Message) []rows.Message {
	if at := slices.IndexFunc(batch, rows.Message.Traced); at >= 0 {
		return batch[:max(at, 1)]
	}
	return batch
}

func batchLimit(m *Mailbox, plan Plan) int64 {
	if m.queue.head.GetJournal().GetUnderWay() != 0 {
		// The call ends with the step, and no other message can be to blame for it.
		return 1
	}
	limit := int64(math.MaxInt32)
	if plan.MaxBatch > 0 {
		limit = min(limit, int64(plan.MaxBatch))
	}
	if m.resend > 0 {
		limit = min(limit, m.resend)
	}
	if suspects := m.queue.head.GetFailure().GetSuspects(); suspects > 0 {
		limit = min(limit, (suspects+1)/2)
	}
	return limit
}

// Resend is [Job.Resend].
func (m *Mailbox) Resend() {
	m.resend, m.batch = int64(len(m.batch)), nil
	m.partition.runRepairs(m)
}
