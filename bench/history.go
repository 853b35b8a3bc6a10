package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/sdk/client"
)

const (
	noHistory      = "off"
	defaultHistory = "default"
	fullHistory    = "all"

	historyRate = "A second"
)

var (
	historyModes = []string{noHistory, defaultHistory, fullHistory}
	// historySettings has a line for the module's endpoints.
	historySettings = map[string]string{noHistory: "history: {keep: 0}", fullHistory: "history: {all: true}"}
	// historyLosses has the targets, in percent of the rate with no history.
	historyLosses = map[string]float64{defaultHistory: 3, fullHistory: 30}
)

// histories runs a workload's modes one right after another, since a machine's speed drifts. Each round begins with another.
func (b *bench) histories(ctx context.Context) {
	first := b.round % len(historyModes)
	for _, w := range workloadsNamed("calls", "stepping", "bundles", "hot") {
		for _, backend := range b.backends {
			rates := map[string]float64{}
			for _, mode := range slices.Concat(historyModes[first:], historyModes[:first]) {
				for _, f := range b.perform(ctx, []string{backend}, "Workloads, by what their history keeps", w.name+", history "+mode, recorded{w, mode}.measure) {
					if f.Name == historyRate {
						rates[mode] = f.Value
					}
				}
			}
			b.results.Figures = append(b.results.Figures, lossesOf(w.name, backend, rates)...)
		}
	}
}

// lossesOf compares each mode's rate with that of no history. It leaves out those that were not measured.
func lossesOf(workload, backend string, rates map[string]float64) (losses []figure) {
	for _, mode := range []string{defaultHistory, fullHistory} {
		if rates[noHistory] > 0 && rates[mode] > 0 {
			losses = append(losses, figure{
				Table: "The rate that is lost to the history, against the same round's with none", Case: workload, System: backend,
				Name: "Lost with " + mode + ", %", Value: 100 * (1 - rates[mode]/rates[noHistory]), AtMost: historyLosses[mode],
			})
		}
	}
	return losses
}

// recorded is a workload in one of the historyModes.
type recorded struct {
	workload
	mode string
}

func (r recorded) measure(ctx context.Context, s *stage) error {
	s.shorten()
	s.history = r.mode // The options are the stage's own by now.
	d, err := s.deploy(ctx, setup{backend: s.backend, endpoint: r.endpoint})
	if err != nil {
		return err
	}
	result, err := r.workload.measure(ctx, s.trial, d)
	if err != nil {
		return err
	}
	s.note(historyRate, result.Rate)
	s.note("CPU µs each", result.CPU)
	s.note("p99 ms", result.P99)
	s.note("Peak MiB", result.Peak)

	s.functions.sequence.Store(&tenSteps)
	return errors.Join(d.expectHistory(ctx, steppingID, r.mode != noHistory), d.expectHistory(ctx, "plain", r.mode == fullHistory))
}

// expectHistory calls a counter, and checks whether its history has kept that.
func (d *deployment) expectHistory(ctx context.Context, id string, want bool) error {
	address, kept := addressOf(counterFunction, id), false
	if _, err := d.client.Call(ctx, address, message{kind: call}.padded(messageSize)); err != nil {
		return err
	}
	for _, err := range d.client.History(ctx, address, client.HistoryQuery{}) {
		if kept = true; err != nil {
			return err
		}
	}
	if kept != want {
		return fmt.Errorf("the final check failed: that %s has a history is %t, and should be %t", address, kept, want)
	}
	return nil
}
