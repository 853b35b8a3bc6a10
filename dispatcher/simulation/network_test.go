package simulation

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
)

var errLost = errors.New("the answer was lost")

func (w *world) drops() bool { return w.faulty && w.oneIn(10) }

// someForwarder returns the life of a worker that forwards a request. Requests that an earlier life began still go on.
func (w *world) someForwarder() *ops.Forwarder {
	if w.forwarder == nil || w.oneIn(40) {
		w.forwarder = ops.NewForwarder(strconv.FormatUint(w.random.Uint64(), 36), w.partitions)
	}
	return w.forwarder
}

// ask takes a request to its partition's owner as the dispatcher does. It comes in at that worker or is forwarded by another.
func ask[Answer any](w *world, op ops.Op[Answer], done func(Answer, error)) {
	erased, search, local := ops.Erase(op), ops.Search{Began: w.now}, !w.onRedis || w.oneIn(3)
	// A client finishes with a ticket that it has taken itself.
	submit, _ := any(op).(*ops.Submit)
	forwarder, ticketed := w.someForwarder(), submit != nil && submit.Ticket != nil
	var attempt func()
	judge := func(answer Answer, err error) {
		wait, final := search.Judge(err, erased.Traits(w.partitions), w.now, shard.TakeoverTime(lease))
		if wait == 0 {
			if !ticketed {
				forwarder.Finish(erased, final == nil)
			}
			done(answer, final)
		} else {
			w.after(wait, nil, attempt)
		}
	}
	attempt = func() {
		if n, _ := w.owner(erased.Traits(w.partitions).Partition); n == nil || !local {
			forward(w, forwarder, erased, judge)
		} else {
			n.serve(erased, false, func(served any, err error) {
				answer, _ := served.(Answer)
				judge(answer, err)
			})
		}
	}
	attempt()
}

// forward makes one attempt over the network, at any worker that believes it owns the partition. Requests are lost,
// late and repeated, and answers lost and late.
func forward[Answer any](w *world, forwarder *ops.Forwarder, op ops.Erased, done func(Answer, error)) {
	var none Answer
	encoded := forwarder.Encode(op)
	arrive := func(done func(Answer, error)) {
		decoded, err := ops.Decode(encoded, w.partitions)
		if err != nil {
			w.fatalf("decode: %v", err)
		}
		n, _ := w.owner(decoded.Traits(w.partitions).Partition)
		if n == nil {
			done(none, ops.ErrNotSent)
			return
		}
		w.tally["forwarded requests"]++
		n.serve(decoded, true, func(answer any, err error) {
			reply := ops.EncodeAnswer(answer, err)
			w.soon(nil, func() {
				if w.drops() {
					done(none, ops.UncertainError{Cause: errLost})
				} else {
					done(ops.DecodeAnswer[Answer](reply))
				}
			})
		})
	}
	if w.drops() {
		// The sender gives up on a request that may yet arrive.
		w.soon(nil, func() { done(none, ops.UncertainError{Cause: errLost}) })
		if w.oneIn(2) {
			w.soon(nil, func() { arrive(func(Answer, error) {}) })
		}
		return
	}
	w.soon(nil, func() { arrive(done) })
}

type servedRequest struct {
	pending *ops.Pending
	done    func(any, error)
}

// serve calls done in an event of its own.
func (n *worker) serve(op ops.Erased, remote bool, done func(any, error)) {
	traits, r := op.Traits(n.partitions), &servedRequest{}
	r.done = func(answer any, err error) {
		if r.done == nil {
			n.fatalf("a request was answered twice")
		}
		r.done = nil
		n.after(0, nil, func() { done(answer, err) })
	}
	n.step(func() {
		var err error
		if r.pending, err = op.Begin(n.driver.Ownership(traits.Partition), traits, remote, r.done); err != nil {
			r.done(nil, err)
		} else {
			n.served = append(n.served, r)
		}
	})
	if traits.Patience > 0 && r.done != nil {
		// A repair is to meet a call that is still in flight.
		n.after(min(traits.Patience, pick(n.random, time.Millisecond, 300*time.Millisecond)), n, func() { n.step(r.pending.LosePatience) })
	}
}

// abandonRequests tells whoever waits on a partition that has gone.
func (n *worker) abandonRequests() {
	n.served = slices.DeleteFunc(n.served, func(r *servedRequest) bool {
		if cause := context.Cause(r.pending.Context()); r.done != nil && cause != nil {
			r.done(nil, r.pending.Abandon(cause))
		}
		return r.done == nil
	})
}

func (n *worker) deliver(outbound shard.Outbound) {
	if n.crashed || !outbound.Source.Open() {
		return
	}
	forward(n.world, n.someForwarder(), ops.Erase((*ops.Deliver)(&outbound.Delivery)), func(mark uint64, err error) {
		if err != nil {
			n.after(30*time.Millisecond, n, func() { n.deliver(outbound) })
		} else {
			n.after(0, n, func() { n.step(func() { n.driver.Delivered(outbound, mark) }) })
		}
	})
}

// callFault returns what, if anything, goes wrong with a call on the network.
func (w *world) callFault(target protocol.Address) error {
	refused := &call.Error{Kind: call.Unavailable, Reason: "connection refused"}
	if target.Type.Namespace == w.downNamespace {
		return refused
	}
	if !w.faulty {
		return nil
	}
	if w.oneIn(200) {
		w.outageUntil = w.now.Add(time.Duration(w.random.Int64N(int64(time.Second))))
	}
	switch {
	case w.now.Before(w.outageUntil):
		return pick(w.random, refused, &call.Error{Kind: call.Unavailable, Status: http.StatusServiceUnavailable, Reason: "503"})
	case w.oneIn(30):
		return &call.Error{Kind: call.Unavailable, Status: http.StatusTooManyRequests, Reason: "429", RetryAfter: pick(w.random, 0, 20*time.Millisecond)}
	case w.oneIn(15) && w.maxAttempts == 0:
		// With a limit on attempts, this could rightly make a dead letter of a sound message.
		return &call.Error{Kind: call.Failed, Reason: "500"}
	case w.oneIn(20):
		return &call.Error{Kind: call.Interrupted, Reason: "the reply was lost \xff"}
	}
	return nil
}
