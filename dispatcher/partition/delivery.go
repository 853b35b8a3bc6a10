package partition

import (
	"bytes"
	"fmt"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// Delivery offers the items of an outbox at the positions (From, From+len(Envelopes)]. It may be offered
// any number of times until it is confirmed.
type Delivery struct {
	Source, Target int
	From           uint64
	Envelopes      []rows.Envelope
	// Direct says that the items leave the outbox and enter their mailboxes in one atomic write. They
	// then need not be durable first, and need no mark.
	Direct bool
	// Urgent says that the source may be waiting for the confirmation. Without it, the next flush will do.
	Urgent bool
}

// Accept puts a delivery's messages in their mailboxes, dropping those that it has accepted before. It
// calls confirm, with its mark for the source, as soon as the source may forget them.
func (p *Partition) Accept(delivery Delivery, confirm func(mark uint64)) {
	p.runBehindBarrier(func() bool {
		if !all(delivery.Envelopes, p.receiverCached) {
			return false
		}
		if delivery.Direct {
			p.receive(delivery.Envelopes)
			confirm(0)
			return true
		}
		p.receive(p.advanceMark(delivery))
		mark := p.marks[delivery.Source]
		p.host.WhenDurable(func() { confirm(mark) })
		if delivery.Urgent {
			p.host.Hurry()
		}
		return true
	})
}

// advanceMark returns the part of a delivery that is new.
func (p *Partition) advanceMark(delivery Delivery) []rows.Envelope {
	mark := p.marks[delivery.Source]
	if mark < delivery.From && len(delivery.Envelopes) > 0 {
		p.reportLostHistory(delivery, mark)
		mark = delivery.From
	}
	to := delivery.From + uint64(len(delivery.Envelopes))
	if to <= max(mark, delivery.From) {
		return nil
	}
	p.marks[delivery.Source] = to
	p.cache.Put(rows.PeerKey(rows.SourceMarks, delivery.Source), rows.EncodeNumber(to))
	return delivery.Envelopes[mark-delivery.From:]
}

// LostHistory is the [Notice.Event] for two partitions of which one has lost writes.
const LostHistory = "two partitions disagree on what was delivered"

// reportLostHistory waits for the next record, since a stale owner sees the same and is merely behind.
func (p *Partition) reportLostHistory(delivery Delivery, mark uint64) {
	notice := Notice{
		Event: LostHistory, Subject: fmt.Sprintf("partition %d to %d", delivery.Source, delivery.Target), Trouble: true,
		Detail: fmt.Sprintf("the receiver has had %d messages, and the sender is at %d: the store has lost writes, "+
			"so messages may be missing or repeated", mark, delivery.From),
	}
	p.host.AfterDurable(func() { p.host.Notify(notice) })
}

var replyKeyPrefix = []byte(rows.TypeKey(rows.ReplyType))

func (p *Partition) receiverCached(envelope rows.Envelope) bool {
	target, _ := envelope.Open()
	switch {
	case p.mailboxes[rows.AddressKey(target)] != nil:
		return true
	case bytes.HasPrefix(target, replyKeyPrefix):
		return p.cached(rows.ReplySlots + envelope.Target().ID)
	default:
		return p.mailboxCachedForCall(rows.AddressKey(target))
	}
}

func (p *Partition) receiveIfOpen(envelope rows.Envelope) bool {
	target, message := envelope.Open()
	m := p.mailboxes[rows.AddressKey(target)]
	if m == nil || (!m.backlog.served && m.address.Type != rows.QueueType) {
		return false
	}
	p.enqueue(m, message)
	return true
}

func (p *Partition) receive(envelopes []rows.Envelope) {
	for _, envelope := range envelopes {
		if p.receiveIfOpen(envelope) {
			continue
		}
		target, message := envelope.Open()
		key := rows.AddressKey(target)
		switch address := key.Address(); {
		case address.Type == rows.ReplyType:
			p.answer(address.ID, &rows.ReplySlot{Outcome: &rows.ReplySlot_Message{Message: message}})
		case address.Type == rows.QueueType || p.host.Routes().Serves(address.Type):
			p.enqueue(p.openMailbox(key), message)
		case p.everServed(address.Type):
			p.enqueueUnserved(key, message)
		default:
			p.bury(address, call.Rejected{Envelope: envelope, Reason: call.UnservedReason(address.Type)})
		}
	}
}
