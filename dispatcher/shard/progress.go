package shard

import (
	"cmp"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Progress takes what a call's step has reported, before the call's result.
func (d *Driver) Progress(c *Call, value protocol.Value) {
	if c.released || c.concluding || !c.Owner.Open() || !c.Request.Durable {
		return
	}
	if request := c.Request; c.reporter == nil {
		d.reporters++
		// A parallel step has its number, and the step under way is the last of its journal.
		c.reporter = &partition.Reporter{Step: cmp.Or(request.Attempt, int64(request.Length)), Call: d.reporters}
		if request.Task != nil {
			c.reporter.Task = string(request.Task.Identity)
		}
	}
	c.Owner.Progress(rows.KeyOf(c.Request.Owner()), *c.reporter, value)
}

// endProgress comes before a call's reply is applied, or else when it is released.
func (c *Call) endProgress() {
	if c.reporter != nil && c.Owner.Open() {
		c.Owner.EndProgress(rows.KeyOf(c.Request.Owner()), *c.reporter, c.reply != nil && c.reply.Failure == nil)
	}
	c.reporter = nil
}
