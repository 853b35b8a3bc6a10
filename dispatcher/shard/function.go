package shard

import (
	"container/heap"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/admit"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/protocol"
)

const (
	// discoveryHold is how long a type's first call holds back the others. A function with state answers
	// it at once. One without runs its code, and that must not delay other addresses for long.
	discoveryHold = 250 * time.Millisecond
	// rediscoveryInterval is how soon a changed TTL is noticed, since SDKs report only missing names.
	rediscoveryInterval = 30 * time.Second
	// maxIdleFunctions bounds what is remembered under a wildcard, where senders choose the names.
	maxIdleFunctions = 1024
)

// function is what the worker knows of one function type, and its addresses that wait for a turn.
type function struct {
	name     protocol.TypeName
	endpoint *endpoint
	queue    *admit.Queue
	inFlight int

	// urgent is a stack, and is served first. Then live, which has the addresses that were idle until a lone message
	// came, takes turns with the rest: the tasks in ranked, and after those the addresses in ready.
	urgent, live, ready []partition.Job
	ranked              byRank
	liveWentLast        bool
	// lined says that it is in one of its endpoint's lines, and parked that it is among those that must wait.
	lined, parked bool

	declared call.Declarations
	// answered says that the function has replied, so discovery no longer needs a call to itself.
	answered  bool
	holdUntil time.Time
	// rediscoverAt is when a call next lists no state, to hear the declarations again.
	rediscoverAt time.Time

	breaker breaker
	// startedAt is the start of its latest call, and servedSince that of the latest which succeeded.
	startedAt, servedSince time.Time
	memory
	stats *FunctionStats
}

func (f *function) hasWork() bool { return len(f.urgent)+len(f.live)+len(f.ranked)+len(f.ready) > 0 }

func (f *function) isSuspect() bool { return f.breaker.reason != "" || !f.answered }

// unavailable reports whether its calls are only probes.
func (f *function) unavailable() bool {
	return f.breaker.open || (f.endpoint.breaker.open && f.isSuspect())
}

// next takes the job whose turn it is. With lightOnly there must be an urgent or a live one.
func (f *function) next(lightOnly bool) (partition.Job, Weight) {
	if last := len(f.urgent) - 1; last >= 0 {
		job := f.urgent[last]
		f.urgent = slices.Delete(f.urgent, last, last+1)
		return job, Light
	}
	f.liveWentLast = len(f.live) > 0 && (lightOnly || !f.liveWentLast || len(f.ranked)+len(f.ready) == 0)
	switch {
	case f.liveWentLast:
		return shift(&f.live), Light
	case len(f.ranked) > 0:
		return heap.Pop(&f.ranked).(partition.Job), Heavy
	}
	return shift(&f.ready), Heavy
}

// shift takes the first of a list.
func shift[T any](list *[]T) T {
	var none T
	first := (*list)[0]
	(*list)[0], *list = none, (*list)[1:]
	return first
}

func (f *function) wantsRediscovery(now time.Time) bool {
	return len(f.declared) > 0 && !now.Before(f.rediscoverAt)
}

// learn adds declarations. The answer to a rediscovery replaces all of them, or one that the function has
// dropped would clash with stored values for good.
func (f *function) learn(missing []call.Declaration, rediscovery bool, now time.Time) error {
	kept := f.declared
	if rediscovery {
		kept = nil
	}
	declared, err := kept.With(missing)
	if err != nil {
		return err
	}
	if len(f.declared) == 0 {
		f.rediscoverAt = now.Add(rediscoveryInterval)
	}
	f.declared = declared
	return nil
}

// knownFunction returns nil for a function type that has had no job lately.
func (d *Driver) knownFunction(name protocol.TypeName) *function {
	if d.recent == nil || d.recent.name != name {
		d.recent = d.functions[name]
	}
	return d.recent
}

