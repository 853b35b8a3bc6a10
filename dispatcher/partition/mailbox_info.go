package partition

import (
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// MailboxInfo describes what waits for an address.
type MailboxInfo struct {
	Backlog int64
	// Since is when the oldest message came, or somewhat earlier. It is zero if none waits.
	Since  time.Time
	Pauses Pauses
	// InFlight counts the calls that can still commit.
	InFlight int64
	// Error is why its last call failed, and RetryAt is zero unless it is backing off.
	Error    string
	Attempts int64
	RetryAt  time.Time
	// Steps counts those that the first message has taken, and Running says that it has begun a run.
	Steps   int64
	Running bool
	// Diverged says that a replay differs from its journal, which a [Rerun] drops.
	Diverged bool
	// Messages is the leading ones.
	Messages []WaitingMessage
}

// WaitingMessage is a message in a mailbox. Its caller is zero if it came from outside.
type WaitingMessage struct {
	ID     string
	Caller protocol.Address
	Value  protocol.Value
}

// ReadMailbox delivers a description of a mailbox, once that is durable.
func (p *Partition) ReadMailbox(key rows.AddressKey, limit int64, deliver func(MailboxInfo)) {
	p.run(func() bool {
		if !p.mailboxCached(key) {
			return false
		}
		m := p.openMailbox(key)
		leading, cached := m.queue.peek(limit, maxBatchBytes)
		if !cached {
			return false
		}
		head, failure := m.queue.head, m.queue.head.GetFailure()
		info := MailboxInfo{
			Backlog: head.GetCount(), Pauses: p.pausesOf(m.address.Type, head), InFlight: m.inFlight(),
			Error: failure.GetError(), Attempts: failure.GetAttempts() + failure.GetSetbacks(), RetryAt: timeOrZero(failure.GetRetryAt()),
			Steps: head.GetJournal().GetSteps(), Running: head.GetRun() != nil,
		}
		if info.Diverged = head.GetJournal().GetDiffersAt() != 0; info.Running && failure != nil {
			if !m.storedRun().loadWindow() {
				return false
			}
			info.Diverged = slices.ContainsFunc(m.run.window, (*task).differs)
		}
		if info.Backlog > 0 {
			info.Since = timeOrZero(head.GetSince())
		}
		for _, message := range leading {
			caller, value := message.Read()
			info.Messages = append(info.Messages, WaitingMessage{ID: messageID(key, message), Caller: caller, Value: value})
		}
		p.host.AfterDurable(func() { deliver(info) })
		return true
	})
}
