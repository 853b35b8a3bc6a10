package simulation

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/state"
)

// This file does for [connection] what the scripts of the Redis back end do.

func (c *connection) Beat(_ context.Context, self state.Member, lease time.Duration, reports []state.Report) (view state.View, err error) {
	c.redis.members[self.ID] = membership{self, c.now.Add(lease)}
	for _, member := range c.redis.members {
		if member.expires.After(c.now) {
			view.Members = append(view.Members, member.Member)
		}
	}
	slices.SortFunc(view.Members, func(a, b state.Member) int { return strings.Compare(a.ID, b.ID) })
	for partition, report := range reports {
		if c.hangs(partition) {
			view.Leases = append(view.Leases, state.Lease{Unknown: true})
			continue
		}
		c.compareTip(&c.redis.partitions[partition], report)
		view.Leases = append(view.Leases, c.renew(partition, lease))
	}
	return view, nil
}

// left returns where the log can be built up from, and how far it had come.
func (s *stored) left() (at state.Position, wanted uint64) {
	if s.doubt != nil {
		wanted = s.doubt.Wanted
	}
	switch s.missing {
	case "":
		return s.at, wanted
	case "log":
		return s.mark, max(wanted, s.at.Index)
	}
	return at, max(wanted, s.at.Index, 1)
}

func (s *stored) cutBack() {
	if s.missing == "" {
		return
	}
	if s.at, s.doubt.Wanted = s.left(); s.missing == "rows" {
		s.rows, s.mark = map[string][]byte{}, s.at
	}
	s.log, s.missing = nil, ""
	s.history = slices.DeleteFunc(slices.Clone(s.history), func(p state.Position) bool { return p.Index > s.at.Index })
}

func (c *connection) inDoubt(s *stored) bool {
	return s.missing != "" || s.doubt != nil || s.vouchedRun != c.redis.run
}

func (c *connection) compareTip(s *stored, report state.Report) {
	at, _ := s.left()
	tip := report.Tip
	if report.Known.Loss.Version < s.succession.Loss.Version {
		tip = state.Position{}
	}
	differs := func(known state.Position) bool {
		return tip.Checksum != 0 && tip.Index <= at.Index && known.Index == tip.Index && known != tip
	}
	diverged := differs(at) || differs(s.mark) || slices.ContainsFunc(s.log, func(r state.Record) bool { return differs(r.Position()) })
	if !c.inDoubt(s) && !diverged && tip.Index <= at.Index {
		return
	}
	if s.doubt == nil {
		s.doubt = &state.Doubt{}
	}
	if s.noticedRun != c.redis.run {
		s.noticedRun, s.doubt.Since, s.doubt.Reports = c.redis.run, c.now, nil
		s.doubt.Unbounded = s.doubt.Unbounded || (c.redis.unbounded && s.vouchedRun != c.redis.run)
		s.doubt.FailedOver = s.doubt.FailedOver || (c.failsOver && s.vouchedRun != c.redis.run)
	}
	if diverged {
		s.doubt.Conflict = report.Worker.Address
	} else {
		s.doubt.Wanted = max(s.doubt.Wanted, tip.Index)
	}
	if report.Final {
		isOlder := func(r state.Report) bool { return r.Worker.ID == report.Worker.ID }
		s.doubt.Reports = append(slices.DeleteFunc(slices.Clone(s.doubt.Reports), isOlder), report)
	}
}

func (c *connection) endDoubt(s *stored) { s.vouchedRun, s.noticedRun, s.doubt = c.redis.run, 0, nil }

func (c *connection) renew(partition int, lease time.Duration) (seen state.Lease) {
	s := &c.redis.partitions[partition]
	if held := c.claims[partition]; held != nil {
		if _, _, err := c.guard(partition); err == nil && !held.heals && s.doubt != nil && (s.doubt.Wanted > s.at.Index || s.doubt.Conflict != "") {
			held.lost = state.ErrWentBackwards
		}
		if seen.Lost, seen.Renewed = held.lost, held.lost == nil; seen.Renewed {
			if s.expires, s.renewed = c.now.Add(lease), c.now; held.heals {
				s.healed = c.now
			} else {
				c.endDoubt(s)
			}
		}
	}
	seen.Epoch, seen.Owner, seen.Held, seen.Idle = s.epoch, s.owner, s.expires.After(c.now), c.now.Sub(s.renewed)
	seen.Now, seen.Succession = uint64(c.now.UnixMilli()), s.succession
	at, wanted := s.left()
	if seen.At = at; s.doubt != nil {
		seen.Doubt = new(*s.doubt)
		seen.Doubt.Wanted, seen.Doubt.Missing = wanted, s.missing
		seen.Doubt.Quiet = min(c.now.Sub(s.doubt.Since), c.now.Sub(s.healed))
	}
	// As in the real back end, only what has been made safe since the last doubt began or ended counts.
	if safe := c.safe().partitions[partition]; c.safe().run == c.redis.run && safe.noticedRun == s.noticedRun && safe.vouchedRun == s.vouchedRun {
		safeAt, _ := safe.left()
		seen.Safe, seen.SafeIndex, seen.EndIsSafe = safe.succession, min(safeAt.Index, at.Index), safeAt == at
	}
	return seen
}

func (c *connection) isAsSeen(s *stored, seen state.Lease, samePosition bool) bool {
	at, wanted := s.left()
	switch {
	case s.epoch != seen.Epoch || s.succession != seen.Succession || (s.expires.After(c.now) && !seen.Held) || (samePosition && at != seen.At):
		return false
	case c.inDoubt(s):
		return seen.Doubt != nil && s.noticedRun == c.redis.run && s.doubt.Since.Equal(seen.Doubt.Since) && wanted == seen.Doubt.Wanted
	}
	return seen.Doubt == nil
}

func (c *connection) claim(request state.Claim) error {
	s := &c.redis.partitions[request.Partition]
	if !c.isAsSeen(s, request.Seen, true) || (!request.Heal && c.inDoubt(s)) {
		return state.ErrClaimRefused
	}
	c.epochs++
	s.epoch, s.owner, s.expires, s.renewed = strconv.Itoa(c.epochs), request.Self, c.now.Add(request.Lease), c.now
	if request.Heal {
		s.cutBack()
		s.healed = c.now
	} else {
		s.succession = request.Succession()
	}
	c.claims[request.Partition] = &claim{epoch: s.epoch, index: s.at.Index, version: s.version, heals: request.Heal}
	return nil
}

func (c *connection) Amend(_ context.Context, amendments []state.Amendment) (applied []bool) {
	for _, amendment := range amendments {
		s := &c.redis.partitions[amendment.Partition]
		asSeen := c.isAsSeen(s, amendment.Seen, amendment.Kind != state.Nominate)
		if applied = append(applied, asSeen); !asSeen {
			continue
		}
		if amendment.Kind == state.AcceptLoss {
			s.cutBack()
		}
		if amendment.Kind == state.AcceptLoss || amendment.Kind == state.Resolve {
			c.endDoubt(s)
		}
		if s.succession = amendment.Next; amendment.Kind != state.Nominate {
			s.expires, s.renewed = time.Time{}, c.now
		}
	}
	return applied
}

var errFull = errors.New("the server is full")

func (c *connection) Condition(partition int) state.Condition {
	condition := state.Condition{Server: strconv.Itoa(c.placed[partition])}
	if c.now.Before(c.serverOf(partition).fullUntil) {
		condition.Crowding, condition.Overgrown = errFull, true
	}
	return condition
}

func (c *connection) MakeSafe(int) { c.saveSoon() }