func (d *Driver) function(name protocol.TypeName) *function {
	if f := d.knownFunction(name); f != nil {
		return f
	}
	if len(d.functions) >= d.sweepAt {
		for _, f := range d.functions {
			if f.inFlight == 0 && !f.hasWork() && len(f.oversized) == 0 {
				d.forget(f)
			}
		}
		d.sweepAt = 2*len(d.functions) + maxIdleFunctions
	}
	d.functions[name] = &function{name: name, endpoint: d.endpointOf(name), queue: d.worker.Account.Open(name), stats: d.statsOf(name)}
	return d.functions[name]
}

func (d *Driver) forget(f *function) {
	f.queue.Close()
	delete(d.functions, f.name)
	d.recent = nil
}

// line makes a job wait for its turn.
func (d *Driver) line(job partition.Job, live bool) {
	f := d.function(job.Address().Type)
	switch {
	case f.breaker.open && job.Failure() == nil:
		// In an outage an address with no failure behind it probes first, in case only the others are at fault.
		f.urgent = append(f.urgent, job)
	case job.Rank() != partition.Rank{} && !f.breaker.open:
		// In an outage the probes must go round, or the oldest tasks could keep it going by themselves.
		heap.Push(&f.ranked, job)
	case live:
		f.live = append(f.live, job)
	default:
		f.ready = append(f.ready, job)
	}
	f.enter()
}

// lineFirst gives a job the next turn of its function type.
func (d *Driver) lineFirst(job partition.Job) {
	f := d.function(job.Address().Type)
	f.urgent = append(f.urgent, job)
	f.enter()
}

// enter puts a function type in its endpoint's line, if it has work.
func (f *function) enter() {
	if !f.lined && f.hasWork() {
		f.lined, f.endpoint.line = true, append(f.endpoint.line, f)
	}
}

// unline takes the jobs and the runs of some partitions out of every line, and returns them.
func (d *Driver) unline(of func(partition int) bool) (jobs []partition.Job) {
	take := func(job partition.Job) bool {
		taken := of(job.Number())
		if taken {
			jobs = append(jobs, job)
		}
		return taken
	}
	d.collect()
	d.unpark()
	idle := func(f *function) bool {
		for _, list := range []*[]partition.Job{&f.urgent, &f.live, (*[]partition.Job)(&f.ranked), &f.ready} {
			*list = slices.DeleteFunc(*list, take)
		}
		heap.Init(&f.ranked)
		f.lined = f.hasWork()
		return !f.lined
	}
	for _, p := range d.endpoints {
		p.line, p.suspects = slices.DeleteFunc(p.line, idle), slices.DeleteFunc(p.suspects, idle)
		p.trials.waiting = slices.DeleteFunc(p.trials.waiting, take)
		for _, u := range p.unsent {
			u.waiting = slices.DeleteFunc(u.waiting, func(ready partition.ReadyJob) bool { return take(ready.Job) })
		}
	}
	for _, f := range d.shortOfMemory {
		f.oversized = slices.DeleteFunc(f.oversized, func(large oversized) bool { return take(large.job) })
	}
	for _, a := range d.agents {
		a.waiting = slices.DeleteFunc(a.waiting, func(m *partition.Mailbox) bool { return take(m) })
	}
	d.memoryFreed = true
	return jobs
}

// unlineDeparted drops the jobs of the partitions that are draining or gone, in one pass however many those are.
func (d *Driver) unlineDeparted() {
	if d.departed {
		d.departed = false
		d.unline(func(number int) bool {
			o := d.Ownership(number)
			return o == nil || (o.phase != starting && o.phase != serving)
		})
	}
}

// byRank is a heap of tasks, with the oldest run's oldest first.
type byRank []partition.Job

func (h *byRank) Len() int      { return len(*h) }
func (h *byRank) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *byRank) Push(job any)  { *h = append(*h, job.(partition.Job)) }

func (h *byRank) Less(i, j int) bool {
	a, b := (*h)[i].Rank(), (*h)[j].Rank()
	return a.Run < b.Run || (a.Run == b.Run && a.Task < b.Task)
}

func (h *byRank) Pop() any {
	last := len(*h) - 1
	job := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return job
}
