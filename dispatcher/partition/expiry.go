package partition

import (
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

// sweepRetryMillis is how long expired values stay while a message may replay on them.
const sweepRetryMillis = 10_000

// moveExpiry moves a row's entry in the expiry index. Zero stands for no entry.
func (p *Partition) moveExpiry(key string, from, to int64) {
	if from != 0 {
		p.expiries.remove(rows.IndexKey(rows.ExpiryIndex, from, key))
	}
	if to != 0 {
		p.expiries.add(rows.IndexKey(rows.ExpiryIndex, to, key))
	}
}

func (p *Partition) loadExpiring(entry string) bool {
	_, key := rows.IndexEntry(entry)
	cached := p.cached(key)
	if key[:1] == rows.States && p.mayHaveMessages(rows.AddressIn(key)) {
		return p.mailboxCached(rows.AddressIn(key)) && cached
	}
	return cached
}

// mayHaveMessages saves loading a mailbox while its function has none waiting.
func (p *Partition) mayHaveMessages(owner rows.AddressKey) bool {
	return p.Backlog(owner.Address().Type) > 0
}

// sweep removes the values that have expired.
func (p *Partition) sweep(entry string) {
	at, key := rows.IndexEntry(entry)
	if key[:1] != rows.States {
		p.sweepByWallClock(key, at)
		return
	}
	var m *Mailbox
	owner := rows.AddressIn(key)
	if p.mayHaveMessages(owner) && p.mailboxHead(owner).GetCount() > 0 {
		m = p.openMailbox(owner)
	}
	s, _ := p.readState(&state.Ref{Key: key})
	if m != nil && (m.replays() || m.batch != nil) {
		// The call in flight may begin a step too.
		s.SweepAt = p.after(sweepRetryMillis)
		p.moveExpiry(key, 0, s.SweepAt)
		p.cache.PutAt(s.ref, s.Encode())
		return
	}
	declared := p.host.Declared(owner.Address().Type)
	s.SweepAt = 0
	p.removeExpired(m, s, declared)
	p.writeState(s, declared)
}
