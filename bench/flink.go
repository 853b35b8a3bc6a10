package main

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/statefun-go/statefun/internal/flink/flinktest"
	"github.com/statefun-go/statefun/protocol"
)

func (b *bench) flinkImports(ctx context.Context) {
	with := func(values int) []figure {
		return b.perform(ctx, b.backends, "An import of a Flink savepoint", quantity(values, "values"), flinkCounters(values).measure)
	}
	b.compare("CPU µs an imported value", "CPU µs a value", with(b.sized(million)), with(b.sized(10*million)), onBoth(1.5))
}

// flinkCounters is a savepoint of so many counters, each with an id of its own and a count of 1.
type flinkCounters int

func (n flinkCounters) write(dir string) error {
	const keyGroups = 128
	one := protocol.LongValue(1)
	return flinktest.Savepoint{
		Parallelism: 4, KeyGroups: keyGroups, States: []flinktest.State{flinktest.Remote("bench.counter.count", one.Type, false)},
		Entries: func(group int) iter.Seq[flinktest.Entry] {
			return func(yield func(flinktest.Entry) bool) {
				for key := group; key < int(n) && yield(flinktest.Value(0, strconv.Itoa(key), one.Data)); key += keyGroups {
				}
			}
		},
	}.Write(dir)
}

func (n flinkCounters) measure(ctx context.Context, s *stage) error {
	d, err := s.prepare(ctx, setup{backend: s.backend})
	if err != nil {
		return err
	}
	dir := filepath.Join(s.dir, "savepoint")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := n.write(dir); err != nil {
		return err
	}
	args := []string{"import", dir, "--module", filepath.Join(s.dir, "module.yaml"), "--data-dir", filepath.Join(d.dataDir(), "0")}
	if s.backend == onRedis {
		args = append(args, "--redis", "redis://"+d.redis)
	}
	var output bytes.Buffer
	command, start := exec.CommandContext(ctx, s.binary, args...), time.Now()
	command.Stdout, command.Stderr = &output, &output
	if err := command.Run(); err != nil {
		return fmt.Errorf("import the savepoint: %w\n%s", err, &output)
	}
	ended := command.ProcessState
	s.note("Seconds", time.Since(start).Seconds())
	s.note("CPU µs a value", microsecondsEach(ended.UserTime()+ended.SystemTime(), int64(n)))
	// Linux counts this in KiB, and starts it at what the benchmark itself had.
	s.noteAgainst("Peak MiB", float64(ended.SysUsage().(*syscall.Rusage).Maxrss)/1024, onBoth(defaultBudget))

	if err := d.bringUp(ctx); err != nil {
		return err
	}
	return checkCounts(ctx, d, counterFunction, int(n), int64(n))
}
