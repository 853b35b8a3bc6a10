package partition

import (
	"bytes"
	"math"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/rows"
)

// place is where an item is in a queue: in a chunk, or with the number after the last chunk's in the tail.
type place struct {
	chunk uint64
	index int
}

// search finds an item that holds some bytes and matches. It reads a chunk at a time, since the whole queue may not fit
// in memory. next starts at zero, and keeps its progress from one attempt of the operation to the next.
func (q *queue[Item]) search(r *reads, next *uint64, holds []byte, matches func(Item) bool) (at place, found bool) {
	for *next = max(*next, q.head.FirstChunk); *next < q.head.NextChunk; *next++ {
		chunk := rows.Required(r, q.keys.Key(*next))
		if r.Waits() {
			q.readAhead(r, *next+1, math.MaxInt32, maxBatchBytes)
			return at, false
		}
		if !bytes.Contains(chunk, holds) {
			continue
		}
		index := 0
		for item := range rows.Chunk(chunk).Items() {
			if (*next > q.head.FirstChunk || int64(index) >= q.head.Skip) && matches(item) {
				return place{*next, index}, true
			}
			index++
		}
	}
	index := slices.IndexFunc(q.tail, matches)
	return place{q.head.NextChunk, index}, index >= 0
}

// remove takes out an item that search has just found, and that is not the first. What was peeked can no longer be dropped.
// A chunk may be left empty, and goes when the queue passes it.
func (q *queue[Item]) remove(w writer, at place) {
	q.head.Count--
	q.peeked = 0
	if at.chunk == q.head.NextChunk {
		q.head.Bytes -= int64(len(q.tail[at.index]))
		q.tail = slices.Delete(q.tail, at.index, at.index+1)
		return
	}
	key := q.keys.Key(at.chunk)
	items := slices.Collect(rows.Chunk(w.Row(key).Value).Items())
	q.head.Bytes -= int64(len(items[at.index]))
	w.Put(key, rows.NewChunk(slices.Delete(items, at.index, at.index+1)))
	if led := at.chunk - q.head.FirstChunk; led < uint64(len(q.leading)) {
		q.leading[led].length--
	}
}
