package e2e

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

// goClient returns the SDK's client of a worker.
func goClient(t *testing.T, worker *harness.Worker) *client.Client {
	t.Helper()
	c, err := client.New(worker.URL)
	check(t, err)
	return c
}

func addressOf(function, id string) protocol.Address {
	namespace, name, _ := strings.Cut(function, "/")
	return protocol.Address{Type: protocol.TypeName{Namespace: namespace, Name: name}, ID: id}
}

func collect[T any](t *testing.T, list iter.Seq2[T, error]) (items []T) {
	t.Helper()
	for item, err := range list {
		check(t, err)
		items = append(items, item)
	}
	return items
}

// textOf returns a built-in value as text, and the bytes of any other.
func textOf(value *protocol.Value) string {
	if value == nil {
		return ""
	}
	if text, isBuiltin := value.Text(); isBuiltin {
		return text
	}
	return string(value.Data)
}

// follower reads one stream through one worker, with the Go client, which reconnects by itself.
type follower struct {
	name string
	stop func()

	mutex  sync.Mutex
	events []client.Event
	err    error
}

// follow reads the events after an id, or all that are kept, until the follower is stopped or the test ends.
func follow(t *testing.T, worker *harness.Worker, address protocol.Address, afterID string) *follower {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	stream := goClient(t, worker).Stream(ctx, address, afterID)
	var reading sync.WaitGroup
	f := &follower{name: fmt.Sprintf("the stream of %s at %s", address, worker.URL), stop: func() { cancel(); reading.Wait() }}
	reading.Go(func() {
		for event, err := range stream {
			f.mutex.Lock()
			if f.err = err; err == nil {
				f.events = append(f.events, event)
			}
			f.mutex.Unlock()
		}
	})
	t.Cleanup(f.stop)
	return f
}

// await returns the events so far, once they satisfy a condition. It may run on any goroutine.
func (f *follower) await(condition func(events) bool) (seen events, err error) {
	var ended error
	err = harness.Poll(func() error {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		if seen, ended = slices.Clone(f.events), f.err; ended == nil && !condition(seen) {
			return fmt.Errorf("%s has published only %.40q, and has the draft %q", f.name, seen.published(), seen.draft())
		}
		return nil
	})
	if ended != nil {
		return seen, fmt.Errorf("%s has ended: %w", f.name, ended)
	}
	return seen, err
}

// upTo returns the events so far, once a text has been published.
func (f *follower) upTo(t *testing.T, text string) events {
	t.Helper()
	seen, err := f.await(hasPublished(text))
	check(t, err)
	return seen
}

func hasPublished(text string) func(events) bool {
	return func(seen events) bool { return slices.Contains(seen.published(), text) }
}

type events []client.Event

func (e events) published() (texts []string) {
	for _, event := range e {
		if event.Kind == client.EventPublished {
			texts = append(texts, textOf(&event.Value))
		}
	}
	return texts
}

// draft returns the progress since the last event of another kind.
func (e events) draft() (words []string) {
	for _, event := range slices.Backward(e) {
		if event.Kind != client.EventProgress {
			break
		}
		words = slices.Insert(words, 0, textOf(&event.Value))
	}
	return words
}

// between returns the events after one published text and before another.
func (e events) between(first, last string) events {
	indexOf := func(text string) int {
		return slices.IndexFunc(e, func(event client.Event) bool {
			return event.Kind == client.EventPublished && textOf(&event.Value) == text
		})
	}
	return e[indexOf(first)+1 : indexOf(last)]
}
