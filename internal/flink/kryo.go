package flink

import "github.com/statefun-go/statefun/protocol"

// kryoObject reads what Kryo writes before an object's fields. A class's number depends on the job's class path.
func (d *decoder) kryoObject() {
	const named = 1
	if d.varint() == named {
		d.varint()
		d.kryoText()
	}
	d.kryoReference()
}

func (d *decoder) kryoReference() {
	const firstSeen = 1
	if d.varint() != firstSeen {
		d.damaged("it has a position with a part missing")
	}
}

func (d *decoder) kryoString() string {
	d.kryoReference()
	return d.kryoText()
}

// kryoText reads ASCII, which is all that the names of topics and classes, and sequence numbers, can hold.
func (d *decoder) kryoText() string {
	const mark, more, lowBits = 0x80, 0x40, 6
	first := d.u8()
	if first&mark == 0 {
		// From 2 to 63 characters, of which the last is marked.
		text := []byte{first}
		for text[len(text)-1]&mark == 0 && len(text) < more {
			text = append(text, d.u8())
		}
		text[len(text)-1] &^= mark
		return string(text)
	}
	// One more than the length, and then the characters.
	length := uint64(first & (more - 1))
	if first&more != 0 {
		length |= d.varint() << lowBits
	}
	return string(d.bytes(int(min(max(length, 1)-1, protocol.MaxNameBytes))))
}
