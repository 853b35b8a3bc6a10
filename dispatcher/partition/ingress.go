package partition

import (
	"bytes"
	"fmt"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Admission says how far [Partition.Submit] goes. A bulk request checks all its parts before it accepts any.
type Admission uint8

const (
	// CheckAndAccept accepts the entries if all of them pass.
	CheckAndAccept Admission = iota
	// CheckOnly changes nothing.
	CheckOnly
	// AcceptChecked accepts entries that passed before, even if the backlog has grown since.
	AcceptChecked
)

// Intake is messages from outside, for one partition.
type Intake struct {
	Entries   []Entry
	Admission Admission
	// Token, if not empty, makes a repeat of the whole intake within [RepeatWindow] have no second effect.
	Token string
	// Whole, if it has an idempotency key, does the same for as long as that key is kept, and through a savepoint.
	// It has no envelope.
	Whole Entry
	// Waiter is set for a call, which is the only entry.
	Waiter *Waiter
}

// wholeKeyMark keeps the keys of whole intakes apart from those of messages. A header cannot hold its first byte,
// and JSON cannot hold its second.
const wholeKeyMark = "\x00\xff"

// arrival is an entry with its keys worked out.
type arrival struct {
	Entry
	target     protocol.Address
	key        rows.AddressKey
	receiptKey string
}

func newArrival(entry Entry) arrival {
	target, _ := entry.Envelope.Open()
	a := arrival{Entry: entry, key: rows.AddressKey(target)}
	a.target = a.key.Address()
	if entry.IdempotencyKey != "" {
		a.receiptKey = rows.ReceiptKey(a.key, entry.IdempotencyKey)
	}
	return a
}

// Submit accepts all of the entries or none. It calls done at once, with the first entry that it refuses:
// what it has accepted, or based a refusal on, may not be durable yet. A waiter hears of a refusal too.
func (p *Partition) Submit(intake Intake, done func(index int, refusal error)) {
	arrivals := make([]arrival, len(intake.Entries))
	for i, entry := range intake.Entries {
		arrivals[i] = newArrival(entry)
	}
	var tokenKey string
	if intake.Token != "" && intake.Admission != CheckOnly {
		tokenKey = rows.Tokens + intake.Token
	}
	whole := arrival{Entry: intake.Whole}
	if whole.IdempotencyKey != "" {
		whole.target, whole.receiptKey = arrivals[0].target, rows.ReceiptKey(arrivals[0].key, wholeKeyMark+whole.IdempotencyKey)
	}
	var submit operation
	submit = func() bool {
		if p.barrierUp() && !p.halted() {
			p.held = append(p.held, submit)
			return true
		}
		if keysCached := all([]string{tokenKey, whole.receiptKey}, p.receiptCached); !all(arrivals, p.arrivalCached) || !keysCached {
			return false
		}
		done(p.admit(intake, arrivals, whole, tokenKey))
		return true
	}
	p.run(submit)
}

func (p *Partition) admit(intake Intake, arrivals []arrival, whole arrival, tokenKey string) (index int, refusal error) {
	if earlier, repeat := p.receipt(tokenKey); repeat {
		p.rejoin(earlier, intake.Waiter)
		return 0, nil
	}
	if earlier, repeat := p.receipt(whole.receiptKey); repeat && bytes.Equal(earlier.GetDigest(), whole.Digest) {
		return 0, nil
	} else if repeat {
		return 0, KeyReusedError(whole.target)
	}
	for i, a := range arrivals {
		if refusal := p.check(a, intake.Admission); refusal != nil {
			if w := intake.Waiter; w != nil {
				p.host.AfterDurable(func() { w.finish(protocol.Value{}, refusal) })
			}
			return i, refusal
		}
	}
	if intake.Admission == CheckOnly {
		return 0, nil
	}
	var replyID string
	for _, a := range arrivals {
		replyID = p.accept(a, intake.Waiter)
	}
	p.putReceipt(tokenKey, &rows.Receipt{ReplyId: replyID}, RepeatWindow)
	p.noteKey(whole)
	return 0, nil
}

func (p *Partition) arrivalCached(a arrival) bool {
	receiptCached := p.receiptCached(a.receiptKey)
	return p.mailboxCachedForCall(a.key) && receiptCached
}

func (p *Partition) receiptCached(key string) bool { return key == "" || p.cached(key) }

// receipt returns what is stored under a key, which may be empty, and whether it still holds.
func (p *Partition) receipt(key string) (receipt *rows.Receipt, live bool) {
	if key == "" {
		return nil, false
	}
	receipt = rows.Decode(p.mustGet(key).Value, &rows.Receipt{})
	return receipt, receipt.GetExpiresAt() > p.steadyNow()
}

func (p *Partition) putReceipt(key string, receipt *rows.Receipt, keep time.Duration) {
	if key == "" {
		return
	}
	expired, _ := p.receipt(key)
	receipt.ExpiresAt = p.retain(key, expired.GetExpiresAt(), keep)
	p.cache.Put(key, rows.Encode(receipt))
}

// noteKey stores an arrival's idempotency key, if it has one.
func (p *Partition) noteKey(a arrival) {
	if a.receiptKey != "" {
		p.putReceipt(a.receiptKey, &rows.Receipt{Digest: a.Digest, ReplyId: a.ReplyID}, p.keyRetention(a.BriefKey))
	}
}

func (p *Partition) check(a arrival, admission Admission) error {
	receipt, repeat := p.receipt(a.receiptKey)
	maxBacklog := p.host.Routes().MaxBacklog(a.target.Type)
	switch {
	case repeat && !bytes.Equal(receipt.GetDigest(), a.Digest):
		return KeyReusedError(a.target)
	case repeat:
		return nil
	case p.halted():
		return errHalted
	case p.heldWhole() != nil:
		return p.heldWhole()
	case a.target.Type == rows.QueueType:
		// Only the worker's own connectors can address a queue.
		return nil
	case maxBacklog == 0:
		// The worker that forwarded it has another module.
		return fmt.Errorf("%w: %s", ErrNoEndpoint, call.UnservedReason(a.target.Type))
	case admission == AcceptChecked:
		return nil
	}
	return p.checkBacklog(a, maxBacklog)
}

// KeyReusedError refuses a request whose idempotency key was used for another one.
func KeyReusedError(target protocol.Address) error {
	return fmt.Errorf("%w: %.200q already got a different request under this key: repeat that request exactly, or use a new key",
		ErrKeyReused, target.String())
}

// checkBacklog refuses only once a limit is reached, so that a bulk request larger than it can still go in.
func (p *Partition) checkBacklog(a arrival, limit int64) error {
	const addressShare = 10
	if waiting := p.host.Backlog(a.target.Type); waiting >= limit {
		return fmt.Errorf("%w: about %d messages wait for the function %.200q, and its maxBacklog is %d: retry later, or raise it",
			ErrBacklogFull, waiting, a.target.Type.String(), limit)
	}
	if waiting := p.mailboxHead(a.key).GetCount(); waiting >= max(limit/addressShare, 1) {
		return fmt.Errorf("%w: %d messages wait for %.200q, and one address may have a tenth of the maxBacklog of %d: "+
			"retry later, or see whether it is failing", ErrBacklogFull, waiting, a.target.String(), limit)
	}
	return nil
}

// rejoin makes the repeat of a call wait for the first one's reply.
func (p *Partition) rejoin(earlier *rows.Receipt, w *Waiter) {
	if w != nil {
		p.Await(earlier.GetReplyId(), w)
	}
}

// accept returns the id of the reply slot that answers the entry, if it is a call.
func (p *Partition) accept(a arrival, w *Waiter) (replyID string) {
	if earlier, repeat := p.receipt(a.receiptKey); repeat {
		p.rejoin(earlier, w)
		return earlier.GetReplyId()
	}
	if p.noteKey(a); w != nil {
		p.openSlot(a.ReplyID, a.key, w)
	}
	if a.DelayMillis > 0 {
		p.applyTimer(a.key, call.Timer{DelayMillis: a.DelayMillis, Envelope: a.Envelope})
	} else {
		_, message := a.Envelope.Open()
		p.enqueue(p.openMailbox(a.key), message)
	}
	return a.ReplyID
}
