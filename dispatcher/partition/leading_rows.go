package partition

import "github.com/statefun-go/statefun/state"

// readLeading reads the rows of as many leading keys as fit in maxBytes, and at least one. On a miss it asks for all
// that follow too, so that they share a load whichever of them are cached.
func readLeading(r *reads, keys []string, maxBytes int) []state.Row {
	leading := make([]state.Row, 0, len(keys))
	for i, key := range keys {
		row := r.Row(key)
		if maxBytes -= len(row.Value); maxBytes < 0 && i > 0 {
			break
		}
		leading = append(leading, row)
	}
	return leading
}

// GetLeading delivers the rows of as many leading keys as fit in maxBytes, and at least one, once they are durable.
// It reads past the cache, and so evicts no row.
func (p *Partition) GetLeading(keys []string, maxBytes int, deliver func([]state.Row)) {
	p.cache.Peek(keys, max(maxBytes, 1), func(leading []state.Row) { p.AfterDurable(func() { deliver(leading) }) })
}
