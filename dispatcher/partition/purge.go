package partition

import (
	"errors"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

const (
	purgePages    = 32
	maxPurgeBytes = 1 << 20
)

// ErrPurgeCutShort says that a purge has removed some of an address, and must be repeated for the rest.
var ErrPurgeCutShort = errors.New("the purge was cut short, because the partition is moving or halted")

// purge is one under way. It takes a page per record, so that any number of messages and timers fits the
// budget, and the state last, so that one which is cut short leaves no message without its state.
type purge struct {
	partition *Partition
	mailbox   *Mailbox
	// messages counts those still to go. What arrives meanwhile stays.
	messages int64
	done     func(error)
}

func (p *Partition) purge(m *Mailbox, done func(error)) {
	g := &purge{partition: p, mailbox: m, messages: m.queue.head.GetCount(), done: done}
	p.run(g.dropMessages)
}

// later goes on once the last page is durable.
func (g *purge) later(next func()) {
	p := g.partition
	p.host.AfterDurable(func() {
		if p.closed {
			g.done(ErrPurgeCutShort)
		} else if !p.host.Defer(next) {
			next()
		}
	})
}

func (g *purge) dropMessages() bool {
	p, m := g.partition, g.mailbox
	page, cached := m.queue.peek(min(g.messages, int64(purgePages*p.config.PageSize)), maxPurgeBytes)
	running := m.queue.head.GetRun() != nil
	if !cached || !all(page, p.callerCached) || (running && !m.storedRun().loadWindow()) {
		return false
	}
	if running {
		m.run.discard()
	}
	for _, message := range page {
		p.disappoint(message, "", "an operator purged the address before the message was applied")
	}
	p.advance(m, page)
	p.clearFailure(m)
	if g.messages -= int64(len(page)); g.messages > 0 && len(page) > 0 {
		g.later(func() { p.run(g.dropMessages) })
	} else {
		g.dropTimers(rows.Prefixed(rows.TimersOf(m.key), deliveryPages*p.config.PageSize))
	}
	return true
}

func (g *purge) dropTimers(span state.Range) {
	p := g.partition
	p.cache.Scan(span, func(page state.Page) {
		keys := page.Keys
		p.run(func() bool {
			for all(keys, p.timerCached); len(keys) > 0; keys = keys[1:] {
				if !p.dropTimer(keys[0]) {
					return false
				}
			}
			if span.From = page.Next; page.Next == "" {
				p.run(g.dropState)
			} else {
				g.later(func() { g.dropTimers(span) })
			}
			return true
		})
	})
}

func (g *purge) dropState() bool {
	p := g.partition
	s, cached := p.readState(&g.mailbox.state)
	if p.halted() {
		// The savepoint may hold what has been removed since.
		g.done(ErrPurgeCutShort)
		return true
	}
	if cached {
		p.removeValues(s, func(rows.StoredValue) bool { return true })
		p.writeState(s, nil)
		g.done(nil)
	}
	return cached
}
