// Package protocol holds what workers, functions and clients agree on: typenames, addresses, values, the
// built-in types and the limits. The wire messages are in the pb package below it.
package protocol

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The limits of a worker. A later release may raise them.
const (
	// MaxNameBytes bounds an id, a typename, a cancellation token and an idempotency key.
	MaxNameBytes = 4 << 10
	// MaxMessageBytes bounds the value of one message.
	MaxMessageBytes = 16 << 20
	// MaxEventBytes bounds a published value, and MaxProgressBytes one that a step reports, with its typename.
	MaxEventBytes    = 1 << 20
	MaxProgressBytes = 32 << 10
	// MaxBulkBytes bounds the body of one bulk send.
	MaxBulkBytes = 64 << 20
	// MaxJournalEntries and MaxJournalBytes bound the journal of one invocation.
	MaxJournalEntries = 10_000
	MaxJournalBytes   = 32 << 20
	// MaxOpenWaits bounds an invocation's unfinished calls and parallel steps, and the futures of one wait.
	MaxOpenWaits = 1000
)

// RuntimeNamespace holds the worker's own addresses. It and the namespaces under it are reserved.
const RuntimeNamespace = "io.statefun.runtime"

// StreamEgress is the egress whose records an address publishes on its stream. No module declares it.
var StreamEgress = TypeName{Namespace: RuntimeNamespace, Name: "stream"}

// The typenames under which every StateFun SDK sends records to the Kafka and Kinesis egresses.
const (
	KafkaRecordType   = "type.googleapis.com/io.statefun.sdk.egress.KafkaProducerRecord"
	KinesisRecordType = "type.googleapis.com/io.statefun.sdk.egress.KinesisEgressRecord"
)

// TypeName names a function type, an ingress, an egress or the type of a value.
type TypeName struct {
	Namespace string
	Name      string
}

// ParseTypeName reads "namespace/name", split at the last slash.
func ParseTypeName(text string) (TypeName, error) {
	slash := strings.LastIndexByte(text, '/')
	if slash < 0 {
		return TypeName{}, fmt.Errorf("typename %.100q has no slash: write it as namespace/name", text)
	}
	name := TypeName{Namespace: text[:slash], Name: text[slash+1:]}
	if err := name.Validate(); err != nil {
		return TypeName{}, err
	}
	return name, nil
}

// String returns "namespace/name".
func (t TypeName) String() string { return t.Namespace + "/" + t.Name }

// Validate reports a part that is empty, too long or not UTF-8.
func (t TypeName) Validate() error {
	switch size := len(t.Namespace) + 1 + len(t.Name); {
	case t.Namespace == "" || t.Name == "":
		return fmt.Errorf("typename %.100q has an empty part: write it as namespace/name", t.String())
	case size > MaxNameBytes:
		return fmt.Errorf("a typename of %d bytes is over the limit of 4 KiB: shorten it", size)
	case !utf8.ValidString(t.Namespace) || !utf8.ValidString(t.Name):
		return fmt.Errorf("typename %.100q is not valid UTF-8: encode it as UTF-8", t.String())
	}
	return nil
}

// Reserved reports whether the name belongs to the worker itself.
func (t TypeName) Reserved() bool {
	rest, found := strings.CutPrefix(t.Namespace, RuntimeNamespace)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '/')
}

// Address is one instance of a function. Its ID is opaque text, and may be empty.
type Address struct {
	Type TypeName
	ID   string
}

// String returns "namespace/name/id", for people to read. The parts are not escaped.
func (a Address) String() string { return a.Type.String() + "/" + a.ID }

// Validate reports a bad function type, or an id that is too long or not UTF-8.
func (a Address) Validate() error {
	if len(a.ID) > MaxNameBytes {
		return fmt.Errorf("an id of %d bytes is over the limit of 4 KiB: shorten or hash it", len(a.ID))
	}
	if !utf8.ValidString(a.ID) {
		return errors.New("the id is not valid UTF-8, which the protocol requires: encode it, in hex for example")
	}
	return a.Type.Validate()
}
