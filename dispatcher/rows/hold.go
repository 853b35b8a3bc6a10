package rows

import (
	"encoding/json"
	"time"
)

// The kinds of hold.
const (
	// PartitionHold stops a partition whose rows are in doubt, so the registry keeps it and no row does.
	PartitionHold = "partition"
	// RestoredHold stops a copy of an application that may still be running. Every partition has the same one.
	RestoredHold = "restored"
)

// Hold is a part of an application that has stopped, because going on could lose, repeat or mix up data. It is
// stored as JSON, under [Holds] and its id.
type Hold struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	// Subject says what has stopped, and Reason why, both for people.
	Subject string    `json:"subject"`
	Reason  string    `json:"reason"`
	Since   time.Time `json:"since"`
	Choices []Choice  `json:"choices"`
}

// Choice is one way for an operator to end a hold.
type Choice struct {
	Name   string `json:"name"`
	Effect string `json:"effect"`
}

// Encode returns the value of the hold's row.
func (h Hold) Encode() []byte {
	encoded, err := json.Marshal(h)
	if err != nil {
		damaged(err)
	}
	return encoded
}

// DecodeHold reverses [Hold.Encode].
func DecodeHold(value []byte) (hold Hold) {
	if err := json.Unmarshal(value, &hold); err != nil {
		damaged(err)
	}
	return hold
}
