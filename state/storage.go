// Package state makes a partition's rows durable. It is the worker's own part, and no API.
//
//	change ─▶ Cache ─▶ Record ─▶ each Log in turn ─▶ effects released
//	            └─ every interval, durable rows only ─▶ Store ─▶ logs trimmed
//
// It imports no back end. Each one is a package below this, held to the suite in storetest.
package state

import "context"

// Position is a point in one partition's history. The zero value is its beginning.
type Position struct {
	// Index counts the partition's records, without gaps.
	Index uint64 `json:"index"`
	// Checksum covers every record so far, so two histories of equal length still differ.
	Checksum uint64 `json:"checksum"`
}

// Change is a blind put or delete of one row. A row's value may be empty.
type Change struct {
	Key    string
	Value  []byte
	Delete bool
}

// Marks holds a position for each of some partitions.
type Marks map[int]Position

// Log is an append-only changelog for a worker's partitions. Its methods may overlap, but no two Appends
// that are under way hold the same partition.
//
// A log waits out trouble that can pass. A [LostError] ends this worker's hold on the partitions that it
// names, and for the others the call succeeded. Any other error is final, and the worker must stop.
type Log interface {
	// Replay visits the records of the marks' partitions that come after those marks, in order within a
	// partition. The visitor may keep them, and may call other logs and the store.
	Replay(ctx context.Context, marks Marks, visit func(Record) error) error
	// Append returns once the records are durable. Those of one partition are in order.
	Append(ctx context.Context, records []Record) error
	// Trim lets the log forget the records up to the marks, which are durable in the store.
	Trim(ctx context.Context, marks Marks) error
}

// Store holds the materialized rows of every partition, ordered by the bytes of their keys.
//
// One goroutine at a time writes or commits a partition. Reads overlap that and each other, and see every
// write that has returned. Errors are those of a [Log].
type Store interface {
	// Mark returns a partition's position as last committed.
	Mark(ctx context.Context, partition int) (Position, error)
	// Read answers a query.
	Read(ctx context.Context, partition int, query Query) (Result, error)
	// Write applies one chunk of a materialization, in which no key occurs twice. A crash may undo it,
	// until the next Commit.
	Write(ctx context.Context, partition int, changes []Change) error
	// Commit moves marks, and returns once they are durable. No crash leaves a mark without the writes
	// that came before it.
	Commit(ctx context.Context, marks Marks) error
}

// Query asks a store for rows and pages of keys, in one round trip.
type Query struct {
	Keys []string
	// MaxBytes ends the answer to Keys after the row whose value brings the total to it or beyond.
	// Zero means no limit.
	MaxBytes int
	Ranges   []Range
}

// Range asks for the first Limit keys that are at least From and less than To.
type Range struct {
	From, To string
	Limit    int
}

// Result answers a [Query]. Its receiver owns the bytes.
type Result struct {
	// Rows answers the first keys of the query, in order, and at least one if any was asked for.
	Rows []Row
	// Pages answers every range, in order.
	Pages [][]string
}

// Row is what a store holds under one key.
type Row struct {
	Value []byte
	Found bool
}

// Storage is a back end, put together.
type Storage struct {
	Partitions int
	Store      Store
	// Log is what recovery replays.
	Log Log
	// Copy and Registry are set where workers share the store and the log, and nil on a local disk.
	Copy     Copy
	Registry Registry
}

// Shared reports whether other workers use the store too, so that a partition can be lost to one of them.
func (s Storage) Shared() bool { return s.Registry != nil }

// Atomic reports whether one flush lands whole or not at all, across partitions. A message between two
// partitions of one worker can then leave one and enter the other in a single step.
func (s Storage) Atomic() bool { return !s.Shared() || s.Registry.Atomic() }

// Copy is a worker's own copy of what the shared log accepted from it. It has gaps where other workers owned a
// partition. The marks that its Trim takes are not the store's, which can be lost with it, but all those up to
// which the shared log is safe at that moment.
type Copy interface {
	Log
	// Tips returns the position after each partition's last record. A tip outlasts the trimming of its record.
	Tips() Marks
	// Memory returns what was last remembered. Its map must not be changed.
	Memory() Memory
	// Remember replaces the memory, durably.
	Remember(Memory) error
	// Abandon drops a partition's records and its tip, and remembers the succession whose loss is the reason.
	// The records that were lost are set aside, and it returns where, or nothing if it has none. No append to
	// the partition may be under way.
	Abandon(ctx context.Context, partition int, succession Succession) (keptAt string, err error)
}
