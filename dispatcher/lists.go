package dispatcher

import (
	"context"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Failing is an address that is being retried.
type Failing struct {
	Address  protocol.Address
	Error    string
	Attempts int64
	Backlog  int64
	// RetryAt is zero if the address is not backing off.
	RetryAt time.Time
	// Outage is as [Dispatcher.InOutage] reports it.
	Outage bool
}

// Failing lists the addresses that are being retried.
func (d *Dispatcher) Failing(ctx context.Context, after string, limit int) (Page[Failing], error) {
	return list(ctx, d, after, limit, listing[Failing]{
		prefix: rows.Failing,
		row:    func(key string) (string, bool) { return rows.AddressIn(key).In(rows.Mailboxes), true },
		item: func(key string, value []byte) (Failing, bool) {
			head := rows.Decode(value, &rows.Queue{})
			failure := head.GetFailure()
			return Failing{
				Address: rows.AddressIn(key).Address(), Error: failure.GetError(), Backlog: head.GetCount(),
				Attempts: failure.GetAttempts() + failure.GetSetbacks(), RetryAt: rows.Time(failure.GetRetryAt()), Outage: isOutage(failure),
			}, failure != nil
		},
	})
}

// PausedAddresses lists the addresses that were paused one by one.
func (d *Dispatcher) PausedAddresses(ctx context.Context, after string, limit int) (Page[protocol.Address], error) {
	return list(ctx, d, after, limit, listing[protocol.Address]{
		prefix: rows.Paused,
		item:   func(key string, _ []byte) (protocol.Address, bool) { return rows.AddressIn(key).Address(), true },
	})
}

// PausedFunctions lists the function types that are paused in any partition.
func (d *Dispatcher) PausedFunctions(ctx context.Context) (functions []protocol.TypeName, err error) {
	defer d.recoverDamage(&err)
	for keys, err := range d.scan(ctx, rows.Prefixed(rows.PausedTypes, d.Partitions())) {
		if err != nil {
			return nil, err
		}
		for _, placed := range keys {
			functions = append(functions, rows.TypeIn(placed.key))
		}
	}
	return slices.Compact(functions), nil
}
