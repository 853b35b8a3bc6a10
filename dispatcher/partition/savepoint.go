package partition

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

// A savepoint's parts expire by themselves, so one that is abandoned holds up nothing for long.
const (
	pinTimeout     = time.Minute
	barrierTimeout = 5 * time.Second
	// haltTimeout is how long a halted application waits to hear that its savepoint is safe.
	haltTimeout = 30 * time.Second

	maxCopyBytes = 1 << 20
)

// ErrSavepointFailed means that the savepoint must be taken again. The application goes on.
var ErrSavepointFailed = errors.New("the savepoint failed")

// SavepointStep is one step of a savepoint. Every partition finishes each before any begins the next.
type SavepointStep uint8

const (
	// Pin starts following the partition's records.
	Pin SavepointStep = iota
	// Copy returns the records since the last step, and then a page of rows. It is repeated until the
	// cursor, which starts at [FirstCursor], comes back empty. After that it returns only records.
	Copy
	// Drain halts calls and ingress, and applies no more replies with egress records, while the sinks go on.
	// It is repeated until they have taken every record, and is left out unless the application is to stop.
	Drain
	// Raise holds back deliveries and ingress, so that no message crosses the cut backwards.
	Raise
	// RaiseAndHalt also holds back calls and egress, so that nothing after the cut is seen outside.
	RaiseAndHalt
	// Cut returns the last records, once they are durable.
	Cut
	// Lower confirms that the barrier held throughout. It ends the savepoint, unless that halts.
	Lower
	// Stop makes a halt last, through restarts too.
	Stop
	// Abandon ends the savepoint at any point.
	Abandon
)

// FirstCursor is where [Copy] begins.
var FirstCursor = rows.Tables[:1]

// SavepointPart is what a step returns. Applied in order, the changes give the partition's rows at the cut.
type SavepointPart struct {
	Changes []byte
	Cursor  string
}

// savepoint is a partition's share of one savepoint. It touches neither the logs nor the materializer:
// rows are copied through the cache, and what changes meanwhile is taken from the records as they are sealed.
type savepoint struct {
	id        string
	expiresAt int64
	// following lasts from the pin to the record that makes the cut.
	following, cutting bool
	records            [][]byte
	pinnedBytes        int64
	barrier, halts     bool
}

// Savepoint takes one step of the savepoint with an id.
func (p *Partition) Savepoint(id string, step SavepointStep, cursor string, done func(SavepointPart, error)) {
	s := p.findSavepoint(id)
	switch {
	case step == Pin && s == nil:
		s = &savepoint{id: id, following: true}
		p.savepoints, p.cache.Watched = append(p.savepoints, s), true
		p.extend(s, pinTimeout)
	case step == Abandon:
		p.dropSavepoints(func(other *savepoint) bool { return other == s })
	case step == Stop && p.stoppedAt != 0:
	case s == nil || (step >= Cut && !s.barrier) || (step == Stop && !s.halts):
		done(SavepointPart{}, p.errSavepointGone())
		return
	case step == Copy:
		p.extend(s, pinTimeout)
		p.copyPage(s, cursor, done)
		return
	case step == Drain:
		s.halts = true
		p.extend(s, haltTimeout)
	case step == Raise || step == RaiseAndHalt:
		s.barrier, s.halts = true, step == RaiseAndHalt
		p.extend(s, barrierTimeout)
	case step == Cut:
		s.cutting = true
		p.host.AfterDurable(func() { done(p.drainRecords(s)) })
		return
	case step == Lower && s.halts:
		p.extend(s, haltTimeout)
	case step == Lower:
		p.dropSavepoints(func(other *savepoint) bool { return other == s })
	case step == Stop:
		p.stoppedAt = p.now()
		p.cache.Put(rows.StoppedKey, rows.EncodeNumber(uint64(p.stoppedAt)))
	}
	p.host.AfterDurable(func() { done(SavepointPart{}, nil) })
}

func (p *Partition) errSavepointGone() error {
	return fmt.Errorf("%w: partition %d no longer holds it, because the partition moved, a step took too long, or the "+
		"reader fell too far behind the application's writes. Take it again", ErrSavepointFailed, p.id)
}

func (p *Partition) findSavepoint(id string) *savepoint {
	if at := slices.IndexFunc(p.savepoints, func(s *savepoint) bool { return s.id == id }); at >= 0 {
		return p.savepoints[at]
	}
	return nil
}

func (p *Partition) extend(s *savepoint, by time.Duration) {
	s.expiresAt = p.after(by.Milliseconds())
	p.host.WakeAt(s.expiresAt)
}

// ExpireSavepoints ends those whose time is up. It is due along with [Partition.Tick].
func (p *Partition) ExpireSavepoints() {
	p.dropSavepoints(func(s *savepoint) bool { return s.expiresAt <= p.now() })
	for _, s := range p.savepoints {
		p.host.WakeAt(s.expiresAt)
	}
}

