package partition

import (
	"cmp"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Keeping says what becomes of a reply slot once a waiter has its answer.
type Keeping uint8

const (
	// KeepSlot is for a slot whose id a client knows.
	KeepSlot Keeping = iota
	// KeepBriefly is for a waiter on another worker, who may have to ask again.
	KeepBriefly
	// DropSlot is for a waiter who cannot miss the answer, and is the only one to know the id.
	DropSlot
	// KeepForKey and KeepForBriefKey are for a slot that a client can reach through an idempotency key.
	KeepForKey
	KeepForBriefKey
)

// Waiter is a request that waits for the answer to a call.
type Waiter struct {
	// Deliver is called once, with the reply or why there is none, and only with what is durable.
	Deliver func(protocol.Value, error)
	Keeping Keeping

	replyID string
	// Its time may run out before it is attached to a slot, while its operation waits for rows.
	attached, expiring bool
	done               bool
}

func (w *Waiter) finish(value protocol.Value, err error) {
	if !w.done {
		w.done = true
		w.Deliver(value, err)
	}
}

func (p *Partition) openSlot(id string, target rows.AddressKey, w *Waiter) {
	key := rows.ReplySlots + id
	p.cache.Insert(key, rows.Encode(&rows.ReplySlot{Target: []byte(target), ExpiresAt: p.retain(key, 0, p.replyRetention())}))
	p.attach(id, w)
}

func (p *Partition) attach(id string, w *Waiter) {
	w.replyID, w.attached = id, true
	p.waiters[id] = append(p.waiters[id], w)
	if w.expiring || p.closed {
		p.Expire(w)
	}
}

func (p *Partition) detach(w *Waiter) {
	if left := slices.DeleteFunc(p.waiters[w.replyID], func(other *Waiter) bool { return other == w }); len(left) > 0 {
		p.waiters[w.replyID] = left
	} else {
		delete(p.waiters, w.replyID)
	}
}

// answer gives a cached slot its outcome. The first one wins, and one for an unknown slot has no reader.
func (p *Partition) answer(id string, answered *rows.ReplySlot) {
	row := p.mustGet(rows.ReplySlots + id)
	pending := rows.Decode(row.Value, &rows.ReplySlot{})
	if !row.Found || pending.GetOutcome() != nil {
		return
	}
	answered.ExpiresAt = pending.GetExpiresAt()
	if len(p.waiters[id]) == 0 {
		// Its caller has missed it, and has the whole retention to come back.
		p.keepSlot(id, answered, p.replyRetention())
	} else {
		p.cache.Put(rows.ReplySlots+id, rows.Encode(answered))
	}
	p.host.AfterDurable(func() {
		for _, w := range p.waiters[id] {
			p.handOut(id, answered, w)
		}
		delete(p.waiters, id)
	})
}

func (p *Partition) keepSlot(id string, slot *rows.ReplySlot, keep time.Duration) {
	key := rows.ReplySlots + id
	slot.ExpiresAt = p.retain(key, slot.GetExpiresAt(), keep)
	p.cache.Put(key, rows.Encode(slot))
}

// handOut gives a waiter a durable answer.
func (p *Partition) handOut(id string, slot *rows.ReplySlot, w *Waiter) {
	if letter, failed := slot.GetOutcome().(*rows.ReplySlot_DeadLetterId); failed {
		w.finish(protocol.Value{}, &DeadLetterError{ID: letter.DeadLetterId, Reason: slot.GetDeadLetterReason()})
	} else {
		_, value := rows.Message(slot.GetMessage()).Read()
		w.finish(value, nil)
	}
	keep := p.slotRetention(w.Keeping)
	if keep == p.replyRetention() {
		return
	}
	// The slot is read again, since another attempt of the same request may have been here first.
	key := rows.ReplySlots + id
	p.run(func() bool {
		row, cached := p.cache.Get(key)
		if current := rows.Decode(row.Value, &rows.ReplySlot{}); row.Found && keep > 0 {
			p.keepSlot(id, current, keep)
		} else if row.Found {
			p.cache.Delete(key)
			p.forget(key, current.GetExpiresAt())
		}
		return cached
	})
}

// Await attaches a waiter to a reply slot, whose answer may already be there.
func (p *Partition) Await(id string, w *Waiter) {
	p.run(func() bool {
		row, cached := p.cache.Get(rows.ReplySlots + id)
		switch slot := rows.Decode(row.Value, &rows.ReplySlot{}); {
		case !cached:
		case !row.Found:
			p.host.AfterDurable(func() { w.finish(protocol.Value{}, errNoReply(id)) })
		case slot.GetOutcome() != nil:
			p.host.AfterDurable(func() { p.handOut(id, slot, w) })
		default:
			p.attach(id, w)
		}
		return cached
	})
}

// Expire ends a wait that has run out of time. Once the call is durable, the waiter gets a [PendingError],
// unless the answer has come first, and the slot keeps the answer for whoever asks later.
func (p *Partition) Expire(w *Waiter) {
	// Its reader may give up on storage, and then needs the slot even if the waiter gets the answer.
	w.expiring, w.Keeping = true, KeepSlot
	if !w.attached || w.done {
		return
	}
	p.run(func() bool {
		row, cached := p.cache.Get(rows.ReplySlots + w.replyID)
		target := rows.AddressKey(rows.Decode(row.Value, &rows.ReplySlot{}).GetTarget())
		if !cached || (target != "" && !p.mailboxCached(target)) {
			return false
		}
		pending := &PendingError{ReplyID: w.replyID}
		if target != "" {
			pending.LastError = cmp.Or(p.mailboxHead(target).GetFailure().GetError(), p.host.EndpointError(target.Address().Type))
		}
		p.host.AfterDurable(func() {
			w.finish(protocol.Value{}, pending)
			p.detach(w)
		})
		return true
	})
}
