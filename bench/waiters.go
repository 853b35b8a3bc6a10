package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	waiterFunction = "bench/waiter"
	wakerFunction  = "bench/waker"

	wakeSignal = "wake"
	// defaultBudget is the worker's --memory-budget, in MiB.
	defaultBudget = 256
)

// waiter waits up to a day for a signal, and counts it. The tally hears of it when the wait commits.
func waiter(ctx statefun.Context, _ statefun.Message) error {
	end(ctx, message{kind: count})
	first, err := statefun.Select(ctx, statefun.Signal(ctx, wakeSignal, messageType), statefun.After(ctx, 24*time.Hour))
	if err == nil && first == 0 {
		seen, _ := countState.Get(ctx)
		countState.Set(ctx, seen+1)
	}
	return err
}

// waker signals the waiter that has its id.
func waker(ctx statefun.Context, received statefun.Message) error {
	statefun.SendSignal(ctx, wakeSignal, messageType.To(statefun.Address{FunctionType: waiterType, Id: ctx.Self().Id}, received.RawValue()))
	return nil
}

func (b *bench) waiters(ctx context.Context) {
	of := func(n int) []figure {
		table := fmt.Sprintf("Invocations that wait for a signal or a day's timer, at the default memory budget of %d MiB", defaultBudget)
		return b.perform(ctx, b.backends, table, quantity(n, "waiting"), waitingInvocations(n).measure)
	}
	b.compare("Calls a second", "Calls a second", of(0), of(b.sized(million)), nil)
}

type waitingInvocations int

func (n waitingInvocations) measure(ctx context.Context, s *stage) error {
	d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: roomFor(int(n))})
	if err != nil {
		return err
	}
	if n > 0 {
		if err := s.noteCost(d, "Begun", int(n), func() error { return n.begin(ctx, d) }); err != nil {
			return err
		}
	}
	if err := s.noteRest(ctx, d); err != nil {
		return err
	}
	result, err := s.measureCalls(ctx, d, clients)
	if err != nil {
		return err
	}
	s.note("Calls a second", result.Rate)
	s.note("Calls, p99 ms", result.P99)
	if err := s.noteSpace(ctx, d); err != nil {
		return err
	}
	d.killWorkers()
	seconds, err := d.timeStart(ctx, call)
	if err != nil {
		return err
	}
	s.note("kill -9, then start to first reply, s", seconds)
	return n.wakeSample(ctx, d)
}

// begin returns once all have come to their wait.
func (n waitingInvocations) begin(ctx context.Context, d *deployment) error {
	if err := d.sendManyTo(ctx, waiterFunction, int(n), messageSize, everyNth(1)); err != nil {
		return err
	}
	err := poll(ctx, 50*time.Millisecond, func() error {
		state, err := d.numbers(ctx, addressOf(tallyFunction, strconv.Itoa(int(count))))
		if err == nil && state["count"] < int64(n) {
			return fmt.Errorf("%d invocations of %d wait", state["count"], n)
		}
		return err
	})
	if err != nil {
		return err
	}
	return d.settle(ctx)
}

func everyNth(stride int) func(int) (string, time.Duration) {
	return func(i int) (string, time.Duration) { return strconv.Itoa(i * stride), 0 }
}

// noteRest notes what the worker uses while nothing happens. The first duration is for the store to finish its own work.
func (s *stage) noteRest(ctx context.Context, d *deployment) error {
	err := sleep(ctx, s.duration)
	cpu, start := d.usage().cpu, time.Now()
	if err := errors.Join(err, sleep(ctx, s.duration)); err != nil {
		return err
	}
	used := d.usage()
	s.note("Idle CPU ms a second", milliseconds(used.cpu-cpu)/time.Since(start).Seconds())
	s.note("Idle MiB", used.resident)
	s.note("Idle, times the budget", used.resident/defaultBudget)
	stats, err := d.client.Stats(ctx)
	if err != nil {
		return err
	}
	// The process is larger than its cache, since its collector lets garbage grow to about as much again.
	s.noteAgainst("Cached MiB", float64(stats.Workers[0].CachedBytes)/mebibyte, onBoth(defaultBudget))
	return nil
}

// wakeSample signals some from all over the range, and checks that they finish.
func (n waitingInvocations) wakeSample(ctx context.Context, d *deployment) error {
	sample := min(int(n), 1000)
	stride := int(n) / max(sample, 1)
	if err := d.sendManyTo(ctx, wakerFunction, sample, messageSize, everyNth(stride)); err != nil {
		return err
	}
	if err := d.settle(ctx); err != nil {
		return err
	}
	woken, err := sumOver(ctx, sample, func(ctx context.Context, key string) (int64, error) {
		state, err := d.numbers(ctx, addressOf(waiterFunction, strconv.Itoa(int(number(key))*stride)))
		return state["count"], err
	})
	return errors.Join(err, expect("invocations that a signal has finished", woken, int64(sample)))
}
