package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"
)

// lockedFunction is all that the dispatcher runs under its lock, but for a few assignments.
const lockedFunction = "/dispatcher/shard.(*Driver).Step"

// profileTime gives some hundreds of samples, and so a share to about two points.
const profileTime = 5 * time.Second

func (b *bench) lock(ctx context.Context) {
	if b.profiling == "" {
		path := filepath.Join(b.scratch, "statefun-profile")
		if err := b.compile(ctx, path, "profile"); err != nil {
			b.recordFailure(ctx, err)
			return
		}
		b.profiling = path
	}
	for _, w := range workloadsNamed("wide", "bundles", "hot") {
		b.perform(ctx, b.backends, "The worker's CPU time under the dispatcher's lock, which one core must do", w.name, func(ctx context.Context, s *stage) error {
			own := *s.options
			own.binary, own.warmUp, own.duration = b.profiling, 0, min(s.duration, profileTime)
			if own.profileDir == "" {
				own.profileDir = s.dir
			}
			s.options, s.name = &own, "lock, "+s.name
			return s.measureLock(ctx, w)
		})
	}
}

func (s *stage) measureLock(ctx context.Context, w workload) error {
	d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: w.endpoint})
	if err != nil {
		return err
	}
	path := filepath.Join(d.profileDirOf(0), "cpu.prof")
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w: leave out -binary, or build it with -tags profile", err)
	}
	result, err := w.measure(ctx, s.trial, d)
	if err != nil {
		return err
	}
	d.workers[0].stop(time.Minute) // The profile is then whole.
	samples, err := profile.ParseData([]byte(readText(path)))
	if err != nil {
		return err
	}
	share, err := shareUnder(samples, lockedFunction)
	s.noteAgainst("Under the lock, %", 100*share, onBoth(40))
	s.note("Under the lock, CPU µs a hop", share*result.CPU)
	return err
}

// shareUnder is the part of the samples whose stack has a function with the given end to its name.
func shareUnder(p *profile.Profile, function string) (float64, error) {
	var under, all int64
	for _, sample := range p.Sample {
		all += sample.Value[0]
		if slices.ContainsFunc(sample.Location, func(at *profile.Location) bool {
			return slices.ContainsFunc(at.Line, func(line profile.Line) bool { return strings.HasSuffix(line.Function.Name, function) })
		}) {
			under += sample.Value[0]
		}
	}
	if under == 0 {
		return 0, errors.New("no sample of the profile is in " + function + ": was it renamed?")
	}
	return float64(under) / float64(all), nil
}
