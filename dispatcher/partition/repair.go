package partition

import (
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// RepairKind is what an operator does to an address.
type RepairKind uint8

// Workers exchange these numbers, so new ones go last.
const (
	PutValue RepairKind = iota + 1
	DeleteValue
	// Skip makes a dead letter of the first message, and Cancel does so only if that has begun a run.
	Skip
	Cancel
	// Purge removes the state, the messages and the timers that the address has set.
	Purge
	// Pause keeps new calls from starting, and Resume ends that and the backoff. Retry ends only the backoff.
	Pause
	Resume
	Retry
	// Rerun drops a journal from the step at which its replay differs.
	Rerun
)

// Repair is a change that applies between two calls, ahead of the mailbox.
type Repair struct {
	Kind RepairKind
	// If is checked when the repair arrives, and again when it applies.
	If Precondition
	// Name and Value are those of a state value, and Declared is what the function has said of that name.
	Name     string
	Value    protocol.Value
	Declared Declared
	// Done is called once, when the outcome is durable.
	Done func(error)

	// first is the id of the message that was first when a repair of that message arrived.
	first string
	// insists says that it no longer waits for the call in flight.
	insists bool
}

// Repair makes a repair as soon as no call is in flight. No other call starts until then. One that is refused
// leaves that call alone.
func (p *Partition) Repair(key rows.AddressKey, repair *Repair) {
	p.run(func() bool {
		if !p.mailboxCached(key) {
			return false
		}
		m := p.openMailbox(key)
		cached, err := p.checkRepair(m, repair)
		switch kind := repair.Kind; {
		case !cached:
			return false
		case err != nil:
			p.finishRepair(repair, err)
		case kind == Pause || kind == Resume || kind == Retry:
			p.finishRepair(repair, p.steer(m, kind))
		default:
			// Whoever edits a paused address takes its state to be at rest. Unless a precondition guards the edit,
			// a call that committed first would be overwritten unseen.
			if (kind == PutValue || kind == DeleteValue) && repair.If.isZero() && m.paused() {
				repair.insists = true
			}
			m.repairs = append(m.repairs, repair)
			p.runRepairs(m)
		}
		return true
	})
}

// Insist makes a repair stop waiting for the call in flight, which may hang. If the repair then applies, that
// call's result is void and its messages are sent again.
func (p *Partition) Insist(key rows.AddressKey, repair *Repair) {
	if repair.insists = true; p.mailboxes[key] != nil {
		p.runRepairs(p.mailboxes[key])
	}
}

func (p *Partition) finishRepair(repair *Repair, err error) {
	p.host.AfterDurable(func() { repair.Done(err) })
}

func (p *Partition) runRepairs(m *Mailbox) {
	if len(m.repairs) == 0 || m.repairing || (m.calling() && !slices.ContainsFunc(m.repairs, func(r *Repair) bool { return r.insists })) {
		return
	}
	m.repairing = true
	repair := m.repairs[0]
	done := func(err error) {
		m.void = m.void || (err == nil && m.batch != nil)
		p.finishRepair(repair, err)
		p.touchMailbox(m)
		m.repairs, m.repairing = m.repairs[1:], false
		p.runRepairs(m)
		p.goOn(m)
	}
	p.run(func() bool {
		cached, err := p.checkRepair(m, repair)
		switch {
		case !cached:
			return false
		case err != nil:
			done(err)
			return true
		}
		return p.applyRepair(m, repair, done)
	})
}

// checkRepair says why a repair cannot be made now. It changes no row.
func (p *Partition) checkRepair(m *Mailbox, repair *Repair) (cached bool, refusal error) {
	if p.halted() {
		return true, errHalted
	}
	switch repair.Kind {
	case PutValue, DeleteValue:
		return p.checkEdit(m, repair)
	case Skip, Cancel, Rerun:
		return p.checkFirst(m, repair)
	case Purge, Pause, Resume, Retry:
		return true, nil
	}
	return true, fmt.Errorf("%w: the partition's owner does not know this repair. Finish upgrading the workers", ErrUnavailable)
}

// applyRepair follows checkRepair at once. It calls done, now or later, unless it misses.
func (p *Partition) applyRepair(m *Mailbox, repair *Repair, done func(error)) (cached bool) {
	var err error
	switch repair.Kind {
	case Purge:
		// It takes many records, between which the call must not commit.
		m.void = m.batch != nil
		p.purge(m, done)
		return true
	case PutValue, DeleteValue:
		cached = p.edit(m, repair)
	case Rerun:
		cached, err = p.rerun(m)
	default:
		cached = p.skip(m, repair.Kind)
	}
	if cached {
		done(err)
	}
	return cached
}

// checkFirst checks a repair of the first message. With no precondition, it is for the one that it finds on arrival.
func (p *Partition) checkFirst(m *Mailbox, repair *Repair) (cached bool, refusal error) {
	var id string
	subject, head := "message", m.queue.head
	if repair.Kind == Cancel {
		subject = "run"
	}
	switch {
	case head.GetRun() != nil:
		id = runID(head.GetRun())
	case head.GetCount() > 0 && repair.Kind != Cancel:
		first, cached := m.queue.peek(1, 1)
		if !cached {
			return false, nil
		}
		id = messageID(m.key, first[0])
	}
	switch {
	case !repair.If.holds(id):
		return true, fmt.Errorf("%w: %.200q is not at the %s that was named, so nothing was changed: look at it again",
			ErrStale, m.address.String(), subject)
	case repair.first != "" && repair.first != id:
		return true, fmt.Errorf("%w: %.200q finished the %s while this waited for its call, so nothing was changed: look at it again",
			ErrConflict, m.address.String(), subject)
	case id == "" && repair.Kind == Cancel:
		return true, errNoRun(m.address)
	case id == "":
		return true, fmt.Errorf("%w: no message waits for %.200q: check the address", ErrNotFound, m.address.String())
	}
	repair.first = id
	return true, nil
}

func (p *Partition) skip(m *Mailbox, kind RepairKind) (cached bool) {
	head, reason := m.queue.head, "skipped by an operator"
	if kind == Cancel {
		reason = "the run was cancelled by an operator"
	}
	if last := head.GetFailure().GetError(); last != "" {
		reason += ". Its last error was: " + last
	}
	if head.GetRun() != nil {
		return m.storedRun().end(reason)
	}
	first, cached := m.queue.peek(1, 1)
	if !cached || !p.letterCached(m, first[0]) {
		return false
	}
	p.giveUp(m, first[0], reason)
	p.clearFailure(m)
	return true
}
