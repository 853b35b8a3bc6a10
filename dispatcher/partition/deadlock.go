package partition

import (
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/journal"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// A call that has waited a while sends a probe to its callee, which passes it on along the calls that it waits for itself. One
// that comes back has found a cycle. The last call to join a cycle always does, so it probes again only after it has found one: it
// may have closed several.
//
// A callee may have put a call aside to answer it later, and is then not what the caller waits for. So the probe goes round once
// more, and checks that each call is still in its callee's mailbox. Every probe of a cycle then picks the same call to fail.

const (
	// maxProbeHops ends a probe that goes round a cycle which its first call only leads into, and that was not remembered.
	maxProbeHops = 10_000
	// maxProbeVisits bounds what a partition remembers of probes.
	maxProbeVisits = 4096
)

// probeVisit is a probe at an address. It goes on from each only once, however many ways lead there.
type probeVisit struct {
	origin     string
	sentAt     int64
	confirming bool
	at         rows.AddressKey
}

func (p *Partition) followProbe(r *reads, probe *rows.Event_Probe, searched *uint64) {
	arrived := probe.GetCall()
	visit := probeVisit{probe.GetOrigin(), probe.GetSentAt(), probe.GetConfirming(), rows.AddressKey(arrived.GetCallee())}
	m := p.viewMailbox(r, visit.at)
	if r.Waits() || p.probed[visit] || probe.GetHops() > maxProbeHops {
		return
	}
	var calls []*rows.Event_Call
	again := &rows.Event_Wake{Owner: arrived.GetCallee(), ProbeAgain: true}
	for _, v := range m.invocations(r) {
		awaited := journal.AwaitedCalls(v.journal)
		if slices.ContainsFunc(awaited, func(open *rows.Open) bool { return open.GetSlot() == probe.GetOrigin() }) {
			again.Task = v.journal.GetTask()
		}
		calls = append(calls, m.steps().Calls(r, awaited)...)
	}
	if len(calls) == 0 {
		return
	}
	if probe.GetConfirming() && !isCall(m.first(r), arrived.GetSlot()) && !r.Waits() {
		if _, queued := m.findCall(r, arrived.GetSlot(), searched); !queued {
			return
		}
		if arrived.GetSlot() > probe.GetVictim().GetSlot() {
			probe.Victim = arrived
		}
	}
	w, ok := p.writer(r)
	if !ok {
		return
	}
	if len(p.probed) >= maxProbeVisits {
		clear(p.probed)
	}
	p.probed[visit] = true
	for _, next := range calls {
		switch victim := probe.GetVictim(); {
		case next.GetSlot() != probe.GetOrigin():
			w.send(call.SendOf(journal.Probe(probe, next)))
		case !probe.GetConfirming():
			w.send(call.SendOf(journal.Probe(&rows.Event_Probe{Origin: probe.GetOrigin(), SentAt: probe.GetSentAt(), Confirming: true}, next)))
		case victim != nil:
			w.send(call.SendOf(journal.ToCallee(victim, &rows.Event{Kind: &rows.Event_Deadlock{Deadlock: victim}})))
			w.sendWake(again)
		}
	}
}
