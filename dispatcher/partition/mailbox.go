package partition

import (
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// mailboxOverhead is what an open mailbox costs until the next record.
const mailboxOverhead = 640

// Mailbox is an address's waiting messages. It is open, in memory, while the host has it or it has changes
// for the next record, and for a little longer if it is empty. At other times it is just rows.
type Mailbox struct {
	partition   *Partition
	key         rows.AddressKey
	address     protocol.Address
	backlog     *backlog
	queue       queue[rows.Message]
	head, state state.Ref
	// room keeps a short queue beside the rest. With many addresses, cache misses are most of a message's cost.
	room struct {
		head    rows.Queue
		tail    [1]rows.Message
		leading [1]chunk
	}

	// scheduled says that the host has it. That is what keeps an address to one call at a time.
	scheduled bool
	// recalled says that it came from the ready index, and has not had its turn yet.
	recalled bool
	touched  bool
	// lingers says that it is in the partition's line of empty mailboxes.
	lingers bool
	// batch is the messages of the current call. It stays the same while state is being discovered.
	batch []rows.Message
	// called says that a request was built for the batch.
	called bool
	// resend is the size of a batch to send again. The messages are let go while it waits for its turn.
	resend int64
	// void says that a repair has gone ahead of the current call, whose result no longer counts.
	void    bool
	repairs []*Repair
	// repairing says that the first of the repairs is under way.
	repairing bool

	// admitted says that an agent's mailbox holds one of the host's slots. run is the stored run, once read.
	admitted bool
	run      *run
	// reader, if set, is told of a queue's next record.
	reader func()

	counted age
	// The first marked messages came before markedAt, so the rest have waited no longer than that.
	marked, markedAt int64
}

// Address returns whose mailbox it is.
func (m *Mailbox) Address() protocol.Address { return m.address }

// Number returns the number of the partition that owns the address.
func (m *Mailbox) Number() int { return m.partition.id }

// Failing reports whether the address's last call failed.
func (m *Mailbox) Failing() bool { return m.queue.head.GetFailure() != nil }

// Resending reports whether the address's last call only discovered state.
func (m *Mailbox) Resending() bool { return m.resend > 0 }

// Rank returns zero, since mailboxes take turns.
func (m *Mailbox) Rank() Rank { return Rank{} }

func (m *Mailbox) runnable() bool {
	return m.backlog.served && m.queue.head.GetCount() > 0 && m.queue.head.GetFailure().GetRetryAt() == 0 && !m.held()
}

// replays reports whether the first message has taken steps. No value expires for it, or its replays could differ.
func (m *Mailbox) replays() bool { return m.queue.head.GetJournal().GetSteps() > 0 }

// held reports whether an operator keeps calls from starting.
func (m *Mailbox) held() bool {
	return m.backlog.paused || m.queue.head.GetPaused() || len(m.repairs) > 0
}

// inUse reports whether something holds on to the mailbox, so that it must stay open.
func (m *Mailbox) inUse() bool { return m.scheduled || len(m.repairs) > 0 || m.reader != nil }

func (p *Partition) mailboxCached(key rows.AddressKey) bool {
	return p.mailboxes[key] != nil || p.cached(key.In(rows.Mailboxes))
}

// mailboxCachedForCall lets the address's state share a load with its mailbox, since a call will need it next.
func (p *Partition) mailboxCachedForCall(key rows.AddressKey) bool {
	cached := p.mailboxCached(key)
	if !cached {
		p.cached(key.In(rows.States))
	}
	return cached
}

// mailboxHead reads a cached mailbox's head without opening it.
func (p *Partition) mailboxHead(key rows.AddressKey) *rows.Queue {
	if m := p.mailboxes[key]; m != nil {
		return m.queue.head
	}
	return p.storedHead(key, &rows.Queue{})
}

func (p *Partition) storedHead(key rows.AddressKey, into *rows.Queue) *rows.Queue {
	return rows.Decode(p.mustGet(key.In(rows.Mailboxes)).Value, into)
}

// openMailbox returns a cached mailbox for a change.
func (p *Partition) openMailbox(key rows.AddressKey) *Mailbox {
	m := p.mailboxes[key]
	if m == nil {
		address := key.Address()
		m = &Mailbox{partition: p, key: key, address: address, backlog: p.backlogOf(address.Type)}
		m.address.Type = m.backlog.function // Shared strings compare without being read.
		m.queue = queue[rows.Message]{
			cache: p.cache, keys: rows.MailboxChunks(key), tail: m.room.tail[:0], leading: m.room.leading[:0],
			head: p.storedHead(key, &m.room.head),
		}
		m.head, m.state = state.Ref{Key: key.In(rows.Mailboxes), Recurs: true}, state.Ref{Key: key.In(rows.States)}
		m.counted = p.ageOf(m.queue.head)
		p.mailboxes[key] = m
		m.backlog.open++
	}
	p.touchMailbox(m)
	return m
}

func (p *Partition) touchMailbox(m *Mailbox) {
	if !m.touched {
		m.touched = true
		p.touchedMailboxes = append(p.touchedMailboxes, m)
		p.cache.Reserve(mailboxOverhead)
		p.touchBacklog(m.backlog)
	}
}

func (p *Partition) enqueue(m *Mailbox, message rows.Message) {
	p.touchMailbox(m)
	if m.queue.head.GetCount() == 0 {
		m.queue.head.Since = p.now()
	}
	m.queue.push(message)
	m.backlog.messages++
	if reader := m.reader; reader != nil {
		m.reader = nil
		reader()
	}
	p.wake(m)
}

func (p *Partition) consume(m *Mailbox, messages []rows.Message) {
	p.touchMailbox(m)
	m.queue.drop(messages)
	m.backlog.messages -= int64(len(messages))
	if head := m.queue.head; head.GetCount() > 0 {
		if m.marked -= int64(len(messages)); m.marked <= 0 {
			head.Since = max(head.GetSince(), m.markedAt)
			m.marked, m.markedAt = head.GetCount(), p.now()
		}
	}
}

// wake hands a touched mailbox to the host, if it has work and there is room. If there is no room, the
// next record leaves it to the ready index.
func (p *Partition) wake(m *Mailbox) {
	if m.backlog.scheduled < p.config.MaxReady {
		p.schedule(m)
	}
}

func (p *Partition) schedule(m *Mailbox) (scheduled bool) {
	if m.scheduled || !m.runnable() {
		return false
	}
	m.scheduled = true
	m.backlog.scheduled++
	if m.backlog.agent {
		p.host.RunReady(m)
	} else {
		p.host.Ready(m)
	}
	return true
}

// endTurn takes a mailbox back from the host.
func (p *Partition) endTurn(m *Mailbox) {
	if m.admitted {
		m.admitted, m.run = false, nil
		p.host.RunLeft(m.address.Type)
	}
	m.scheduled, m.batch, m.resend, m.void = false, nil, 0, false
	m.backlog.scheduled--
	p.touchMailbox(m)
	p.runRepairs(m)
	p.wake(m)
}

func (p *Partition) sealMailbox(m *Mailbox) {
	m.touched = false
	m.queue.seal()
	counted := p.ageOf(m.queue.head)
	m.backlog.moveAge(m.counted, counted)
	if m.counted = counted; m.queue.head.GetCount() == 0 && !m.queue.head.GetPaused() {
		p.cache.DeleteAt(&m.head)
	} else {
		p.cache.PutAt(&m.head, rows.EncodeQueue(m.queue.head))
	}
	switch {
	case m.inUse():
	case m.queue.head.GetCount() == 0:
		p.linger(m)
	default:
		m.backlog.passDue = m.backlog.passDue || m.runnable()
		p.closeMailbox(m)
	}
}

// linger keeps an empty mailbox open for its next message, in place of the one that has waited longest.
func (p *Partition) linger(m *Mailbox) {
	if m.lingers {
		return
	}
	m.lingers, p.lingering = true, append(p.lingering, m)
	if len(p.lingering) <= p.config.MaxReady/2 {
		return
	}
	oldest := p.lingering[0]
	p.lingering[0], p.lingering = nil, p.lingering[1:]
	if oldest.lingers = false; !oldest.inUse() && !oldest.touched && p.mailboxes[oldest.key] == oldest {
		p.closeMailbox(oldest)
	}
}

func (p *Partition) closeMailbox(m *Mailbox) {
	delete(p.mailboxes, m.key)
	m.backlog.open--
	p.touchBacklog(m.backlog)
}
