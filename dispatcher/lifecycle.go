package dispatcher

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

// lastAnswersWait is how long a worker that has no partitions left waits for others to answer its clients.
const lastAnswersWait = awaitSlice + time.Second

// signal is an event that happens at most once.
type signal struct {
	done chan struct{}
	fire func()
}

func newSignal() *signal {
	done := make(chan struct{})
	return &signal{done: done, fire: sync.OnceFunc(func() { close(done) })}
}

func (s *signal) fired() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// Failed is closed when storage has failed for good. [Dispatcher.Close] then returns the cause.
func (d *Dispatcher) Failed() <-chan struct{} { return d.failed.done }

// Stopped is closed when the application has been stopped at a savepoint.
func (d *Dispatcher) Stopped() <-chan struct{} { return d.stopped.done }

// Ready returns nil while the dispatcher takes messages.
func (d *Dispatcher) Ready() error {
	if d.draining.fired() {
		return fmt.Errorf("%w: the worker is stopping. Retry on another, or when it is back", ErrUnavailable)
	}
	if err := d.config.Room(); err != nil {
		return unavailable(err)
	}
	return d.readable()
}

func (d *Dispatcher) readable() error {
	if d.storage.Err() != nil {
		return unavailable(context.Cause(d.storage))
	}
	if err := d.config.Health(); err != nil {
		return unavailable(err)
	}
	return nil
}

// Drain refuses new messages from this worker's own clients.
func (d *Dispatcher) Drain() { d.draining.fire() }

// Close drains, gives up every partition as [Ownership.HandOver] does, answers the requests that still wait,
// and stops. What is left unfinished is durable, and the partition's next owner takes it up.
func (d *Dispatcher) Close(ctx context.Context) error {
	d.Drain()
	var ownerships []*Ownership
	for number := range d.ownerships {
		if owned := d.ownerships[number].Load(); owned != nil {
			ownerships = append(ownerships, owned)
		}
	}
	d.handOver(ctx, ownerships)
	d.closing.fire()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastAnswersWait)
	defer cancel()
	if d.routing.Acquire(ctx, math.MaxInt64) == nil {
		defer d.routing.Release(math.MaxInt64)
	}
	return d.halt()
}

func (d *Dispatcher) halt() error {
	d.mu.Lock()
	d.stop(ErrStopped)
	failure := d.failure
	d.mu.Unlock()
	d.goroutines.Wait()
	d.ticker.Stop()
	return failure
}
