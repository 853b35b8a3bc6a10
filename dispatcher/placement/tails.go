package placement

import "github.com/statefun-go/statefun/state"

// Where a flush is atomic, its records depend on each other: one has a send, and another its receipt. Healing works a partition
// at a time, so it must bring back all of them or none. A worker's copy has its own flushes whole. But a log can end in a tail,
// which its owner appended and may not have lived to copy, and whoever serves the partition next copies only that one's part.
//
// So a partition is claimed only once its last owner's tails cannot be torn apart:
//
//   - That owner itself reclaims all its partitions together, and copies their tails in one append.
//   - Any other worker waits until the registry has made them all safe. In case it loses them all the same, the worker
//     remembers where each ended, as a floor, and a partition that comes back short of that is held.

// endOf returns how far a log has come, even if it has lost a key since. The checksum is then not known, and zero.
func endOf(lease state.Lease) state.Position {
	if lease.Doubt != nil && lease.Doubt.Wanted > lease.At.Index {
		return state.Position{Index: lease.Doubt.Wanted}
	}
	return lease.At
}

// hasTail reports whether a partition's log has records that may be in no copy, and that its owner has stopped adding to.
func (w *Worker) hasTail(partition int, lease state.Lease) bool {
	succession, end := lease.Succession, endOf(lease).Index
	switch {
	case !w.Atomic || end <= succession.Index:
		return false
	case succession.Owner.ID == w.Self.ID:
		return !w.Claimed[partition] && end > w.Tips[partition].Index
	}
	return succession.Released || w.isSilent(lease) || w.replaces(lease)
}

// learnFloors returns the floors that go with the successions which the worker is about to remember. It adds some only when it may
// be about to claim, since a tail that nobody has built on can be lost at no cost.
func (w *Worker) learnFloors(view state.View, successions map[int]state.Succession) state.Marks {
	floors, follows := state.Marks{}, map[string]bool{}
	for _, lease := range view.Leases {
		if s := lease.Succession; lease.Doubt == nil && (s.Owner.ID == w.Self.ID || (s.Heir.ID == w.Self.ID && (!lease.Held || w.replaces(lease)))) {
			follows[s.Owner.ID] = true
		}
	}
	for partition, lease := range view.Leases {
		known := successions[partition]
		if floor := w.Memory.Floors[partition]; floor.Index > known.Index && known.Loss == w.Memory.Successions[partition].Loss {
			floors[partition] = floor
		}
		if follows[lease.Succession.Owner.ID] && lease.EndIsSafe && known.Loss == lease.Succession.Loss && w.hasTail(partition, lease) &&
			endOf(lease).Index > floors[partition].Index {
			floors[partition] = endOf(lease)
		}
	}
	return floors
}

// keepFlushesWhole revises the claims on partitions whose last owner has left a tail that is not safe.
func (w *Worker) keepFlushesWhole(view state.View, decisions []Decision) {
	unsafe := map[string][]int{}
	for partition, lease := range view.Leases {
		if owner := lease.Succession.Owner.ID; !lease.EndIsSafe && w.hasTail(partition, lease) {
			unsafe[owner] = append(unsafe[owner], partition)
		}
	}
	for partition, lease := range view.Leases {
		owner := lease.Succession.Owner.ID
		if decisions[partition].Move != Claim || len(unsafe[owner]) == 0 || (owner == w.Self.ID && w.reclaim(view, decisions)) {
			continue
		}
		decisions[partition].Move = MakeSafe
		for _, other := range unsafe[owner] {
			if decisions[other].Move == Stay {
				decisions[other].Move = MakeSafe
			}
		}
	}
}

// reclaim takes all the partitions that this worker served last, and reports whether it can. Even those with no tail are
// needed, since an append of its last process could still arrive.
func (w *Worker) reclaim(view state.View, decisions []Decision) bool {
	var own []int
	for partition, lease := range view.Leases {
		switch isOwn := lease.Succession.Owner.ID == w.Self.ID; {
		case lease.Unknown, lease.Doubt != nil, isOwn && w.Claimed[partition]:
			return false
		case !isOwn:
		case !lease.Succession.Released:
			own = append(own, partition)
		case w.hasTail(partition, lease):
			return false
		}
	}
	for _, partition := range own {
		decisions[partition] = Decision{Move: Reclaim}
	}
	return len(own) > 0
}
