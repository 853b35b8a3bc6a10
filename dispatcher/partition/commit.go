package partition

import (
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// Commit is [Job.Commit].
func (m *Mailbox) Commit(reply *call.Reply, endpoint *call.Endpoint) {
	if p := m.partition; !p.tryCommit(m, reply, endpoint) {
		p.park(func() bool { return p.tryCommit(m, reply, endpoint) })
	}
}

func (p *Partition) tryCommit(m *Mailbox, reply *call.Reply, endpoint *call.Endpoint) bool {
	if m.void {
		p.endTurn(m)
		return true
	}
	s, cached := p.effectsCached(m, reply)
	unfinished := m.batch[reply.Applied:]
	if (reply.Failure != nil && !p.letterCached(m, unfinished[0])) || !cached {
		return false
	}

	p.applyEffects(m, s, reply)
	p.advance(m, m.batch[:reply.Applied])
	if head, suspension := m.queue.head, reply.Suspension; suspension != nil {
		head.Journal = p.recordSteps(m.key, unfinished[0], head.GetJournal(), reply)
		if reply.Failure == nil && len(suspension.Steps) > 0 && head.GetFailure().GetSuspects() <= 1 {
			p.clearFailure(m)
		}
	}
	if reply.Failure != nil {
		p.blameFirst(m, unfinished[0], judgeReply(reply, m.queue.head.GetJournal()), endpoint)
	}
	p.endTurn(m)
	return true
}

// effectsCached reads what applying a reply needs. The state that it returns is nil if none changes.
func (p *Partition) effectsCached(m *Mailbox, reply *call.Reply) (s *keyedState, cached bool) {
	cached = p.sendsReady(m, reply)
	if len(reply.Mutations) == 0 {
		return nil, cached
	}
	s, stateCached := p.readState(&m.state)
	return s, cached && stateCached
}

func (p *Partition) applyEffects(m *Mailbox, s *keyedState, reply *call.Reply) {
	for _, mutation := range reply.Mutations {
		p.mutate(s, mutation)
	}
	if s != nil {
		p.writeState(s, p.host.Declared(m.address.Type))
	}
	for _, message := range reply.Sends {
		p.send(message)
	}
	for _, timer := range reply.Timers {
		p.applyTimer(m.key, timer)
	}
	for _, rejected := range reply.Rejected {
		p.reject(m, rejected)
	}
}

// advance consumes leading messages, and with them the first one's journal and the case against the rest.
func (p *Partition) advance(m *Mailbox, messages []rows.Message) {
	if len(messages) == 0 {
		return
	}
	p.consume(m, messages)
	head, count := m.queue.head, int64(len(messages))
	p.cutJournal(m.key, head.GetJournal(), 0)
	head.Journal = nil
	if failure := head.GetFailure(); failure.GetSuspects() > count {
		failure.Suspects, failure.Attempts, failure.Excused = failure.GetSuspects()-count, 0, 0
	} else {
		p.clearFailure(m)
	}
}
