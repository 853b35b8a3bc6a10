package partition

import (
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

func (p *Partition) tokensCached(m *Mailbox, timers []call.Timer) bool {
	return all(timers, func(timer call.Timer) bool {
		return timer.Token == "" || p.cached(rows.TokenKey(m.address.ID, timer.Token))
	})
}

// applyTimer sets, replaces or cancels a delayed message. Its token must be cached.
//
// A token replaces only the owner's own timer. A cancellation takes that one too, but if there is none it takes
// the earliest that another function type has set for the same id, since StateFun lets it.
func (p *Partition) applyTimer(owner rows.AddressKey, timer call.Timer) {
	var tokenKey string
	if timer.Token != "" {
		tokenKey = rows.TokenKey(owner.Address().ID, timer.Token)
		pending := p.pendingUnder(tokenKey)
		earlier := pending.SetBy(owner)
		if earlier == "" && timer.Envelope == nil && len(pending) > 0 {
			earlier = pending[0]
		}
		if earlier != "" {
			p.timers.remove(earlier)
			p.deleteTimer(earlier, tokenKey)
		}
	}
	if timer.Envelope == nil {
		return
	}
	dueKey := rows.DueKey(p.after(timer.DelayMillis), p.nextSequence(), owner)
	timerKey, _ := rows.TimerKey(dueKey)
	p.cache.Insert(timerKey, rows.Encode(&rows.Timer{Envelope: timer.Envelope, Token: timer.Token}))
	p.timers.add(dueKey)
	p.count().Timers++
	if tokenKey != "" {
		p.cache.Put(tokenKey, p.pendingUnder(tokenKey).With(dueKey).Encode())
	}
}

func (p *Partition) pendingUnder(tokenKey string) rows.TokenTimers {
	return rows.DecodeTokenTimers(p.mustGet(tokenKey).Value)
}

// deleteTimer removes a timer that is already out of the due index. Its token must be cached.
func (p *Partition) deleteTimer(dueKey, tokenKey string) {
	timerKey, _ := rows.TimerKey(dueKey)
	p.cache.Delete(timerKey)
	p.count().Timers--
	if tokenKey == "" {
		return
	}
	if others := p.pendingUnder(tokenKey).Without(dueKey); len(others) > 0 {
		p.cache.Put(tokenKey, others.Encode())
	} else {
		p.cache.Delete(tokenKey)
	}
}

// dropTimer removes the timer with a key, if there is one. It changes nothing unless its rows are cached.
func (p *Partition) dropTimer(timerKey string) (cached bool) {
	if !p.timerCached(timerKey) {
		return false
	}
	if row := p.mustGet(timerKey); row.Found {
		dueKey := rows.DueKeyOf(timerKey)
		p.timers.remove(dueKey)
		p.deleteTimer(dueKey, tokenKeyOf(dueKey, row.Value))
	}
	return true
}

// timerCached reads all that removing the timer with a key needs.
func (p *Partition) timerCached(timerKey string) bool {
	row, cached := p.cache.Get(timerKey)
	if !row.Found {
		return cached
	}
	tokenKey := tokenKeyOf(rows.DueKeyOf(timerKey), row.Value)
	return tokenKey == "" || p.cached(tokenKey)
}

func (p *Partition) loadTimer(dueKey string) bool {
	timerKey, _ := rows.TimerKey(dueKey)
	return p.timerCached(timerKey)
}

func (p *Partition) fireTimer(dueKey string) {
	timerKey, _ := rows.TimerKey(dueKey)
	row := p.mustGet(timerKey)
	if !row.Found {
		rows.Missing(timerKey)
	}
	p.deleteTimer(dueKey, tokenKeyOf(dueKey, row.Value))
	p.send(call.SendOf(rows.Decode(row.Value, &rows.Timer{}).GetEnvelope()))
}

// tokenKeyOf is empty for a timer that has no token.
func tokenKeyOf(dueKey string, timer []byte) string {
	token := rows.TokenOfTimer(timer)
	if token == "" {
		return ""
	}
	_, owner := rows.TimerKey(dueKey)
	return rows.TokenKey(owner.Address().ID, token)
}
