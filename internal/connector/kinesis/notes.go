package kinesis

import (
	"slices"
	"time"
)

const (
	planNote, positionNote = "plan", "position"
	// refreshEvery is how old the time in a note may get while nothing else in it changes.
	refreshEvery = 10 * time.Minute
)

// plan is what an ingress knows of a stream.
type plan struct {
	// From is the arrival time at which reading begins, or zero for the oldest record.
	From time.Time `json:"from,omitzero"`
	// Latest says that From is when the ingress first started. Until the stream is found, it is by a worker's clock.
	Latest bool `json:"latest,omitempty"`
	// Incarnation tells the stream from others of its name. It is empty until the stream has been found.
	Incarnation    string `json:"incarnation,omitempty"`
	RetentionHours int32  `json:"retentionHours,omitempty"`
	// Scattered says that Kinesis places the stream's records with no regard to their keys.
	Scattered bool `json:"scattered,omitempty"`
	// Listed is a time before which no shard that Shards has never listed was made.
	Listed time.Time `json:"surveyed,omitzero"`
	Shards []shard   `json:"shards,omitempty"`
}

// horizon returns the arrival time of the oldest record that the stream is sure to have.
func (p *plan) horizon(now time.Time) time.Time {
	return now.Add(-time.Duration(p.RetentionHours) * time.Hour)
}

func (p *plan) shard(id string) (found shard, planned bool) {
	if i := slices.IndexFunc(p.Shards, func(s shard) bool { return s.ID == id }); i >= 0 {
		return p.Shards[i], true
	}
	return shard{}, false
}

type shard struct {
	ID      string   `json:"id"`
	Parents []string `json:"parents,omitempty"`
	// FirstHash and LastHash bound its hash keys, in decimal.
	FirstHash string `json:"firstHash,omitempty"`
	LastHash  string `json:"lastHash,omitempty"`
	// Start is the position until the shard has one of its own.
	Start position `json:"start"`
	// Unlisted says that Kinesis lists it no more. It stays in the plan until its reader has finished.
	Unlisted bool `json:"unlisted,omitempty"`
}

// position is how far a shard has been read.
type position struct {
	// From, until a record has been taken, is the arrival time before which records are passed over.
	From time.Time `json:"from,omitzero"`
	// Sequence is that of the last record taken. If Taken is not zero, only so many of its aggregated records were.
	Sequence string `json:"sequence,omitempty"`
	Taken    int    `json:"taken,omitempty"`
	// Through is the arrival time up to which nothing is left to read. Kinesis passes over expired records
	// without a word, so this is the only way to know of them.
	Through time.Time `json:"through,omitzero"`
	// Imported says that Sequence is from another reader, which did not say when that record arrived.
	Imported bool `json:"imported,omitempty"`
	// Finished says that the shard has ended, and that all its messages are in their mailboxes.
	Finished bool `json:"finished,omitempty"`
}

func (p *position) reach(arrival time.Time) { p.Through = later(p.Through, arrival) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
