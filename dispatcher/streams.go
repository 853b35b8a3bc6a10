package dispatcher

import (
	"cmp"
	"context"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/protocol"
)

// ErrGone says that a stream has dropped events which its reader has not had.
var ErrGone = partition.ErrGone

// FollowStream returns the events after a cursor. If there are none, it waits for some, but for no more than [ops.FollowSlice].
// An event over [partition.SmallPageBytes] comes only if the reader has made room for it.
func (d *Dispatcher) FollowStream(ctx context.Context, address protocol.Address, cursor partition.StreamCursor, room int) (partition.StreamPage, error) {
	return follow(ctx, d, address, &ops.FollowStream{Address: address, Cursor: cursor, Room: room})
}

// FollowState returns an address's values once they differ from those with a tag, or else that tag after [ops.FollowSlice].
func (d *Dispatcher) FollowState(ctx context.Context, address protocol.Address, tag uint64, room int) (partition.StateView, error) {
	return follow(ctx, d, address, &ops.FollowState{Address: address, Tag: tag, Room: room})
}

// follow returns [ErrDraining] as soon as the worker begins to stop, so that its readers go to another.
func follow[Answer any](ctx context.Context, d *Dispatcher, address protocol.Address, op ops.Op[Answer]) (answer Answer, err error) {
	if err := checkAddress(address); err != nil {
		return answer, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.following, cancel)()
	if answer, err = query(ctx, d, op); d.following.Err() != nil {
		err = ErrDraining
	}
	return answer, cmp.Or(err, ctx.Err())
}
