package dispatcher

import (
	"context"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// InOutage reports whether an address is failing only because its endpoint is down, busy or misconfigured.
func (d *Dispatcher) InOutage(ctx context.Context, address protocol.Address) (outage bool, err error) {
	defer d.recoverDamage(&err)
	row, err := query(ctx, d, &ops.Get{Partition: d.partitionOf(address), Key: rows.KeyOf(address).In(rows.Mailboxes)})
	if err != nil {
		return false, err
	}
	return isOutage(rows.Decode(row.Value, &rows.Queue{}).GetFailure()), nil
}

// isOutage reports whether calls have failed, and none of them casts suspicion on a message.
func isOutage(failure *rows.Failure) bool {
	return failure.GetSetbacks() > 0 && failure.GetAttempts() == 0 && failure.GetStrikes() == 0 && failure.GetSuspects() == 0
}
