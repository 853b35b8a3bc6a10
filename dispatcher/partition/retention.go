package partition

import (
	"cmp"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
)

const (
	// DefaultRetention is how long an idempotency key is kept by default, and the least for a missed reply.
	DefaultRetention = 24 * time.Hour
	// BriefRetention is how long a key is kept that a client made for its own retries. It has room for the half
	// minute in which those begin, the slowest upload and the longest wait for an owner.
	BriefRetention = 5 * time.Minute

	// The steady clock is stored this often while the partition retains or sweeps rows, and while it only holds some.
	busyClockInterval = time.Second
	idleClockInterval = 10 * time.Minute
)

// steadyClock says how long receipts and reply slots have been kept. A wall clock cannot: the next owner's may be
// ahead, and any may jump, and a key that ends early lets a repeat apply twice.
//
// It counts the milliseconds for which the partition has had an owner, by each one's monotonic clock. A new owner
// goes on from the stored reading. So it can fall behind, which keeps rows for longer, and never runs ahead.
type steadyClock struct {
	// start was its reading at the uptime opened. A partition that has stored none starts from the wall clock, which the
	// rows of format 1 went by.
	start  int64
	opened time.Duration
	stored int64
}

func (c *steadyClock) restore(row []byte) {
	c.stored = int64(rows.DecodeNumber(row))
	c.start = c.stored
}

func (p *Partition) steadyNow() int64 {
	return p.clock.start + (p.worker.Uptime - p.clock.opened).Milliseconds()
}

func (w writer) storeClock(interval time.Duration) {
	if now := w.steadyNow(); now-w.clock.stored >= interval.Milliseconds() {
		w.clock.stored = now
		w.Put(rows.ClockKey, rows.EncodeNumber(uint64(now)))
	}
}

func (p *Partition) startRetention() {
	p.clock = steadyClock{start: p.now(), opened: p.worker.Uptime}
	p.retained = newDueIndex(p, rows.RetentionIndex, func(*reads, string) {}, func(w writer, entry string) {
		_, key := rows.IndexEntry(entry)
		w.Delete(key)
		w.storeClock(busyClockInterval)
	})
	p.retained.now = p.steadyNow
	p.forwarders = forwarders{known: map[string]*forwarder{}, unconfirmed: map[string]bool{}}
	p.startReceipts()
}

func (p *Partition) tickRetention() {
	p.tickForwarders()
	for _, index := range [...]*dueIndex{&p.retained, &p.receipts.lists} {
		if index.tick(); index.busy || len(index.window) > 0 {
			if !index.busy && !p.halted() {
				p.blind().storeClock(idleClockInterval)
			}
			p.worker.wakeAt(p.after(idleClockInterval.Milliseconds()))
		}
	}
}

// keepFor returns the time that a receipt or a reply slot must hold, to be kept for so long from now.
func (w writer) keepFor(keep time.Duration) (until int64) {
	w.storeClock(busyClockInterval)
	w.worker.wakeAt(w.after(idleClockInterval.Milliseconds()))
	return w.steadyNow() + keep.Milliseconds()
}

func (p *Partition) keyRetention(brief bool) time.Duration {
	if brief {
		return BriefRetention
	}
	return cmp.Or(p.config.IdempotencyRetention, DefaultRetention)
}

// replyRetention is that of a slot whose answer nobody has had. It outlasts every key that leads to it.
func (p *Partition) replyRetention() time.Duration {
	return max(p.keyRetention(false), DefaultRetention)
}

// slotRetention is that of a slot whose answer a waiter has had.
func (p *Partition) slotRetention(keeping Keeping) time.Duration {
	switch keeping {
	case DropSlot:
		return 0
	case KeepForKey, KeepForBriefKey:
		return p.keyRetention(keeping == KeepForBriefKey)
	default:
		return p.replyRetention()
	}
}

// sweepByWallClock removes a cached receipt or reply slot that format 1 put in the expiry index, unless it was renewed since.
func (w writer) sweepByWallClock(key string, at int64) {
	var row interface{ GetExpiresAt() int64 }
	if stored := w.Row(key).Value; key[:1] == rows.ReplySlots {
		row = rows.Decode(stored, &rows.ReplySlot{})
	} else {
		row = rows.Decode(stored, &rows.Receipt{})
	}
	if row.GetExpiresAt() == at {
		w.Delete(key)
	}
}
