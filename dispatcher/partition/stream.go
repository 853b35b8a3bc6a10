package partition

import (
	"cmp"
	"fmt"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

const (
	// StreamRetention is how long a published event is kept.
	StreamRetention = time.Hour
	// streamPageBytes is about the most that a reader gets at once. Slow readers hold no more.
	streamPageBytes = 32 << 10
	// emptyMillis is how long a stream outlasts its last event, so that a reader who was up to date can tell whether it has missed that.
	emptyMillis = 60_000
)

func readStream(r *reads, owner rows.AddressKey) *rows.Stream {
	return rows.Decode(r.Row(owner.In(rows.Streams)).Value, &rows.Stream{})
}

func (p *Partition) startStreams() {
	p.events = newDueIndex(p, rows.StreamIndex, func(r *reads, entry string) {
		key, _ := rows.StreamIndexEntry(entry)
		owner, _ := rows.StreamIn(key)
		readStream(r, owner)
	}, writer.expireEvent)
	p.events.crowded = func() bool { return p.worker.Streams.exceededBy(p.counters.GetStreamBytes()) }
}

// publish adds to an address's stream, which must be cached.
func (w writer) publish(owner rows.AddressKey, values []protocol.Value) {
	stream := readStream(w.Reread(), owner)
	if stream.GetNext() == 0 {
		stream.Began = uint64(w.worker.Now.UnixMicro())
		stream.First, stream.Next = stream.GetBegan(), stream.GetBegan()
	}
	w.dropEmptyStream(owner)
	w.endDraft(owner, stream.GetNext())
	// Events expire in order, whatever the clock does.
	stream.ExpiresAt = max(stream.GetExpiresAt(), w.now()+StreamRetention.Milliseconds())
	for _, value := range values {
		key := rows.StreamEventKey(owner, stream.GetNext())
		row := rows.Encode(&rows.StreamEvent{Type: value.Type, Data: value.Data, ExpiresAt: stream.GetExpiresAt()})
		entry, size := rows.StreamIndexKey(key, stream.GetExpiresAt(), len(row))
		w.Insert(key, row)
		w.events.add(w, entry)
		w.take(&w.worker.Streams, &w.counters.StreamBytes, size)
		stream.Next++
	}
	w.Put(owner.In(rows.Streams), rows.Encode(stream))
	w.wakeFollowers(owner.In(rows.Streams))
}

// expireEvent removes a stream's first event, given its key in the index, which it has left.
func (w writer) expireEvent(entry string) {
	key, size := rows.StreamIndexEntry(entry)
	owner, _ := rows.StreamIn(key)
	w.Delete(key)
	w.take(&w.worker.Streams, &w.counters.StreamBytes, -size)
	stream := readStream(w.Reread(), owner)
	if stream.First++; stream.GetFirst() == stream.GetNext() {
		stream.ExpiresAt = w.after(emptyMillis)
		w.expiries.move(w, owner.In(rows.Streams), 0, stream.GetExpiresAt())
	}
	w.Put(owner.In(rows.Streams), rows.Encode(stream))
}

// dropEmptyStream removes a cached stream, unless it has events.
func (w writer) dropEmptyStream(owner rows.AddressKey) {
	if stream := readStream(w.Reread(), owner); stream.GetNext() != 0 && stream.GetFirst() == stream.GetNext() {
		w.expiries.move(w, owner.In(rows.Streams), stream.GetExpiresAt(), 0)
		w.Delete(owner.In(rows.Streams))
	}
}

// needEvent reads what it takes to remove the event with a key in [rows.Streams].
func needEvent(r *reads, key string) {
	owner, _ := rows.StreamIn(key)
	r.Need(key, owner.In(rows.Streams))
}

// dropEvent removes the event with a key, if it is there, after [needEvent]. Those before it must have gone.
func (w writer) dropEvent(key string) {
	if _, isEvent := rows.StreamIn(key); isEvent && w.Row(key).Found {
		row := w.Row(key).Value
		entry, _ := rows.StreamIndexKey(key, rows.Decode(row, &rows.StreamEvent{}).GetExpiresAt(), len(row))
		w.events.remove(w, entry)
		w.expireEvent(entry)
	}
}

// StreamCursor is all that is known of a reader, so that any owner can go on with it. The zero one begins with the oldest event.
type StreamCursor struct {
	// After is the number of the last published event that it has had.
	After uint64
	// Owner and Seen say how far it has followed the progress, which only one owner's memory has. Draft says that it has had some
	// since its last other event.
	Owner int64
	Seen  uint64
	Draft bool
	// Live says that it had everything a moment ago, so that it has missed nothing if the stream has expired since.
	Live bool
}

// EventKind says what a [StreamEvent] is.
type EventKind uint8

const (
	// Published is durable. Progress is not, and lasts until the next event of another kind.
	Published EventKind = iota
	Progress
	// Retried takes back all progress since the last published event. Whatever still stands follows again.
	Retried
)

// StreamEvent is one that a reader gets, with the cursor that follows it.
type StreamEvent struct {
	Kind   EventKind
	Value  protocol.Value
	Cursor StreamCursor
}

// StreamPage is some events, and the cursor of the rest.
type StreamPage struct {
	Events []StreamEvent
	Cursor StreamCursor

	bytes int
}

func (s *StreamPage) add(kind EventKind, value protocol.Value) {
	const eventBytes = 128
	s.Cursor.Draft = kind == Progress
	s.Events, s.bytes = append(s.Events, StreamEvent{kind, value, s.Cursor}), s.bytes+len(value.Data)+eventBytes
}

func (s *StreamPage) full() bool { return s.bytes >= streamPageBytes }

// FollowStream delivers the events after a cursor, once they are durable. If there are none, it waits for some.
func (p *Partition) FollowStream(owner rows.AddressKey, cursor StreamCursor, deliver func(StreamPage, error)) *Follower {
	f := &Follower{partition: p, key: owner.In(rows.Streams)}
	f.look = func(r *reads) {
		page, err := p.readEvents(r, owner, cursor)
		if r.Waits() {
			return
		}
		// A reader that has just come hears at once that its cursor is good.
		if isNews := err != nil || len(page.Events) > 0 || !cursor.Live || page.Cursor.After != cursor.After; f.goesOn(isNews) {
			cursor = page.Cursor
		} else {
			f.answer(isNews, func() { deliver(page, err) })
		}
	}
	p.run(f.look)
	return f
}

func (p *Partition) readEvents(r *reads, owner rows.AddressKey, cursor StreamCursor) (StreamPage, error) {
	stream, page := readStream(r, owner), StreamPage{Cursor: cursor}
	switch {
	case r.Waits():
		return page, nil
	case cursor.After == 0 && !cursor.Live, stream.GetFirst() <= cursor.After+1 && cursor.After < stream.GetNext():
	case cursor.Live && stream.GetFirst() == stream.GetBegan():
		page.Cursor.After = 0
	default:
		return page, fmt.Errorf("%w: the stream of %.200q no longer has the events after %d. They are kept for an hour, or less if the "+
			"streams outgrow their share of the store: read the state, and follow again without the id", ErrGone, owner.Address().String(), cursor.After)
	}
	page.Cursor.Live = false
	for _, item := range p.progressAfter(owner, &page) {
		// Whatever was published before some progress goes first.
		if !p.readPublished(r, owner, stream, cmp.Or(item.before, stream.GetNext()), &page) {
			return page, nil
		}
		if page.Cursor.Seen = item.number; item.kind != Published {
			page.add(item.kind, item.value)
		} else {
			page.Cursor.Draft = false
		}
	}
	if p.readPublished(r, owner, stream, stream.GetNext(), &page) {
		page.Cursor.After, page.Cursor.Seen, page.Cursor.Live = max(stream.GetNext(), 1)-1, p.progressed, true
	}
	return page, nil
}

// readPublished adds the events below a number to a page. It reports whether it has added them all, and has room for more.
func (p *Partition) readPublished(r *reads, owner rows.AddressKey, stream *rows.Stream, below uint64, page *StreamPage) bool {
	from, below := max(page.Cursor.After+1, stream.GetFirst()), min(below, stream.GetNext())
	var keys []string
	for number := from; number < below && len(keys) < p.config.PageSize; number++ {
		keys = append(keys, rows.StreamEventKey(owner, number))
	}
	leading := readLeading(r, keys, streamPageBytes)
	if r.Waits() {
		return false
	}
	for i, row := range leading {
		event := rows.Decode(row.Value, &rows.StreamEvent{})
		page.Cursor.After = from + uint64(i)
		page.add(Published, protocol.Value{Type: event.GetType(), Data: event.GetData()})
	}
	return from+uint64(len(leading)) >= below && !page.full()
}
