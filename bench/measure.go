package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"
)

// system is a running runtime that serves the trial's functions.
type system interface {
	usage() usage
	launch(context.Context, traffic) error
	// outcome waits until the messages have ended, and returns their tally.
	outcome(context.Context, traffic) (tally, error)
	// counted adds up the stored counts of the keys below the given one.
	counted(ctx context.Context, function string, keys int) (int64, error)
}

// callable is a system that answers calls.
type callable interface {
	system
	callURL(key string) string
	callURLOf(function, key string) string
}

// traffic is messages that move among a function's keys.
type traffic struct {
	function       string
	kind           kind
	messages, keys int
}

func hopping(messages, keys int) traffic { return traffic{counterFunction, hop, messages, keys} }

func walking(function string, kind kind, keys int) traffic {
	return traffic{function, kind, min(walkers, keys), keys}
}

// order is the message that makes a launcher start the traffic.
func (t traffic) order() message {
	return message{kind: t.kind, keys: uint32(t.keys), total: uint64(t.messages)}
}

// speed is what one run shows.
type speed struct {
	Rate    float64 `json:"perSecond"`
	P50     float64 `json:"p50Milliseconds"`
	P99     float64 `json:"p99Milliseconds"`
	CPU     float64 `json:"cpuMicrosecondsEach"`
	Peak    float64 `json:"peakMiB"`
	Checked int64   `json:"checked"` // The stored counts, which were found exact.
	Repeats int64   `json:"repeats"` // Invocations beyond those.
}

// watch lets work warm up, and then measures it.
func (t *trial) watch(ctx context.Context, s system, done *atomic.Int64, latencies *histogram) (speed, error) {
	if err := sleep(ctx, t.warmUp); err != nil {
		return speed{}, err
	}
	latencies.reset()
	cpu, start, before := s.usage().cpu, time.Now(), done.Load()
	if err := sleep(ctx, t.duration); err != nil {
		return speed{}, err
	}
	work, elapsed, used := done.Load()-before, time.Since(start), s.usage()
	if work == 0 {
		return speed{}, fmt.Errorf("nothing was done in %v", t.duration)
	}
	return speed{
		Rate: float64(work) / elapsed.Seconds(),
		P50:  milliseconds(latencies.quantile(0.5)), P99: milliseconds(latencies.quantile(0.99)),
		CPU: microsecondsEach(used.cpu-cpu, work), Peak: used.peak,
	}, nil
}

// endProfiles keeps the final check out of them.
func (t *trial) endProfiles(s system) {
	if d, ours := s.(*deployment); ours && t.profileDir != "" {
		for _, worker := range d.workers {
			worker.signal(syscall.SIGUSR1)
		}
	}
}

// measureCalls counts replies, and checks that the keys have counted just as many.
func (t *trial) measureCalls(ctx context.Context, s callable, clients int) (speed, error) {
	before := t.functions.invocations.Load()
	load := startLoad(ctx, clients, s.callURL)
	result, err := t.watch(ctx, s, &load.replies, &load.latencies)
	if err := errors.Join(load.stop(), err); err != nil {
		return speed{}, err
	}
	t.endProfiles(s)
	result.Checked = load.replies.Load()
	result.Repeats = t.functions.invocations.Load() - before - result.Checked
	return result, checkCounts(ctx, s, counterFunction, manyKeys, result.Checked)
}

// measureHops counts invocations, and checks that the keys have counted as many as the messages made hops,
// on top of what they held before.
func (t *trial) measureHops(ctx context.Context, s system, moving traffic, held int64) (speed, error) {
	before := t.functions.invocations.Load()
	t.functions.timeAll.Store(moving.messages == 1)
	if err := s.launch(ctx, moving); err != nil {
		return speed{}, err
	}
	// A runtime may take messages well before it runs them.
	if err := t.awaitInvocations(ctx, before+1); err != nil {
		return speed{}, err
	}
	if java, is := s.(*apache); is {
		if err := java.awaitCompiled(ctx); err != nil {
			return speed{}, err
		}
	}
	result, err := t.watch(ctx, s, &t.functions.invocations, &t.functions.hops)
	if err != nil {
		return speed{}, err
	}
	t.endProfiles(s)
	t.functions.stopped.Store(true)
	if result.Checked, err = totalOf(ctx, s, moving); err != nil {
		return speed{}, err
	}
	// Repeats are not progress.
	result.Repeats = t.functions.invocations.Load() - before - result.Checked
	useful := float64(result.Checked) / float64(result.Checked+result.Repeats)
	result.Rate *= useful
	result.CPU /= useful
	return result, checkCounts(ctx, s, moving.function, moving.keys, held+result.Checked)
}

func (t *trial) awaitInvocations(ctx context.Context, n int64) error {
	return poll(ctx, 5*time.Millisecond, func() error {
		if made := t.functions.invocations.Load(); made < n {
			return fmt.Errorf("%d invocations of %d", made, n)
		}
		return nil
	})
}

// totalOf waits for the traffic's end, checks that no message was lost or doubled, and returns what they carried.
func totalOf(ctx context.Context, s system, t traffic) (int64, error) {
	outcome, err := s.outcome(ctx, t)
	if err != nil {
		return 0, err
	}
	return outcome.Total, expect("messages that came to their end", outcome.Messages, int64(t.messages))
}

// countByAudit has the functions add up the counts, where they cannot be read from outside or are too many for that.
func countByAudit(ctx context.Context, s system, function string, keys int) (int64, error) {
	auditors := walking(function, audit, keys)
	if err := s.launch(ctx, auditors); err != nil {
		return 0, err
	}
	return totalOf(ctx, s, auditors)
}

func checkCounts(ctx context.Context, s system, function string, keys int, want int64) error {
	got, err := s.counted(ctx, function, keys)
	if err != nil {
		return err
	}
	return expect("the sum of the stored counts", got, want)
}

func expect(what string, got, want int64) error {
	if got != want {
		return fmt.Errorf("the final check failed: %s: %d, and should be %d", what, got, want)
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

func microsecondsEach(d time.Duration, n int64) float64 { return d.Seconds() * 1e6 / float64(n) }
