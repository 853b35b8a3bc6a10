package engine

import (
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/protocol"
)

// host is the engine as one partition sees it.
type host struct{ *Tenure }

func (h host) Hurry() { h.engine.awaited = true }

func (h host) WhenDurable(release func()) {
	if h.phase != detached {
		h.releases = append(h.releases, release)
		h.engine.releasesWaiting = true
	}
}

func (h host) Now() time.Time        { return h.engine.now }
func (h host) Uptime() time.Duration { return h.engine.uptime }
func (h host) WakeAt(millis int64)   { h.engine.tickAt = min(h.engine.tickAt, millis) }

func (h host) Routes() *call.Routes { return h.engine.config.Routes }

func (h host) Declared(name protocol.TypeName) call.Declarations {
	if f := h.engine.functions[name]; f != nil {
		return f.declared
	}
	return nil
}

func (h host) EndpointError(name protocol.TypeName) string {
	if f := h.engine.functions[name]; f != nil {
		return f.outage.reason
	}
	return ""
}

// Backlog takes this worker's partitions as a sample of all.
func (h host) Backlog(function protocol.TypeName) (messages int64) {
	for _, t := range h.engine.tenures {
		messages += t.Backlog(function)
	}
	return messages * int64(h.engine.config.Partitions) / int64(max(len(h.engine.tenures), 1))
}

func (h host) Ready(job partition.Job) {
	if h.phase < draining {
		f := h.engine.function(job.Address().Type)
		// In an outage an address with no failure behind it probes first, in case only the others are at fault.
		h.engine.line(f, job, f.outage.open && !job.Failing())
	}
}

func (h host) Neighbour(number int) *partition.Partition {
	if t := h.engine.byNumber[number]; t.Open() {
		return t.Partition
	}
	return nil
}

func (h host) Deliverable(target int) {
	h.engine.deliverable = append(h.engine.deliverable, lane{h.Tenure, target})
}

func (h host) Pin(savepoint string, bytes int64) bool {
	pinned := h.engine.pinnedBytes
	if pinned[savepoint] += bytes; pinned[savepoint] == 0 {
		delete(pinned, savepoint)
	}
	return pinned[savepoint] <= h.engine.budget.pinned
}

func (h host) Notify(notice partition.Notice) { h.engine.notify(notice) }
