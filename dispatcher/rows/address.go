package rows

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/protocol"
)

// The worker's own addresses. A reply slot holds the answer to a client's call, and an egress queue holds records
// for a sink. The mailboxes of JournalType hold what is on its way into a journal, and the worker empties them itself.
var (
	ReplyType   = protocol.TypeName{Namespace: protocol.RuntimeNamespace, Name: "reply"}
	QueueType   = protocol.TypeName{Namespace: protocol.RuntimeNamespace, Name: "queue"}
	JournalType = protocol.TypeName{Namespace: protocol.RuntimeNamespace, Name: "journal"}
)

// Text within a key ends with a terminator that it cannot contain. So no key is another's prefix, and
// keys sort as their texts do.
const (
	terminator  = "\x00\x01"
	escapedZero = "\x00\xff"
)

func escape(text string) string {
	if strings.IndexByte(text, 0) < 0 {
		return text
	}
	return strings.ReplaceAll(text, "\x00", escapedZero)
}

func cutText(key string) (text, rest string) {
	text, rest, found := strings.Cut(key, terminator)
	if !found {
		damaged(fmt.Errorf("key %q is cut short", key))
	}
	return strings.ReplaceAll(text, escapedZero, "\x00"), rest
}

// AddressKey is an address as it appears in keys: its namespace, name and id, each terminated.
type AddressKey string

// KeyOf encodes an address.
func KeyOf(address protocol.Address) AddressKey {
	var room [128]byte
	return AddressKey(appendKey(room[:0], address))
}

func appendKey(key []byte, address protocol.Address) []byte {
	for _, text := range [...]string{address.Type.Namespace, address.Type.Name, address.ID} {
		key = append(append(key, escape(text)...), terminator...)
	}
	return key
}

// TypeKey returns what the keys of a function type's addresses start with.
func TypeKey(function protocol.TypeName) string {
	return escape(function.Namespace) + terminator + escape(function.Name) + terminator
}

// NamespaceKey returns what the keys of a namespace's addresses start with.
func NamespaceKey(namespace string) string { return escape(namespace) + terminator }

// Address decodes the key.
func (k AddressKey) Address() protocol.Address {
	function, rest := cutType(string(k))
	id, _ := cutText(rest)
	return protocol.Address{Type: function, ID: id}
}

func cutAddress(key string) (address AddressKey, rest string) {
	_, rest = cutType(key)
	_, rest = cutText(rest)
	return AddressKey(key[:len(key)-len(rest)]), rest
}

func cutType(key string) (function protocol.TypeName, rest string) {
	function.Namespace, rest = cutText(key)
	function.Name, rest = cutText(rest)
	return function, rest
}

// hashDigits is the length of a hash in hexadecimal.
const hashDigits = 16

// Hash places an address. It is the hash of the id alone, so functions that share an id stay together.
// A reply slot's id starts with its target's hash, so the two share a partition however many there are.
// An id of [JournalType] starts with a hash too, as do those of a [PlacedQueue] and its side queues.
func Hash(address protocol.Address) uint64 {
	if len(address.ID) > hashDigits && (address.Type == ReplyType || address.Type == JournalType || (address.Type == QueueType && isPlaced(address.ID))) {
		if hash, err := strconv.ParseUint(address.ID[:hashDigits], 16, 64); err == nil {
			return hash
		}
	}
	return xxhash.Sum64String(address.ID)
}

// PartitionOf returns which of the partitions owns an address.
func PartitionOf(address protocol.Address, partitions int) int {
	return int(Hash(address) % uint64(partitions))
}

// ReplyID names a reply slot for a call to target. The unique part must not be empty.
func ReplyID(target protocol.Address, unique string) string {
	var digits [hashDigits]byte
	hex.Encode(digits[:], []byte(number(Hash(target))))
	return string(digits[:]) + unique
}

// ReplyAddress returns the address of a reply slot.
func ReplyAddress(id string) protocol.Address { return protocol.Address{Type: ReplyType, ID: id} }

// QueueAddress returns the address of an egress queue.
func QueueAddress(name string) protocol.Address { return protocol.Address{Type: QueueType, ID: name} }

const placeMark = '@'

func isPlaced(id string) bool { return id[hashDigits] == placeMark || id[hashDigits] == sideMark }

// PlacedQueue returns the address of a queue whose hash is place. Queues with consecutive places spread
// evenly over the partitions.
func PlacedQueue(place uint64, name string) protocol.Address {
	return QueueAddress(hex.EncodeToString([]byte(number(place))) + string(placeMark) + name)
}
