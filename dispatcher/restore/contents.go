package restore

import (
	"context"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// StateValue is one value of an address's state. Times are in Unix milliseconds.
type StateValue struct {
	Address protocol.Address
	Name    string
	Value   protocol.Value
	// RefreshedAt is when its TTL last started.
	RefreshedAt int64
	// TTL is zero if the value never expires.
	TTL           int64
	RefreshOnCall bool
}

// Timer is a delayed message.
type Timer struct {
	Target protocol.Address
	// Caller is zero if the message came from outside.
	Caller protocol.Address
	Value  protocol.Value
	// Due is in Unix milliseconds.
	Due   int64
	Token string
}

// Visitor takes an application's state and timers.
type Visitor interface {
	StateValue(context.Context, StateValue) error
	Timer(context.Context, Timer) error
}

// Visit shows the visitor every state value, and then every timer. The timers that one address set come in
// the order in which they fire.
func Visit(ctx context.Context, store state.Store, partitions int, visitor Visitor) (err error) {
	defer catchDamage(&err)
	sources, err := openSources(ctx, store, partitions)
	if err != nil {
		return err
	}
	for _, visit := range []func(source, context.Context, Visitor) error{source.visitState, source.visitTimers} {
		for _, s := range sources {
			if err := visit(s, ctx, visitor); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s source) visitState(ctx context.Context, visitor Visitor) error {
	return s.scan(ctx, rows.States, func(key string, row []byte) (err error) {
		owner := rows.AddressIn(key)
		for _, stored := range rows.Decode(row, &rows.State{}).GetValues() {
			value := protocol.Value{Type: stored.GetType(), Data: stored.GetData()}
			if stored.GetLargeSize() > 0 {
				if value.Data, err = s.need(ctx, rows.LargeValueKey(owner, stored.GetName())); err != nil {
					return err
				}
			}
			if err := visitor.StateValue(ctx, StateValue{
				Address: owner.Address(), Name: stored.GetName(), Value: value,
				RefreshedAt: stored.GetRefreshedAt(), TTL: stored.GetTtl(), RefreshOnCall: stored.GetRefreshOnCall(),
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s source) visitTimers(ctx context.Context, visitor Visitor) error {
	return s.scan(ctx, rows.DueIndex, func(dueKey string, _ []byte) error {
		key, _ := rows.TimerKey(dueKey)
		row, err := s.need(ctx, key)
		if err != nil {
			return err
		}
		stored := rows.Decode(row, &rows.Timer{})
		envelope := rows.Envelope(stored.GetEnvelope())
		_, message := envelope.Open()
		timer := Timer{Target: envelope.Target(), Token: stored.GetToken()}
		timer.Caller, timer.Value = message.Read()
		timer.Due, _ = rows.IndexEntry(dueKey)
		return visitor.Timer(ctx, timer)
	})
}

// Remainder counts what an application holds besides state and timers.
type Remainder struct {
	Messages, EgressRecords, DeadLetters, IdempotencyKeys, Replies int64
}

// CountRemainder counts what [Visit] passes over.
func CountRemainder(ctx context.Context, store state.Store, partitions int) (r Remainder, err error) {
	defer catchDamage(&err)
	sources, err := openSources(ctx, store, partitions)
	if err != nil {
		return r, err
	}
	for _, s := range sources {
		if err := r.addMessages(ctx, s, partitions); err != nil {
			return r, err
		}
		for table, count := range map[string]*int64{rows.DeadLetters: &r.DeadLetters, rows.Receipts: &r.IdempotencyKeys, rows.ReplySlots: &r.Replies} {
			if err := s.scan(ctx, table, func(string, []byte) error { *count++; return nil }); err != nil {
				return r, err
			}
		}
	}
	return r, nil
}

func (r *Remainder) addMessages(ctx context.Context, s source, partitions int) error {
	add := func(target protocol.TypeName, count int64) {
		switch {
		case target == rows.ReplyType:
		case rows.HoldsRecords(target):
			r.EgressRecords += count
		default:
			r.Messages += count
		}
	}
	err := s.scan(ctx, rows.Backlogs, func(key string, value []byte) error {
		add(rows.TypeIn(key), int64(rows.DecodeNumber(value)))
		return nil
	})
	if err != nil {
		return err
	}
	return s.undelivered(ctx, partitions, func(envelope rows.Envelope) error {
		add(envelope.Target().Type, 1)
		return nil
	})
}