// dropSavepoints ends some savepoints. What they held back goes on, unless another's barrier is up.
func (p *Partition) dropSavepoints(drop func(*savepoint) bool) {
	if !slices.ContainsFunc(p.savepoints, drop) {
		return
	}
	p.savepoints = slices.DeleteFunc(p.savepoints, func(s *savepoint) bool {
		if !drop(s) {
			return false
		}
		p.unpin(s)
		return true
	})
	p.cache.Watched = len(p.savepoints) > 0
	p.retryHeld()
	if p.gated > 0 {
		p.retryParked()
	}
}

// retryHeld runs what has waited for a barrier or a hold. What must wait for another comes back to the list.
func (p *Partition) retryHeld() {
	held := p.held
	p.held = nil
	for _, op := range held {
		p.run(op)
	}
}

// tap gives a sealed record, which may be empty, to the savepoints that follow the partition.
func (p *Partition) tap(data []byte) {
	for _, s := range p.savepoints {
		if s.following && len(data) > 0 {
			s.records, s.pinnedBytes = append(s.records, data), s.pinnedBytes+int64(len(data))
			if !p.host.Pin(s.id, int64(len(data))) {
				p.unpin(s)
				// It ends at the next tick. Nothing may change now, between a seal and a freeze.
				s.id, s.following, s.expiresAt = "", false, 0
				p.host.WakeAt(p.now())
			}
		}
		s.following = s.following && !s.cutting
	}
}

func (p *Partition) drainRecords(s *savepoint) (SavepointPart, error) {
	if s.id == "" || !slices.Contains(p.savepoints, s) {
		return SavepointPart{}, p.errSavepointGone()
	}
	part := SavepointPart{Changes: slices.Concat(s.records...)}
	p.unpin(s)
	return part, nil
}

func (p *Partition) unpin(s *savepoint) {
	p.host.Pin(s.id, -s.pinnedBytes)
	s.records, s.pinnedBytes = nil, 0
}

// Unpin gives back what savepoints hold, when the partition is dropped without being closed.
func (p *Partition) Unpin() {
	for _, s := range p.savepoints {
		p.unpin(s)
	}
}

func (p *Partition) copyPage(s *savepoint, cursor string, done func(SavepointPart, error)) {
	if cursor == "" {
		done(p.drainRecords(s))
		return
	}
	span := rows.Prefixed(cursor[:1], deliveryPages*p.config.PageSize)
	span.From = cursor
	p.cache.Scan(span, func(page state.Page) {
		p.run(func() bool {
			if len(page.Keys) > 0 && !p.cached(page.Keys[0]) {
				return all(page.Keys, p.cached)
			}
			// The records must come first, and be taken at the same moment as the rows.
			part, err := p.drainRecords(s)
			done(p.appendRows(part, page, cursor[0]), err)
			return true
		})
	})
}

// appendRows adds the page's leading rows that are cached, and says where the copy goes on.
func (p *Partition) appendRows(part SavepointPart, page state.Page, table byte) SavepointPart {
	limit := len(part.Changes) + maxCopyBytes
	for _, key := range page.Keys {
		row, cached := p.cache.Get(key)
		if !cached || len(part.Changes) >= limit {
			part.Cursor = key
			return part
		}
		if row.Found {
			part.Changes = state.AppendChange(part.Changes, state.Change{Key: key, Value: row.Value})
		}
	}
	if next := strings.IndexByte(rows.Tables, table) + 1; page.Next == "" && next < len(rows.Tables) {
		page.Next = rows.Tables[next : next+1]
	}
	part.Cursor = page.Next
	return part
}

func (p *Partition) barrierUp() bool {
	return p.stoppedAt != 0 || slices.ContainsFunc(p.savepoints, func(s *savepoint) bool { return s.barrier })
}

func (p *Partition) halted() bool { return p.stoppedAt != 0 || p.halting() }

func (p *Partition) halting() bool {
	return slices.ContainsFunc(p.savepoints, func(s *savepoint) bool { return s.halts })
}

// StoppedAt returns when the application was stopped at a savepoint, if it was.
func (p *Partition) StoppedAt() (at time.Time, stopped bool) {
	return time.UnixMilli(p.stoppedAt), p.stoppedAt != 0
}

// runBehindBarrier runs an operation only at a moment when no barrier is up.
func (p *Partition) runBehindBarrier(op operation) {
	var guarded operation
	guarded = func() bool {
		if p.barrierUp() {
			p.held = append(p.held, guarded)
			return true
		}
		return op()
	}
	p.run(guarded)
}

// hold keeps a job while the partition is halted or held, and reports whether it did. It withdraws the job when
// that ends, which hands it to the host afresh.
func (p *Partition) hold(job Job) bool {
	if !p.halted() && p.heldWhole() == nil {
		return false
	}
	p.held = append(p.held, func() bool {
		job.Withdraw()
		return true
	})
	return true
}
