package partition

import (
	"github.com/statefun-go/statefun/dispatcher/rows"
)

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
