package state

import (
	"maps"
	"slices"
)

// Succession says which workers may hold records of a partition that its log could lose. The registry stores it,
// and each worker keeps the last one that it saw in its [Memory], since the registry can go backwards too.
//
// A worker serves a partition only as its Owner, and becomes that only as its Heir, once the nomination cannot be
// forgotten: the owner has it on disk, or the registry has made it safe. So from any succession that survives a
// loss, asking the [Succession.Witnesses] for theirs leads to the newest.
type Succession struct {
	// Version rises with each change. Zero means that nothing is known.
	Version uint64 `json:"version"`
	// Owner is the worker that served the partition last, and Heir the only other one that may serve it next.
	Owner Member `json:"owner,omitzero"`
	Heir  Member `json:"heir,omitzero"`
	// Released says that the owner has given the partition up, and that all its records are within Index.
	Released bool `json:"released,omitempty"`
	// Promised says that the owner has this heir in its memory, so the heir need not wait for the registry.
	Promised bool `json:"promised,omitempty"`
	// Index covers every record that was acknowledged by a worker which is no longer a witness. The log can have later
	// ones that no copy has, and which may be lost.
	Index uint64 `json:"index,omitempty"`
	// Loss is the last one that an operator accepted.
	Loss Loss `json:"loss,omitzero"`
}

// Loss is an operator's decision to go on without the records after an index.
type Loss struct {
	// Version is that of the succession which recorded it. A worker that remembers an earlier loss, or none, has
	// records from the history that was given up.
	Version uint64 `json:"version"`
	After   uint64 `json:"after"`
}

// Witnesses returns the workers that may have served the partition without the registry remembering it.
func (s Succession) Witnesses() (witnesses []Member) {
	if s.Owner.ID != "" && !s.Released {
		witnesses = append(witnesses, s.Owner)
	}
	if s.Heir.ID != "" {
		witnesses = append(witnesses, s.Heir)
	}
	return witnesses
}

// Needs reports whether a worker is one of the [Succession.Witnesses].
func (s Succession) Needs(workerID string) bool {
	return slices.ContainsFunc(s.Witnesses(), func(witness Member) bool { return witness.ID == workerID })
}

// Memory is what a worker keeps on its disk of the registry.
type Memory struct {
	// Successions has each partition's last one, from a time when the partition was not in doubt.
	Successions map[int]Succession `json:"successions"`
	// Workers are the others that could have taken a partition over.
	Workers []Member `json:"workers"`
	// Floors are where the logs of a vanished owner ended when they had become safe. This worker may have built on one record
	// of that owner's last flush, so each partition must come back with the others.
	Floors Marks `json:"floors,omitempty"`
}

// With returns a copy of the memory that has another succession for one partition, and no floor.
func (m Memory) With(partition int, succession Succession) Memory {
	successions := map[int]Succession{}
	maps.Copy(successions, m.Successions)
	successions[partition] = succession
	floors := maps.Clone(m.Floors)
	delete(floors, partition)
	return Memory{Successions: successions, Workers: m.Workers, Floors: floors}
}

// Report is what a worker knows of one partition.
type Report struct {
	Worker Member `json:"worker"`
	// Tip is the end of what the worker's [Copy] has, or had before it was trimmed. A floor in its [Memory] counts too.
	Tip   Position   `json:"-"`
	Known Succession `json:"known"`
	// Rivals are the workers that could have taken the partition over without this one noticing.
	Rivals []Member `json:"rivals,omitempty"`
	// Awake says that the worker has run without a pause since it last served the partition. If it has rivals all the
	// same, it was cut off from the registry.
	Awake bool `json:"awake,omitempty"`
	// Final says that the worker has no write to the partition under way. Only then is the report stored.
	Final bool `json:"-"`
}
