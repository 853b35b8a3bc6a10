package dispatcher

import (
	"cmp"
	"context"
	"errors"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
)

// Status counts what the whole application holds.
type Status struct {
	Workers []Worker
	// Backlog is the messages accepted and not yet applied, timers aside.
	Backlog, Timers, Failing, DeadLetters int64
	// Paused counts addresses and function types, and EgressBacklog the records that wait for their sinks.
	Paused, EgressBacklog int64
	// ChangelogBytes is what is not yet materialized.
	ChangelogBytes int64
	// Holds are sorted by age. The counts leave out the partitions that are held.
	Holds []Hold
}

// Worker is one member of the application.
type Worker struct {
	Address    string
	Partitions []int
}

// Status returns durable counts. A backlog of zero means that there was a moment with nothing to do.
func (d *Dispatcher) Status(ctx context.Context) (Status, error) {
	status, delivered, err := d.count(ctx)
	if d.config.Peers == nil {
		status.Workers = d.Workers()
		return status, err
	}
	// Workers are counted at different moments, so a message that moves between them can be missed by
	// both. It cannot be missed twice with no delivery in between.
	const recounts = 3
	for round, moving := 0, true; err == nil && status.Backlog == 0 && moving; round++ {
		if round == recounts {
			status.Backlog = 1
			break
		}
		before := delivered
		status, delivered, err = d.count(ctx)
		moving = delivered != before
	}
	status.Workers = d.Workers()
	return status, err
}

// Workers returns the application's workers, as far as this one knows.
func (d *Dispatcher) Workers() []Worker {
	if d.config.Peers == nil {
		return []Worker{{Address: d.config.Address, Partitions: d.everyPartition()}}
	}
	return d.config.Peers.Workers()
}

// count asks every partition. A worker that is alone counts them all in one step first, which is exact,
// and then asks only to know that this is durable.
func (d *Dispatcher) count(ctx context.Context) (status Status, delivered uint64, err error) {
	own := make([]*peerpb.Totals, d.Partitions())
	if d.config.Peers == nil {
		d.step(func(e *engine.Engine) {
			for number := range own {
				if t := e.Tenure(number); t.Open() {
					own[number] = totalsOf(t)
				}
			}
		})
	}
	responses, err := d.allTotals(ctx)
	status.Holds = d.holdsIn(responses)
	var pausedFunctions int64
	for number, response := range responses {
		totals := cmp.Or(own[number], response.GetTotals())
		status.Backlog += totals.GetBacklog()
		status.Timers += totals.GetTimers()
		status.Failing += totals.GetFailing()
		status.DeadLetters += totals.GetDeadLetters()
		status.Paused += totals.GetPaused()
		status.EgressBacklog += totals.GetEgressBacklog()
		pausedFunctions = max(pausedFunctions, totals.GetPausedFunctions())
		status.ChangelogBytes += totals.GetChangelogBytes()
		delivered += totals.GetDelivered()
	}
	status.Paused += pausedFunctions
	return status, delivered, err
}

// allTotals has no answer for a partition that is held.
func (d *Dispatcher) allTotals(ctx context.Context) ([]*peerpb.Response, error) {
	return askAll(d.everyPartition(), func(number int) (*peerpb.Response, error) {
		response, err := d.totals(ctx, number)
		if _, held := errors.AsType[*HeldError](err); held {
			err = nil
		}
		return response, err
	})
}

func (d *Dispatcher) totals(ctx context.Context, number int) (*peerpb.Response, error) {
	return d.query(ctx, &peerpb.Request{Partition: uint32(number), Operation: &peerpb.Request_Totals{Totals: true}})
}

func totalsOf(t *engine.Tenure) *peerpb.Totals {
	var totals partition.Totals
	t.AddTotals(&totals)
	var holds [][]byte
	for _, hold := range t.Holds() {
		holds = append(holds, hold.Encode())
	}
	return &peerpb.Totals{
		Holds:   holds,
		Backlog: totals.Backlog, Timers: totals.Timers, Failing: totals.Failing, DeadLetters: totals.DeadLetters,
		ChangelogBytes: t.ChangelogBytes(), Delivered: totals.Delivered,
		Paused: totals.Paused, PausedFunctions: totals.PausedFunctions, EgressBacklog: totals.EgressBacklog,
	}
}
