package partition

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// AnyTag matches whatever is there, as long as something is.
const AnyTag = "*"

// Precondition names what a repair is meant for, by a message's id, a run's id or a [ValueTag]. The zero one
// always holds.
type Precondition struct {
	// Match, unless it is empty, has the tags of which the subject must have one.
	Match []string
	// Absent asks that there be no subject.
	Absent bool
}

func (c Precondition) isZero() bool { return len(c.Match) == 0 && !c.Absent }

// holds takes the subject's tag, which is empty if there is no subject.
func (c Precondition) holds(tag string) bool {
	if tag == "" {
		return len(c.Match) == 0
	}
	return !c.Absent && (len(c.Match) == 0 || slices.Contains(c.Match, tag) || slices.Contains(c.Match, AnyTag))
}

// ValueTag identifies a state value by its type and its bytes.
func ValueTag(value protocol.Value) string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q", value.Type) // A hash's Write cannot fail.
	_, _ = hash.Write(value.Data)
	return hex.EncodeToString(hash.Sum(nil)[:sha256.Size/2])
}

// messageID is also the id of the run that the message begins.
func messageID(key rows.AddressKey, message rows.Message) string {
	return hex.EncodeToString(message.Identity([]byte(key)))
}
