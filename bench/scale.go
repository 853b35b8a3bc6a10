package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// liveClients call while something else is being measured.
const liveClients = 8

func (b *bench) keys(ctx context.Context) { b.keysOn(ctx, b.backends) }

func (b *bench) embeddedKeys(ctx context.Context) { b.keysOn(ctx, b.onlyOn(embedded, "keys")) }

func (b *bench) keysOn(ctx context.Context, backends []string) {
	among := func(keys int) []figure {
		return b.perform(ctx, backends, "Keys: each written once, then at random", quantity(keys, "keys"), func(ctx context.Context, s *stage) error {
			d, err := s.deploy(ctx, setup{backend: s.backend})
			if err != nil {
				return err
			}
			if err := s.noteCost(d, "New keys", keys, func() error { return d.fill(ctx, keys) }); err != nil {
				return err
			}
			result, err := s.measureHops(ctx, d, hopping(1000, keys), int64(keys))
			if err != nil {
				return err
			}
			s.noteSpeed("Hops", result)
			return s.noteSpace(ctx, d)
		})
	}
	b.compare("CPU µs a hop", "Hops, CPU µs each", among(b.sized(million)), among(b.sized(10*million)), onEmbedded(1.7))
}

func (b *bench) timers(ctx context.Context) {
	for _, n := range []int{b.sized(million / 10), b.sized(million)} {
		b.perform(ctx, b.backends, "Timers that are all due at one moment", quantity(n, "timers"), func(ctx context.Context, s *stage) error {
			d, due, err := s.deployWithTimers(ctx, n)
			if err != nil {
				return err
			}
			if err := sleep(ctx, time.Until(due)); err != nil {
				return err
			}
			if err := s.noteCost(d, "Fired", n, func() error { return d.settle(ctx) }); err != nil {
				return err
			}
			return errors.Join(s.noteSpace(ctx, d), checkCounts(ctx, d, counterFunction, manyKeys, int64(n+probeSize(n))))
		})
	}
}

func (b *bench) overdue(ctx context.Context) {
	table := fmt.Sprintf("Timers that are all overdue at a restart, while %d clients call; CPU time includes the calls", liveClients)
	for _, n := range []int{b.sized(million / 10), b.sized(million)} {
		b.perform(ctx, b.backends, table, quantity(n, "overdue"), func(ctx context.Context, s *stage) error {
			d, due, err := s.deployWithTimers(ctx, n)
			if err != nil {
				return err
			}
			d.killWorkers()
			if err := sleep(ctx, time.Until(due)+time.Second); err != nil {
				return err
			}
			start := time.Now()
			if err := d.bringUp(ctx); err != nil {
				return err
			}
			ready := time.Since(start)
			load := startLoad(ctx, liveClients, d.callURL)
			others := int64(n + probeSize(n))
			err = poll(ctx, 5*time.Millisecond, func() error {
				if left := others + load.replies.Load() - s.functions.invocations.Load(); left > 0 {
					return fmt.Errorf("%d timers", left)
				}
				return nil
			})
			if err := errors.Join(load.stop(), err); err != nil {
				return err
			}
			s.figures = nil // Setting timers is in the table of those that are on time.
			s.note("Ready, s", ready.Seconds())
			s.note("Fired a second", float64(n)/time.Since(start).Seconds())
			s.note("Fired, CPU µs each", microsecondsEach(d.usage().cpu, int64(n)))
			s.note("Calls", float64(load.replies.Load()))
			s.note("Calls, p50 ms", milliseconds(load.latencies.quantile(0.5)))
			s.note("Calls, p99 ms", milliseconds(load.latencies.quantile(0.99)))
			s.note("Calls, slowest ms", milliseconds(load.latencies.quantile(1)))
			s.note("Peak MiB", d.usage().peak)
			return checkCounts(ctx, d, counterFunction, manyKeys, others+load.replies.Load())
		})
	}
}

func probeSize(timers int) int { return timers / 20 }

