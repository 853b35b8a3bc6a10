package partition

import (
	"fmt"
	"math"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// A connector works at a queue: it reads the records there, keeps notes under it, and sends messages from it.

// Take removes the first record of an egress queue, and delivers it once that is durable. During a stop at
// a savepoint there is none to take, since the savepoint holds it.
func (p *Partition) Take(key rows.AddressKey, deliver func(record protocol.Value, found bool)) {
	p.run(func() bool {
		first, cached := p.firstRecord(key)
		if !cached {
			return false
		}
		if first == nil || p.recordsStay() {
			p.host.AfterDurable(func() { deliver(protocol.Value{}, false) })
			return true
		}
		p.consume(p.openMailbox(key), []rows.Message{first})
		_, record := first.Read()
		p.host.AfterDurable(func() { deliver(record, true) })
		return true
	})
}

// recordsStay reports whether no egress record may leave, because a savepoint has it or the application is held.
func (p *Partition) recordsStay() bool { return (p.halted() && p.barrierUp()) || p.heldWhole() != nil }

// Live reports whether connectors may work. Even their first steps could disturb the application that this one
// was restored from, as by fencing its Kafka producers.
func (p *Partition) Live() bool { return p.heldWhole() == nil }

// Draining reports whether a savepoint waits for the egress queues to empty.
func (p *Partition) Draining() bool { return p.halting() }

// Peek delivers a queue's leading records once they are durable, and leaves them there. If it has none,
// Peek delivers none as soon as it is worth asking again. During a stop at a savepoint it waits.
func (p *Partition) Peek(key rows.AddressKey, maxCount, maxBytes int64, deliver func([]rows.Message)) {
	p.runWhenLive(func() bool {
		if !p.mailboxCached(key) {
			return false
		}
		m := p.openMailbox(key)
		if m.queue.head.GetCount() == 0 {
			m.reader = func() { deliver(nil) }
			return true
		}
		records, cached := m.queue.peek(maxCount, maxBytes)
		if cached {
			p.host.AfterDurable(func() { deliver(records) })
		}
		return cached
	})
}

// Update is what a connector changes in one record.
type Update struct {
	// Consume is how many leading records leave the queue.
	Consume  int
	Notes    []Note
	Sends    []call.Send
	Rejected []call.Rejected
}

// Note is a row of a connector's own. A nil Value deletes it.
type Note struct {
	Name  string
	Value []byte
}

// Apply makes an update, and calls done once it is durable. So a source's position and its messages are
// stored together, and no savepoint can hold one without the other.
func (p *Partition) Apply(key rows.AddressKey, update Update, done func(error)) {
	p.runWhenLive(func() bool {
		if update.Consume > 0 {
			if !p.mailboxCached(key) {
				return false
			}
			m := p.openMailbox(key)
			records, cached := m.queue.peek(int64(update.Consume), math.MaxInt64/2)
			if !cached {
				return false
			}
			if len(records) < update.Consume {
				done(fmt.Errorf("%w: %d records cannot leave a queue of %d", ErrInvalid, update.Consume, len(records)))
				return true
			}
			p.consume(m, records)
		}
		for _, note := range update.Notes {
			if note.Value == nil {
				p.cache.Delete(rows.NoteKey(key, note.Name))
			} else {
				p.cache.Put(rows.NoteKey(key, note.Name), note.Value)
			}
		}
		for _, send := range update.Sends {
			p.send(send)
		}
		for _, rejected := range update.Rejected {
			if !rejected.Egress && !rejected.Final && p.everServed(rejected.Envelope.Target().Type) {
				p.send(call.SendOf(rejected.Envelope))
			} else {
				p.bury(key.Address(), rejected)
			}
		}
		p.host.AfterDurable(func() { done(nil) })
		return true
	})
}
