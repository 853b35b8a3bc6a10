package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

const million = 1_000_000

func (b *bench) latency(ctx context.Context) {
	b.perform(ctx, b.backends, "One client's call", "one client", func(ctx context.Context, s *stage) error {
		urlOf, err := s.startProxy(ctx)
		if err != nil {
			return err
		}
		load := startLoad(ctx, 1, urlOf)
		if err := errors.Join(sleep(ctx, min(s.duration, yardstickTime)), load.stop()); err != nil {
			return err
		}
		proxy := milliseconds(load.latencies.quantile(0.5))

		d, err := s.deploy(ctx, setup{backend: s.backend})
		if err != nil {
			return err
		}
		result, err := s.measureCalls(ctx, d, 1)
		s.note("The proxy's p50 ms", proxy)
		s.note("p50 ms", result.P50)
		s.note("p99 ms", result.P99)
		s.noteAgainst("Ratio of the medians", result.P50/proxy, onEmbedded(2.5))
		return err
	})
}

func (b *bench) startUp(ctx context.Context) {
	b.perform(ctx, b.backends, "Start and idle memory", "empty store", func(ctx context.Context, s *stage) error {
		d, err := s.prepare(ctx, setup{backend: s.backend})
		if err != nil {
			return err
		}
		seconds, err := d.timeStart(ctx, call)
		if err != nil {
			return err
		}
		if err := sleep(ctx, s.duration); err != nil {
			return err
		}
		s.noteAgainst("Start to first reply, s", seconds, onBoth(0.1))
		s.noteAgainst("Idle MiB", d.usage().resident, onBoth(45))
		binary, err := os.Stat(s.binary)
		if err != nil {
			return err
		}
		s.noteAgainst("The binary, MB", float64(binary.Size())/1e6, onBoth(100))
		return checkCounts(ctx, d, counterFunction, 1, 1)
	})
}

func (b *bench) recovery(ctx context.Context) {
	keys := b.sized(million)
	b.perform(ctx, b.backends, "kill -9 under load", quantity(keys, "stored keys"), func(ctx context.Context, s *stage) error {
		d, err := s.deploy(ctx, setup{backend: s.backend})
		if err != nil {
			return err
		}
		if err := d.fill(ctx, keys); err != nil {
			return err
		}
		moving := hopping(1000, keys)
		if err := d.launch(ctx, moving); err != nil {
			return err
		}
		changelog, err := d.awaitLongChangelog(ctx)
		if err != nil {
			return err
		}
		killed := time.Now()
		d.killWorkers()
		if _, err := d.timeStart(ctx, call); err != nil {
			return err
		}
		s.note("Changelog MiB", float64(changelog)/mebibyte)
		s.noteAgainst("kill -9 to first reply, s", time.Since(killed).Seconds(), onEmbedded(1))

		s.functions.stopped.Store(true)
		hops, err := totalOf(ctx, d, moving)
		if err != nil {
			return err
		}
		return checkCounts(ctx, d, counterFunction, keys, int64(keys)+hops+1)
	})
}

// awaitLongChangelog waits for a bad moment to die. It watches the changelog for one duration, and then
// for at most another, until it is nearly as long again as it has ever been.
func (d *deployment) awaitLongChangelog(ctx context.Context) (int64, error) {
	var longest int64
	for start := time.Now(); ; {
		status, err := d.client.Status(ctx)
		longest = max(longest, status.ChangelogBytes)
		if waited := time.Since(start); err != nil || waited > 2*d.duration || waited > d.duration && status.ChangelogBytes >= longest*9/10 {
			return status.ChangelogBytes, err
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return 0, err
		}
	}
}

func (b *bench) waiting(ctx context.Context) {
	const size = 400
	n := b.sized(million)
	table := "400-byte messages and as many timers, waiting at --memory-budget 64MiB"
	b.perform(ctx, b.backends, table, quantity(n, "of each"), func(ctx context.Context, s *stage) error {
		s.functions.down.Store(true)
		d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: roomFor(n), args: []string{"--memory-budget", "64MiB"}})
		if err != nil {
			return err
		}
		for _, delay := range []time.Duration{0, 24 * time.Hour} {
			if err := d.sendMany(ctx, n, size, spread(delay)); err != nil {
				return err
			}
		}
		peak := d.usage().peak
		d.killWorkers()
		seconds, err := d.timeStart(ctx, count)
		if err != nil {
			return err
		}

		s.functions.down.Store(false)
		d.distantTimers = int64(n)
		if err := checkCounts(ctx, d, counterFunction, manyKeys, int64(n)+1); err != nil {
			return fmt.Errorf("after the restart: %w", err)
		}
		s.noteAgainst("Peak MiB, filling or draining", max(peak, d.usage().peak), onEmbedded(320))
		s.noteAgainst("Restart to first message accepted, s", seconds, onEmbedded(3))
		return nil
	})
}
