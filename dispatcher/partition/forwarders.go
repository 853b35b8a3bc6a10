package partition

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
)

const (
	// RepeatWindow is how long after a forwarded request its repeat is still recognized.
	RepeatWindow = time.Minute
	// confirmationWait is about how long a reply's slot waits for [Ticket.Received], before it is kept for [RepeatWindow].
	confirmationWait = time.Second
)

var errLateRepeat = fmt.Errorf("%w: the worker that forwarded the request no longer waits for it", ErrUnavailable)

// Ticket numbers a request that one worker forwards to a partition, so that it may be repeated within [RepeatWindow].
// All of a request's attempts have the same one.
type Ticket struct {
	_ struct{} `cbor:",toarray"`
	// Forwarder is one life of a worker, and never repeats.
	Forwarder string
	// Number counts the forwarder's requests to this partition. It has finished with all of those below Floor.
	Number, Floor uint64
	// Received has the ids of some replies that the forwarder has got, and that nobody else can ask for.
	Received []string
}

// forwarders is what a partition knows of the requests that it was forwarded. It is all in memory, and one short row for
// each forwarder, so a request loads nothing and leaves nothing.
type forwarders struct {
	known map[string]*forwarder
	// unconfirmed has the ids of the replies that were sent to a forwarder, which may have to ask again.
	unconfirmed map[string]bool
	// checkAt is the uptime at which both are next looked through.
	checkAt time.Duration
}

type forwarder struct {
	key     string
	applied rows.Applied
	// heardAt is an uptime. Each owner counts from its own start, so no clock can cut the window short.
	heardAt time.Duration
}

func (p *Partition) restoreForwarder(key string, value []byte) {
	p.forwarders.known[key[len(rows.Forwarders):]] = &forwarder{key: key, applied: rows.DecodeApplied(value), heardAt: p.worker.Uptime}
}

// judgeTicket reports whether a request was applied before. It refuses a late attempt at one that its forwarder has finished with,
// and one that has waited here for so long that its forwarder may have been forgotten meanwhile.
func (p *Partition) judgeTicket(ticket *Ticket, waited time.Duration) (repeat bool, refusal error) {
	if ticket == nil {
		return false, nil
	}
	switch f := p.forwarders.known[ticket.Forwarder]; {
	case f == nil && waited >= RepeatWindow/2:
		return false, errLateRepeat
	case f == nil:
		return false, nil
	case ticket.Number < f.applied.Floor:
		return false, errLateRepeat
	default:
		return f.applied.Has(ticket.Number), nil
	}
}

// noteTicket stores that a request is applied.
func (w writer) noteTicket(ticket *Ticket) {
	if ticket == nil {
		return
	}
	f := w.forwarders.known[ticket.Forwarder]
	if f == nil {
		f = &forwarder{key: rows.Forwarders + ticket.Forwarder}
		w.forwarders.known[ticket.Forwarder] = f
		w.worker.wakeAt(w.after(RepeatWindow.Milliseconds()))
	}
	f.heardAt = w.worker.Uptime
	f.applied.Add(ticket.Number)
	f.applied.Raise(ticket.Floor)
	w.Put(f.key, f.applied.Encode())
}

// dropReceived drops the slots of the replies that a forwarder has got.
func (p *Partition) dropReceived(ticket *Ticket) {
	if ticket == nil || p.halted() {
		return
	}
	for _, id := range ticket.Received {
		delete(p.forwarders.unconfirmed, id)
		p.releaseSlot(id, 0)
	}
}

// awaitConfirmation leaves a slot as it is for now, since the forwarder's next request will usually let it be dropped.
func (p *Partition) awaitConfirmation(id string) {
	if p.closed {
		p.releaseSlot(id, RepeatWindow)
		return
	}
	if len(p.forwarders.unconfirmed) == 0 {
		p.worker.wakeAt(p.after(confirmationWait.Milliseconds()))
	}
	p.forwarders.unconfirmed[id] = true
}

func (p *Partition) releaseUnconfirmed() {
	for _, id := range slices.Sorted(maps.Keys(p.forwarders.unconfirmed)) {
		p.releaseSlot(id, RepeatWindow)
	}
	clear(p.forwarders.unconfirmed)
}

func (p *Partition) tickForwarders() {
	f, now := &p.forwarders, p.worker.Uptime
	if len(f.known)+len(f.unconfirmed) == 0 || p.halted() {
		return
	}
	if now >= f.checkAt {
		f.checkAt = now + confirmationWait
		p.releaseUnconfirmed()
		for _, name := range slices.Sorted(maps.Keys(f.known)) {
			if now-f.known[name].heardAt >= RepeatWindow {
				p.blind().Delete(f.known[name].key)
				delete(f.known, name)
			}
		}
	}
	wait := RepeatWindow / 2
	if len(f.unconfirmed) > 0 {
		wait = confirmationWait
	}
	p.worker.wakeAt(p.after(wait.Milliseconds()))
}
