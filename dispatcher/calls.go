package dispatcher

import (
	"context"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/engine"
)

// startCalls puts calls on their way. With keep, it leaves one single call to the caller and returns it.
func (d *Dispatcher) startCalls(calls []*engine.Call, keep bool) (kept *engine.Call) {
	for len(calls) > 0 {
		function, routes, count := calls[0].Request.Target.Type, calls[0].Routes, 1
		for count < len(calls) && calls[count].Request.Target.Type == function && calls[count].Routes == routes {
			count++
		}
		run := calls[:count]
		calls = calls[count:]
		if s := d.senders.find(function, routes); s != nil && s.consent.given.Load() && s.enqueue(run, len(calls) > 0) {
			continue
		}
		for _, c := range run {
			if keep && kept == nil {
				kept = c
			} else {
				go d.makeCalls(c)
			}
		}
	}
	return kept
}

// makeCalls makes a call, and then one of those that its reply set off. A message that hops from address
// to address so stays on one goroutine.
func (d *Dispatcher) makeCalls(c *engine.Call) {
	for c != nil {
		var work engine.Work
		if owned := d.ownershipOf(c.Tenure); owned != nil {
			attempt := d.callSingly
			if d.traced(c) {
				attempt = d.callTraced
			}
			reply, err := attempt(owned.ctx, c)
			work = d.advance(func(e *engine.Engine) { e.Finish(c, reply, err) })
		}
		c, work.Calls = d.startCalls(work.Calls, true), nil
		d.dispatch(work)
		d.goroutines.Done()
	}
}

// callSingly makes a call in an exchange of its own, and learns from it whether the function takes bundles.
func (d *Dispatcher) callSingly(ctx context.Context, c *engine.Call) (*call.Reply, error) {
	function, endpoint := c.Request.Target.Type, c.Endpoint
	if endpoint.Bundler == nil {
		return c.Do(ctx)
	}
	s := d.senders.find(function, c.Routes)
	if s != nil {
		s.exchanges.Add(1)
		defer s.exchanges.Add(-1)
	}
	reply, announced, err := c.Request.DoOfferingBundles(ctx, endpoint.Caller, c.Routes)
	switch {
	case c.Routes != d.routes.Load():
	case announced && s == nil:
		d.senders.add(&sender{d: d, function: function, routes: c.Routes, bundler: endpoint.Bundler}).announced()
	case announced:
		s.announced()
	case s == nil || ctx.Err() != nil:
	case err == nil:
		s.withdraw("a reply did not announce bundles")
	default:
		s.failed(err)
	}
	return reply, err
}
