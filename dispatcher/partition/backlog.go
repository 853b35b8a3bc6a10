package partition

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// backlog is one function type's waiting messages in one partition.
//
// When more addresses have work than may be scheduled, the rest are found by passes over the ready index,
// a page at a time. Each type makes its own passes, so one whose endpoint is down holds up no other.
type backlog struct {
	function protocol.TypeName
	// served says that its addresses have turns, and agent that those are runs.
	served, agent, paused bool

	// ages counts the messages by the Unix second since which their mailboxes have waited.
	ages map[int64]int64

	messages, sealedMessages int64
	open, scheduled          int
	touched                  bool

	// passDue says that some address was left to the index since the last pass began.
	passDue bool
	// cursor is where the pass under way goes on, and empty between passes.
	cursor  string
	reading bool
	// recalled counts the addresses of the last page that are still waiting for their turn.
	recalled int
	// restarted marks the first pass after a start. It ends every backoff, as the restart may be the fix.
	restarted bool
}

// Backlog returns how many messages wait in the mailboxes of a function type.
func (p *Partition) Backlog(function protocol.TypeName) int64 {
	if b := p.backlogs[function]; b != nil {
		return b.messages
	}
	return 0
}

func (p *Partition) backlogOf(function protocol.TypeName) *backlog {
	b := p.backlogs[function]
	if b == nil {
		b = &backlog{function: function, ages: map[int64]int64{}}
		p.route(b)
		p.backlogs[function] = b
	}
	return b
}

// route works out how a function type is served. An agent is paused along with any of its actions.
func (p *Partition) route(b *backlog) {
	routes := p.host.Routes()
	agent := routes.Agents[b.function]
	b.served, b.agent, b.paused = routes.Serves(b.function), agent != nil, p.paused[b.function]
	if b.agent {
		b.paused = b.paused || slices.ContainsFunc(agent.Actions, func(action call.Action) bool { return p.paused[action.Function] })
	}
}

// Rerouted takes up a change in what is served or paused. A partition that is starting does so at the end of that.
func (p *Partition) Rerouted() {
	if !p.started {
		return
	}
	if p.stoppedAt == 0 {
		p.rememberRoutes()
		p.startForwarding()
	}
	byKey := func(a, b protocol.TypeName) int { return strings.Compare(rows.TypeKey(a), rows.TypeKey(b)) }
	for _, function := range slices.SortedFunc(maps.Keys(p.backlogs), byKey) {
		b := p.backlogs[function]
		wasOpen := b.served && !b.paused
		if p.route(b); !wasOpen && b.served && !b.paused {
			b.passDue = true
			p.recall(b)
			p.resumeRuns(b)
		}
	}
}

// resumeRuns is for those that kept their slots through a pause, which no pass over the index wakes.
func (p *Partition) resumeRuns(b *backlog) {
	if !b.agent {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(p.mailboxes)) {
		if m := p.mailboxes[key]; m.backlog == b && m.run.driven() {
			m.run.progress()
		}
	}
}

// Waiting is a function type's share of a partition's mailboxes.
type Waiting struct {
	Messages int64
	// Since is about when the oldest came, or when the partition came to this worker if that is later.
	Since time.Time
}

// EachWaiting visits the function types that have messages.
func (p *Partition) EachWaiting(visit func(protocol.TypeName, Waiting)) {
	for function, b := range p.backlogs {
		if b.messages == 0 || rows.HoldsRecords(function) {
			continue
		}
		since := p.host.Now().Unix()
		for second, messages := range b.ages {
			if messages > 0 {
				since = min(since, second)
			}
		}
		visit(function, Waiting{Messages: b.messages, Since: time.Unix(since, 0)})
	}
}

// age is one mailbox's entry in a backlog's ages.
type age struct{ second, messages int64 }

func (p *Partition) ageOf(head *rows.Queue) age {
	if head.GetCount() == 0 {
		return age{}
	}
	return age{second: time.UnixMilli(max(head.GetSince(), p.openedAt)).Unix(), messages: head.GetCount()}
}

func (b *backlog) moveAge(from, to age) {
	if from == to {
		return
	}
	if b.ages[to.second] += to.messages; to.messages == 0 {
		delete(b.ages, to.second)
	}
	if b.ages[from.second] -= from.messages; b.ages[from.second] == 0 {
		delete(b.ages, from.second)
	}
}

func (p *Partition) restoreBacklog(function protocol.TypeName, messages int64) {
	b := p.backlogOf(function)
	b.messages, b.sealedMessages = messages, messages
	b.moveAge(age{}, p.ageOf(&rows.Queue{Count: messages}))
	switch {
	case b.served:
		b.passDue, b.restarted = true, true
		p.onStart = append(p.onStart, func() { p.recall(b) })
	case function != rows.QueueType && !p.egressIsBack(function):
		// They were accepted, so they keep their order and wait for a module that serves them again.
		p.reportUnserved(b)
	}
}

func (p *Partition) touchBacklog(b *backlog) {
	if !b.touched {
		b.touched = true
		p.touchedBacklogs = append(p.touchedBacklogs, b)
	}
}

func (p *Partition) sealBacklog(b *backlog) {
	b.touched = false
	switch b.messages {
	case b.sealedMessages:
	case 0:
		p.cache.Delete(rows.BacklogKey(b.function))
	default:
		p.cache.Put(rows.BacklogKey(b.function), rows.EncodeNumber(uint64(b.messages)))
	}
	if b.sealedMessages = b.messages; b.messages == 0 && len(b.ages) > 0 {
		// What is left was counted by another worker's clock.
		clear(b.ages)
	}
	if b.messages == 0 && b.open == 0 && !b.reading {
		delete(p.backlogs, b.function)
		return
	}
	p.recall(b)
}

// recall reads the next page of the ready index, once the last page's addresses have had their turn.
func (p *Partition) recall(b *backlog) {
	if b.reading || b.paused || b.recalled > 0 || (b.cursor == "" && !b.passDue) {
		return
	}
	span := rows.Prefixed(rows.Mailboxes+rows.TypeKey(b.function), p.config.PageSize)
	if b.cursor == "" {
		b.passDue = false
	} else {
		span.From = b.cursor
	}
	b.reading = true
	p.cache.Scan(span, func(page state.Page) {
		p.run(func() bool {
			if !all(page.Keys, func(key string) bool { return p.mailboxCached(rows.AddressIn(key)) }) {
				return false
			}
			for _, key := range page.Keys {
				p.recallMailbox(b, rows.AddressIn(key))
			}
			b.reading, b.cursor = false, page.Next
			b.restarted = b.restarted && page.Next != ""
			p.recall(b)
			return true
		})
	})
}

func (p *Partition) recallMailbox(b *backlog, key rows.AddressKey) {
	if open := p.mailboxes[key]; open != nil && open.scheduled {
		return
	}
	if !b.restarted && p.mailboxHead(key).GetFailure().GetRetryAt() != 0 {
		return
	}
	m := p.openMailbox(key)
	p.endBackoff(m)
	if p.schedule(m) {
		m.recalled = true
		b.recalled++
	}
}

// beginTurn notes that the host has got round to a mailbox.
func (p *Partition) beginTurn(m *Mailbox) {
	if m.recalled {
		m.recalled = false
		m.backlog.recalled--
		p.recall(m.backlog)
	}
}
