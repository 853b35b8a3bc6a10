package rows

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// progressField is the last field of a message that has one.
const progressField = 1002

// CutProgress returns the message as it was sent, and its [Progress], which is nil unless it has been a dead letter.
func (m Message) CutProgress() (Message, *Progress) {
	for rest := []byte(m); len(rest) > 0; {
		field, _, size := protowire.ConsumeTag(rest)
		if size < 0 {
			damaged(protowire.ParseError(size))
		}
		content, next := cutBytes(rest[size:])
		if field == progressField {
			return m[:len(m)-len(rest)], Decode(content, &Progress{})
		}
		rest = next
	}
	return m, nil
}

// WithProgress returns a copy of the message that has this progress in place of any other.
func (m Message) WithProgress(progress *Progress) Message {
	sent, _ := m.CutProgress()
	return protowire.AppendBytes(protowire.AppendTag(slices.Clone(sent), progressField, protowire.BytesType), Encode(progress))
}
