package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// growthTable has a row for each pair of cases whose costs should be alike.
const growthTable = "How a cost grows, from the first case to the second"

// compare notes how the named figure grows from one case to another, on each back end that has both.
func (b *bench) compare(what, name string, from, to []figure, atMost map[string]float64) {
	for _, second := range to {
		i := slices.IndexFunc(from, func(f figure) bool { return f.Name == name && f.System == second.System })
		if second.Name != name || i < 0 || from[i].Value == 0 {
			continue
		}
		first := from[i]
		row := fmt.Sprintf("%s: %s; %s", what, first.Case, second.Case)
		b.results.Figures = append(b.results.Figures,
			figure{growthTable, row, first.System, "First", first.Value, 0},
			figure{growthTable, row, first.System, "Second", second.Value, 0},
			figure{growthTable, row, first.System, "Times", second.Value / first.Value, atMost[first.System]})
	}
}

func onEmbedded(target float64) map[string]float64 { return map[string]float64{embedded: target} }

func onBoth(target float64) map[string]float64 {
	return map[string]float64{embedded: target, onRedis: target}
}

// onlyOn is the given back end if -backends has it, and otherwise none.
func (b *bench) onlyOn(backend, measurement string) []string {
	if !slices.Contains(b.backends, backend) {
		b.progress("%s: left out, since -backends has no %s", measurement, backend)
		return nil
	}
	return []string{backend}
}

// partitions runs bundles, in which a hop costs so little else that work for each partition shows most.
func (b *bench) partitions(ctx context.Context) {
	w := workloadsNamed("bundles")[0]
	with := func(partitions int) []figure {
		return b.perform(ctx, b.backends, "Partitions, under the workload bundles", quantity(partitions, "partitions"), func(ctx context.Context, s *stage) error {
			d, err := s.deploy(ctx, setup{backend: s.backend, args: []string{"--partitions", strconv.Itoa(partitions)}})
			if err != nil {
				return err
			}
			result, err := w.measure(ctx, s.trial, d)
			s.noteSpeed("Hops", result)
			return err
		})
	}
	b.compare("CPU µs a hop", "Hops, CPU µs each", with(16), with(1024), onBoth(1.5))
}

// idleTime is the default lease, in which all of an idle worker's chores come round.
const idleTime = 5 * time.Second

func (b *bench) idle(ctx context.Context) {
	backends := b.onlyOn(onRedis, "idle")
	for _, partitions := range []int{16, 1024} {
		b.perform(ctx, backends, "An idle worker; Redis's commands include those in scripts", quantity(partitions, "partitions"), func(ctx context.Context, s *stage) error {
			d, err := s.deploy(ctx, setup{backend: s.backend, args: []string{"--partitions", strconv.Itoa(partitions)}})
			if err != nil {
				return err
			}
			if err := sleep(ctx, s.warmUp); err != nil {
				return err
			}
			before, err := d.redisInfo(ctx, "total_commands_processed")
			cpu, start := d.usage().cpu, time.Now()
			if err := errors.Join(err, sleep(ctx, min(s.duration, idleTime))); err != nil {
				return err
			}
			after, err := d.redisInfo(ctx, "total_commands_processed")
			elapsed := time.Since(start).Seconds()
			s.note("Redis commands a second", (after-before)/elapsed)
			s.note("CPU ms a second", milliseconds(d.usage().cpu-cpu)/elapsed)
			return err
		})
	}
}

func (b *bench) savepoints(ctx context.Context) {
	keys := b.sized(million / 10)
	table := "A savepoint of " + quantity(keys, "keys")
	cold := b.perform(ctx, b.backends, table, "cold cache", savepoint{keys: keys}.measure)
	warm := b.perform(ctx, b.backends, table, "a tenth cached", savepoint{keys, keys / 10}.measure)
	b.compare("Seconds a savepoint", "Seconds", cold, warm, onBoth(1.5))
}

// savepoint is taken of so many keys, after a restart and then a message to each of those that are to be cached.
type savepoint struct{ keys, cached int }

func (p savepoint) measure(ctx context.Context, s *stage) error {
	d, err := s.deploy(ctx, setup{backend: s.backend})
	if err != nil {
		return err
	}
	if err := d.fill(ctx, p.keys); err != nil {
		return err
	}
	if err := d.restart(ctx); err != nil {
		return err
	}
	err = d.sendMany(ctx, p.cached, messageSize, func(i int) (string, time.Duration) { return strconv.Itoa(i * (p.keys / p.cached)), 0 })
	if err := errors.Join(err, d.settle(ctx)); err != nil {
		return err
	}

	cpu, start := d.usage().cpu, time.Now()
	stream, err := d.client.Savepoint(ctx)
	if err != nil {
		return err
	}
	file, err := io.ReadAll(stream)
	if err := errors.Join(err, stream.Close()); err != nil {
		return err
	}
	s.note("Seconds", time.Since(start).Seconds())
	s.note("CPU µs a key", microsecondsEach(d.usage().cpu-cpu, int64(p.keys)))
	s.endProfiles(d)

	path := filepath.Join(s.dir, "savepoint")
	if err := os.WriteFile(path, file, 0o600); err != nil {
		return err
	}
	lines, err := exec.CommandContext(ctx, s.binary, "export", path).Output()
	if err != nil {
		return fmt.Errorf("export the savepoint: %w", err)
	}
	return expect("counters in the savepoint", int64(bytes.Count(lines, []byte(strconv.Quote(counterFunction)))), int64(p.keys))
}

func (b *bench) retries(ctx context.Context) {
	of := func(n int) []figure {
		return b.perform(ctx, b.backends, "Dead letters, all retried by one request and then applied", quantity(n, "dead letters"), deadLetters(n).measure)
	}
	b.compare("CPU µs a retry", "Retried, CPU µs each", of(b.sized(million/10)), of(b.sized(million)), nil)
}

type deadLetters int

func (n deadLetters) measure(ctx context.Context, s *stage) error {
	s.functions.refusing.Store(true)
	d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: roomFor(int(n))})
	if err != nil {
		return err
	}
	if err := d.sendMany(ctx, int(n), messageSize, spread(0)); err != nil {
		return err
	}
	err = poll(ctx, 50*time.Millisecond, func() error {
		status, err := d.client.Status(ctx)
		if err == nil && status.DeadLetters < int64(n) {
			return fmt.Errorf("%d dead letters of %d", status.DeadLetters, n)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.functions.refusing.Store(false)
	err = s.noteCost(d, "Retried", int(n), func() error {
		if _, err := d.client.RetryAllDeadLetters(ctx); err != nil {
			return err
		}
		return d.settle(ctx)
	})
	if err != nil {
		return err
	}
	s.note("Peak MiB", d.usage().peak)
	s.endProfiles(d)
	return checkCounts(ctx, d, counterFunction, manyKeys, int64(n))
}
