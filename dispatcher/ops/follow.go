package ops

import (
	"time"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

var _, _ = register((*FollowStream).Apply), register((*FollowState).Apply)

// FollowSlice is the longest that a request waits for news. Its reader then asks again.
const FollowSlice = 10 * time.Second

func followOf(address protocol.Address, partitions int) Traits {
	traits := readOf(address, partitions)
	traits.Patience = FollowSlice
	return traits
}

// FollowStream waits for the events of an address's stream after a cursor.
type FollowStream struct {
	Address protocol.Address
	Cursor  partition.StreamCursor
	Room    int
}

// Traits implements [Op].
func (f *FollowStream) Traits(partitions int) Traits { return followOf(f.Address, partitions) }

// Apply implements [Op].
func (f *FollowStream) Apply(r Request[partition.StreamPage]) {
	r.OnImpatience(r.FollowStream(rows.KeyOf(f.Address), f.Cursor, f.Room, r.Answer).Expire)
}

// FollowState waits for an address's values to differ from those with a tag.
type FollowState struct {
	Address protocol.Address
	Tag     uint64
	Room    int
}

// Traits implements [Op].
func (f *FollowState) Traits(partitions int) Traits { return followOf(f.Address, partitions) }

// Apply implements [Op].
func (f *FollowState) Apply(r Request[partition.StateView]) {
	r.OnImpatience(r.FollowState(rows.KeyOf(f.Address), f.Tag, f.Room, r.Give).Expire)
}
