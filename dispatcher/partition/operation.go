package partition

import "github.com/statefun-go/statefun/state"

type reads = state.Reads

// operation is an event's work. It reads first, and then asks for the writer. If it is left waiting, it runs
// again from its start.
type operation func(*reads)

// rowCache is a [state.Cache] without the methods that read or change a row directly.
type rowCache interface {
	Read() state.Reads
	Blind() state.Writer
	Reserve(bytes int)
	NoteAbsent(key string) bool
	Scan(state.Range, func(state.Page))
	Peek(keys []string, maxBytes int, deliver func([]state.Row))
	Loaded(state.Result)
	Seal() (state.Record, bool)
	Watch(bool)
}

// writer has every method that changes the partition's rows.
type writer struct {
	*Partition
	state.Writer
	// live is the share of each message that it sends or enqueues.
	live liveShare
}

// writer refuses if the operation has missed a row, or waits for anything else.
func (p *Partition) writer(r *reads) (writer, bool) {
	w, ok := r.Writer()
	return writer{Partition: p, Writer: w}, ok
}

// blind is for an event that reads no row.
func (p *Partition) blind() writer { return writer{Partition: p, Writer: p.cache.Blind()} }

func (p *Partition) run(op operation) { p.runFor(nil, op) }

// runFor runs an operation that a mailbox depends on, and leaves it at the gate if it waits.
func (p *Partition) runFor(m *Mailbox, op operation) {
	// Operations nest. Reusing one field for their reads saves an allocation each.
	outer := p.reads
	p.reads = p.cache.Read()
	if op(&p.reads); p.reads.Waits() {
		p.gate.add(p.reads.Reason(), m, op)
	}
	p.reads = outer
}

// scan runs an operation on a page of keys. One that works in rounds takes the keys that are done off the page.
func (p *Partition) scan(m *Mailbox, span state.Range, op func(*reads, *state.Page)) {
	p.cache.Scan(span, func(page state.Page) { p.runFor(m, func(r *reads) { op(r, &page) }) })
}

// respond ends an operation that only reads. Unless that waits, deliver runs once what it has read is durable.
func (p *Partition) respond(r *reads, deliver func()) {
	if !r.Waits() {
		p.AfterDurable(deliver)
	}
}
