package shard

import (
	"errors"
	"net/http"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/partition"
)

const (
	// maxRetryAfter bounds the harm of a mistaken header.
	maxRetryAfter = 10 * time.Minute
	// A strike is a failure that may have been the message's doing. With maxAttempts, a job is put on trial after
	// strikesToTry of any kind, and only those that a trial confirms count from then on.
	strikesToTry, strikesToBlameAfterTrials = 2, 4
	// Without it no message can be given up, and a strike counts if other calls have succeeded since the last.
	strikesToBlame = 2
	// statusOverloaded is not in any standard, but widely used.
	statusOverloaded = 529
)

// Finish takes the result of [Call.Do]. A second result for the same call is ignored.
func (d *Driver) Finish(c *Call, reply *call.Reply, err error) {
	if c.released || c.reply != nil {
		return
	}
	if c.concluding = true; c.Owner.Open() {
		d.countCall(c, reply, err)
		d.judge(c, reply, err)
	}
	if c.reply != nil {
		d.apply(c)
	} else {
		d.release(c)
	}
}

// judge tells a result, which it leaves in c.reply, from state discovery, an outage and a failure.
func (d *Driver) judge(c *Call, reply *call.Reply, err error) {
	f := c.function
	if cause, ok := errors.AsType[*call.Error](err); ok && cause.Kind != call.Failed {
		strike, blamed := c.strike(cause)
		if c.OnTrial() {
			c.limits.trials.extra = 0
		}
		if !blamed {
			cause := *cause
			cause.RetryAfter, cause.Strike = min(cause.RetryAfter, maxRetryAfter), strike
			d.turnAway(c, &cause)
			c.job.Postpone(&cause, c.Endpoint)
			return
		}
	}
	f.answered = true
	if err == nil && len(reply.Missing) > 0 {
		if err = f.learn(reply.Missing, c.rediscovery, d.now); err == nil {
			d.resend(c)
			return
		}
	} else if c.rediscovery {
		// The function ran without its state, so whatever came of that is void.
		if err == nil {
			f.declared = nil
		}
		d.resend(c)
		return
	}

	d.gotThrough(c)
	if err != nil {
		if _, mismatch := errors.AsType[*call.TypeMismatchError](err); mismatch {
			// A deploy may have changed the declaration, so the function is asked before the message is blamed.
			if f.declared = nil; !c.job.Resending() {
				d.resend(c)
				return
			}
		}
		c.job.Fail(err.Error(), c.Endpoint)
		return
	}
	if c.OnTrial() {
		c.limits.trials.extra++
	}
	f.servedSince = later(f.servedSince, c.started)
	if f.lastReply /= 2; c.isLarge() {
		f.lastReply = c.replyBytes
	}
	c.reply, reply.Large = reply, c.isLarge()
}

// strike reports whether a failure is a strike against the call's messages, and whether they have enough to be blamed.
func (c *Call) strike(cause *call.Error) (strike, blamed bool) {
	strikes, f := c.job.Failure().GetStrikes(), c.function
	switch {
	case c.OnTrial():
		strike = c.guilty && c.alone && c.trial == c.limits.trials.begun
		return strike, strike && strikes+1 >= strikesToBlameAfterTrials
	case c.Endpoint.MaxAttempts > 0:
		return ambiguous(cause), false
	case cause.Kind != call.Interrupted || f.breaker.open:
		return false, false
	}
	if strike = c.job.Failure() != nil && f.servedSince.UnixMilli() > c.job.Failure().GetFailedAt(); strike {
		strikes++
	}
	return strike, strikes >= strikesToBlame
}

// apply commits a reply, unless it must wait for room. It keeps its memory and its turn meanwhile.
func (d *Driver) apply(c *Call) {
	f, weight := c.function, c.weight
	if c.isLarge() {
		weight = Heavy
	}
	switch reply := c.reply; {
	case c.released:
	case !c.Owner.Open():
		d.release(c)
	case !c.Owner.Admits(weight):
		c.Owner.WhenAdmitted(weight, func() { d.apply(c) })
	case len(reply.Sends) > 0 && f.queue.Clogged():
		d.unapplied = append(d.unapplied, c)
	default:
		sender, stats := f.queue, f.stats
		if task := c.Request.Task; task != nil {
			sender, stats = d.agent(task.Agent.Type).queue, d.statsOf(task.Agent.Type)
		}
		stats.countSent(reply.Targets)
		c.endProgress()
		if sender.Sent(reply.Targets, reply.Applied, d.now); reply.Applied > 0 {
			f.sentBytes = 0
			for _, target := range reply.Targets {
				f.sentBytes += target.Bytes / int64(reply.Applied)
			}
		}
		c.job.Commit(reply, c.Endpoint)
		d.release(c)
	}
}

func (d *Driver) applyUnapplied() {
	waiting := d.unapplied
	d.unapplied = nil
	for _, c := range waiting {
		d.apply(c)
	}
}

// resend puts a batch first in line again. Discovery runs none of the function's code, so it says nothing
// of an outage, and a probe goes on at once.
func (d *Driver) resend(c *Call) {
	c.skipProbeWait()
	c.limits.messages.refund(c.paid)
	if d.keeps(c) {
		c.job.Resend()
		d.lineFirst(c.job)
	}
}

// turnAway notes a call that counts against the function and its endpoint.
func (d *Driver) turnAway(c *Call, cause *call.Error) {
	f, p, b := c.function, c.limits, &c.function.breaker
	many := b.refuse(c.job.Address().ID, cause.Reason)
	// An address that is asked to wait again, after others got through, waits alone.
	acts := many || (cause.RetryAfter > 0 && c.job.Failure() == nil)
	overloaded := cause.Status == http.StatusTooManyRequests || cause.Status == http.StatusServiceUnavailable || cause.Status == statusOverloaded
	switch {
	case b.open && c.probe:
		b.failedProbes++
	case !b.open && acts && overloaded && f.inFlight > 1:
		b.throttle(f.inFlight-1, d.now, cause.RetryAfter)
	case acts:
		b.open = true
	}
	if b.open {
		b.scheduleProbe(d.now, c.Endpoint, 1, cause.RetryAfter)
	}
	if c.endpointProbe {
		p.breaker.failedProbes++
	}
	// An endpoint whose function types fail by the thousand is reported for the first few.
	if c.job.Failure() == nil && len(b.refused) == 1 && b.failedProbes == 0 && !p.breaker.open {
		d.notify(partition.Notice{Event: "a function is unavailable, and will be retried", Subject: f.name.String(), Detail: cause.Reason, Trouble: true})
	}
	if p.breaker.refuse(f.name.Name, cause.Reason) {
		p.breaker.open = true
		p.breaker.scheduleProbe(d.now, c.Endpoint, min(len(p.suspects)+1, maxProbedAtOnce), min(cause.RetryAfter, partition.MaxOutageBackoff))
	}
}

// gotThrough notes a call that the function itself answered. One from before the outage proves nothing.
func (d *Driver) gotThrough(c *Call) {
	f, b := c.function, &c.function.breaker
	if b.open && !c.probe {
		return
	}
	if c.suspect || b.reason != "" {
		c.limits.breaker.pass(d.now)
	}
	if b.reason == "" {
		return
	}
	if b.open || (c.job.Failure() != nil && b.step == 0) {
		d.notify(partition.Notice{Event: "a function is available again", Subject: f.name.String()})
	}
	// An outage is often a deploy, which may have changed the declarations. An overload is not.
	if b.open || b.step == 0 {
		f.rediscoverAt = d.now
	}
	b.pass(d.now)
}
