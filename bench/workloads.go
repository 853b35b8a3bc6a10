package main

import (
	"context"
	"path/filepath"
	"slices"
)

// workload is one row of the comparison. Its targets are multiples of the yardstick.
type workload struct {
	name          string
	traffic       traffic  // None for calls.
	sequence      sequence // What each call does, if more than count.
	endpoint      string
	target, redis float64
	timesRestate  float64  // A target for both back ends.
	peers         []string // The other systems that can run it.
}

var workloads = []workload{
	{name: "calls", target: 0.85, redis: 0.75, peers: []string{restateName}},
	{name: "stepping", sequence: tenSteps, timesRestate: 10, peers: []string{restateName}},
	{name: "awaiting", sequence: tenCalls, timesRestate: 10, peers: []string{restateName}},
	{name: "wide", traffic: hopping(1000, manyKeys), endpoint: stockProtocol, target: 2, redis: 1.8, peers: []string{apacheName}},
	{name: "bundles", traffic: hopping(1000, manyKeys), target: 15, redis: 10},
	{name: "chain", traffic: hopping(1, manyKeys), target: 0.55, redis: 0.45, peers: []string{apacheName, restateName}},
	{name: "hot", traffic: hopping(10_000, 100), endpoint: stockProtocol, target: 35, redis: 25, peers: []string{apacheName}},
}

func workloadsNamed(names ...string) []workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !slices.Contains(names, w.name) })
}

// runWorkload takes the yardstick right before the runs that are divided by it, since a machine's speed drifts.
func (b *bench) runWorkload(ctx context.Context, w workload) {
	systems := slices.Clone(b.backends)
	for _, peer := range w.peers {
		if peer == apacheName && b.apache || peer == restateName && b.restate {
			systems = append(systems, peer)
		}
	}
	if len(systems) == 0 {
		return
	}
	// Every other round goes backwards, so that no system is always the nearest to the yardstick.
	if b.round%2 == 1 {
		slices.Reverse(systems)
	}
	yardstick, err := b.yardstick(ctx)
	if err != nil {
		b.recordFailure(ctx, err)
		return
	}
	for _, name := range systems {
		b.attempt(ctx, w.name+", "+name, func(ctx context.Context, t *trial) error {
			s, err := b.startSystem(ctx, t, name, w.endpoint)
			if err != nil {
				return err
			}
			result, err := w.measure(ctx, t, s)
			if err != nil {
				return err
			}
			target := map[string]float64{embedded: w.target, onRedis: w.redis}[name]
			b.results.Runs = append(b.results.Runs, run{w.name, name, target, yardstick, result})
			b.progress("%s: %s/s, %s of the yardstick's %s/s, %s µs of CPU each", t.name,
				format(result.Rate), format(result.Rate/yardstick), format(yardstick), format(result.CPU))
			return nil
		})
	}
}

func (b *bench) startSystem(ctx context.Context, t *trial, name, endpoint string) (system, error) {
	switch name {
	case apacheName:
		return t.startApache(ctx, filepath.Join(b.scratch, apacheClasses))
	case restateName:
		return t.startRestate(ctx)
	default:
		return t.deploy(ctx, setup{backend: name, endpoint: endpoint})
	}
}

func (w workload) measure(ctx context.Context, t *trial, s system) (speed, error) {
	if w.sequence.length > 0 {
		return w.sequence.measureCalls(ctx, t, s.(callable), clients)
	}
	if w.traffic.messages == 0 {
		return t.measureCalls(ctx, s.(callable), clients)
	}
	return t.measureHops(ctx, s, w.traffic, 0)
}
