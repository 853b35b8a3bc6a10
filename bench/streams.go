package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/statefun-go/statefun/sdk/client"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	heraldFunction = "bench/herald"

	// eventGap is between two events on any of the streams, and wordGap between two reports of one step.
	eventGap, wordGap = 5 * time.Millisecond, 20 * time.Millisecond
	wordsPerStep      = 5
)

var eventType = rawType{statefun.TypeNameFrom(messageTypename)}

// herald publishes its message, but reports one of the kind call as the progress of a step. It sets the total to the time of doing so.
func herald(ctx statefun.Context, received statefun.Message) error {
	m, err := parseMessage(received.RawValue())
	if err != nil {
		return err
	}
	stamped := func() []byte {
		m.total = uint64(stamp())
		return m.bytes()
	}
	if m.kind != call {
		statefun.Publish(ctx, eventType, stamped())
		return nil
	}
	_, err = statefun.Step(ctx, "speak", nil, func(step context.Context, _ string) (bool, error) {
		for range wordsPerStep {
			statefun.Progress(step, eventType, stamped())
			if err := sleep(step, wordGap); err != nil {
				return false, err
			}
		}
		return true, nil
	})
	return err
}

func (b *bench) streams(ctx context.Context) {
	count := b.sized(5000)
	table := fmt.Sprintf("Open streams, each of another address, that share %d events a second; memory is the workers' sum, above idle", time.Second/eventGap)
	b.perform(ctx, b.backends, table, quantity(count, "streams"), openStreams{count: count}.measure)
	b.perform(ctx, b.onlyOn(onRedis, "streams through another worker"), table, quantity(count, "streams through another worker"), openStreams{count, true}.measure)
}

// openStreams are read at the first worker. If they are relayed, a second one owns all their addresses.
type openStreams struct {
	count   int
	relayed bool
}

func (o openStreams) measure(ctx context.Context, s *stage) error {
	workers := 1
	if o.relayed {
		workers = 2
	}
	d, err := s.deploy(ctx, setup{backend: s.backend, workers: workers})
	if err != nil {
		return err
	}
	a := &audience{deployment: d}
	if a.ids, err = d.idsOwnedBy(ctx, workers-1, o.count); err != nil {
		return err
	}
	idle := d.usage().resident
	reading, stop := context.WithCancel(ctx)
	defer a.readers.Wait()
	defer stop()
	if err := a.gather(reading); err != nil {
		return err
	}
	s.note("Once open, MiB", d.usage().resident-idle)

	if err := a.address(ctx, count, 1, s.warmUp); err != nil {
		return err
	}
	if err := a.address(ctx, count, 1, s.duration/2); err != nil {
		return err
	}
	s.notePercentiles("Send to event", &a.sinceSend, onBoth(20))
	s.notePercentiles("Publish to event", &a.sinceFunction, onBoth(20))
	if err := a.address(ctx, call, wordsPerStep, s.duration/2); err != nil {
		return err
	}
	s.notePercentiles("Progress to event", &a.sinceFunction, onBoth(20))
	s.noteAgainst("At the peak, MiB", d.usage().peak-idle, onBoth(200))
	s.endProfiles(d)
	return nil
}

// idsOwnedBy returns so many ids in the partitions of one of the workers.
func (d *deployment) idsOwnedBy(ctx context.Context, worker, count int) (ids []string, _ error) {
	var owned []int
	// The status shows a worker's partitions a beat after it has claimed them.
	err := poll(ctx, 20*time.Millisecond, func() error {
		status, err := d.client.Status(ctx)
		at := slices.IndexFunc(status.Workers, func(w client.Worker) bool { return "http://"+w.Address == d.urls[worker] && len(w.Partitions) > 0 })
		if at < 0 {
			return errors.Join(err, fmt.Errorf("%s has no partition among the workers %v", d.urls[worker], status.Workers))
		}
		owned = status.Workers[at].Partitions
		return nil
	})
	if err != nil {
		return nil, err
	}
	for key := 0; len(ids) < count; key++ {
		if id := strconv.Itoa(key); slices.Contains(owned, partitionOf(id)) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// audience has a reader for each id's stream. A message for a herald has the index of that id as its keys.
type audience struct {
	*deployment
	ids     []string
	readers sync.WaitGroup

	expected                 int64
	received                 atomic.Int64
	sinceSend, sinceFunction histogram
}

// gather opens the streams a few at a time, and proves each open with a first event.
func (a *audience) gather(ctx context.Context) error {
	for first := 0; first < len(a.ids); first += clients {
		var senders errgroup.Group
		for i := first; i < min(first+clients, len(a.ids)); i++ {
			a.readers.Go(func() {
				if err := a.read(ctx, i); ctx.Err() == nil {
					a.fail(fmt.Errorf("the stream of %s: %w", a.ids[i], err))
				}
			})
			senders.Go(func() error { return a.send(ctx, i, count) })
			a.expected++
		}
		if err := senders.Wait(); err != nil {
			return err
		}
		if err := a.awaitEvents(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (a *audience) read(ctx context.Context, i int) error {
	for event, err := range a.client.Stream(ctx, addressOf(heraldFunction, a.ids[i]), "") {
		if err != nil {
			return err
		}
		if event.Kind == client.EventRetry {
			return errors.New("progress was taken back")
		}
		now := stamp()
		m, err := parseMessage(event.Value.Data)
		if err := errors.Join(err, expect("the stream that an event was meant for", int64(m.keys), int64(i))); err != nil {
			return err
		}
		a.sinceSend.record(time.Duration(now-m.sent) * time.Microsecond)
		a.sinceFunction.record(time.Duration(now-uint32(m.total)) * time.Microsecond)
		a.received.Add(1)
	}
	return errors.New("it has ended")
}

func (a *audience) send(ctx context.Context, i int, k kind) error {
	return a.client.Send(ctx, addressOf(heraldFunction, a.ids[i]), message{kind: k, keys: uint32(i), sent: stamp()}.padded(messageSize))
}

// address sends messages to random heralds at a steady rate, however slow the answers, and leaves the latencies of their events.
func (a *audience) address(ctx context.Context, k kind, eventsEach int, duration time.Duration) error {
	a.sinceSend.reset()
	a.sinceFunction.reset()
	var senders errgroup.Group
	start := time.Now()
	for due := time.Duration(0); due <= duration && sleep(ctx, time.Until(start.Add(due))) == nil; due += eventGap * time.Duration(eventsEach) {
		senders.Go(func() error { return a.send(ctx, rand.IntN(len(a.ids)), k) })
		a.expected += int64(eventsEach)
	}
	if err := senders.Wait(); err != nil {
		return err
	}
	if err := a.settle(ctx); err != nil {
		return err
	}
	return a.awaitEvents(ctx)
}

func (a *audience) awaitEvents(ctx context.Context) error {
	err := poll(ctx, 2*time.Millisecond, func() error {
		if received := a.received.Load(); received < a.expected {
			return fmt.Errorf("%d events of %d", received, a.expected)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return expect("events that were read", a.received.Load(), a.expected)
}
