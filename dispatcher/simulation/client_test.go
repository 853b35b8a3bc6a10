package simulation

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
)

// client makes its requests one after another. It repeats one under its idempotency key until it is
// answered, and never after that: so whatever is acknowledged too early ends up missing.
type client struct {
	*world
	requests []request
	next     int
	// pace is the longest pause between requests.
	pace time.Duration
}

type request struct {
	partition.Submission
	job    job
	isCall bool
	// One with no idempotency key is repeated as a worker does it: forwarded is its first attempt, which has its ticket.
	forwarder *ops.Forwarder
	forwarded *ops.Submit
	// replyID is known once a call has timed out.
	replyID string
}

func (w *world) addClient(name string, requests int) {
	c := &client{world: w, pace: pick(w.random, time.Millisecond, 200*time.Millisecond)}
	favourite := randomAddress(w.random)
	for i := range requests {
		r := request{job: job(name + "-" + strconv.Itoa(i)), isCall: w.oneIn(4)}
		r.Target, r.IdempotencyKey = pick(w.random, favourite, randomAddress(w.random)), string(r.job)
		if !w.takesSavepoints && w.oneIn(3) {
			r.IdempotencyKey = ""
		}
		r.BriefKey = w.oneIn(2)
		m := message{job: r.job, sender: name, number: i}
		if !r.isCall && w.oneIn(8) {
			r.Delay, m.sender = time.Duration(w.random.Int64N(int64(time.Second))+1), ""
		}
		r.Value = m.value()
		c.requests = append(c.requests, r)
	}
	w.clients = append(w.clients, c)
	w.soon(nil, c.try)
}

func (c *client) finished() bool { return c.next == len(c.requests) }

func (w *world) ownerOf(address protocol.Address) (*worker, *shard.Ownership) {
	return w.owner(rows.PartitionOf(address, w.partitions))
}

func (c *client) try() {
	if c.finished() {
		return
	}
	r := &c.requests[c.next]
	answered := func(done bool) {
		// A lost answer makes the client ask again.
		if done && !c.drops() && !c.finished() {
			c.next++
			c.finishForwarding(r)
		}
		c.after(time.Duration(c.random.Int64N(int64(c.pace)))+5*time.Millisecond, nil, c.try)
	}
	if r.isCall {
		c.call(r, answered)
	} else {
		c.send(r, answered)
	}
	if n, _ := c.ownerOf(r.Target); n != nil && c.oneIn(3) {
		n.readState(r.Target)
	}
}

func (w *world) refusedForNow(err error) bool {
	if errors.Is(err, partition.ErrBacklogFull) {
		w.tally["refusals for a full queue"]++
		return true
	}
	return errors.Is(err, partition.ErrUnavailable) || ops.IsUncertain(err)
}

// submit returns an attempt at a request.
func (c *client) submit(r *request, entry partition.Entry) *ops.Submit {
	submit := &ops.Submit{Partition: rows.PartitionOf(r.Target, c.partitions), Entries: []partition.Entry{entry}}
	if r.IdempotencyKey != "" {
		return submit
	}
	if r.forwarded == nil {
		if r.forwarder, r.forwarded = c.someForwarder(), submit; r.isCall {
			submit.Await = &ops.Await{Keeping: r.Keeping()}
		}
		r.forwarder.Encode(ops.Erase(submit))
	}
	return new(*r.forwarded)
}

// finishForwarding closes a request's ticket. Its first attempt may yet arrive, long after the others.
func (c *client) finishForwarding(r *request) {
	if r.forwarded == nil {
		return
	}
	r.forwarder.Finish(ops.Erase(r.forwarded), true)
	if c.faulty && c.oneIn(2) {
		c.tally["late first attempts"]++
		c.after(time.Duration(c.random.Int64N(int64(time.Second))), nil, func() {
			forward(c.world, r.forwarder, ops.Erase(r.forwarded), func(protocol.Value, error) {})
		})
	}
}

func (c *client) send(r *request, answered func(done bool)) {
	ask(c.world, c.submit(r, partition.NewSend(r.Submission, rows.OriginOf(r.Value.Data))), func(_ protocol.Value, err error) {
		if err != nil && !c.refusedForNow(err) {
			c.failf("send %s: %v", r.job, err)
		}
		answered(err == nil)
	})
}

func (c *client) call(r *request, answered func(done bool)) {
	await := &ops.Await{Keeping: r.Keeping(), Timeout: pick(c.random, 0, 2*time.Millisecond, 300*time.Millisecond)}
	if r.IdempotencyKey == "" {
		await.Keeping = partition.KeepBriefly
	}
	check := func(reply protocol.Value, err error) { answered(c.checkReply(r, reply, err)) }
	if r.replyID != "" && c.oneIn(2) {
		await.ReplyID = r.replyID
		ask(c.world, await, check)
		return
	}
	submit := c.submit(r, partition.NewCall(r.Submission, fmt.Sprintf("%x", c.random.Uint64())))
	submit.Await = await
	ask(c.world, submit, check)
}

func (c *client) checkReply(r *request, reply protocol.Value, err error) (done bool) {
	if pending, ok := errors.AsType[*partition.PendingError](err); ok {
		if r.replyID != "" && r.replyID != pending.ReplyID {
			c.failf("call %s has two reply slots", r.job)
		}
		r.replyID = pending.ReplyID
		return false
	}
	if c.refusedForNow(err) {
		return false
	}
	if c.lossAccepted {
		return true
	}
	_, buried := errors.AsType[*partition.DeadLetterError](err)
	if buried != (r.job.plan().poison && c.poisonIsFinal()) || (!buried && err != nil) {
		c.failf("call %s: %v", r.job, err)
	}
	if !buried {
		m := parseMessage(string(reply.Data))
		if m.job != r.job {
			c.failf("call %s got the reply %q", r.job, m.job)
		}
		c.replies = append(c.replies, seenReply{r.Target, r.job, m.number})
	}
	return true
}

// seenReply says how long an address's history was once it had applied a call. That must stay true.
type seenReply struct {
	address protocol.Address
	job     job
	length  int
}

// readState requires a read to show at least what any read showed before it began, from any worker.
func (n *worker) readState(address protocol.Address) {
	w := n.world
	n.lastRead[rows.PartitionOf(address, w.partitions)] = address
	before := w.seen[address]
	n.serve(ops.Erase(&ops.ReadState{Address: address}), false, func(answer any, err error) {
		values, _ := answer.(map[string]protocol.Value)
		switch history, seen := string(values[historyState].Data), w.seen[address]; {
		case err != nil:
		case strings.HasPrefix(history, seen):
			w.seen[address] = history
		case !strings.HasPrefix(seen, history) || len(history) < len(before):
			w.failf("a read of %q is stale, or an earlier one showed state that did not last:\n%s\nis now\n%s", address, seen, history)
		}
	})
}
