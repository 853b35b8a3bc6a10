package simulation

import (
	"errors"
	"slices"
	"strings"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/protocol"
)

func waiterAddresses() (all []protocol.Address) {
	for _, id := range waiterIDs {
		all = append(all, protocol.Address{Type: waiterType, ID: id}, protocol.Address{Type: waitingTeam, ID: id})
	}
	return all
}

// reader follows a stream as the API does for a client, which now and then comes back with only its last id.
type reader struct {
	*world
	address protocol.Address
	cursor  partition.StreamCursor
	// got is what was published, and draft the progress since.
	got   string
	draft []string
	// gone says that it was told of a gap.
	gone, stopped bool
}

func (w *world) addReaders() {
	for _, address := range waiterAddresses() {
		w.readers = append(w.readers, &reader{world: w, address: address})
		w.soon(nil, w.readers[len(w.readers)-1].follow)
	}
}

func (r *reader) follow() {
	if r.stopped {
		return
	}
	ask(r.world, &ops.FollowStream{Address: r.address, Cursor: r.cursor}, func(page partition.StreamPage, err error) {
		if r.gone = errors.Is(err, partition.ErrGone); r.gone || r.stopped {
			return
		}
		if err != nil {
			page.Cursor = r.cursor
		}
		for _, event := range page.Events {
			if r.take(event); r.faulty && r.oneIn(5) {
				if page.Cursor = event.Cursor; !event.Cursor.Draft {
					page.Cursor = partition.StreamCursor{After: event.Cursor.After, Check: event.Cursor.Check}
				}
				break
			}
		}
		r.cursor = page.Cursor
		r.soon(nil, r.follow)
	})
}

func (r *reader) take(event partition.StreamEvent) {
	switch text := string(event.Value.Data); event.Kind {
	case partition.Published:
		r.got, r.draft = r.got+text, nil
	case partition.Retried:
		r.draft = nil
		r.tally["retry events"]++
	case partition.Progress:
		if slices.Contains(r.draft, text) {
			r.failf("the reader of %q has %q twice: %q", r.address, text, r.draft)
		}
		r.draft = append(r.draft, text)
	}
}

// checkStreams wants each reader to have every line of its address once and in order, unless it was told of a gap.
func (w *world) checkStreams() {
	w.runFor(2 * ops.FollowSlice)
	for _, r := range w.readers {
		r.stopped = true
		lines := string(mustAsk(w, &ops.ReadState{Address: r.address})[historyState].Data)
		// Then even its first request may come too late for some.
		mayLose := !w.keepsEverything() || w.clocks.skewed
		switch {
		case r.gone && mayLose && strings.Contains(lines, r.got):
			w.tally["readers that were told of a gap"]++
		case !r.gone && (r.got == lines || (mayLose && strings.HasSuffix(lines, r.got))):
			w.tally["whole streams"]++
		default:
			w.failf("the reader of %q has\n%s\nof\n%s\nand was told of a gap: %t", r.address, r.got, lines, r.gone)
		}
	}
}
