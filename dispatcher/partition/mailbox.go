package partition

import (
	"github.com/statefun-go/statefun/dispatcher/agent"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// Until the next record, a mailbox costs openingBytes of memory if it had to be opened, and touchingBytes for its head.
const openingBytes, touchingBytes = 576, 64

// Mailbox is an address's waiting messages. It is open, in memory, while the driver has it or it has changes
// for the next record, and for a little longer if it is empty. At other times it is just rows.
type Mailbox struct {
	partition *Partition
	key       rows.AddressKey
	address   protocol.Address
	backlog   *backlog
	// egress is set for a queue of records.
	egress      *egressShare
	side        *side
	queue       queue[rows.Message]
	head, state state.Ref
	// room stores a short queue inside this struct. With many addresses, CPU cache misses are most of a message's cost.
	room struct {
		head    rows.Queue
		tail    [1]rows.Message
		leading [1]chunk
	}

	// scheduled says that the driver has it. That is what keeps an address to one call at a time.
	scheduled bool
	// live is the share of the message that began its present turn.
	live liveShare
	// fromIndex says that it came from the ready index, and has not had its turn yet.
	fromIndex bool
	touched   bool
	// keptOpen says that it is among the empty mailboxes that the partition keeps open.
	keptOpen bool
	// batch is the messages of the current call. It stays the same while state is being discovered.
	batch []rows.Message
	// called says that a request was built for the batch.
	called bool
	// turn is the driver's side of the latest call.
	turn Turn
	// stepped says that its last call has stopped at a step or a wait.
	stepped bool
	// attempts has the parallel steps that the driver has.
	attempts map[attemptKey]*attempt
	// uncounted says that it is counted as [Mailbox.asleep], and storedAsleep that its row is in [rows.Parked].
	uncounted, storedAsleep bool
	// searched is how far its first event has got through another mailbox.
	searched uint64
	// resend is the size of a batch to send again. The messages are let go while it waits for its turn.
	resend int64
	// void says that a repair has gone ahead of the current call, whose result no longer counts.
	void    bool
	repairs []*Repair
	// repairing says that the first of the repairs is under way, and cancelling that it is making a dead letter by a cancellation.
	repairing, cancelling bool

	// admitted says that an agent's mailbox holds one of the driver's slots. run is the stored run, once read.
	admitted bool
	run      *agent.Run
	// reader, if set, is told of a queue's next record.
	reader func()

	// counted is its entry in the backlog's ages.
	counted age
	// marked counts the leading messages that were there at markedAt. Once they have gone, head.Since moves up to that time.
	marked, markedAt int64
}

// Address returns whose mailbox it is.
func (m *Mailbox) Address() protocol.Address { return m.address }

// Number returns the number of the partition that owns the address.
func (m *Mailbox) Number() int { return m.partition.id }

// Failure is [Job.Failure].
func (m *Mailbox) Failure() *rows.Failure { return m.queue.head.GetFailure() }

// Resending reports whether the address's last call only discovered state.
func (m *Mailbox) Resending() bool { return m.resend > 0 }

// Void is [Job.Void].
func (m *Mailbox) Void() bool { return m.void }

// Rank returns zero, since mailboxes take turns.
func (m *Mailbox) Rank() Rank { return Rank{} }

func (m *Mailbox) runnable() bool {
	return m.backlog.served && m.queue.head.GetCount() > 0 && m.queue.head.GetFailure().GetRetryAt() == 0 && !m.queue.head.GetParked() && !m.held()
}

// replays reports whether the first message has taken steps. No value expires for it, or its replays could differ.
func (m *Mailbox) replays() bool { return m.queue.head.GetJournal().GetSteps() > 0 }

// held reports whether an operator keeps calls from starting.
func (m *Mailbox) held() bool { return m.paused() || len(m.repairs) > 0 }

// inUse reports whether something holds on to the mailbox, so that it must stay open.
func (m *Mailbox) inUse() bool {
	return m.scheduled || len(m.repairs) > 0 || m.reader != nil || len(m.attempts) > 0
}

// first reads the first message of a mailbox that has some. It is nil on a miss.
func (m *Mailbox) first(r *reads) rows.Message {
	if leading := m.queue.peek(r, 1, 1); len(leading) > 0 {
		return leading[0]
	}
	return nil
}

func (p *Partition) needMailbox(r *reads, key rows.AddressKey) {
	if p.mailboxes[key] == nil {
		p.storedHead(r, key)
	}
}

// storedHead reads the row of a mailbox that is not open.
func (p *Partition) storedHead(r *reads, key rows.AddressKey) (head []byte, asleep bool) {
	row := r.Row(key.In(rows.Mailboxes))
	if row.Found || !p.hasParked {
		return row.Value, false
	}
	if b := p.backlogs[key.Address().Type]; b != nil && b.sealedAsleep > 0 {
		row = r.Row(key.In(rows.Parked))
	}
	return row.Value, row.Found
}

// needMailboxes takes the keys of the mailboxes' rows.
func (p *Partition) needMailboxes(r *reads, keys []string) {
	for _, key := range keys {
		p.needMailbox(r, rows.AddressIn(key))
	}
}

// needMailboxForCall lets the address's state share a load with its mailbox, since a call will need it next.
func (p *Partition) needMailboxForCall(r *reads, key rows.AddressKey) {
	if p.mailboxes[key] != nil {
		return
	}
	function, own := key.Address().Type, p.cache.Read()
	unknown := p.allAreOpen(function) && p.cache.NoteAbsent(key.In(rows.Mailboxes))
	if p.storedHead(&own, key); own.Waits() {
		r.WaitFor(RowsLoading)
	}
	if (unknown || own.Waits()) && function != rows.JournalType {
		r.Prefetch(key.In(rows.States))
	}
}

// allAreOpen reports whether a function type has no mailbox that is only a row. That is usual, and then a message for an
// idle address need not wait for the store to say that its mailbox is empty.
func (p *Partition) allAreOpen(function protocol.TypeName) bool {
	b := p.backlogs[function]
	return (b == nil || b.unopened == 0) && p.counters.GetPaused() == 0
}

// readHead reads a mailbox's head without opening it.
func (p *Partition) readHead(r *reads, key rows.AddressKey) *rows.Queue {
	if m := p.mailboxes[key]; m != nil {
		return m.queue.head
	}
	head, _ := p.storedHead(r, key)
	return rows.Decode(head, &rows.Queue{})
}

// viewMailbox is readMailbox for an operation that changes nothing. It opens none, so that nothing is written.
func (p *Partition) viewMailbox(r *reads, key rows.AddressKey) *Mailbox {
	if m := p.mailboxes[key]; m != nil {
		return m
	}
	head, _ := p.storedHead(r, key)
	return p.newMailbox(key, head)
}

// newMailbox returns a mailbox with a stored head, which is not open.
func (p *Partition) newMailbox(key rows.AddressKey, head []byte) *Mailbox {
	m := &Mailbox{partition: p, key: key, address: key.Address(), state: state.Ref{Key: key.In(rows.States)}}
	m.queue = queue[rows.Message]{
		keys: rows.MailboxChunks(key), tail: m.room.tail[:0], leading: m.room.leading[:0], head: rows.Decode(head, &m.room.head),
	}
	return m
}

// readMailbox opens a mailbox, or returns nil if the operation waits.
func (p *Partition) readMailbox(r *reads, key rows.AddressKey) *Mailbox {
	p.needMailbox(r, key)
	if w, ok := p.writer(r); ok {
		return w.openMailbox(key)
	}
	return nil
}

// openMailbox returns a cached mailbox for a change.
func (w writer) openMailbox(key rows.AddressKey) *Mailbox {
	m := w.mailboxes[key]
	if m == nil {
		head, asleep := w.storedHead(w.Reread(), key)
		m = w.newMailbox(key, head)
		address := m.address
		m.backlog, m.uncounted, m.storedAsleep = w.backlogOf(address.Type), asleep, asleep
		m.address.Type = m.backlog.function // Shared strings compare without being read.
		m.head = state.Ref{Key: key.In(rows.Mailboxes), Recurs: true}
		if m.counted = m.age(); address.Type == rows.QueueType {
			m.egress = w.egressShareOf(address)
			if lane, aside := rows.LaneOf(address); aside {
				m.side = &side{lane: lane, counted: statusOfSide(m.queue.head)}
			}
		}
		w.mailboxes[key] = m
		w.Reserve(openingBytes)
		m.backlog.open++
		m.backlog.unopened -= m.queue.head.GetCount()
	}
	w.touchMailbox(m)
	return m
}

// touchMailbox has the next [Partition.Seal] store the mailbox, and close it if nothing uses it.
func (p *Partition) touchMailbox(m *Mailbox) {
	if !m.touched {
		m.touched = true
		p.touchedMailboxes = append(p.touchedMailboxes, m)
		p.cache.Reserve(touchingBytes)
		p.touchBacklog(m.backlog)
	}
}

// enqueue adds a message to the end of a mailbox, and sees that the address gets a turn.
func (w writer) enqueue(m *Mailbox, message rows.Message) {
	w.touchMailbox(m)
	if m.queue.head.GetCount() == 0 {
		m.queue.head.Since = w.now()
	}
	m.queue.push(w, message)
	m.countNew(message)
	if reader := m.reader; reader != nil {
		m.reader = nil
		reader()
	}
	w.wakeLive(m)
}

// wakeLive is wake after a message or an event that somebody may be waiting on. A mailbox with only one message can then
// exceed MaxReady, so that a flood does not leave it to the ready index.
func (w writer) wakeLive(m *Mailbox) {
	if w.live > 0 && m.queue.head.GetCount() == 1 && m.backlog.scheduled+m.backlog.linedSteps < w.maxLive() {
		w.schedule(m, w.live)
	} else {
		w.wake(m)
	}
}

func (p *Partition) maxLive() int { return 2*p.config.MaxReady + p.config.PageSize }

func (w writer) consume(m *Mailbox, messages []rows.Message) {
	w.touchMailbox(m)
	m.queue.drop(w, messages)
	if m.countGone(int64(len(messages))); m.egress != nil {
		m.queue.head.Position += uint64(len(messages))
	}
	if head := m.queue.head; head.GetCount() > 0 {
		if m.marked -= int64(len(messages)); m.marked <= 0 {
			head.Since = max(head.GetSince(), m.markedAt)
			m.marked, m.markedAt = head.GetCount(), w.now()
		}
	}
}

// wake hands a touched mailbox to the driver, if it has work and there is room. If there is no room, the
// next record leaves it to the ready index. One with parallel steps stays in memory anyway.
func (p *Partition) wake(m *Mailbox) {
	if m.backlog.scheduled+m.backlog.linedSteps < p.config.MaxReady || len(m.attempts) > 0 {
		p.schedule(m, 0)
	}
}

// schedule hands a mailbox to the driver, unless it is there already or has nothing that can run.
func (p *Partition) schedule(m *Mailbox, live liveShare) (scheduled bool) {
	if m.scheduled || !m.runnable() {
		return false
	}
	m.scheduled, m.live = true, live
	m.backlog.scheduled++
	switch {
	case m.backlog.agent:
		p.worker.Runs = append(p.worker.Runs, m)
	case m.backlog.function == rows.JournalType:
		p.worker.Events = append(p.worker.Events, m)
	default:
		p.worker.ready(m, live > 0)
	}
	return true
}

// endTurn takes a mailbox back from the driver.
func (p *Partition) endTurn(m *Mailbox) {
	if m.admitted {
		m.admitted, m.run = false, nil
		p.worker.RunsLeft = append(p.worker.RunsLeft, m)
	}
	m.scheduled, m.batch, m.turn, m.resend, m.void = false, nil, nil, 0, false
	m.backlog.scheduled--
	p.touchMailbox(m)
	p.runRepairs(m)
	p.wake(m)
}

func (w writer) sealMailbox(m *Mailbox) {
	m.touched = false
	if m.queue.seal(w); m.side != nil {
		w.sealSide(m)
	}
	asleep := m.asleep()
	m.countAsleep(asleep)
	counted := m.age()
	m.backlog.moveAge(m.counted, counted)
	if m.counted = counted; asleep || (m.queue.head.GetCount() == 0 && !m.queue.head.GetPaused()) {
		w.DeleteAt(&m.head)
	} else {
		w.PutAt(&m.head, rows.EncodeQueue(m.queue.head))
	}
	if asleep {
		w.Put(m.key.In(rows.Parked), rows.EncodeQueue(m.queue.head))
	} else if m.storedAsleep {
		w.Delete(m.key.In(rows.Parked))
	}
	switch m.storedAsleep = asleep; {
	case m.inUse():
	case m.queue.head.GetCount() == 0 && m.backlog.function != rows.JournalType:
		w.keepOpen(m)
	default:
		m.backlog.passDue = m.backlog.passDue || m.runnable()
		w.closeMailbox(m)
	}
}

// keepOpen keeps an empty mailbox open for its next message, in place of the one that has waited longest.
func (p *Partition) keepOpen(m *Mailbox) {
	if m.keptOpen {
		return
	}
	m.keptOpen, p.keptOpen = true, append(p.keptOpen, m)
	if len(p.keptOpen) <= p.config.MaxReady/2 {
		return
	}
	oldest := p.keptOpen[0]
	p.keptOpen[0], p.keptOpen = nil, p.keptOpen[1:]
	if oldest.keptOpen = false; !oldest.inUse() && !oldest.touched && p.mailboxes[oldest.key] == oldest {
		p.closeMailbox(oldest)
	}
}

func (p *Partition) closeMailbox(m *Mailbox) {
	delete(p.mailboxes, m.key)
	m.backlog.open--
	m.backlog.unopened += m.queue.head.GetCount()
	p.touchBacklog(m.backlog)
}
