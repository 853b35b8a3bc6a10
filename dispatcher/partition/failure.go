package partition

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

const (
	// MaxOutageBackoff caps the wait between probes of an endpoint that is down. They are few, so they can
	// be frequent, and work resumes soon after the outage.
	MaxOutageBackoff = 2 * time.Second
	// strikesToBlame is how often the endpoint must serve others between one address's interruptions
	// before they count against that address.
	strikesToBlame = 2
)

// Backoff returns the wait after a number of failures: it doubles up to a cap, and is then cut by up to a
// half, as noise decides.
func Backoff(initial, limit time.Duration, failures int64, noise uint64) time.Duration {
	wait := limit
	if doublings := max(failures-1, 0); doublings < int64(bits.LeadingZeros64(uint64(initial))) {
		wait = min(initial<<doublings, limit)
	}
	return wait - time.Duration(noise%uint64(wait/2+1))
}

// Fail is [Job.Fail]. A batch of several is split at once, until the culprit is alone. Only then do attempts
// count, and back off.
func (m *Mailbox) Fail(reason string, endpoint *call.Endpoint) {
	p := m.partition
	p.run(func() bool {
		switch {
		case m.void:
		case len(m.batch) > 1:
			p.noteFailure(m, reason).Suspects = int64(len(m.batch))
		case p.letterCached(m, m.batch[0]):
			p.blameFirst(m, m.batch[0], judgeNoReply(reason, m.queue.head.GetJournal(), m.called), endpoint)
		default:
			return false
		}
		p.endTurn(m)
		return true
	})
}

// Postpone is [Job.Postpone].
func (m *Mailbox) Postpone(cause *call.Error, endpoint *call.Endpoint) {
	p := m.partition
	if !m.void {
		p.backOffUntil(m, p.countSetback(m, p.noteFailure(m, cause.Reason), cause, endpoint))
	}
	p.endTurn(m)
}

// Strike is [Job.Strike].
func (m *Mailbox) Strike(servedSince time.Time) bool {
	return strike(m.queue.head.GetFailure(), servedSince)
}

func strike(failure *rows.Failure, servedSince time.Time) (blamed bool) {
	if failure != nil && servedSince.UnixMilli() > failure.GetFailedAt() {
		failure.Strikes++
	}
	return failure.GetStrikes() >= strikesToBlame
}

// countSetback counts a call against its endpoint, and returns when to retry.
func (p *Partition) countSetback(m *Mailbox, failure *rows.Failure, cause *call.Error, endpoint *call.Endpoint) (retryAt int64) {
	failure.Setbacks++
	wait := Backoff(endpoint.InitialBackoff, min(endpoint.MaxBackoff, MaxOutageBackoff), failure.GetSetbacks(), p.noise(m))
	return p.after(max(wait.Milliseconds(), cause.RetryAfter.Milliseconds(), 1))
}

// countAttempt counts a call against its message. It returns when to retry, or zero to give up.
func (p *Partition) countAttempt(m *Mailbox, failure *rows.Failure, v verdict, endpoint *call.Endpoint) (retryAt int64) {
	if failure.Attempts++; v.excused {
		failure.Excused++
	}
	switch {
	case v.terminal:
		return 0
	case !v.excused && endpoint.MaxAttempts > 0 && failure.GetAttempts()-failure.GetExcused() >= int64(endpoint.MaxAttempts):
		failure.Error = fmt.Sprintf("gave up after attempt %d: %s", failure.GetAttempts(), failure.GetError())
		return 0
	case failure.GetAttempts() == 1:
		p.host.Notify(Notice{Event: "a message fails, and will be retried", Subject: m.address.String(), Detail: failure.GetError(), Trouble: true})
	}
	return p.after(max(Backoff(endpoint.InitialBackoff, endpoint.MaxBackoff, failure.GetAttempts(), p.noise(m)).Milliseconds(), 1))
}

func (p *Partition) clearFailure(m *Mailbox) {
	if m.queue.head.GetFailure() != nil {
		p.endBackoff(m)
		m.queue.head.Failure = nil
		p.cache.Delete(m.key.In(rows.Failing))
		p.count().Failing--
	}
}

