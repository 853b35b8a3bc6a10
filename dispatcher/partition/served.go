package partition

import (
	"fmt"
	"maps"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// A partition stores the name of every function and egress that a module has had. What is sent to one that is
// missing now waits for its return, since the module may be half written or wrong. What is sent to any other
// name is a mistake of the sender's, and becomes a dead letter.

// rememberRoutes stores the names that the module has for the first time.
func (p *Partition) rememberRoutes() {
	routes := p.host.Routes()
	remember(p, rows.ServedTypes, routes.Endpoints)
	remember(p, rows.ServedTypes, routes.Agents)
	remember(p, rows.ServedEgresses, routes.Egresses)
}

func remember[Route any](p *Partition, group string, routes map[protocol.TypeName]Route) {
	var added []string
	for name := range maps.Keys(routes) {
		if key := group + rows.TypeKey(name); !p.served[key] {
			added = append(added, key)
		}
	}
	slices.Sort(added)
	for _, key := range added {
		p.served[key] = true
		p.cache.Put(key, nil)
	}
}

// everServed reports whether a module has had a function type. Messages that wait for it prove that too, which
// matters in a store that is older than the rows of names.
func (p *Partition) everServed(function protocol.TypeName) bool {
	wildcard := protocol.TypeName{Namespace: function.Namespace, Name: call.AnyName}
	return !function.Reserved() &&
		(p.served[rows.ServedTypes+rows.TypeKey(function)] || p.served[rows.ServedTypes+rows.TypeKey(wildcard)] || p.Backlog(function) > 0)
}

// RoomWhileUnserved refuses once a function type that nothing serves has the default backlog.
func (p *Partition) RoomWhileUnserved(function protocol.TypeName) error {
	if waiting := p.host.Backlog(function); waiting >= call.DefaultMaxBacklog && !p.host.Routes().Serves(function) {
		return fmt.Errorf("%w: about %d messages wait, and %s", ErrBacklogFull, waiting, call.UnservedReason(function))
	}
	return nil
}

// enqueueUnserved adds a message to a mailbox that nothing empties under this module.
func (p *Partition) enqueueUnserved(key rows.AddressKey, message rows.Message) {
	m := p.openMailbox(key)
	if p.enqueue(m, message); m.backlog.messages == 1 {
		p.reportUnserved(m.backlog)
	}
}

func (p *Partition) reportUnserved(b *backlog) {
	notice := Notice{Event: "stored messages cannot be applied", Subject: b.function.String(), Trouble: true}
	reason := call.UnservedReason(b.function)
	if rows.HoldsRecords(b.function) {
		notice.Event, notice.Subject = "egress records cannot be written", b.function.Name
		reason = "the module no longer has that egress: declare it again"
	}
	notice.Detail = fmt.Sprintf("%d wait in partition %d, but %s", b.messages, p.id, reason)
	p.host.Notify(notice)
}
