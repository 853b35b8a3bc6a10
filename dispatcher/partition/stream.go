package partition

import (
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

const (
	// StreamRetention is how long a published event is kept.
	StreamRetention = time.Hour
	// SmallPageBytes is how much a reader gets at once without having made room.
	SmallPageBytes = 16 << 10
	// emptyMillis is how long a stream outlasts its last event, so that its readers move on to a later number before it is forgotten.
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

// lastEvent is a number that no event of any of the partition's streams is above, and that all later ones will be.
func (p *Partition) lastEvent() uint64 { return max(p.counters.GetLastEvent(), 1) }

// droppedFrom returns a number that no event which has gone from a stream is above. The stream may have no row.
func (p *Partition) droppedFrom(stream *rows.Stream) uint64 {
	if stream.GetNext() == 0 {
		return p.counters.GetForgottenEvent()
	}
	return stream.GetDropped()
}

// publish adds to an address's stream, which must be cached.
func (w writer) publish(owner rows.AddressKey, values []protocol.Value) {
	stream := readStream(w.Reread(), owner)
	if stream.GetFirst() == stream.GetNext() {
		w.expiries.move(w, owner.In(rows.Streams), stream.GetExpiresAt(), 0)
		// Going by the time keeps the numbers apart from those that a restore has taken back.
		stream.Dropped, stream.First = w.droppedFrom(stream), max(uint64(w.worker.Now.UnixMicro()), w.lastEvent()+1)
		stream.Next = stream.GetFirst()
	}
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
	w.count().LastEvent = max(w.lastEvent(), stream.GetNext()-1)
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
	if stream.Dropped, stream.First = stream.GetFirst(), stream.GetFirst()+1; stream.GetFirst() == stream.GetNext() {
		stream.ExpiresAt = w.after(emptyMillis)
		w.expiries.move(w, owner.In(rows.Streams), 0, stream.GetExpiresAt())
	}
	w.Put(owner.In(rows.Streams), rows.Encode(stream))
}

// forgetStream removes a cached stream that has no events.
func (w writer) forgetStream(owner rows.AddressKey) {
	w.count().ForgottenEvent = max(w.counters.GetForgottenEvent(), readStream(w.Reread(), owner).GetDropped())
	w.Delete(owner.In(rows.Streams))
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
		_, expiresAt := rows.ReadStreamEvent(row)
		entry, _ := rows.StreamIndexKey(key, expiresAt, len(row))
		w.events.remove(w, entry)
		w.expireEvent(entry)
	}
}
