package partition

// Allowance is how much of the store the history of a worker's partitions may take, or their streams. A partition may go over its
// share while the others leave room, so that one busy address is not cut short at once.
type Allowance struct {
	// Share is in bytes, for each partition.
	Share            int64
	partitions, used int64
}

// maxShares bounds what one partition may borrow, and so how much a reader of its history has to look through.
const maxShares = 16

// Used returns the bytes that the worker's partitions have.
func (a *Allowance) Used() int64 { return a.used }

// exceededBy reports whether a partition that has so many bytes must drop its oldest.
func (a *Allowance) exceededBy(bytes int64) bool {
	return bytes > a.Share && (a.used > a.Share*a.partitions || bytes > maxShares*a.Share)
}

// take counts a change in what a partition has, which is one of its counters.
func (w writer) take(a *Allowance, counter *int64, bytes int64) {
	w.count()
	*counter += bytes
	if a.used += bytes; bytes > 0 && a.exceededBy(max(*counter, a.Share+1)) {
		w.worker.wakeAt(w.now())
	}
}

// shareAllowances counts a partition that has started, or with a sign of -1 takes it out again.
func (p *Partition) shareAllowances(sign int64) {
	history, streams := &p.worker.History, &p.worker.Streams
	history.partitions, history.used = history.partitions+sign, history.used+sign*p.counters.GetHistoryBytes()
	streams.partitions, streams.used = streams.partitions+sign, streams.used+sign*p.counters.GetStreamBytes()
}
