package partition

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/journal"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol/pb"
)

// MaxOutageBackoff caps the wait between probes of an endpoint that is down. They are few, so they can
// be frequent, and work resumes soon after the outage.
const MaxOutageBackoff = 2 * time.Second

// Backoff returns the wait after a number of failures: it doubles up to a cap, and is then cut by up to a
// half, as noise decides.
func Backoff(initial, limit time.Duration, failures int64, noise uint64) time.Duration {
	wait := limit
	if doublings := max(failures-1, 0); doublings < int64(bits.LeadingZeros64(uint64(initial))) {
		wait = min(initial<<doublings, limit)
	}
	return wait - time.Duration(noise%uint64(wait/2+1))
}

// Fail is [Job.Fail]. A batch of several is halved and retried at once, until the failing message is alone. Only
// then do attempts count, and back off.
func (m *Mailbox) Fail(reason string, endpoint *routes.Endpoint) {
	p := m.partition
	p.runFor(m, func(r *reads) {
		if !m.void && len(m.batch) <= 1 {
			p.needLetter(r, m, m.batch[0])
		}
		w, ok := p.writer(r)
		switch {
		case !ok:
			return
		case m.void:
		case len(m.batch) > 1:
			w.noteFailure(m, reason).Suspects = int64(len(m.batch))
		default:
			w.failFirst(m, m.batch[0], journal.JudgeNoReply(reason, m.queue.head.GetJournal(), m.called), endpoint)
		}
		p.endTurn(m)
	})
}

// Postpone is [Job.Postpone].
func (m *Mailbox) Postpone(cause *call.Error, endpoint *routes.Endpoint) {
	w := m.partition.blind()
	if !m.void {
		if len(m.batch) > 0 {
			w.noteFirst(m, m.batch[0])
		}
		w.backOffUntil(m, m.CountSetback(0, w.noteFailure(m, cause.Reason), cause, endpoint))
	}
	w.endTurn(m)
}

// CountSetback counts a call against its endpoint, and returns when to retry. task is that of [rows.Journal].
func (m *Mailbox) CountSetback(task int64, failure *rows.Failure, cause *call.Error, endpoint *routes.Endpoint) (retryAt int64) {
	if failure.Setbacks++; cause.Strike {
		failure.Strikes++
	}
	m.noteAttempt(task, failure)
	wait := Backoff(endpoint.InitialBackoff, min(endpoint.MaxBackoff, MaxOutageBackoff), failure.GetSetbacks(), m.noise())
	return m.partition.after(max(wait.Milliseconds(), cause.RetryAfter.Milliseconds(), 1))
}

// CountAttempt counts a call against its message. It returns when to retry, or zero to give up.
func (m *Mailbox) CountAttempt(task int64, failure *rows.Failure, v journal.Verdict, endpoint *routes.Endpoint) (retryAt int64) {
	if failure.Attempts++; v.Excused {
		failure.Excused++
	}
	switch m.noteAttempt(task, failure); {
	case v.Terminal:
		return 0
	case !v.Excused && endpoint.MaxAttempts > 0 && failure.GetAttempts()-failure.GetExcused() >= int64(endpoint.MaxAttempts):
		failure.Error = fmt.Sprintf("gave up after attempt %d: %s", failure.GetAttempts(), failure.GetError())
		return 0
	case failure.GetAttempts() == 1:
		m.partition.worker.notify(Notice{Event: "a message fails, and will be retried", Subject: m.address.String(), Detail: failure.GetError(), Trouble: true})
	}
	return m.partition.after(max(Backoff(endpoint.InitialBackoff, endpoint.MaxBackoff, failure.GetAttempts(), m.noise()).Milliseconds(), 1))
}

func (w writer) clearFailure(m *Mailbox) {
	if m.queue.head.GetFailure() != nil {
		w.endBackoff(m)
		m.queue.head.Failure = nil
		w.Delete(m.key.In(rows.Failing))
		w.count().Failing--
	}
}

// failFirst counts an attempt against the first message, after [Partition.needLetter].
func (w writer) failFirst(m *Mailbox, first rows.Message, v journal.Verdict, endpoint *routes.Endpoint) {
	w.noteFirst(m, first)
	failure := w.noteFailure(m, v.Reason)
	failure.Suspects = 1
	if retryAt := m.CountAttempt(0, failure, v, endpoint); retryAt != 0 {
		w.backOffUntil(m, retryAt)
	} else {
		w.giveUp(m, first, failure.GetError())
	}
}

