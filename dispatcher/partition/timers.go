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
func (p *Partition) applyTimer(owner rows.AddressKey, timer call.Timer) {
	var tokenKey string
	if timer.Token != "" {
		tokenKey = rows.TokenKey(owner.Address().ID, timer.Token)
		if pending := p.mustGet(tokenKey); pending.Found {
			p.timers.remove(string(pending.Value))
			p.deleteTimer(string(pending.Value), tokenKey)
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
		p.cache.Put(tokenKey, []byte(dueKey))
	}
}

func (p *Partition) deleteTimer(dueKey, tokenKey string) {
	timerKey, _ := rows.TimerKey(dueKey)
	p.cache.Delete(timerKey)
	p.count().Timers--
	if tokenKey != "" {
		p.cache.Delete(tokenKey)
	}
}

// dropTimer removes the timer with a key, if there is one. It changes nothing unless its rows are cached.
func (p *Partition) dropTimer(timerKey string) (cached bool) {
	row, cached := p.cache.Get(timerKey)
	if row.Found {
		dueKey := rows.DueKeyOf(timerKey)
		_, owner := rows.TimerKey(dueKey)
		p.timers.remove(dueKey)
		p.deleteTimer(dueKey, tokenKeyOf(owner, rows.Decode(row.Value, &rows.Timer{})))
	}
	return cached
}

// timerCached reads all that removing the timer with a key needs.
func (p *Partition) timerCached(timerKey string) bool { return p.cached(timerKey) }

func (p *Partition) loadTimer(dueKey string) bool {
	timerKey, _ := rows.TimerKey(dueKey)
	return p.cached(timerKey)
}

func (p *Partition) fireTimer(dueKey string) {
	timerKey, owner := rows.TimerKey(dueKey)
	row := p.mustGet(timerKey)
	if !row.Found {
		rows.Missing(timerKey)
	}
	timer := rows.Decode(row.Value, &rows.Timer{})
	p.deleteTimer(dueKey, tokenKeyOf(owner, timer))
	p.send(call.SendOf(timer.GetEnvelope()))
}

// tokenKeyOf is empty for a timer that has no token.
func tokenKeyOf(owner rows.AddressKey, timer *rows.Timer) string {
	if timer.GetToken() == "" {
		return ""
	}
	return rows.TokenKey(owner.Address().ID, timer.GetToken())
}
