package partition

import (
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// A record that a sink cannot write moves from its lane to a side queue for its sender, and so does every later
// record of that sender until the side queue is empty. A side queue fails, backs off and is repaired as a mailbox is.

const minSideBackoff, maxSideBackoff = 100 * time.Millisecond, 30 * time.Second

// sides counts the side queues of one lane, as of the last record.
type sides struct {
	sideStatus
	// reader, if set, is told when one is due or the problem changes.
	reader func()
}

// sideStatus is what one side queue adds to its lane's counts.
type sideStatus struct {
	waiting, due, failing int
	// problem is the error of one that is failing.
	problem string
}

func statusOfSide(head *rows.Queue) (s sideStatus) {
	if head.GetCount() > 0 {
		s.waiting = 1
	}
	if rows.SideIsDue(head) {
		s.due = 1
	}
	if head.GetFailure() != nil {
		s.failing, s.problem = 1, head.GetFailure().GetError()
	}
	return s
}

// side is set in the mailbox of a side queue.
type side struct {
	lane    protocol.Address
	counted sideStatus
}

func (p *Partition) sidesOf(lane rows.AddressKey) *sides {
	if p.sides[lane] == nil {
		p.sides[lane] = &sides{}
	}
	return p.sides[lane]
}

func (p *Partition) countSide(lane protocol.Address, before, now sideStatus) {
	s := p.sidesOf(rows.KeyOf(lane))
	problem := s.problem
	s.waiting, s.due, s.failing = s.waiting+now.waiting-before.waiting, s.due+now.due-before.due, s.failing+now.failing-before.failing
	if now.failing > 0 || s.failing == 0 {
		s.problem = now.problem
	}
	if reader := s.reader; reader != nil && (s.due > 0 || s.problem != problem) {
		s.reader = nil
		reader()
	}
}

func (w writer) sealSide(m *Mailbox) {
	before, now := m.side.counted, statusOfSide(m.queue.head)
	if now.due > before.due {
		w.Insert(m.key.In(rows.DueSides), nil)
	} else if now.due < before.due {
		w.Delete(m.key.In(rows.DueSides))
	}
	m.side.counted = now
	w.countSide(m.side.lane, before, now)
}

// markBehind finds the records of a lane whose senders have a side queue.
func (p *Partition) markBehind(r *reads, lane *Mailbox, records []rows.Message) (behind []bool) {
	if s := p.sides[lane.key]; s == nil || s.waiting == 0 {
		return nil
	}
	for _, record := range records {
		behind = append(behind, p.readHead(r, rows.KeyOf(rows.SideQueue(lane.address, record.Caller()))).GetCount() > 0)
	}
	return behind
}

// SideCursor is how far a reader has come in its rounds over a lane's side queues.
type SideCursor struct {
	next string
	// Problem is the error of a side queue that is failing, or empty if none is.
	Problem string
}

// PeekSides is [Partition.Peek] for a page of the side queues that are due. They share the limits, and one that
// is failing gives only its first record. It also delivers when the cursor's problem is out of date.
func (p *Partition) PeekSides(lane rows.AddressKey, from SideCursor, maxCount, maxBytes int64, deliver func([]Leading, SideCursor)) {
	s := p.sidesOf(lane)
	if s.due == 0 {
		tell := func() { deliver(nil, SideCursor{Problem: s.problem}) }
		if s.problem == from.Problem {
			s.reader = tell
		} else {
			s.reader = nil
			tell()
		}
		return
	}
	span := rows.Prefixed(rows.DueSidesOf(lane.Address()), int(min(int64(p.config.PageSize), maxCount)))
	span.From = max(span.From, from.next)
	p.scan(nil, span, func(r *reads, page *state.Page) {
		if p.waitsFor(r, Barrier, OnHold) {
			return
		}
		p.needMailboxes(r, page.Keys)
		w, ok := p.writer(r)
		if !ok {
			return
		}
		var opened []*Mailbox
		for _, key := range page.Keys {
			opened = append(opened, w.openMailbox(rows.AddressIn(key)))
		}
		var all []Leading
		next, room, share := page.Next, maxBytes, maxCount/int64(max(len(opened), 1))
		for i, m := range opened {
			if room <= 0 {
				next = page.Keys[i]
				break
			}
			head, count := m.queue.head, share
			if !rows.SideIsDue(head) || rows.KeyOf(m.side.lane) != lane {
				continue
			}
			if head.GetFailure() != nil {
				count = 1
			}
			all = append(all, Leading{Side: m.address.ID, From: head.GetPosition(), Records: m.queue.peek(r, count, room)})
			room -= head.GetBytes()
		}
		p.respond(r, func() { deliver(all, SideCursor{next, s.problem}) })
	})
}

// Fate is what became of a record.
type Fate uint8

// A connector stores these numbers.
const (
	// Written and Refused records leave, the second as dead letters.
	Written Fate = iota + 1
	Refused
	// A Postponed record is tried again from its sender's side queue, which fails until then.
	Postponed
	// An Untried record waits in its sender's side queue too, through no fault of its own.
	Untried
)

// Outcome is a record's fate, with the reason for a bad one.
type Outcome struct {
	Fate   Fate   `json:"fate"`
	Reason string `json:"reason,omitempty"`
	// RetryAfter is the least wait of a record that is postponed.
	RetryAfter time.Duration `json:"retryAfter,omitempty"`
}

// Stays reports whether the record is to be tried again.
func (o Outcome) Stays() bool { return o.Fate == Postponed || o.Fate == Untried }

// Outcomes are those of some leading records of a queue.
type Outcomes struct {
	// Side is the id of the side queue that they were in, or empty for the connector's own queue. From is [Leading.From],
	// and counts only for a side queue, from which an operator may have removed records since.
	Side string    `json:"side,omitempty"`
	From uint64    `json:"from,omitempty"`
	Each []Outcome `json:"each"`
}

func (o Outcomes) queue(lane rows.AddressKey) rows.AddressKey {
	if o.Side == "" {
		return lane
	}
	return rows.KeyOf(rows.QueueAddress(o.Side))
}

// settlement is some [Outcomes], with the records that they are about.
type settlement struct {
	mailbox  *Mailbox
	records  []rows.Message
	outcomes []Outcome
}

// readSettlements takes the outcomes of a lane and of its side queues.
func (p *Partition) readSettlements(r *reads, lane rows.AddressKey, all []Outcomes) (settlements []settlement) {
	for _, told := range all {
		p.needMailbox(r, told.queue(lane))
	}
	w, ok := p.writer(r)
	if !ok {
		return nil
	}
	for _, told := range all {
		settlements = append(settlements, settlement{mailbox: w.openMailbox(told.queue(lane)), outcomes: told.Each})
	}
	for i, told := range all {
		p.readSettlement(r, &settlements[i], told)
	}
	return settlements
}

// readSettlement leaves out the outcomes of a side queue that come after the first record which stays.
func (p *Partition) readSettlement(r *reads, s *settlement, told Outcomes) {
	if head := s.mailbox.queue.head; told.Side != "" {
		s.outcomes = s.outcomes[min(head.GetPosition()-told.From, uint64(len(s.outcomes))):]
		if first := slices.IndexFunc(s.outcomes, Outcome.Stays); first >= 0 {
			s.outcomes = s.outcomes[:first+1]
		}
		s.outcomes = s.outcomes[:min(int64(len(s.outcomes)), head.GetCount())]
	}
	s.records = s.mailbox.queue.peek(r, int64(len(s.outcomes)), unlimitedBytes)
	for i, record := range s.records {
		if told.Side == "" && s.outcomes[i].Stays() {
			p.needMailbox(r, rows.KeyOf(rows.SideQueue(s.mailbox.address, record.Caller())))
		}
	}
}

func (w writer) settle(s settlement, egress protocol.TypeName) {
	m, left := s.mailbox, 0
	for i, record := range s.records {
		switch outcome := s.outcomes[i]; {
		case outcome.Fate == Refused:
			w.addDeadLetter(m.address, refusedRecord(egress, record, outcome.Reason))
		case outcome.Stays() && m.side != nil:
			continue
		case outcome.Stays():
			w.setAside(w.openMailbox(rows.KeyOf(rows.SideQueue(m.address, record.Caller()))), record, outcome)
		}
		left++
	}
	if w.consume(m, s.records[:left]); left > 0 {
		w.clearFailure(m)
	}
	if left < len(s.records) {
		w.postponeFirst(m, s.outcomes[left])
	}
}

func refusedRecord(egress protocol.TypeName, record rows.Message, reason string) call.Rejected {
	return call.Rejected{Envelope: rows.Readdress(rows.KeyOf(protocol.Address{Type: egress}), record), Egress: true, Reason: reason}
}

func (w writer) setAside(m *Mailbox, record rows.Message, outcome Outcome) {
	if w.enqueue(m, record); m.queue.head.GetCount() == 1 {
		// No position of an earlier side queue of this sender may come again, or a late outcome would fit it.
		m.queue.head.Position = w.nextSequence() << 32
		w.postponeFirst(m, outcome)
	}
}

func (w writer) postponeFirst(m *Mailbox, outcome Outcome) {
	if outcome.Fate != Postponed {
		return
	}
	failure := w.noteFailure(m, outcome.Reason)
	failure.Attempts++
	wait := max(Backoff(minSideBackoff, maxSideBackoff, failure.GetAttempts(), m.noise()), outcome.RetryAfter)
	w.endBackoff(m)
	w.backOffUntil(m, w.after(wait.Milliseconds()))
}
