package client

import (
	"context"
	"iter"
	"math/rand/v2"
	"net/url"
	"time"

	"github.com/statefun-go/statefun/protocol"
)

// The kinds of an [Event].
const (
	// EventPublished is a value that the address has published. Each comes once, and in order.
	EventPublished = "message"
	// EventProgress is what a step has reported. Together, those since the last event of another kind are a draft.
	EventProgress = "progress"
	// EventRetry takes that draft back, because a step runs again. Whatever still stands follows once more.
	EventRetry = "retry"
)

// Event is one of an address's stream.
type Event struct {
	// ID lets [Client.Stream] go on after this event.
	ID   string `json:"id"`
	Kind string `json:"kind"`
	// Value is zero for [EventRetry].
	Value protocol.Value `json:"value,omitzero"`
}

// Stream follows what an address publishes, after the event with an id, or with none from the oldest that is kept. It goes on until ctx
// or the loop ends, and reconnects by itself for as long as that takes, once it has got through. It ends after the first error. That is an
// [*Error] with the status 410 if the worker no longer has some event that is still to come.
func (c *Client) Stream(ctx context.Context, address protocol.Address, afterID string) iter.Seq2[Event, error] {
	return follow(ctx, c, "/v1/stream/"+address.Path(), nil, afterID, func(f frame) (event Event, known bool, err error) {
		switch event = (Event{ID: f.id, Kind: f.event}); f.event {
		case EventPublished, EventProgress:
			event.Value, err = parse[protocol.Value](f.data, nil)
			return event, true, err
		}
		return event, f.event == EventRetry, nil
	})
}

// Watch yields an address's values now, and after they have changed. Changes that come close together are seen as one. It reconnects
// and ends as [Client.Stream] does, and yields the present values again after a reconnection.
func (c *Client) Watch(ctx context.Context, address protocol.Address) iter.Seq2[TaggedState, error] {
	return follow(ctx, c, "/v1/state/"+address.Path(), url.Values{"watch": {"true"}}, "", func(f frame) (TaggedState, bool, error) {
		if f.event != EventPublished {
			return TaggedState{}, false, nil
		}
		state, err := parse[TaggedState](f.data, nil)
		return state, true, err
	})
}

// follow yields the frames of a route's server-sent events, over any number of connections. read leaves out those that it does not know.
func follow[T any](ctx context.Context, c *Client, path string, query url.Values, lastID string, read func(frame) (T, bool, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		s := &subscription{client: c, path: path, query: query, lastID: lastID}
		for wait := firstRetryWait; ; wait = min(2*wait, maxRetryWait) {
			stopped := false
			err := s.connect(ctx, func(f frame) bool {
				wait = firstRetryWait
				item, known, err := read(f)
				stopped = known && (!yield(item, err) || err != nil)
				return !stopped
			})
			if stopped {
				return
			}
			if !s.mayPass(err) {
				yield(none, err)
				return
			}
			// The readers of a worker that has stopped must not all come back at once.
			if !sleep(ctx, wait/2+rand.N(wait), time.Now().Add(retryWindow)) && ctx.Err() != nil { //nolint:gosec // It guards no secret.
				yield(none, ctx.Err())
				return
			}
		}
	}
}
