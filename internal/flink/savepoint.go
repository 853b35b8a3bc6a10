// Package flink reads the savepoints that Apache StateFun 3.0 to 3.3 takes on Flink: the functions' state, their
// delayed messages, the messages in flight, how far the ingresses had read, and what the egresses had yet to commit.
// Its memory does not grow with the state.
//
// A savepoint is a directory. Its metadata lists the job's operators, and for each of their subtasks some streams, which
// are files of their own or lie within the metadata. The functions' operator has a stream for each subtask, which holds
// a header and then a range of key groups.
package flink

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/twmb/murmur3"

	"github.com/statefun-go/statefun/internal/objects"
)

// MetadataFile is in every savepoint's directory.
const MetadataFile = "_metadata"

// Savepoint is one whose metadata, headers and positions have been read.
type Savepoint struct {
	// Size is the number of bytes that hold state and messages.
	Size int64
	// Kafka and Kinesis have how far each ingress had read.
	Kafka   []Connector[KafkaPosition]
	Kinesis []Connector[KinesisPosition]
	// Uncommitted has the exactly-once Kafka egresses, with the output that the state already counts as sent.
	Uncommitted []Connector[Transaction]
	// OtherState names the lists of any other connectors, which are not read.
	OtherState []string

	store           objects.Store
	keyGroups       int
	keyed, feedback []keyedStream
	// heapLayout says that the key groups are not in the canonical format, but as the heap back end of Flink 1.12 saves them.
	heapLayout bool
}

// Open reads all of a savepoint but its key groups, and checks that it has all its files.
func Open(ctx context.Context, store objects.Store) (*Savepoint, error) {
	s := &Savepoint{store: store}
	var metadata metadataReader
	var operators []operator
	err := s.withFile(ctx, stream{file: MetadataFile}, func(f *file) error {
		f.size = f.whole.Size
		operators = metadata.read(f)
		return metadata.err
	})
	if err != nil {
		return nil, err
	}
	for _, other := range metadata.streams {
		if err := s.withFile(ctx, other, func(*file) error { return nil }); err != nil {
			return nil, err
		}
	}
	functions, feedback := idOf("functions_uid1"), idOf("feedback_union_uid1")
	if !slices.ContainsFunc(operators, func(o operator) bool { return o.id == functions }) {
		return nil, errors.New("this savepoint is of a Flink job that has no stateful functions: name one of the StateFun job")
	}
	for _, o := range operators {
		switch o.id {
		case functions:
			s.keyGroups, s.keyed = o.keyGroups, o.keyed
			err = s.checkHeaders(ctx)
		case feedback:
			s.feedback = o.raw
		default:
			err = s.readConnector(ctx, o)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, keyed := range slices.Concat(s.keyed, s.feedback) {
		s.Size += keyed.size
	}
	return s, nil
}

// idOf hashes an operator's uid as Flink does.
func idOf(uid string) (id operatorID) {
	first, second := murmur3.StringSum128(uid)
	binary.LittleEndian.PutUint64(id[:], first)
	binary.LittleEndian.PutUint64(id[len(id)/2:], second)
	return id
}

func (s *Savepoint) withFile(ctx context.Context, which stream, use func(*file) error) error {
	f, err := openStream(ctx, s.store, which)
	if err != nil {
		return err
	}
	defer f.close()
	return cmp.Or(f.explain(use(f)), ctx.Err())
}

// checkHeaders refuses what any subtask has that cannot be read, and finds the layout of the key groups.
func (s *Savepoint) checkHeaders(ctx context.Context) error {
	for _, keyed := range s.keyed {
		err := s.withFile(ctx, keyed.stream, func(f *file) error {
			var d decoder
			d.reset(f.section(0, f.size))
			h := readHeader(&d)
			switch last := len(keyed.offsets) - 1; {
			case keyed.canonical:
			case h.has(tokenIndexName):
				// The index of tokens came with StateFun 3.1. By then Flink gave every canonical savepoint its own tag.
				d.fail(errBackEndFormat)
			case keyed.firstGroup+last == s.keyGroups-1 && keyed.offsets[last] != 0:
				// The heap begins each key group with its number. RocksDB has a state's number there, in the upper half.
				d.reset(f.section(keyed.offsets[last], f.size))
				s.heapLayout = int(d.i32()) == s.keyGroups-1
				// If both could be zero, the eighth byte tells: a high byte of a count, or one more than the length of an id.
				if s.keyGroups == 1 && !h.compressed && byte(d.i32()) != 0 {
					s.heapLayout = false
				}
			}
			return d.err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
