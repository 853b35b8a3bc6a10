package partition

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// takeTurn commits the first task of the window, which has finished or failed for good.
func (t *task) takeTurn() (cached bool) {
	r, p, m := t.run, t.run.partition, t.run.mailbox
	if t.stale() {
		r.runAgain()
		return true
	}
	if t.row.GetStatus() == rows.Task_GIVEN_UP {
		return t.commitFailure()
	}
	result, cached := t.load(rows.ResultKey(m.key, t.row.GetIdentity()))
	if !cached {
		return false
	}
	reply := call.StoredReply(result)
	events := r.takeEvents(reply)
	if reason := r.overLimit(events); reason != "" {
		return r.end(reason)
	}
	s, cached := p.effectsCached(m, reply)
	if !cached {
		return false
	}
	for _, mutation := range reply.Mutations {
		if s.changedBy(mutation) {
			r.noteChange(mutation.Name)
		}
	}
	p.applyEffects(m, s, reply)
	if t.row.GetFinishedAt() < p.openedAt {
		t.report(taskReused)
	}
	t.retire(rows.Task_COMMITTED, events)
	t.report(taskFinished)
	return true
}

// takeEvents takes what goes to the agent itself out of a reply. An event that nothing listens to is rejected.
func (r *run) takeEvents(reply *call.Reply) (events []event) {
	agent := []byte(r.mailbox.key)
	reply.Sends = slices.DeleteFunc(reply.Sends, func(send call.Send) bool {
		target, message := send.Envelope.Open()
		if !bytes.Equal(target, agent) {
			return false
		}
		if e := newEvent(r.agent, message); len(e.listeners) > 0 {
			events = append(events, e)
		} else {
			reply.Rejected = append(reply.Rejected, call.Rejected{Envelope: send.Envelope, Reason: e.unheard()})
		}
		return true
	})
	return events
}

// overLimit says why the run cannot raise some events, or is empty.
func (r *run) overLimit(events []event) (reason string) {
	tasks := r.GetTasks()
	for _, e := range events {
		if tasks += int64(len(e.listeners)); tasks > r.agent.MaxTasks {
			return fmt.Sprintf("the run went over the limit of %d tasks with an event of type %.200q: "+
				"end the cycle of events, or spread the work over several runs", r.agent.MaxTasks, e.typename)
		}
	}
	return ""
}

// retire moves the window past the task, whose row stays so that the run can be inspected.
func (t *task) retire(status rows.Task_Status, events []event) {
	r := t.run
	t.prune()
	t.row.Status, t.row.Journal, t.row.Access = status, nil, nil
	t.store()
	r.window[0], r.window = nil, r.window[1:]
	r.Committed++
	for _, e := range events {
		r.raise(e)
	}
}

// commitFailure raises TaskFailed. The run ends if nothing listens, or if a listener is what failed.
func (t *task) commitFailure() (cached bool) {
	r := t.run
	message, cached := t.load(rows.EventKey(r.mailbox.key, t.number))
	if !cached {
		return false
	}
	events := []event{newEvent(r.agent, t.failedEvent(message))}
	if len(events[0].listeners) == 0 || t.row.GetEventType() == protocol.TaskFailedType || r.overLimit(events) != "" {
		cached = r.end(fmt.Sprintf("%s failed: %s", t, t.row.GetFailure().GetError()))
	} else {
		t.retire(rows.Task_FAILED, events)
	}
	if cached {
		t.report(taskFailed)
	}
	return cached
}

func (t *task) failedEvent(cause rows.Message) rows.Message {
	_, value := cause.Read()
	failed := protocol.TaskFailed{
		Action: t.action().String(), Task: t.number, Attempts: t.row.GetAttempts(), Error: t.row.GetFailure().GetError(),
		EventType: t.row.GetEventType(), Event: value.Data,
	}
	data, _ := json.Marshal(failed) //nolint:errchkjson // Text, numbers and bytes always encode.
	sender := rows.Sender{Origin: rows.OriginOf(t.row.GetIdentity(), []byte(protocol.TaskFailedType)), Traceparent: string(cause.Split().Traceparent)}
	_, message := sender.Envelope(t.run.mailbox.address, rows.WireValue(protocol.Value{Type: protocol.TaskFailedType, Data: data})).Open()
	return message
}
