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
func (f *Follower) goesOn(isNews bool) bool {
	p := f.partition
	if f.listed = !isNews && !f.expired && !p.closed; f.listed {
		p.followers[f.key] = append(p.followers[f.key], f)
	}
	return f.listed
}

// answer delivers news once it is durable. Thousands of idle readers must not cause a flush each, only to hear that there is none.
func (f *Follower) answer(isNews bool, deliver func()) {
	if isNews {
		f.partition.AfterDurable(deliver)
	} else {
		deliver()
	}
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
	// Tag is never zero. If it is the one that was asked with, the values are left out.
	Tag uint64
}

// FollowState delivers an address's live values once they are durable, and differ from those with a tag.
func (p *Partition) FollowState(owner rows.AddressKey, tag uint64, deliver func(StateView)) *Follower {
	f := &Follower{partition: p, key: owner.In(rows.States)}
	f.look = func(r *reads) {
		view := StateView{Values: p.readValues(r, owner)}
		if r.Waits() {
			return
		}
		for name, value := range view.Values {
			view.Tag += xxhash.Sum64(binary.BigEndian.AppendUint64([]byte(name+"\x00"+value.Type), xxhash.Sum64(value.Data)))
		}
		if view.Tag |= 1; view.Tag == tag {
			view.Values = nil
		}
		if !f.goesOn(view.Tag != tag) {
			f.answer(view.Tag != tag, func() { deliver(view) })
		}
	}
	p.run(f.look)
	return f
}
