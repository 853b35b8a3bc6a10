package partition

import (
	"bytes"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// maxInlineValue is the largest value kept in its address's row. A larger one has its own, so that it is
// not written again whenever a counter beside it changes.
const maxInlineValue = 1 << 10

// keyedState is one address's state row, decoded.
type keyedState struct {
	rows.PlainState
	ref *state.Ref
}

func (s *keyedState) largeKey(name string) string {
	return rows.LargeValueKey(rows.AddressIn(s.ref.Key), name)
}

// readState returns a state that is good until the next call.
func (p *Partition) readState(ref *state.Ref) (s *keyedState, cached bool) {
	stored, cached := p.cache.GetAt(ref)
	p.scratch.ref = ref
	p.scratch.Decode(stored.Value)
	return &p.scratch, cached
}

// expiresAt returns zero for a value that never expires. The current declaration outranks the stored one,
// except that a value whose calls were not being noted cannot be judged by its last call.
func expiresAt(value *rows.StoredValue, declared call.Declarations) int64 {
	ttl := value.TTL
	if at, found := declared.Index(value.Name); found && (!declared[at].RefreshOnCall || value.RefreshOnCall) {
		ttl = declared[at].TTL
	}
	if ttl == 0 {
		return 0
	}
	return saturatingAdd(value.RefreshedAt, ttl)
}

func (p *Partition) expired(value *rows.StoredValue, declared call.Declarations) bool {
	at := expiresAt(value, declared)
	return at != 0 && at <= p.now()
}

// valueData returns a value's bytes, which are not nil, unless they have yet to be loaded.
func (p *Partition) valueData(s *keyedState, value *rows.StoredValue) (data []byte, cached bool) {
	switch {
	case value.LargeSize == 0 && value.Data == nil:
		return []byte{}, true
	case value.LargeSize == 0:
		return value.Data, true
	}
	large, cached := p.cache.Get(s.largeKey(value.Name))
	if cached && !large.Found {
		rows.Missing(s.largeKey(value.Name))
	}
	return large.Value, cached
}

// removeValues reports whether it removed any.
func (p *Partition) removeValues(s *keyedState, matches func(rows.StoredValue) bool) bool {
	before := len(s.Values)
	s.Values = slices.DeleteFunc(s.Values, func(value rows.StoredValue) bool {
		remove := matches(value)
		if remove && value.LargeSize > 0 {
			p.cache.Delete(s.largeKey(value.Name))
		}
		return remove
	})
	return len(s.Values) < before
}

// removeExpired reports whether it removed any. A run of the address's mailbox, which may be nil, hears of each.
func (p *Partition) removeExpired(m *Mailbox, s *keyedState, declared call.Declarations) bool {
	return p.removeValues(s, func(value rows.StoredValue) bool {
		expired := p.expired(&value, declared)
		if expired && m != nil && m.queue.head.GetRun() != nil {
			p.touchMailbox(m)
			m.storedRun().noteChange(value.Name)
		}
		return expired
	})
}

// noteCall does to the state in hand what building a request does: expired values go for good, the rest take
// their declared expiry, and those that expire after a call are refreshed.
func (p *Partition) noteCall(m *Mailbox, declared call.Declarations) {
	if len(declared) == 0 {
		return
	}
	s := &p.scratch
	changed := !m.replays() && p.removeExpired(m, s, declared)
	for i := range s.Values {
		value := &s.Values[i]
		d, found := declared.Find(value.Name)
		if !found {
			continue
		}
		if d.RefreshOnCall {
			value.RefreshedAt = p.now()
		}
		changed = changed || d.RefreshOnCall || value.RefreshOnCall || value.TTL != d.TTL
		value.TTL, value.RefreshOnCall = d.TTL, d.RefreshOnCall
	}
	if changed {
		p.writeState(s, declared)
	}
}

// changedBy reports whether a mutation may alter what is read. A large value is not loaded to be compared.
func (s *keyedState) changedBy(mutation call.Mutation) bool {
	at := slices.IndexFunc(s.Values, func(value rows.StoredValue) bool { return value.Name == mutation.Name })
	if at < 0 {
		return !mutation.Delete
	}
	value := &s.Values[at]
	return mutation.Delete || value.LargeSize > 0 || value.Type != mutation.Type || !bytes.Equal(value.Data, mutation.Data)
}

func (p *Partition) mutate(s *keyedState, mutation call.Mutation) {
	p.removeValues(s, func(value rows.StoredValue) bool { return value.Name == mutation.Name })
	if mutation.Delete {
		return
	}
	value := rows.StoredValue{
		Name: mutation.Name, Type: mutation.Type, Data: mutation.Data,
		RefreshedAt: p.now(), TTL: mutation.TTL, RefreshOnCall: mutation.RefreshOnCall,
	}
	if len(mutation.Data) > maxInlineValue {
		value.Data, value.LargeSize = nil, int64(len(mutation.Data))
		p.cache.Put(s.largeKey(mutation.Name), bytes.Clone(mutation.Data))
	}
	s.Values = append(s.Values, value)
}

// writeState stores the row. Its entry in the expiry index only ever moves forward when it is swept, so
// refreshing a hot value does not touch the index.
func (p *Partition) writeState(s *keyedState, declared call.Declarations) {
	var earliest int64
	for i := range s.Values {
		if at := expiresAt(&s.Values[i], declared); at != 0 && (earliest == 0 || at < earliest) {
			earliest = at
		}
	}
	if s.SweepAt == 0 || earliest < s.SweepAt {
		p.moveExpiry(s.ref.Key, s.SweepAt, earliest)
		s.SweepAt = earliest
	}
	if len(s.Values) == 0 {
		p.cache.DeleteAt(s.ref)
	} else {
		p.cache.PutAt(s.ref, s.Encode())
	}
	// The values may point into a large reply.
	clear(s.Values)
}

// ReadState delivers an address's live values, once they are durable. It refreshes none.
func (p *Partition) ReadState(owner rows.AddressKey, deliver func(map[string]protocol.Value)) {
	function, ref := owner.Address().Type, &state.Ref{Key: owner.In(rows.States)}
	p.run(func() bool {
		s, cached := p.readState(ref)
		values := make(map[string]protocol.Value, len(s.Values))
		for i := range s.Values {
			if value := &s.Values[i]; !p.expired(value, p.host.Declared(function)) {
				data, loaded := p.valueData(s, value)
				values[value.Name], cached = protocol.Value{Type: value.Type, Data: data}, cached && loaded
			}
		}
		if cached {
			p.host.AfterDurable(func() { deliver(values) })
		}
		return cached
	})
}
