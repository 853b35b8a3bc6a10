package dispatcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// awaitSlice is the longest that one request waits on a partition's owner. A longer wait asks again, by
// the slot's id, so it follows the partition wherever that moves and outlives any one worker.
const awaitSlice = 2 * time.Second

// maxBriefCall is the longest timeout that a brief key is sure to outlast. A browser repeats a request whose
// connection breaks, however long it has waited.
const maxBriefCall = 2 * time.Minute

// Call sends a message and returns the first one sent to its caller. After the timeout it returns a
// [PendingError], and the message stays queued.
func (d *Dispatcher) Call(ctx context.Context, s Submission, timeout time.Duration) (protocol.Value, error) {
	if err := s.Validate(d.routes.Load()); err != nil {
		return protocol.Value{}, err
	}
	if err := d.Ready(); err != nil {
		return protocol.Value{}, err
	}
	if timeout > maxBriefCall && cmp.Or(d.config.IdempotencyRetention, partition.DefaultRetention) > partition.BriefRetention {
		s.BriefKey = false
	}
	await := &peerpb.Await{Keeping: uint32(s.Keeping())}
	submit := &peerpb.Submit{Entries: []*peerpb.Entry{peerEntry(partition.NewCall(s, rand.Text()))}, Await: await}
	request := &peerpb.Request{Partition: d.partitionOf(s.Target), Operation: &peerpb.Request_Submit{Submit: submit}}
	reply, err := d.await(ctx, request, await, timeout)
	if isUncertain(err) {
		err = uncertainAbout([]int{0}, err)
	}
	return reply, err
}

// Reply waits, as [Dispatcher.Call] does, for the answer to an earlier call.
func (d *Dispatcher) Reply(ctx context.Context, id string, timeout time.Duration) (protocol.Value, error) {
	slot := rows.ReplyAddress(id)
	if err := checkAddress(slot); err != nil {
		return protocol.Value{}, err
	}
	await := &peerpb.Await{ReplyId: id}
	reply, err := d.await(ctx, &peerpb.Request{Partition: d.partitionOf(slot), Operation: &peerpb.Request_Await{Await: await}}, await, timeout)
	if isUncertain(err) {
		err = unavailable(err)
	}
	return reply, err
}

// await makes a request, of which await is a part, and goes on waiting for its reply.
func (d *Dispatcher) await(ctx context.Context, request *peerpb.Request, await *peerpb.Await, timeout time.Duration) (protocol.Value, error) {
	var pending *PendingError
	for deadline := time.Now().Add(timeout); ; {
		await.TimeoutNanos = int64(min(time.Until(deadline), awaitSlice))
		response, err := d.route(ctx, request)
		switch latest, waiting := errors.AsType[*PendingError](err); {
		case waiting:
			pending = latest
		case pending != nil && (isUncertain(err) || errors.Is(err, ErrUnavailable)):
			// The call is durable, so trouble in reaching its slot is only more waiting.
			pause(ctx, maxOwnerPoll)
		default:
			return valueOf(response.GetValue()), err
		}
		if !time.Now().Before(deadline) || ctx.Err() != nil || d.storage.Err() != nil || d.closing.fired() {
			return protocol.Value{}, pending
		}
		await.ReplyId, request.Operation = pending.ReplyID, &peerpb.Request_Await{Await: await}
	}
}

func (s *service) wait(await *peerpb.Await) *partition.Waiter {
	s.patience = time.Duration(await.GetTimeoutNanos())
	waiter := &partition.Waiter{Keeping: partition.Keeping(await.GetKeeping()), Deliver: func(value protocol.Value, err error) {
		s.outcomes <- outcome{&peerpb.Response{Value: peerValue(value)}, err}
	}}
	if waiter.Keeping == partition.DropSlot && s.remote {
		waiter.Keeping = partition.KeepBriefly
	}
	s.impatience = func() { s.owned.tenure.Expire(waiter) }
	return waiter
}
