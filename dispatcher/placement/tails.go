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

// hasTail reports whether a partition's log has records that may be in no copy, and that its owner has stopped adding to.
func (w *Worker) hasTail(partition int, lease state.Lease) bool {
	succession := lease.Succession
	switch {
	case !w.Atomic || lease.At.Index <= succession.Index:
		return false
	case succession.Owner.ID == w.Self.ID:
		return !w.Claimed[partition] && lease.At.Index > w.Tips[partition].Index
	}
	return succession.Released || w.isSilent(lease) || w.replaces(lease)
}

// learnFloor updates a partition's floor, before the memory takes its succession.
func (w *Worker) learnFloor(memory state.Memory, partition int, lease state.Lease) {
	if lease.Succession.Loss != memory.Successions[partition].Loss || lease.Succession.Index >= memory.Floors[partition].Index {
		delete(memory.Floors, partition)
	}
	if lease.EndIsSafe && w.hasTail(partition, lease) {
		memory.Floors[partition] = lease.At
	}
}

// keepFlushesWhole revises the claims on partitions whose last owner has left a tail that is not safe.
func (w *Worker) keepFlushesWhole(view state.View, decisions []Decision) {
	unsafe := map[string][]int{}
	for partition, lease := range view.Leases {
		// A partition in doubt may stay so for long, and must not keep the others waiting.
		if owner := lease.Succession.Owner.ID; lease.Doubt == nil && !lease.EndIsSafe && w.hasTail(partition, lease) {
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
		case lease.Unknown, isOwn && w.Claimed[partition]:
			return false
		case !isOwn:
		case lease.Doubt == nil && !lease.Succession.Released:
			own = append(own, partition)
		case lease.Held || w.hasTail(partition, lease):
			return false
		}
	}
	for _, partition := range own {
		decisions[partition] = Decision{Move: Reclaim}
	}
	return len(own) > 0
}
