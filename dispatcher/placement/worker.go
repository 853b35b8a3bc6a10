package placement

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/statefun-go/statefun/state"
)

// stillOwing stands for a version that is not known yet, since the partition still depends on this worker.
const stillOwing = math.MaxUint64

// Worker is one process's part in placement. For each beat its driver sets the exported fields, gives the registry
// [Worker.Reports], stores the memory that [Worker.Learn] returns, and only then acts on [Worker.Decide].
type Worker struct {
	Self  state.Member
	Lease time.Duration
	// Atomic is [state.Storage.Atomic].
	Atomic bool
	// Claimed says which partitions it had claimed before the beat began.
	Claimed []bool
	// Tips and Memory are those of its copy, taken after Claimed.
	Tips   state.Marks
	Memory state.Memory

	partitions []experience
}

// experience is what this process has seen of one partition.
type experience struct {
	// serving says that it renewed its claim the last time that the partition was not in doubt, and has been awake since.
	serving bool
	// cutOff says that since then it has been out of touch with the registry for a lease.
	cutOff bool
	// owed is the version of the succession that must be safe before the worker's disk can go.
	owed uint64
	// unhealable is where the log ended when the copy was last found not to go on from there.
	unhealable *gap
}

type gap struct {
	at         state.Position
	doubtSince int64
}

func gapIn(lease state.Lease) gap { return gap{lease.At, lease.Doubt.Since.UnixMilli()} }

// NewWorker returns the part of a process that has just started.
func NewWorker(partitions int, lease time.Duration) *Worker {
	return &Worker{Lease: lease, partitions: slices.Repeat([]experience{{owed: stillOwing}}, partitions)}
}

// Paused says that the process has stood still for a lease, so that others may have taken over unseen.
func (w *Worker) Paused() {
	for i := range w.partitions {
		w.partitions[i].serving = false
	}
}

// CutOff says that for a lease the process could not tell whether the registry was serving others.
func (w *Worker) CutOff() {
	for i := range w.partitions {
		w.partitions[i].cutOff = true
	}
}

// CannotHeal says that a [Heal] of a partition, as it was seen, found no record to append.
func (w *Worker) CannotHeal(partition int, seen state.Lease) {
	w.partitions[partition].unhealable = new(gapIn(seen))
}

// Reports returns what the worker knows of each partition.
func (w *Worker) Reports() []state.Report {
	reports := make([]state.Report, len(w.partitions))
	for partition, seen := range w.partitions {
		reports[partition] = state.Report{
			Worker: w.Self, Tip: w.Tips[partition], Known: w.Memory.Successions[partition], Awake: seen.serving, Final: !w.Claimed[partition],
		}
		if floor := w.Memory.Floors[partition]; floor.Index > w.Tips[partition].Index {
			reports[partition].Tip = floor
		}
		if !seen.serving || seen.cutOff {
			reports[partition].Rivals = w.Memory.Workers
		}
	}
	return reports
}

// Learn takes in a view, and returns the worker's memory if that has changed.
func (w *Worker) Learn(view state.View) (memory state.Memory, changed bool) {
	memory = state.Memory{Successions: map[int]state.Succession{}}
	maps.Copy(memory.Successions, w.Memory.Successions)
	settled := true
	for partition, lease := range view.Leases {
		seen := &w.partitions[partition]
		switch {
		case lease.Unknown:
			settled = false
			continue
		case lease.Doubt != nil:
			settled, seen.owed = false, stillOwing
			continue
		case lease.Succession.Needs(w.Self.ID):
			seen.owed = stillOwing
		case seen.owed == stillOwing:
			seen.owed = lease.Succession.Version
		}
		if seen.serving, seen.cutOff = lease.Renewed, false; !w.hasLostRecords(partition, lease.Succession) {
			memory.Successions[partition] = lease.Succession
		}
	}
	memory.Floors = w.learnFloors(view, memory.Successions)
	// A worker that is missing from the registry while it is in doubt may be the very one that is waited for.
	if !settled {
		memory.Workers = slices.Clone(w.Memory.Workers)
	}
	for _, member := range view.Members {
		if member.ID != w.Self.ID && !member.Leaving && !slices.ContainsFunc(memory.Workers, isWorker(member.ID)) {
			memory.Workers = append(memory.Workers, member)
		}
	}
	changed = !maps.Equal(memory.Successions, w.Memory.Successions) || !slices.Equal(memory.Workers, w.Memory.Workers) ||
		!maps.Equal(memory.Floors, w.Memory.Floors)
	w.Memory = memory
	return memory, changed
}

func isWorker(id string) func(state.Member) bool {
	return func(member state.Member) bool { return member.ID == id }
}

// hasLostRecords reports whether the copy has, or may be about to get, records of a history that an operator gave up.
func (w *Worker) hasLostRecords(partition int, succession state.Succession) bool {
	return w.Memory.Successions[partition].Loss.Version < succession.Loss.Version && (w.Tips[partition].Index > 0 || w.Claimed[partition])
}

// MayLeave reports whether the worker has nothing more to wait for before it stops. Its disk can then go too, and no
// restart or failover would hold a partition for it, unless it has records that a held partition cannot take yet.
func (w *Worker) MayLeave(view state.View) (mayLeave, diskMayGo bool) {
	diskMayGo = true
	for partition, lease := range view.Leases {
		switch {
		case lease.Unknown || w.Claimed[partition]:
			return false, false
		case lease.Doubt != nil:
			if _, held := Held(lease, w.Lease); !held || w.mayHeal(partition, lease) {
				return false, false
			}
			diskMayGo = diskMayGo && w.Tips[partition].Index <= lease.At.Index
		case lease.Safe.Version < w.partitions[partition].owed:
			return false, false
		}
	}
	return true, diskMayGo
}
