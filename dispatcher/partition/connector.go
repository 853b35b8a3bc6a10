package partition

import (
	"fmt"
	"math"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Each source or sink has a queue. A sink reads its records from there, and both store their notes under its key.

// Live reports whether connectors may work. Even their first steps could disturb the application that this one
// was restored from, as by fencing its Kafka producers.
func (p *Partition) Live() bool { return p.heldWhole() == nil }

// Draining reports whether a savepoint waits for the egress queues to empty.
func (p *Partition) Draining() bool { return p.halting() }

const unlimitedBytes = math.MaxInt64 / 2

// Leading is some leading records of a queue.
type Leading struct {
	// Side is the queue's id, if it is a side queue.
	Side string
	// From is the position of the first.
	From    uint64
	Records []rows.Message
	// Behind, unless it is nil, says of each whether its sender has earlier records in a side queue.
	Behind []bool
}

// Peek delivers a queue's leading records, after so many, once they are durable, and leaves them there. If it is empty,
// Peek delivers none as soon as it is worth asking again. During a stop at a savepoint it waits.
func (p *Partition) Peek(key rows.AddressKey, after, maxCount, maxBytes int64, deliver func(Leading)) {
	p.run(func(r *reads) {
		if p.waitsFor(r, Barrier, OnHold) {
			return
		}
		switch m := p.readMailbox(r, key); {
		case m == nil:
		case m.queue.head.GetCount() == 0:
			m.reader = func() { deliver(Leading{}) }
		default:
			leading := Leading{From: m.queue.head.GetPosition() + uint64(after), Records: m.queue.peekAfter(r, after, maxCount, maxBytes)}
			leading.Behind = p.markBehind(r, m, leading.Records)
			p.respond(r, func() { deliver(leading) })
		}
	})
}

// Update is what a connector changes in one record.
type Update struct {
	// Outcomes has at most one item for each queue. Egress is the one to which a retry gives a refused record.
	Outcomes []Outcomes
	Egress   protocol.TypeName
	Notes    []Note
	Sends    []call.Send
	Rejected []call.Rejected
	// EndHold is the id of a hold to remove, and Hold is one to add.
	EndHold string
	Hold    *rows.Hold
}

// Note is a row of a connector's own. A nil Value deletes it.
type Note struct {
	Name  string
	Value []byte
}

// Apply makes an update, and calls done once it is durable. So a source's position and its messages are
// stored together, and no savepoint can hold one without the other.
func (p *Partition) Apply(key rows.AddressKey, update Update, done func(error)) {
	p.run(func(r *reads) {
		if p.waitsFor(r, Barrier, OnHold) {
			return
		}
		settlements := p.readSettlements(r, key, update.Outcomes)
		w, ok := p.writer(r)
		if !ok {
			return
		}
		if slices.ContainsFunc(settlements, func(s settlement) bool { return len(s.records) < len(s.outcomes) }) {
			done(fmt.Errorf("%w: more records cannot leave a queue than it has", ErrInvalid))
			return
		}
		for _, s := range settlements {
			w.settle(s, update.Egress)
		}
		if update.EndHold != "" {
			w.removeHold(update.EndHold)
		}
		if update.Hold != nil {
			w.addHold(*update.Hold)
		}
		for _, note := range update.Notes {
			if note.Value == nil {
				w.Delete(rows.NoteKey(key, note.Name))
			} else {
				w.Put(rows.NoteKey(key, note.Name), note.Value)
			}
		}
		for _, send := range update.Sends {
			w.send(send)
		}
		for _, rejected := range update.Rejected {
			if !rejected.Final && p.everServed(rejected.Envelope.Target().Type) {
				w.send(call.SendOf(rejected.Envelope))
			} else {
				w.addDeadLetter(key.Address(), rejected)
			}
		}
		p.AfterDurable(func() { done(nil) })
	})
}
