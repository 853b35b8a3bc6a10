package redisstore

import (
	"time"

	"github.com/statefun-go/statefun/state"
)

// sighting turns a master's horizons, which are times, into how far one partition is safe.
type sighting struct {
	// What was seen counts only while the server's run and the partition's doubt stay the same.
	run        string
	doubtSince time.Time

	succession lagging[state.Succession]
	index      lagging[uint64]
}

// lagging is a value as it was seen before a horizon.
type lagging[T comparable] struct {
	safe T
	// next was seen at seenAt, which the horizon has yet to pass. That is zero if nothing waits.
	next   T
	seenAt time.Time
}

// update fills in a lease's Safe and SafeIndex.
func (s *sighting) update(lease *state.Lease, run string, horizons horizons) {
	var doubtSince time.Time
	if lease.Doubt != nil {
		doubtSince = lease.Doubt.Since
	}
	if run != s.run || !doubtSince.Equal(s.doubtSince) || lease.At.Index < s.index.next {
		*s = sighting{run: run, doubtSince: doubtSince}
	}
	now := time.Now()
	// Only the newest succession is ever waited for. The index must get through although it never stands still.
	s.succession.advance(horizons.prompt)
	if s.succession.next != lease.Succession {
		s.succession.next, s.succession.seenAt = lease.Succession, now
	}
	s.index.advance(horizons.proven)
	if s.index.seenAt.IsZero() && s.index.next != lease.At.Index {
		s.index.next, s.index.seenAt = lease.At.Index, now
	}
	lease.Safe, lease.SafeIndex = s.succession.safe, s.index.safe
	if lease.Doubt != nil && lease.Doubt.Conflict != "" {
		lease.SafeIndex = 0 // Some worker's records under these indexes are not the log's.
	}
}

func (l *lagging[T]) advance(horizon time.Time) {
	if !l.seenAt.IsZero() && !horizon.Before(l.seenAt) {
		l.safe, l.seenAt = l.next, time.Time{}
	}
}

// awaited returns the moment that the horizons have yet to pass, or the zero time.
func (s *sighting) awaited() time.Time { return later(s.succession.seenAt, s.index.seenAt) }