// needLetter reads what it takes to give up the first message.
func (p *Partition) needLetter(r *reads, m *Mailbox, first rows.Message) {
	m.steps().Read(r, m.queue.head.GetJournal())
	p.needCaller(r, first)
}

// giveUp makes a dead letter of the first message, after [Partition.needLetter].
func (w writer) giveUp(m *Mailbox, first rows.Message, reason string) {
	if m.side != nil {
		w.deadLetterFirst(m, first, refusedRecord(rows.EgressOf(m.side.lane), first, reason))
		return
	}
	message, kept := m.steps().WithProgress(w.Reread(), first, m.queue.head.GetJournal())
	if !kept {
		reason = "its journal had over 16 MiB up to its last wait, which could not be kept. It ended because " + reason
	}
	w.deadLetterFirst(m, first, call.Rejected{Envelope: rows.Readdress(m.key, message), Reason: reason, Final: !kept})
}

// deadLetterFirst replaces the first message, whose caller must be cached, by its dead letter.
func (w writer) deadLetterFirst(m *Mailbox, first rows.Message, letter call.Rejected) {
	w.noteFirst(m, first)
	w.failCaller(first, w.addDeadLetter(m.address, letter), letter.Reason, m.cause())
	w.advance(m, []rows.Message{first})
}

// failCaller tells a message's caller, if that is a cached reply slot or a waiting invocation, that no reply will come.
func (w writer) failCaller(message rows.Message, deadLetterID, reason string, cause pb.Step_Cause) {
	w.failCall(message, (&DeadLetterError{ID: deadLetterID, Reason: reason}).Error(), cause)
	if caller := message.Caller(); caller.Type == rows.ReplyType {
		w.answer(caller.ID, &rows.ReplySlot{Outcome: &rows.ReplySlot_DeadLetterId{DeadLetterId: deadLetterID}, DeadLetterReason: rows.StorableText(reason)})
	}
}

// needCaller reads the reply slot that waits on a message, if there is one. It is in this partition.
func (p *Partition) needCaller(r *reads, message rows.Message) {
	if caller := message.Caller(); caller.Type == rows.ReplyType {
		p.needSlot(r, caller.ID)
	}
}

func (w writer) noteFailure(m *Mailbox, reason string) *rows.Failure {
	head := m.queue.head
	if head.GetFailure() == nil {
		head.Failure = &rows.Failure{}
		w.Insert(m.key.In(rows.Failing), nil)
		w.count().Failing++
	}
	head.Failure.Error, head.Failure.FailedAt = rows.StorableText(reason), w.now()
	return head.GetFailure()
}

// noise spreads retries without a random source, so that a seeded run repeats.
func (m *Mailbox) noise() uint64 {
	return xxhash.Sum64String(rows.IndexKey("", m.partition.now(), string(m.key)))
}

// backOffUntil leaves the address to the retry index, so that failing addresses hold no memory and no turn.
func (w writer) backOffUntil(m *Mailbox, retryAt int64) {
	m.queue.head.Failure.RetryAt = retryAt
	w.retries.add(w, rows.IndexKey(rows.RetryIndex, retryAt, string(m.key)))
}

func (w writer) endBackoff(m *Mailbox) {
	if failure := m.queue.head.GetFailure(); failure.GetRetryAt() != 0 {
		w.retries.remove(w, rows.IndexKey(rows.RetryIndex, failure.GetRetryAt(), string(m.key)))
		failure.RetryAt = 0
	}
}

func (p *Partition) needRetry(r *reads, entry string) {
	_, address := rows.IndexEntry(entry)
	p.needMailbox(r, rows.AddressKey(address))
}

func (w writer) fireRetry(entry string) {
	_, address := rows.IndexEntry(entry)
	m := w.openMailbox(rows.AddressKey(address))
	w.endBackoff(m)
	w.continueWork(m)
}

// continueWork takes up a touched mailbox's work, after something has held it back.
func (p *Partition) continueWork(m *Mailbox) {
	if m.run.Driven() {
		m.run.Progress()
	} else {
		p.wake(m)
	}
}
