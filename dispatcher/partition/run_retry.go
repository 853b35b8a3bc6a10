package partition

import (
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// This file lets a run's dead letter go on where the run ended. Beginning again would apply the committed tasks
// twice, and could give the later ones other events, and with those other idempotency keys.

const (
	// maxRemainsBytes bounds what is loaded for a dead letter, and so what it keeps. Each task counts for taskBytes more.
	maxRemainsBytes = protocol.MaxMessageBytes
	taskBytes       = 256

	tooMuchRemains = "its run had over 16 MiB of work left, which could not be kept"
)

// letter returns the dead letter of the run, whose window must be loaded.
func (r *run) letter(first rows.Message, reason string, runState []string) (letter call.Rejected, cached bool) {
	begun := r.GetCommitted() > 0 || slices.ContainsFunc(r.window, func(t *task) bool { return t.row.GetJournal() != nil })
	if begun {
		remains, cached := r.remains(runState)
		switch {
		case !cached:
			return letter, false
		case remains == nil:
			letter.Final, reason = true, tooMuchRemains+". It ended because "+reason
		default:
			first = first.WithProgress(remains)
		}
	}
	letter.Envelope, letter.Reason = rows.Readdress(r.mailbox.key, first), reason
	return letter, true
}

// remains returns the tasks that have not committed, and the values that end with the run. It is nil if they are too large.
func (r *run) remains(runState []string) (remains *rows.Progress, cached bool) {
	p, key := r.partition, r.mailbox.key
	size := taskBytes * (r.GetTasks() - r.GetCommitted())
	if size > maxRemainsBytes {
		return nil, true
	}
	later, loaded := r.loadTasks(r.GetCommitted()+int64(len(r.window)), r.GetTasks())
	s, cached := p.readState(&r.mailbox.state)
	if !loaded || !cached {
		return nil, false
	}
	tasks := slices.Concat(r.window, later)
	for _, t := range tasks {
		size += t.row.GetEventBytes() + t.row.GetJournal().GetBytes()
	}
	values := slices.DeleteFunc(slices.Clone(s.Values), func(value rows.StoredValue) bool {
		return !slices.Contains(runState, value.Name) || p.expired(&value, nil)
	})
	for _, value := range values {
		size += int64(len(value.Data)) + value.LargeSize
	}
	if size > maxRemainsBytes {
		return nil, true
	}

	remains = &rows.Progress{Run: true}
	for _, value := range values {
		data, loaded := p.valueData(s, &value)
		cached = cached && loaded
		remains.RunState = append(remains.RunState, &rows.Value{Name: value.Name, Type: value.Type, Data: data, Ttl: value.TTL, RefreshOnCall: value.RefreshOnCall})
	}
	for _, t := range tasks {
		event, eventCached := t.load(rows.EventKey(key, t.number))
		event, stepsCached := p.withOutline(key, event, t.row.GetJournal())
		cached = cached && eventCached && stepsCached
		remains.Tasks = append(remains.Tasks, &rows.Progress_Unfinished{Event: event, Task: &rows.Task{
			ActionNamespace: t.row.GetActionNamespace(), ActionName: t.row.GetActionName(), Serial: t.row.GetSerial(),
			EventType: t.row.GetEventType(), EventBytes: int64(len(event)), Identity: t.row.GetIdentity(),
		}})
	}
	return remains, cached
}

// resume gives a new run what remained of the one that became a dead letter.
func (r *run) resume(s *keyedState, remains *rows.Progress) {
	for _, value := range remains.GetRunState() {
		r.partition.mutate(s, call.MutationOf(value))
	}
	r.partition.writeState(s, nil)
	for _, unfinished := range remains.GetTasks() {
		r.add(unfinished.GetTask(), unfinished.GetEvent())
	}
}
