package shard_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/shard"
)

// maxSteps is more than any command needs, so a driver that takes them is going round in circles.
const maxSteps = 20_000

// worker does a driver's work on one goroutine. Flushes, calls and ticks wait for a command, and other tasks only for
// a server that hangs.
type worker struct {
	*shard.Driver
	t       *testing.T
	backEnd *backEnd
	say     func(format string, arguments ...any)
	// called is given each new call, and reports whether it stays in flight.
	called func(*shard.Call) bool

	now, tickAt time.Time
	steps       int
	gathering   []*shard.Task
	tasks       []task
	fresh       []*shard.Call
	calls       []*shard.Call
	requests    []*request
	deliveries  []*delivery
	// granted has the events of the large replies that have got their memory.
	granted []func()
	// owners has each partition's ownership, from when it is open until its end has been told.
	owners []*shard.Ownership
}

// task is a coroutine, so that it can wait in the middle of its I/O.
type task struct {
	*shard.Task
	resume func() (struct{}, bool)
	stop   func()
}

type delivery struct {
	shard.Outbound
	offeredTo *shard.Ownership
}

type request struct {
	*ops.Pending
	name          string
	patienceUntil time.Time
	answered      bool
}

func (w *worker) step(event func()) {
	if w.steps++; w.steps > maxSteps {
		w.t.Fatal("the driver never comes to rest")
	}
	ready := w.Step(w.now, event)
	if err := cmp.Or(ready.Failure, ready.Unfit); err != nil {
		w.t.Fatal(err)
	}
	w.tickAt, w.fresh = ready.TickAt, append(w.fresh, ready.Calls...)
	for _, outbound := range ready.Deliveries {
		w.deliveries = append(w.deliveries, &delivery{Outbound: outbound})
	}
	for _, t := range ready.Tasks {
		if t.Kind == shard.Gather {
			w.gathering = append(w.gathering, t)
			continue
		}
		resume, stop := iter.Pull(func(yield func(struct{}) bool) {
			w.backEnd.yield = yield
			t.Do(t.Context)
		})
		w.tasks = append(w.tasks, task{t, resume, stop})
	}
	w.tellEnds()
}

// do runs an event, and then all that follows from it by itself.
func (w *worker) do(event func()) {
	for w.step(event); w.finishTask() || w.finishReply() || w.startCall() || w.deliver(); {
	}
}

func (w *worker) finishTask() bool {
	for at, t := range w.tasks {
		if _, waits := t.resume(); !waits {
			w.tasks = slices.Delete(w.tasks, at, at+1)
			w.step(func() { w.Done(t.Task) })
			return true
		}
	}
	return false
}

func (w *worker) finishReply() bool {
	if len(w.granted) == 0 {
		return false
	}
	event := w.granted[0]
	w.granted = w.granted[1:]
	w.step(event)
	return true
}

func (w *worker) startCall() bool {
	if len(w.fresh) == 0 {
		return false
	}
	c := w.fresh[0]
	if w.fresh = w.fresh[1:]; w.called(c) {
		w.calls = append(w.calls, c)
	}
	return true
}

// deliver offers what was meant for another worker, once its target is back on this one.
func (w *worker) deliver() bool {
	for _, d := range w.deliveries {
		if target := w.Ownership(d.Delivery.Target); target.Open() && target != d.offeredTo {
			d.offeredTo = target
			w.step(func() {
				target.Accept(nil, d.Delivery, func(mark uint64) {
					w.deliveries = slices.DeleteFunc(w.deliveries, func(other *delivery) bool { return other == d })
					w.Delivered(d.Outbound, mark)
				})
			})
			return true
		}
	}
	return false
}

// tellEnds reports the ownerships that have ended, and what that leaves of their requests.
func (w *worker) tellEnds() {
	for number, o := range w.owners {
		if o != nil && o.Context().Err() != nil {
			w.say("partition %d is gone: %v", number, context.Cause(o.Context()))
			w.owners[number] = nil
		}
		if o := w.Ownership(number); o.Open() {
			w.owners[number] = o
		}
	}
	w.requests = slices.DeleteFunc(w.requests, func(r *request) bool {
		if cause := context.Cause(r.Context()); cause != nil && !r.answered {
			w.answer(r, "", r.Abandon(cause))
		}
		return r.answered
	})
}

func (w *worker) answer(r *request, text string, err error) {
	switch {
	case ops.IsUncertain(err):
		text = "outcome unknown"
	case errors.Is(err, ops.ErrNotHere):
		text = "not done"
	case err != nil:
		text, _, _ = strings.Cut(err.Error(), ":")
	}
	r.answered = true
	w.say("%s: %s", r.name, text)
}

// ask gives an operation to its partition. Its answer is told whenever it comes.
func ask[Answer any](w *worker, name string, op ops.Op[Answer], describe func(Answer) string) {
	erased, r := ops.Erase(op), &request{name: name}
	traits := erased.Traits(len(w.owners))
	if traits.Patience > 0 {
		r.patienceUntil = w.now.Add(traits.Patience)
	}
	w.do(func() {
		var err error
		r.Pending, err = erased.Begin(w.Ownership(traits.Partition), traits, false, func(answer any, err error) {
			typed, _ := answer.(Answer)
			w.answer(r, describe(typed), err)
		})
		if err == nil {
			w.requests = append(w.requests, r)
		} else {
			w.answer(r, "", err)
		}
	})
}

func done[Answer any](Answer) string { return "done" }

// flush starts the flushes that are gathering, and none that follows from them.
func (w *worker) flush() {
	gathered := w.gathering
	w.gathering = nil
	for _, t := range gathered {
		w.do(func() { w.Done(t) })
	}
}

// tick lets time pass, with a step wherever the driver has asked for one.
func (w *worker) tick(duration time.Duration) {
	end := w.now.Add(duration)
	for !w.tickAt.IsZero() && !w.tickAt.After(end) {
		if w.tickAt.After(w.now) {
			w.now = w.tickAt
		}
		w.do(w.Tick)
	}
	w.now = end
	for _, r := range slices.Clone(w.requests) {
		if !r.answered && !r.patienceUntil.IsZero() && !r.patienceUntil.After(end) {
			r.patienceUntil = time.Time{}
			w.do(r.LosePatience)
		}
	}
}

func (w *worker) stop() {
	for _, t := range w.tasks {
		t.stop()
	}
}

func (w *worker) describeStats() string {
	stats := w.Stats()
	var inFlight int64
	for _, function := range stats.Functions {
		inFlight += function.InFlight
	}
	return fmt.Sprintf("partitions %v, %d waiting, %d in flight, %d bytes of requests, %d bytes of replies",
		stats.Partitions, stats.Backlog, inFlight, stats.RequestBytes, stats.ReplyBytes)
}
