package peer

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"testing"
)

func header(k kind, length uint32) []byte {
	return binary.BigEndian.AppendUint32(frame{kind: k, id: 1}.appendTo(nil)[:9], length)
}

func TestFrameLayout(t *testing.T) {
	got := frame{kind: kindAnswer, id: 0x0102, payload: []byte("hi")}.appendTo(nil)
	if want := "\x02\x00\x00\x00\x00\x00\x00\x01\x02\x00\x00\x00\x02hi"; string(got) != want {
		t.Fatalf("got %q, want %q: a new layout needs a new protocol version", got, want)
	}
}

func TestBadHeaders(t *testing.T) {
	for _, bad := range [][]byte{header(0, 0), header(kindGoodbye+1, 0), header(kindPing, 1), header(kindRequest, maxPayload+1)} {
		if _, err := readFrame(bufio.NewReader(bytes.NewReader(bad))); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("%x: got %v, want a refusal", bad, err)
		}
	}
}

func TestLengthAloneAllocatesLittle(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readFrame(bufio.NewReader(bytes.NewReader(header(kindRequest, maxPayload))))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, io.EOF) || allocated > maxPayload/16 {
		t.Fatalf("got %v after allocating %d bytes", err, allocated)
	}
}

// A pipe shows where each write ends, which a socket does not.
func TestWaitingFramesShareOneWrite(t *testing.T) {
	const count = 100
	near, far := net.Pipe()
	unhurried := patient
	unhurried.ping = patience
	w := newWire(near, unhurried)
	var writer sync.WaitGroup
	writer.Go(w.write)
	defer writer.Wait()
	defer w.close(nil)
	wantRead := func(room, want int) {
		t.Helper()
		if n, err := far.Read(make([]byte, room)); n != want {
			t.Fatalf("read %d bytes (%v), want %d", n, err, want)
		}
	}

	w.push(frame{kind: kindRequest}, 0)
	wantRead(1, 1)
	for range count {
		w.push(frame{kind: kindRequest}, 0)
	}
	wantRead(1<<20, headerBytes-1)
	wantRead(1<<20, count*headerBytes)
}

func FuzzReadFrame(f *testing.F) {
	f.Add(frame{kind: kindPing}.appendTo(frame{kind: kindRequest, id: 1, payload: []byte("hello")}.appendTo(nil)))
	f.Add(header(kindAnswer, maxPayload))
	f.Fuzz(func(t *testing.T, data []byte) {
		reader := bufio.NewReaderSize(bytes.NewReader(data), 16)
		var again []byte
		for {
			read, err := readFrame(reader)
			if err != nil {
				break
			}
			again = read.appendTo(again)
		}
		if !bytes.HasPrefix(data, again) {
			t.Fatalf("%x was read as %x", data, again)
		}
	})
}
