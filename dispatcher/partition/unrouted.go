package partition

import (
	"bytes"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// Records for an egress that the module has dropped wait, as they were sent, in mailboxes of a
// [rows.UnroutedType]. Once it is back they move to its queues, and no newer record passes them meanwhile.

var queueKeyPrefix = []byte(rows.TypeKey(rows.QueueType))

// sendsReady reads what a reply's timers and rejections need. It is also false while the reply has egress records
// that must wait: for older ones to be forwarded, or because a savepoint is draining the queues.
func (p *Partition) sendsReady(m *Mailbox, reply *call.Reply) bool {
	if (p.forwarding || p.halting()) && hasRecords(reply) {
		p.gated++
		return false
	}
	cached := p.tokensCached(m, reply.Timers)
	for _, rejected := range reply.Rejected {
		if key, known := p.unroutedKey(m, rejected); known {
			cached = p.mailboxCached(key) && cached
		}
	}
	return cached
}

func hasRecords(reply *call.Reply) bool {
	return slices.ContainsFunc(reply.Rejected, func(rejected call.Rejected) bool { return rejected.Egress }) ||
		slices.ContainsFunc(reply.Sends, func(send call.Send) bool {
			target, _ := send.Envelope.Open()
			return bytes.HasPrefix(target, queueKeyPrefix)
		})
}

// unroutedKey returns where a sender's rejected record would wait, if it is for an egress that a module has had.
func (p *Partition) unroutedKey(sender *Mailbox, rejected call.Rejected) (key rows.AddressKey, known bool) {
	egress := rejected.Envelope.Target().Type
	if !rejected.Egress || !p.served[rows.ServedEgresses+rows.TypeKey(egress)] {
		return "", false
	}
	return rows.KeyOf(protocol.Address{Type: rows.UnroutedType(egress), ID: sender.address.ID}), true
}

// reject deals with what a reply could not send. The routes that refused it may have changed since.
func (p *Partition) reject(sender *Mailbox, rejected call.Rejected) {
	key, known := p.unroutedKey(sender, rejected)
	egress := rejected.Envelope.Target().Type
	_, message := rejected.Envelope.Open()
	switch {
	case !known:
		p.bury(sender.address, rejected)
	case p.host.Routes().Egresses[egress] != nil:
		p.forward(sender.address, egress, message)
	default:
		p.enqueueUnserved(key, message)
	}
}

// forward hands a record to its egress, which may refuse it. home is an address with its sender's id.
func (p *Partition) forward(home protocol.Address, egress protocol.TypeName, message rows.Message) {
	send, err := p.host.Routes().RouteStored(egress, message)
	if err == nil {
		p.send(send)
		return
	}
	envelope := rows.Readdress(rows.KeyOf(protocol.Address{Type: egress}), message)
	p.bury(home, call.Rejected{Envelope: envelope, Egress: true, Reason: err.Error()})
}

// egressIsBack reports whether a type is the [rows.UnroutedType] of an egress that the module has.
func (p *Partition) egressIsBack(mailboxType protocol.TypeName) bool {
	for id := range p.host.Routes().Egresses {
		if rows.UnroutedType(id) == mailboxType {
			return true
		}
	}
	return false
}

// startForwarding begins to move the records whose egresses are back, unless that is under way.
func (p *Partition) startForwarding() {
	if !p.forwarding {
		p.forwardFrom("")
	}
}

// forwardFrom moves a page of records for each write, until none waits for an egress that the module has.
func (p *Partition) forwardFrom(cursor string) {
	var next string
	var egress protocol.TypeName
	for id := range p.host.Routes().Egresses {
		if key := rows.Mailboxes + rows.TypeKey(rows.UnroutedType(id)); p.Backlog(rows.UnroutedType(id)) > 0 && (next == "" || key < next) {
			next, egress = key, id
		}
	}
	if wasForwarding := p.forwarding; next == "" {
		if p.forwarding = false; wasForwarding {
			p.retryParked()
		}
		return
	}
	span := rows.Prefixed(next, p.config.PageSize)
	if cursor > span.From && cursor < span.To {
		span.From = cursor
	}
	scan := func() {
		p.cache.Scan(span, func(page state.Page) { p.forwardPage(egress, page) })
	}
	p.forwarding = true
	// A mailbox shows in a scan only once its record is sealed.
	p.host.AfterDurable(func() {
		if !p.closed && !p.host.Defer(scan) {
			scan()
		}
	})
}

func (p *Partition) forwardPage(egress protocol.TypeName, page state.Page) {
	keys, room := page.Keys, int64(maxDeliveryBytes)
	p.run(func() bool {
		if p.closed {
			return true
		}
		if !all(keys, func(key string) bool { return p.mailboxCached(rows.AddressIn(key)) }) {
			return false
		}
		for len(keys) > 0 && room > 0 && p.host.Routes().Egresses[egress] != nil {
			m := p.openMailbox(rows.AddressIn(keys[0]))
			records, cached := m.queue.peek(int64(deliveryPages*p.config.PageSize), room)
			if !cached {
				return false
			}
			for _, record := range records {
				p.forward(m.address, egress, record)
				room -= int64(len(record))
			}
			if p.consume(m, records); m.queue.head.GetCount() == 0 {
				keys = keys[1:]
			}
		}
		if len(keys) > 0 {
			p.forwardFrom(keys[0])
		} else {
			p.forwardFrom(page.Next)
		}
		return true
	})
}