// deployWithTimers sets n timers for one moment. To choose one that comes after the last is set, it first
// times some plain messages.
func (s *stage) deployWithTimers(ctx context.Context, n int) (d *deployment, due time.Time, err error) {
	if d, err = s.deploy(ctx, setup{backend: s.backend, endpoint: roomFor(n)}); err != nil {
		return nil, due, err
	}
	start := time.Now()
	if err := d.sendMany(ctx, probeSize(n), messageSize, spread(0)); err != nil {
		return nil, due, err
	}
	estimate := time.Since(start) * time.Duration(n/probeSize(n))
	if err := d.settle(ctx); err != nil {
		return nil, due, err
	}
	due = time.Now().Add(2*estimate + 2*time.Second)
	err = s.noteCost(d, "Set", n, func() error {
		return d.sendMany(ctx, n, messageSize, func(i int) (string, time.Duration) {
			return strconv.Itoa(i % manyKeys), max(time.Until(due), time.Millisecond)
		})
	})
	if late := time.Since(due); err == nil && late > 0 {
		err = fmt.Errorf("the timers fell due %v before the last was set: setting them took over twice as long as plain messages foretold", late)
	}
	return d, due, err
}

func (b *bench) stuck(ctx context.Context) {
	table := fmt.Sprintf("Messages behind one stuck address, and %d clients that call others meanwhile", liveClients)
	for _, n := range []int{b.sized(million / 10), b.sized(million)} {
		b.perform(ctx, b.backends, table, quantity(n, "stuck"), func(ctx context.Context, s *stage) error {
			s.functions.stuck.Store(true)
			d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: roomFor(n)})
			if err != nil {
				return err
			}
			err = s.noteCost(d, "Queued", n, func() error {
				return d.sendMany(ctx, n, messageSize, func(int) (string, time.Duration) { return stuckID, 0 })
			})
			if err != nil {
				return err
			}
			load := startLoad(ctx, liveClients, d.callURL)
			calls, err := s.watch(ctx, d, &load.replies, &load.latencies)
			if err := errors.Join(load.stop(), err); err != nil {
				return err
			}
			s.noteSpeed("Calls", calls)

			// The clock starts once the backoff is over.
			before := s.functions.invocations.Load()
			s.functions.stuck.Store(false)
			if err := s.awaitInvocations(ctx, before+1); err != nil {
				return err
			}
			if err := s.noteCost(d, "Drained", n, func() error { return d.settle(ctx) }); err != nil {
				return err
			}
			s.note("Peak MiB", d.usage().peak)
			state, err := d.numbers(ctx, addressOf(counterFunction, stuckID))
			if err != nil {
				return err
			}
			return errors.Join(expect("the stuck address's count", state["count"], int64(n)),
				checkCounts(ctx, d, counterFunction, manyKeys, load.replies.Load()))
		})
	}
}

func (b *bench) values(ctx context.Context) {
	const table = "Values: 100 messages hop among 1,000 keys, and rewrite a value at each"
	for _, size := range []int{100, 100 << 10} {
		b.perform(ctx, b.backends, table, humanize.IBytes(uint64(size))+" values", func(ctx context.Context, s *stage) error {
			s.functions.blobSize.Store(int64(size))
			d, err := s.deploy(ctx, setup{backend: s.backend})
			if err != nil {
				return err
			}
			result, err := s.measureHops(ctx, d, traffic{blobFunction, hop, 100, 1000}, 0)
			if err != nil {
				return err
			}
			s.noteSpeed("Hops", result)
			s.note("CPU ns a byte", result.CPU*1000/float64(size))
			return s.noteSpace(ctx, d)
		})
	}
}

func (b *bench) workers(ctx context.Context) {
	b.spreadOut(ctx, "calls", "CPU µs a call", onBoth(1.7))
}

func (b *bench) crossing(ctx context.Context) { b.spreadOut(ctx, "bundles", "CPU µs a hop", nil) }

// spreadOut compares a workload on three workers with the same on one.
func (b *bench) spreadOut(ctx context.Context, name, what string, atMost map[string]float64) {
	const table = "Workers, which share this machine's cores; CPU time and memory are their sums"
	w, backends := workloadsNamed(name)[0], b.onlyOn(onRedis, name+" on several workers")
	on := func(workers int) []figure {
		return b.perform(ctx, backends, table, fmt.Sprintf("%s on %d", w.name, workers), func(ctx context.Context, s *stage) error {
			d, err := s.deploy(ctx, setup{backend: s.backend, workers: workers})
			if err != nil {
				return err
			}
			result, err := w.measure(ctx, s.trial, d)
			s.noteSpeed("Invocations", result)
			s.note("Peak MiB", result.Peak)
			return err
		})
	}
	b.compare(what, "Invocations, CPU µs each", on(1), on(3), atMost)
}
