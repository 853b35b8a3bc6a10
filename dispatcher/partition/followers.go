package partition

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Follower is a request that waits for a row to change: an address's state, or its stream.
type Follower struct {
	partition *Partition
	key       string
	// look answers the request, or leaves it listed again.
	look            operation
	listed, expired bool
}

// goesOn lists a follower that has no news yet, unless it has waited long enough, and reports whether it did.
func (f *Follower) goesOn() bool {
	p := f.partition
	if f.listed = !f.expired && !p.closed; f.listed {
		p.followers[f.key] = append(p.followers[f.key], f)
	}
	return f.listed
}

// Expire has a follower answered with whatever there is.
func (f *Follower) Expire() {
	p := f.partition
	if f.expired = true; !f.listed {
		return
	}
	if left := slices.DeleteFunc(p.followers[f.key], func(other *Follower) bool { return other == f }); len(left) > 0 {
		p.followers[f.key] = left
	} else {
		delete(p.followers, f.key)
	}
	f.listed = false
	p.run(f.look)
}

// wakeFollowers has those of a row look at it when the next record is sealed. So they see no change by halves, and many changes at once.
func (p *Partition) wakeFollowers(key string) {
	if len(p.followers) == 0 || p.followers[key] == nil {
		return
	}
	for _, f := range p.followers[key] {
		f.listed, p.woken = false, append(p.woken, f)
	}
	delete(p.followers, key)
	p.cache.Reserve(1)
	p.Hurry()
}

func (p *Partition) releaseFollowers() {
	for _, key := range slices.Sorted(maps.Keys(p.followers)) {
		p.wakeFollowers(key)
	}
}

// StateView is an address's values, and a tag that changes with them.
type StateView struct {
	Values map[string]protocol.Value
	// Tag is the one that was asked with if they are left out: because they are the same, or because they need so much room.
	Tag   uint64
	Needs int
}

// FollowState delivers an address's live values once they are durable, and differ from those with a tag. Zero is the tag of none.
// room is that of [Partition.FollowStream].
func (p *Partition) FollowState(owner rows.AddressKey, tag uint64, room int, deliver func(StateView)) *Follower {
	f := &Follower{partition: p, key: owner.In(rows.States)}
	f.look = func(r *reads) {
		view, size := StateView{Values: p.readValues(r, owner)}, 0
		if r.Waits() {
			return
		}
		for name, value := range view.Values {
			view.Tag += xxhash.Sum64(binary.BigEndian.AppendUint64([]byte(name+"\x00"+value.Type), p.hashOf(owner, name, value.Data)))
			size += len(name) + len(value.Type) + len(value.Data)
		}
		switch view.Tag |= 1; {
		case view.Tag != tag && size > max(room, SmallPageBytes):
			deliver(StateView{Tag: tag, Needs: size})
		case view.Tag != tag:
			p.AfterDurable(func() { deliver(view) })
		case !f.goesOn():
			deliver(StateView{Tag: tag})
		}
	}
	p.run(f.look)
	return f
}

// hashOf remembers the hashes of large values, which all their followers need at each change to any other.
func (p *Partition) hashOf(owner rows.AddressKey, name string, data []byte) uint64 {
	const maxRemembered = 256
	if len(data) <= SmallPageBytes {
		return xxhash.Sum64(data)
	}
	key := rows.LargeValueKey(owner, name)
	if _, known := p.largeHashes[key]; !known {
		if len(p.largeHashes) >= maxRemembered {
			clear(p.largeHashes)
		}
		p.largeHashes[key] = xxhash.Sum64(data)
	}
	return p.largeHashes[key]
}
