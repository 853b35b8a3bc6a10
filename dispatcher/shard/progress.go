package shard

import (
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Progress takes what a call's step has reported, before the call's result.
func (d *Driver) Progress(c *Call, value protocol.Value) {
	if c.released || c.concluding || !c.Owner.Open() || !c.Request.Durable {
		return
	}
	if c.reporter == 0 {
		d.reporters++
		c.reporter = d.reporters
	}
	c.Owner.Progress(rows.KeyOf(c.Request.Owner()), c.reporter, value)
}

// endProgress comes before a call's reply is applied, or else when it is released.
func (c *Call) endProgress() {
	if c.reporter != 0 && c.Owner.Open() {
		c.Owner.EndProgress(rows.KeyOf(c.Request.Owner()), c.reporter, c.reply != nil && c.reply.Failure == nil && !c.job.Void())
	}
	c.reporter = 0
}
