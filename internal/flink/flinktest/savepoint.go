// Package flinktest writes Flink savepoints of any size and shape, for tests and the benchmark. That its format is
// Flink's is shown by the real savepoints in the reader's testdata.
package flinktest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf16"

	"github.com/golang/snappy"
	"github.com/twmb/murmur3"
)

// Savepoint is one to write, in the canonical format.
type Savepoint struct {
	// Parallelism and KeyGroups are at least 1.
	Parallelism, KeyGroups int
	Compressed             bool
	States                 []State
	// Entries, unless it is nil, yields a key group's entries, those of each state together.
	Entries func(group int) iter.Seq[Entry]
	// Feedback has envelopes, by key group.
	Feedback map[int][][]byte
	Lists    []List
}

// Entry is a state's value for one id.
type Entry struct {
	// State is an index into the savepoint's.
	State int
	ID    string
	// Namespace is the end of the key.
	Namespace, Value []byte
}

// List is the state of a connector.
type List struct {
	UID, Name string
	Elements  [][]byte
}

// Java builds bytes as Java and Flink write them.
type Java []byte

func (j Java) U16(n int) Java     { return binary.BigEndian.AppendUint16(j, uint16(n)) }
func (j Java) I32(n int) Java     { return binary.BigEndian.AppendUint32(j, uint32(n)) }
func (j Java) I64(n int64) Java   { return binary.BigEndian.AppendUint64(j, uint64(n)) }
func (j Java) Raw(b ...byte) Java { return append(j, b...) }
func (j Java) Blob(b []byte) Java { return j.I32(len(b)).Raw(b...) }

// UTF is writeUTF, for text with no NUL.
func (j Java) UTF(text string) Java {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < 0x800 {
			data = append(data, string(rune(unit))...)
		} else {
			data = append(data, 0xe0|byte(unit>>12), 0x80|byte(unit>>6)&0x3f, 0x80|byte(unit)&0x3f)
		}
	}
	return j.U16(len(data)).Raw(data...)
}

// Text is StringValue.
func (j Java) Text(text string) Java {
	units := utf16.Encode([]rune(text))
	j = binary.AppendUvarint(j, uint64(len(units)+1))
	for _, unit := range units {
		j = binary.AppendUvarint(j, uint64(unit))
	}
	return j
}

// Write puts the savepoint's files in a directory.
func (s Savepoint) Write(dir string) error {
	metadata := Java{}.I32(0x4960672d).I32(3).I64(1).I32(0).I32(2 + len(s.Lists))
	for _, list := range s.Lists {
		metadata = metadata.operator(list.UID, 1, s.KeyGroups).I32(0).I32(1).Raw(4).I32(1).UTF(list.Name).Raw(1).I32(len(list.Elements))
		offset := 0
		for _, element := range list.Elements {
			metadata, offset = metadata.I64(int64(offset)), offset+len(element)
		}
		metadata = metadata.Raw(1).UTF(list.Name).Blob(slices.Concat(list.Elements...)).I32(0).Raw(0, 0).I32(0).I32(0)
	}
	for _, uid := range []string{"feedback_union_uid1", "functions_uid1"} {
		metadata = metadata.operator(uid, s.Parallelism, s.KeyGroups)
		for subtask := range s.Parallelism {
			metadata = metadata.I32(subtask).I32(0).I32(0)
			var err error
			if uid == "functions_uid1" {
				metadata, err = s.writeStream(metadata.Raw(7), dir, uid, subtask, s.header(), s.writeGroup)
				metadata = metadata.Raw(0)
			} else {
				metadata, err = s.writeStream(metadata.Raw(0, 3), dir, uid, subtask, nil, s.writeFeedback)
			}
			if err != nil {
				return err
			}
			metadata = metadata.I32(0).I32(0)
		}
	}
	return os.WriteFile(filepath.Join(dir, "_metadata"), metadata, 0o600)
}

func (j Java) operator(uid string, parallelism, keyGroups int) Java {
	first, second := murmur3.StringSum128(uid)
	j = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(j, first), second)
	return j.I32(parallelism).I32(keyGroups).Raw(0).I32(parallelism)
}

// output counts what it writes. Its errors come with its flush.
type output struct {
	*bufio.Writer
	size int64
}

func (o *output) Write(data []byte) (int, error) {
	o.size += int64(len(data))
	return o.Writer.Write(data)
}

func put(out io.Writer, data Java) { _, _ = out.Write(data) } // See output.

// writeStream writes a subtask's file, and adds its handle to the metadata.
func (s Savepoint) writeStream(metadata Java, dir, uid string, subtask int, header Java, writeGroup func(io.Writer, int)) (Java, error) {
	name := fmt.Sprint(uid, "-", subtask)
	file, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	out := &output{Writer: bufio.NewWriter(file)}
	put(out, header)
	first, end := subtask*s.KeyGroups/s.Parallelism, (subtask+1)*s.KeyGroups/s.Parallelism
	metadata = metadata.I32(first).I32(end - first)
	for group := first; group < end; group++ {
		offset := out.size
		if writeGroup(out, group); out.size == offset {
			offset = 0
		}
		metadata = metadata.I64(offset)
	}
	return metadata.Raw(6).UTF(name).I64(out.size), errors.Join(out.Flush(), file.Close())
}

func (s Savepoint) header() Java {
	header := Java{}.I32(6).Raw(0).I32(2).Raw(String...).U16(len(s.States))
	if s.Compressed {
		header[4] = 1
	}
	for _, state := range s.States {
		header = header.UTF(state.Name).I32(0).I32(0).I32(1).UTF("VALUE_SERIALIZER").I32(2).Raw(state.Serializer...)
	}
	return header
}

func (s Savepoint) writeGroup(out io.Writer, group int) {
	if s.Entries == nil {
		return
	}
	if s.Compressed {
		compressor := snappy.NewBufferedWriter(out)
		defer func() { _ = compressor.Close() }() // See output.
		out = compressor
	}
	// An entry is written once the next has shown whether it is the last of its state.
	var previous Java
	state := -1
	end := func(next int) {
		if previous != nil {
			previous[4] |= 0x80
		}
		put(out, previous.U16(next))
	}
	for entry := range s.Entries(group) {
		if entry.State != state {
			end(entry.State)
		} else {
			put(out, previous)
		}
		key := Java{}.U16(group)
		if s.KeyGroups <= 128 {
			key = key[1:]
		}
		previous, state = previous[:0].Blob(key.Text(entry.ID).Raw(entry.Namespace...)).Blob(entry.Value), entry.State
	}
	if previous != nil {
		end(0xffff)
	}
}

func (s Savepoint) writeFeedback(out io.Writer, group int) {
	put(out, Java{}.I32(0).I32(710818519).I32(len(s.Feedback[group])))
	for _, envelope := range s.Feedback[group] {
		put(out, Java{}.Blob(envelope))
	}
}
