package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	stepperFunction  = "bench/stepper"
	awaiterFunction  = "bench/awaiter"
	answererFunction = "bench/answerer"

	stepsPerCall = 10
	// steppingID is the one counter that takes a step.
	steppingID = "stepping"
)

// sequence is what one call does: so many steps or awaited calls, one after another, each with a result of some bytes.
type sequence struct {
	function     string
	length, size int
}

var (
	tenSteps = sequence{stepperFunction, stepsPerCall, messageSize}
	tenCalls = sequence{awaiterFunction, stepsPerCall, messageSize}
)

// stepper counts steps that do nothing, so what is measured is recording and replaying them.
func (f *functions) stepper(ctx statefun.Context, received statefun.Message) error {
	seen, _ := countState.Get(ctx)
	q := f.sequence.Load()
	for i := range q.length {
		result, err := statefun.Step(ctx, "step", i, func(context.Context, string) (string, error) { return f.stepResult(), nil })
		if err := errors.Join(err, q.checkSize(len(result))); err != nil {
			return err
		}
		seen++
	}
	countState.Set(ctx, seen)
	statefun.Reply(ctx, messageType, received.RawValue())
	return nil
}

// stepResult is text, which JSON records at its own size.
func (f *functions) stepResult() string {
	f.steps.Add(1)
	size := f.sequence.Load().size
	return base64.StdEncoding.EncodeToString(noise(size))[:size]
}

func (f *functions) awaiter(ctx statefun.Context, received statefun.Message) error {
	q := f.sequence.Load()
	for i := range q.length {
		callee := statefun.Address{FunctionType: answererType, Id: calleeOf(ctx.Self().Id, i)}
		answer, err := statefun.Call(ctx, messageType.To(callee, received.RawValue()), messageType).Await(ctx)
		if err := errors.Join(err, q.checkSize(len(answer))); err != nil {
			return err
		}
	}
	statefun.Reply(ctx, messageType, received.RawValue())
	return nil
}

// calleeOf gives each of a key's calls another key, so that they cross partitions in any system.
func calleeOf(key string, call int) string {
	return strconv.Itoa((int(number(key)) + 1 + call) % manyKeys)
}

func (f *functions) answerer(ctx statefun.Context, _ statefun.Message) error {
	seen, _ := countState.Get(ctx)
	countState.Set(ctx, seen+1)
	statefun.Reply(ctx, messageType, noise(f.sequence.Load().size))
	return nil
}

func (q sequence) checkSize(size int) error {
	return expect("bytes in a result", int64(size), int64(q.size))
}

// check verifies that each step or awaited call of so many calls was counted once.
func (q sequence) check(ctx context.Context, t *trial, s system, calls int64) error {
	want := calls * int64(q.length)
	if q.function == awaiterFunction {
		return checkCounts(ctx, s, answererFunction, manyKeys, want)
	}
	return errors.Join(checkCounts(ctx, s, stepperFunction, manyKeys, want), expect("steps that ran", t.functions.steps.Load(), want))
}

// measureCalls counts replies.
func (q sequence) measureCalls(ctx context.Context, t *trial, s callable, clients int) (speed, error) {
	t.functions.sequence.Store(&q)
	load := startLoad(ctx, clients, func(key string) string { return s.callURLOf(q.function, key) })
	result, err := t.watch(ctx, s, &load.replies, &load.latencies)
	if err := errors.Join(load.stop(), err); err != nil {
		return speed{}, err
	}
	t.endProfiles(s)
	result.Checked = load.replies.Load()
	return result, q.check(ctx, t, s, result.Checked)
}

func (b *bench) steps(ctx context.Context) {
	b.perform(ctx, b.backends, fmt.Sprintf("Calls that take %d durable steps each", stepsPerCall), "one client", measureLoneSteps)
}

func measureLoneSteps(ctx context.Context, s *stage) error {
	d, err := s.deploy(ctx, setup{backend: s.backend})
	if err != nil {
		return err
	}
	result, err := tenSteps.measureCalls(ctx, s.trial, d, 1)
	s.note("Steps a second", result.Rate*stepsPerCall)
	s.note("CPU µs a step", result.CPU/stepsPerCall)
	s.note("A call's p50 ms", result.P50)
	s.note("A call's p99 ms", result.P99)
	return err
}

const invocationTime = "An invocation's p50 ms"

func (b *bench) journals(ctx context.Context) {
	for _, of := range []struct{ function, entries string }{{stepperFunction, "steps"}, {awaiterFunction, "awaited calls"}} {
		for _, size := range []int{messageSize, 20_000} {
			with := func(length int) []figure {
				name := quantity(length, of.entries) + " of " + quantity(size, "bytes")
				return b.perform(ctx, b.backends, "One invocation at a time, with a long journal", name, sequence{of.function, length, size}.measureAlone)
			}
			b.compare("Milliseconds an invocation", invocationTime, with(100), with(1000), onBoth(12))
		}
	}
}

// measureAlone times whole invocations, however long they take: one to warm up, and then at least three.
func (q sequence) measureAlone(ctx context.Context, s *stage) error {
	s.functions.sequence.Store(&q)
	d, err := s.deploy(ctx, setup{backend: s.backend})
	if err != nil {
		return err
	}
	invoke := func(key int) error {
		url := d.callURLOf(q.function, strconv.Itoa(key%manyKeys)) + "?timeout=5m"
		return exchange(ctx, d.transport, http.MethodPost, url, messageHeader, message{kind: call}.bytes(), io.Discard)
	}
	if err := invoke(0); err != nil {
		return err
	}
	var times []time.Duration
	cpu := d.usage().cpu
	for first := time.Now(); len(times) < 3 || time.Since(first) < s.duration; {
		start := time.Now()
		if err := invoke(len(times) + 1); err != nil {
			return err
		}
		times = append(times, time.Since(start))
	}
	used := d.usage()
	s.endProfiles(d)
	s.note(invocationTime, median(times, milliseconds))
	s.note("CPU µs an entry", microsecondsEach(used.cpu-cpu, int64(len(times)*q.length)))
	s.note("Peak MiB", used.peak)
	return q.check(ctx, s.trial, d, int64(len(times))+1)
}

// mixed runs the workloads that would lose most if a step made its whole function type wait for the disk.
func (b *bench) mixed(ctx context.Context) {
	for _, w := range workloadsNamed("bundles", "chain") {
		const table = "Messages that take no step, of a function type that has taken one"
		never := b.perform(ctx, b.backends, table, w.name+", never a step", mixture{w, false}.measure)
		after := b.perform(ctx, b.backends, table, w.name+", after a step", mixture{w, true}.measure)
		b.compare("Hops a second", "Hops a second", never, after, nil)
	}
}

// mixture is a workload of counters, one of which may first take a step.
type mixture struct {
	workload
	stepped bool
}

func (m mixture) measure(ctx context.Context, s *stage) error {
	d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: m.endpoint})
	if err != nil {
		return err
	}
	if m.stepped {
		s.functions.sequence.Store(&tenSteps)
		_, err := d.client.Call(ctx, addressOf(counterFunction, steppingID), message{kind: call}.padded(messageSize))
		if err := errors.Join(err, expect("steps that ran", s.functions.steps.Load(), 1)); err != nil {
			return err
		}
	}
	result, err := m.workload.measure(ctx, s.trial, d)
	s.noteSpeed("Hops", result)
	return err
}