// blameFirst counts an attempt against the first message, after [Partition.letterCached].
func (p *Partition) blameFirst(m *Mailbox, first rows.Message, v verdict, endpoint *call.Endpoint) {
	failure := p.noteFailure(m, v.reason)
	failure.Suspects = 1
	if retryAt := p.countAttempt(m, failure, v, endpoint); retryAt != 0 {
		p.backOffUntil(m, retryAt)
	} else {
		p.giveUp(m, first, failure.GetError())
	}
}

// letterCached reads what it takes to give up the first message.
func (p *Partition) letterCached(m *Mailbox, first rows.Message) bool {
	_, cached := p.readJournal(m.key, m.queue.head.GetJournal())
	return p.callerCached(first) && cached
}

// giveUp makes a dead letter of the first message, after [Partition.letterCached].
func (p *Partition) giveUp(m *Mailbox, first rows.Message, reason string) {
	kept, cached := p.withOutline(m.key, first, m.queue.head.GetJournal())
	if !cached {
		panic(fmt.Sprintf("partition %d gave up a message before it had read its journal", p.id))
	}
	p.buryFirst(m, first, call.Rejected{Envelope: rows.Readdress(m.key, kept), Reason: reason})
}

// buryFirst replaces the first message, whose caller must be cached, by its dead letter.
func (p *Partition) buryFirst(m *Mailbox, first rows.Message, letter call.Rejected) {
	p.disappoint(first, p.bury(m.address, letter), letter.Reason)
	p.advance(m, []rows.Message{first})
}

// disappoint tells a message's caller, if that is a cached reply slot, that no reply will come.
func (p *Partition) disappoint(message rows.Message, deadLetterID, reason string) {
	if caller := message.Caller(); caller.Type == rows.ReplyType {
		p.answer(caller.ID, &rows.ReplySlot{Outcome: &rows.ReplySlot_DeadLetterId{DeadLetterId: deadLetterID}, DeadLetterReason: rows.StorableText(reason)})
	}
}

// callerCached reads the reply slot that waits on a message, if there is one. It is in this partition.
func (p *Partition) callerCached(message rows.Message) bool {
	caller := message.Caller()
	return caller.Type != rows.ReplyType || p.cached(rows.ReplySlots+caller.ID)
}

func (p *Partition) noteFailure(m *Mailbox, reason string) *rows.Failure {
	head := m.queue.head
	if head.GetFailure() == nil {
		head.Failure = &rows.Failure{}
		p.cache.Insert(m.key.In(rows.Failing), nil)
		p.count().Failing++
	}
	head.Failure.Error, head.Failure.FailedAt = rows.StorableText(reason), p.now()
	return head.GetFailure()
}

// noise spreads retries without a random source, so that a seeded run repeats.
func (p *Partition) noise(m *Mailbox) uint64 {
	return xxhash.Sum64String(rows.IndexKey("", p.now(), string(m.key)))
}

// backOffUntil leaves the address to the retry index, so that failing addresses hold no memory and no turn.
func (p *Partition) backOffUntil(m *Mailbox, retryAt int64) {
	m.queue.head.Failure.RetryAt = retryAt
	p.retries.add(rows.IndexKey(rows.RetryIndex, retryAt, string(m.key)))
}

func (p *Partition) endBackoff(m *Mailbox) {
	if failure := m.queue.head.GetFailure(); failure.GetRetryAt() != 0 {
		p.retries.remove(rows.IndexKey(rows.RetryIndex, failure.GetRetryAt(), string(m.key)))
		failure.RetryAt = 0
	}
}

func (p *Partition) loadRetry(entry string) bool {
	_, address := rows.IndexEntry(entry)
	return p.mailboxCached(rows.AddressKey(address))
}

func (p *Partition) fireRetry(entry string) {
	_, address := rows.IndexEntry(entry)
	m := p.openMailbox(rows.AddressKey(address))
	p.endBackoff(m)
	p.goOn(m)
}

// goOn takes up a touched mailbox's work, after something has held it back.
func (p *Partition) goOn(m *Mailbox) {
	if m.run.driven() {
		m.run.progress()
	} else {
		p.wake(m)
	}
}
