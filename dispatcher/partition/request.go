package partition

import (
	"iter"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// beginRequest returns a request that lacks only its target and messages, for which it reserves
// messageBytes. The caller must note the call if it goes on.
func (p *Partition) beginRequest(m *Mailbox, plan Plan, journal *rows.Journal, messageBytes int64) (request *call.Request, cached bool, err error) {
	s, cached := p.readState(&m.state)
	if !cached {
		return nil, false, nil
	}
	bytes := messageBytes + journal.GetBytes()
	for at, value := range p.listed(m, s, plan.Declared) {
		if d := plan.Declared[at]; d.Type != value.Type {
			return nil, true, &call.TypeMismatchError{Name: d.Name, Declared: d.Type, Actual: value.Type, Stored: true}
		}
		bytes += int64(len(value.Data)) + value.LargeSize
	}
	if !plan.Turn.Reserve(bytes) {
		return nil, true, ErrNoRoom
	}
	request = call.NewRequest(plan.Declared)
	request.Steps, cached = p.readJournal(m.key, journal)
	for at, value := range p.listed(m, s, plan.Declared) {
		data, loaded := p.valueData(s, value)
		request.Values[at], cached = data, cached && loaded
	}
	return request, cached, nil
}

// listed yields the values that a request carries, each with the place of its declaration.
func (p *Partition) listed(m *Mailbox, s *keyedState, declared call.Declarations) iter.Seq2[int, *rows.StoredValue] {
	return func(yield func(int, *rows.StoredValue) bool) {
		for i := range s.Values {
			value := &s.Values[i]
			if at, found := declared.Index(value.Name); found && (m.replays() || !p.expired(value, declared)) && !yield(at, value) {
				return
			}
		}
	}
}
