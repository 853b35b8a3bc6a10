package client

import (
	"cmp"
	"context"
	"iter"
	"math/rand/v2"
	"net/http"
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

// OnConnection has [Client.Stream] and [Client.Watch] call report with nil each time that they get through, and with the cause
// when they have lost that connection and begin to reconnect. It runs on the goroutine of the loop.
func OnConnection(report func(lost error)) RequestOption {
	return RequestOption{func(r *request) { r.onConnection = report }}
}

// Stream follows what an address publishes, after the event with an id, or with none from the oldest that is kept. It goes on until ctx
// or the loop ends, and reconnects by itself for as long as that takes, once it has got through. It ends after the first error. That is an
// [*Error] with the status 410 if the worker no longer has some event that is still to come.
func (c *Client) Stream(ctx context.Context, address protocol.Address, afterID string, options ...RequestOption) iter.Seq2[Event, error] {
	r := newRequest(http.MethodGet, "/v1/stream/"+address.Path(), http.StatusOK).with(options)
	return follow(ctx, c, r, afterID, func(f frame) (event Event, known bool, err error) {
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
func (c *Client) Watch(ctx context.Context, address protocol.Address, options ...RequestOption) iter.Seq2[TaggedState, error] {
	r := newRequest(http.MethodGet, "/v1/state/"+address.Path(), http.StatusOK).with(options)
	r.query.Set("watch", "true")
	return follow(ctx, c, r, "", func(f frame) (TaggedState, bool, error) {
		if f.event != EventPublished {
			return TaggedState{}, false, nil
		}
		state, err := parse[TaggedState](f.data, nil)
		return state, true, err
	})
}

// follow yields the frames of a route's server-sent events, over any number of connections. read leaves out those that it does not know.
func follow[T any](ctx context.Context, c *Client, r *request, lastID string, read func(frame) (T, bool, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		s := &subscription{client: c, request: r, lastID: lastID}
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
			if ctx.Err() != nil || !s.mayPass(err) {
				yield(none, cmp.Or(ctx.Err(), err))
				return
			}
			s.report(err)
			// The readers of a worker that has stopped must not all come back at once.
			if !sleep(ctx, wait/2+rand.N(wait), time.Now().Add(retryWindow)) && ctx.Err() != nil { //nolint:gosec // It guards no secret.
				yield(none, ctx.Err())
				return
			}
		}
	}
}
