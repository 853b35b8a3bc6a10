package partition

import (
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// windowPages is how many pages of tasks, from the first that has not committed, may be under way.
const windowPages = 8

// run is the work that an agent's first message has set off. That message stays in the mailbox until the run
// ends. All else is action state, so a run goes on from its rows after a crash, a move or a restore.
type run struct {
	*rows.Run
	partition *Partition
	mailbox   *Mailbox
	// agent is set while the run holds a slot, and makes progress.
	agent *call.Agent

	// window holds the tasks from the first that has not committed, as far as they are loaded.
	window []*task
	// active counts the tasks that the host has.
	active             int
	progressing, ended bool
}

// storedRun returns the run of a mailbox whose head has one.
func (m *Mailbox) storedRun() *run {
	if m.run == nil {
		m.run = &run{Run: m.queue.head.GetRun(), partition: m.partition, mailbox: m}
	}
	return m.run
}

// driven may be called on nil.
func (r *run) driven() bool { return r != nil && r.agent != nil }

// Admit gives an agent's mailbox a slot, in which it begins or resumes a run.
func (m *Mailbox) Admit() {
	p := m.partition
	p.beginTurn(m)
	m.admitted = true
	p.run(func() bool {
		agent := p.host.Routes().Agents[m.address.Type]
		switch {
		case agent == nil || !m.runnable():
		case m.queue.head.GetRun() == nil && !p.beginRun(m, agent):
			return false
		case m.queue.head.GetRun() != nil:
			m.storedRun().agent = agent
			m.run.progress()
			return true
		}
		p.endTurn(m)
		return true
	})
}

// beginRun makes the first message an event, or a dead letter if nothing listens to it. One that has taken steps
// in a function waits, since the actions' steps would have other keys.
func (p *Partition) beginRun(m *Mailbox, agent *call.Agent) (cached bool) {
	first, cached := m.queue.peek(1, 1)
	if !cached || !p.callerCached(first[0]) {
		return false
	}
	sent, remains := first[0].CutProgress()
	head := m.queue.head
	if head.GetJournal() == nil && len(remains.GetSteps()) > 0 {
		head.Journal = p.restoreOutline(m.key, sent.Identity(), remains)
	}
	if head.GetJournal().GetSteps() > 0 {
		head.Journal.DiffersAt = 1
		p.noteFailure(m, call.DivergenceReason(m.address, "the message has taken steps in a function, and the module now declares an agent",
			"Declare the function again, and the message goes on by itself"))
		p.backOffUntil(m, p.after(unservedRetry.Milliseconds()))
		return true
	}
	input, resumes := newEvent(agent, sent), remains.GetRun()
	var s *keyedState
	if resumes {
		if s, cached = p.readState(&m.state); !cached {
			return false
		}
	} else if len(input.listeners) == 0 {
		p.giveUp(m, first[0], input.unheard())
		return true
	}
	p.touchMailbox(m)
	head.Run = &rows.Run{Identity: sent.Identity([]byte(m.key)), Caller: sent.Split().Caller, StartedAt: p.now()}
	if resumes {
		m.storedRun().resume(s, remains)
	} else {
		m.storedRun().raise(input)
	}
	return true
}

// event is a message to an agent, and the actions that listen to it.
type event struct {
	message   rows.Message
	typename  string
	listeners []call.Action
}

func newEvent(agent *call.Agent, message rows.Message) event {
	_, value := message.Read()
	e := event{message: message, typename: value.Type}
	for _, action := range agent.Actions {
		if slices.Contains(action.ListensTo, e.typename) {
			e.listeners = append(e.listeners, action)
		}
	}
	return e
}

func (e event) unheard() string {
	return fmt.Sprintf("no action of the agent listens to %.200q: add it to an action's listensTo, or correct the typename", e.typename)
}

// raise makes a task for each listener. Its event has the run's caller, whoever sent it.
func (r *run) raise(e event) {
	key, message := r.mailbox.key, rows.Message(slices.Concat(r.GetCaller(), e.message.Split().Rest))
	for _, action := range e.listeners {
		r.add(&rows.Task{
			ActionNamespace: action.Function.Namespace, ActionName: action.Function.Name, Serial: action.Serial,
			EventType: e.typename, EventBytes: int64(len(message)),
			Identity: message.Identity([]byte(key), r.GetIdentity(), []byte(rows.TypeKey(action.Function))),
		}, message)
	}
}

func (r *run) add(row *rows.Task, event rows.Message) {
	r.partition.cache.Insert(rows.EventKey(r.mailbox.key, r.GetTasks()), event)
	r.partition.cache.Insert(rows.TaskKey(r.mailbox.key, r.GetTasks()), rows.Encode(row))
	r.Tasks++
}

// loadWindow takes in the tasks that have loaded, and reports whether that was all of them.
func (r *run) loadWindow() (complete bool) {
	tasks, complete := r.loadTasks(r.GetCommitted()+int64(len(r.window)), min(r.GetTasks(), r.GetCommitted()+int64(windowPages*r.partition.config.PageSize)))
	r.window = append(r.window, tasks...)
	return complete
}

// loadTasks asks for a range of tasks, and returns those before the first that has yet to load.
func (r *run) loadTasks(from, to int64) (tasks []*task, complete bool) {
	complete = true
	for number := from; number < to; number++ {
		key := rows.TaskKey(r.mailbox.key, number)
		row, cached := r.partition.cache.Get(key)
		if complete = complete && cached; !complete {
			continue
		}
		if !row.Found {
			rows.Missing(key)
		}
		tasks = append(tasks, &task{row: rows.Decode(row.Value, &rows.Task{}), run: r, number: number})
	}
	return tasks, complete
}

// progress commits the tasks whose turn has come, and then starts those that may.
func (r *run) progress() {
	if r.progressing {
		return
	}
	r.progressing = true
	r.partition.run(r.tryProgress)
}

// tryProgress may miss after it has changed something, since each round of it is whole in itself.
func (r *run) tryProgress() (cached bool) {
	p := r.partition
	for first := true; !r.ended; first = false {
		p.touchMailbox(r.mailbox)
		switch {
		case !r.loadWindow():
			return false
		case len(r.window) == 0:
			return r.end("")
		case r.window[0].row.GetStatus() == rows.Task_PENDING:
			r.progressing = false
			r.startTasks()
			return true
		case !first && p.host.Defer(func() { p.run(r.tryProgress) }):
			// A whole window of results may be far more than the budget.
			return true
		case !r.window[0].takeTurn():
			return false
		}
	}
	return true
}

// startTasks hands the host every task that may start. If that leaves it none, the run gives up its slot.
func (r *run) startTasks() {
	p, m := r.partition, r.mailbox
	var failing *task
	var retryAt int64
	for i, t := range r.window {
		if t.row.GetStatus() != rows.Task_PENDING {
			continue
		}
		if !t.active && !m.held() && (i == 0 || (!t.row.GetSerial() && !r.agent.Serial)) {
			if at := t.startIfDue(); at != 0 && (retryAt == 0 || at < retryAt) {
				retryAt = at
			}
		}
		if failing == nil && t.Failing() {
			failing = t
		}
	}
	r.showFailure(failing, retryAt)
	if r.active == 0 {
		p.endTurn(m)
	}
}

// showFailure lists the agent as failing while a task is, and has the retry index wake it for the next attempt.
func (r *run) showFailure(failing *task, retryAt int64) {
	p, m := r.partition, r.mailbox
	if failing == nil {
		p.clearFailure(m)
		return
	}
	cause := failing.row.GetFailure()
	failure := p.noteFailure(m, fmt.Sprintf("%s: %s", failing, cause.GetError()))
	if failure.Attempts, failure.Setbacks = cause.GetAttempts(), cause.GetSetbacks(); failure.GetRetryAt() != retryAt {
		if p.endBackoff(m); retryAt != 0 {
			p.backOffUntil(m, retryAt)
		}
	}
}

// end finishes the run, as a dead letter if there is a reason. What has committed stays.
func (r *run) end(reason string) (cached bool) {
	p, m := r.partition, r.mailbox
	first, cached := m.queue.peek(1, 1)
	if !r.loadWindow() || !cached || (reason != "" && !p.callerCached(first[0])) {
		return false
	}
	var runState []string
	if agent := p.host.Routes().Agents[m.address.Type]; agent != nil {
		runState = agent.RunState
	}
	var letter call.Rejected
	if reason != "" {
		if letter, cached = r.letter(first[0], reason, runState); !cached {
			return false
		}
	}
	if len(runState) > 0 {
		s, cached := p.readState(&m.state)
		if !cached {
			return false
		}
		if p.removeValues(s, func(value rows.StoredValue) bool { return slices.Contains(runState, value.Name) }) {
			p.writeState(s, nil)
		}
	}
	if reason == "" {
		p.advance(m, first)
	} else {
		p.buryFirst(m, first[0], letter)
	}
	r.discard()
	return true
}

// discard prunes the run's action state, of which the whole window must be loaded. Calls in flight no longer count.
func (r *run) discard() {
	p, m := r.partition, r.mailbox
	for _, t := range r.window {
		t.prune()
	}
	for number := range r.GetTasks() {
		if p.cache.Delete(rows.TaskKey(m.key, number)); number >= r.GetCommitted()+int64(len(r.window)) {
			p.cache.Delete(rows.EventKey(m.key, number))
		}
	}
	p.touchMailbox(m)
	p.clearFailure(m)
	if m.queue.head.Run, m.run, r.ended = nil, nil, true; r.driven() {
		p.endTurn(m)
	}
}
