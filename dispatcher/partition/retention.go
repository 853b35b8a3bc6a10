package partition

import (
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
)

const (
	// DefaultRetention is how long an idempotency key is kept by default, and the least for a missed reply.
	DefaultRetention = 24 * time.Hour
	// BriefRetention is how long a key is kept that a client made for its own retries. It has room for the half
	// minute in which those begin, the slowest upload and the longest wait for an owner.
	BriefRetention = 5 * time.Minute
	// RepeatWindow is how long after a forwarded request its repeat is still recognized.
	RepeatWindow = time.Minute
)

func (p *Partition) keyRetention(brief bool) time.Duration {
	if brief {
		return BriefRetention
	}
	return DefaultRetention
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
	case KeepBriefly:
		return RepeatWindow
	case KeepForKey, KeepForBriefKey:
		return p.keyRetention(keeping == KeepForBriefKey)
	default:
		return p.replyRetention()
	}
}

// sweepByWallClock removes a cached receipt or reply slot that is in the expiry index, unless it was renewed since.
func (p *Partition) sweepByWallClock(key string, at int64) {
	var row interface{ GetExpiresAt() int64 }
	if stored := p.mustGet(key).Value; key[:1] == rows.ReplySlots {
		row = rows.Decode(stored, &rows.ReplySlot{})
	} else {
		row = rows.Decode(stored, &rows.Receipt{})
	}
	if row.GetExpiresAt() == at {
		p.cache.Delete(key)
	}
}
