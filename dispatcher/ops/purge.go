package ops

import (
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

var _, _ = register((*PurgeBacklog).Apply), register((*DropTimersFor).Apply)

// PurgeBacklog is one step of emptying a function type's mailboxes.
type PurgeBacklog struct {
	Partition int
	Function  protocol.TypeName
	Step      partition.PurgeStep
	Cursor    string
}

// Traits implements [Op].
func (p *PurgeBacklog) Traits(int) Traits {
	return Traits{Partition: p.Partition, Repeatable: p.Step != partition.DropPage, Limit: purgeWait}
}

// Apply implements [Op].
func (p *PurgeBacklog) Apply(r Request[partition.Purged]) {
	r.PurgeBacklog(p.Function, p.Step, p.Cursor, r.Answer)
}

// DropTimersFor removes a page of the timers that a partition's addresses have set for another. It answers whether there may be more.
type DropTimersFor struct {
	Partition int
	Target    protocol.Address
}

// Traits implements [Op].
func (d *DropTimersFor) Traits(int) Traits { return Traits{Partition: d.Partition, Repeatable: true} }

// Apply implements [Op].
func (d *DropTimersFor) Apply(r Request[bool]) { r.DropTimersFor(rows.KeyOf(d.Target), r.Answer) }
