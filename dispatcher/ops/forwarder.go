package ops

import (
	"slices"
	"sync"

	"github.com/statefun-go/statefun/dispatcher/partition"
)

// Forwarder gives tickets to the messages that one life of a worker forwards, so that they can be sent again safely. It is
// safe for concurrent use.
type Forwarder struct {
	name       string
	partitions []tickets
}

// tickets is those for one partition.
type tickets struct {
	mu   sync.Mutex
	next uint64
	// open has, in order, the numbers of the requests that may yet be repeated.
	open []uint64
	// received is for the next [partition.Ticket.Received].
	received []string
}

// NewForwarder takes a name that never repeats.
func NewForwarder(name string, partitions int) *Forwarder {
	return &Forwarder{name: name, partitions: make([]tickets, partitions)}
}

// Encode returns an operation as [Decode] takes it. [Forwarder.Finish] must follow its last attempt.
func (f *Forwarder) Encode(e Erased) []byte {
	if submit, ok := e.op.(*Submit); ok && !submit.repeatable() {
		t := &f.partitions[submit.Partition]
		t.mu.Lock()
		t.open = append(t.open, t.next)
		submit.Ticket = &partition.Ticket{Forwarder: f.name, Number: t.next, Floor: t.open[0], Received: t.received}
		t.next, t.received = t.next+1, nil
		t.mu.Unlock()
	}
	return e.encode()
}

// Finish says that an operation will not be attempted again, and whether it succeeded.
func (f *Forwarder) Finish(e Erased, succeeded bool) {
	submit, ok := e.op.(*Submit)
	if !ok || submit.Ticket == nil {
		return
	}
	t := &f.partitions[submit.Partition]
	t.mu.Lock()
	defer t.mu.Unlock()
	if at, open := slices.BinarySearch(t.open, submit.Ticket.Number); open {
		t.open = slices.Delete(t.open, at, at+1)
	}
	if succeeded && submit.Await != nil && submit.Await.Keeping == partition.DropSlot {
		t.received = append(t.received, submit.Entries[0].ReplyID)
	}
}
