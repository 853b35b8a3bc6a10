package partition

import (
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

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
	return p.cached(key)
}

// sweep removes the values that have expired.
func (p *Partition) sweep(entry string) {
	at, key := rows.IndexEntry(entry)
	if key[:1] != rows.States {
		p.sweepByWallClock(key, at)
		return
	}
	s, _ := p.readState(&state.Ref{Key: key})
	declared := p.host.Declared(rows.AddressIn(key).Address().Type)
	s.SweepAt = 0
	p.removeExpired(s, declared)
	p.writeState(s, declared)
}
