package engine

import (
	"cmp"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/state"
)

// Tenure is one partition's time in an engine, from [Engine.Attach] to [Engine.Detach].
type Tenure struct {
	*partition.Partition
	Number int

	engine *Engine
	cache  *state.Cache
	phase  phase

	calls []*Call
	// runs counts the slots that it holds.
	runs map[*agent]int
	// incoming holds the lanes from this engine's partitions that wait for it to start, or to confirm a delivery.
	incoming []lane
	releases []func()

	// newBytes is the changelog since the last freeze, and frozenBytes that before it which is still needed.
	newBytes, frozenBytes int64
	// writes counts the flushes and snapshots under way that it is part of.
	writes int
}

type phase uint8

const (
	starting phase = iota
	serving
	// draining starts no calls, timers or sweeps, but takes requests.
	draining
	// closing takes nothing, and is only being stored.
	closing
	detached
)

// Attach adds a recovered partition, whose last tenure here must be [Tenure.Quiet].
func (e *Engine) Attach(number int, recovered state.Recovered) *Tenure {
	t := &Tenure{Number: number, engine: e, cache: recovered.Cache, runs: map[*agent]int{}, newBytes: recovered.ChangelogBytes}
	t.cache.Join(&e.usage)
	e.changelogBytes += t.newBytes
	pageSize := cmp.Or(e.config.PageSize, defaultPageSize)
	t.Partition = partition.New(number, partition.Config{
		Partitions: e.config.Partitions, Atomic: e.config.Atomic, PageSize: pageSize, ResumeBefore: e.config.ResumeBefore,
		Tracing: e.config.Tracing, IdempotencyRetention: e.config.IdempotencyRetention,
		MaxReady: max(e.budget.readyAddresses/e.config.Partitions, pageSize),
	}, host{t}, t.cache)
	e.byNumber[number], e.tenures = t, append(e.tenures, t)
	return t
}

// Tenure returns a partition that is attached, or nil.
func (e *Engine) Tenure(number int) *Tenure { return e.byNumber[number] }

// Open reports whether the partition takes requests. It may be called on nil.
func (t *Tenure) Open() bool { return t != nil && (t.phase == serving || t.phase == draining) }

func (t *Tenure) is(number int) bool { return t.Number == number }

// Drain stops new calls, timers and sweeps. Calls in flight still commit.
func (e *Engine) Drain(t *Tenure) {
	if t.phase == serving {
		t.phase = draining
		e.unline(t.is)
		// Most of its rows are then stored by the time it closes.
		e.materializeAt = e.now
	}
}

// InFlight counts the partition's calls that are being prepared or made.
func (t *Tenure) InFlight() int { return len(t.calls) }

// Close makes a partition take no more events, and has everything in it materialized.
func (e *Engine) Close(t *Tenure) {
	if t.phase < closing {
		e.Drain(t)
		t.phase = closing
		t.Partition.Close()
		e.awaited = true
	}
}

// Stored reports whether a closed partition has nothing left to write or to answer.
func (t *Tenure) Stored() bool {
	return t.Idle() && t.cache.Sealed() && len(t.releases) == 0 && t.newBytes == 0 && t.writes == 0
}

// Detach drops a partition at once. Nothing that it has not released yet ever is.
func (e *Engine) Detach(t *Tenure) {
	if t.phase == detached {
		return
	}
	t.phase = detached
	t.Unpin()
	e.byNumber[t.Number] = nil
	e.tenures = slices.DeleteFunc(e.tenures, func(other *Tenure) bool { return other == t })
	e.unline(t.is)
	for a, slots := range t.runs {
		a.running -= slots
	}
	for len(t.calls) > 0 {
		e.release(t.calls[0])
	}
	e.deliverable = append(e.deliverable, t.incoming...)
	e.changelogBytes -= t.newBytes + t.frozenBytes
	t.cache.Join(&state.Usage{})
}

// Quiet reports whether no write of the tenure is under way. Until then the partition must not be claimed
// again, or such a write could pass for one of the new claim's.
func (t *Tenure) Quiet() bool { return t.writes == 0 }

// AfterDurable runs release, within [Engine.Durable], once every change made so far is durable and the
// partition is known to be still this worker's.
func (t *Tenure) AfterDurable(release func()) {
	host{t}.Hurry()
	host{t}.WhenDurable(release)
}

// ChangelogBytes returns the size of the records that are not yet materialized.
func (t *Tenure) ChangelogBytes() int64 { return t.newBytes + t.frozenBytes }
