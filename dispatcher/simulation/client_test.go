package simulation

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// client makes its requests one after another. It repeats one under its idempotency key until it is
// answered, and never after that: so whatever is acknowledged too early ends up missing.
type client struct {
	*world
	requests []request
	next     int
	// attempt tells an answer to the current attempt from a late one.
	attempt int
	// pace is the longest pause between requests.
	pace time.Duration
}

type request struct {
	partition.Submission
	job    job
	isCall bool
	// token stands in for the idempotency key, as it does between workers.
	token string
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
			r.token, r.IdempotencyKey = r.IdempotencyKey, ""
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

func (w *world) ownerOf(address protocol.Address) (*worker, *engine.Tenure) {
	return w.owner(rows.PartitionOf(address, w.partitions))
}

func (c *client) try() {
	if c.finished() {
		return
	}
	r := &c.requests[c.next]
	n, t := c.ownerOf(r.Target)
	if n == nil || n.engine.Congested() {
		c.after(5*time.Millisecond, nil, c.try)
		return
	}
	attempt := c.attempt
	answered := func(done bool) {
		if attempt != c.attempt {
			return
		}
		// A lost answer makes the client ask again.
		if c.attempt++; done && !c.drops() {
			c.next++
		}
		c.after(time.Duration(c.random.Int64N(int64(c.pace))+1), nil, c.try)
	}
	n.onLoss[t] = append(n.onLoss[t], func() { answered(false) })
	if r.isCall {
		c.call(n, t, r, answered)
	} else {
		c.send(n, t, r, answered)
	}
	if c.oneIn(3) {
		n.readState(t, r.Target)
	}
}

func refusedForNow(err error) bool {
	return errors.Is(err, partition.ErrBacklogFull) || errors.Is(err, partition.ErrUnavailable)
}

func (c *client) send(n *worker, t *engine.Tenure, r *request, answered func(done bool)) {
	n.step(func(*engine.Engine) {
		t.Submit(partition.Intake{Entries: []partition.Entry{partition.NewSend(r.Submission, rows.OriginOf(r.Value.Data))}, Token: r.token}, func(_ int, err error) {
			if err != nil && !refusedForNow(err) {
				c.failf("send %s: %v", r.job, err)
			}
			t.AfterDurable(func() { answered(err == nil) })
		})
	})
}

func (c *client) call(n *worker, t *engine.Tenure, r *request, answered func(done bool)) {
	waiter := &partition.Waiter{Deliver: func(reply protocol.Value, err error) { answered(c.checkReply(r, reply, err)) }}
	if waiter.Keeping = r.Keeping(); r.token != "" {
		waiter.Keeping = partition.KeepBriefly
	}
	n.step(func(*engine.Engine) {
		if r.replyID != "" && c.oneIn(2) {
			t.Await(r.replyID, waiter)
			return
		}
		entry := partition.NewCall(r.Submission, fmt.Sprintf("%x", c.random.Uint64()))
		t.Submit(partition.Intake{Entries: []partition.Entry{entry}, Token: r.token, Waiter: waiter}, func(int, error) {})
	})
	c.after(pick(c.random, 0, 2*time.Millisecond, 300*time.Millisecond), n, func() {
		if t.Open() {
			n.step(func(*engine.Engine) { t.Expire(waiter) })
		}
	})
}

func (c *client) checkReply(r *request, reply protocol.Value, err error) (done bool) {
	if pending, ok := errors.AsType[*partition.PendingError](err); ok {
		if r.replyID != "" && r.replyID != pending.ReplyID {
			c.failf("call %s has two reply slots", r.job)
		}
		r.replyID = pending.ReplyID
		return false
	}
	if refusedForNow(err) {
		return false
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
func (n *worker) readState(t *engine.Tenure, address protocol.Address) {
	w := n.world
	n.lastRead[t] = address
	before := w.seen[address]
	n.step(func(*engine.Engine) {
		t.ReadState(rows.KeyOf(address), func(values map[string]protocol.Value) {
			history, seen := string(values[historyState].Data), w.seen[address]
			if strings.HasPrefix(history, seen) {
				w.seen[address] = history
			} else if !strings.HasPrefix(seen, history) || len(history) < len(before) {
				w.failf("a read of %q is stale, or an earlier one showed state that did not last:\n%s\nis now\n%s", address, seen, history)
			}
		})
	})
}
