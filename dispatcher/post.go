package dispatcher

import (
	"context"
	"errors"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/state"
)

// ErrPostLost says that a post's partition has left this worker, or has stopped at a savepoint. What was being
// committed may or may not be stored.
var ErrPostLost = errors.New("the partition is no longer on this worker")

// Post is a connector's place of work: a queue's records, its notes and its way in. It is good for one ownership
// of the queue's partition, so it has the partition's order, durability and fencing, and savepoints carry all
// of it. One goroutine uses it at a time.
//
// All that it returns is durable. While an application is stopping at a savepoint, Peek and Commit wait.
type Post struct {
	dispatcher *Dispatcher
	owned      *Ownership
	key        rows.AddressKey
	// unchecked counts the messages sent since their targets last showed room.
	unchecked int64
}

// Lead runs work whenever this worker owns a queue's partition and no hold stops it, and returns when ctx ends or
// the dispatcher stops. The context of work ends when it should return. If that is for a hand-over, the post still works
// until it has, so it can finish and commit what it has in hand. Work that returns by itself is over until
// the partition's next ownership. A queue must have one Lead at a time on each worker.
func (d *Dispatcher) Lead(ctx context.Context, queue protocol.Address, work func(ctx context.Context, post *Post)) {
	var led *Ownership
	for ctx.Err() == nil {
		var owned *Ownership
		var attached <-chan struct{}
		d.step(func(*engine.Engine) {
			attached = d.attached
			if h := d.ownerships[d.partitionOf(queue)].Load(); h != nil && h != led && h.serving.Err() == nil {
				owned = h
				owned.posts++
			}
		})
		if owned != nil {
			led = owned
			d.man(ctx, &Post{dispatcher: d, owned: owned, key: rows.KeyOf(queue), unchecked: checkEvery}, work)
			continue
		}
		select {
		case <-attached:
		case <-ctx.Done():
		case <-d.storage.Done():
			return
		}
	}
}

func (d *Dispatcher) man(ctx context.Context, post *Post, work func(context.Context, *Post)) {
	owned := post.owned
	defer d.step(func(*engine.Engine) { owned.posts-- })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(owned.serving, cancel)()
	if d.waitUntil(ctx, func(*engine.Engine) bool { return owned.tenure.Open() && owned.tenure.Live() }) == nil {
		work(ctx, post)
	}
}

// Lost is closed when the post stops working, after which another worker may have it.
func (p *Post) Lost() <-chan struct{} { return p.owned.Done() }

// Draining reports whether a savepoint waits for the queue to empty, so that a sink should not wait for more records.
func (p *Post) Draining() (draining bool) {
	p.dispatcher.step(func(*engine.Engine) { draining = p.owned.tenure.Open() && p.owned.tenure.Draining() })
	return draining
}

// ask runs an operation on the post's partition, and waits for its one answer.
func ask[Answer any](ctx context.Context, p *Post, operation func(*engine.Tenure, func(Answer))) (answer Answer, err error) {
	answers, begun := make(chan Answer, 1), false
	p.dispatcher.step(func(*engine.Engine) {
		if begun = p.owned.tenure.Open(); begun {
			operation(p.owned.tenure, func(answer Answer) { answers <- answer })
		}
	})
	if !begun {
		return answer, ErrPostLost
	}
	select {
	case answer = <-answers:
		return answer, nil
	case <-ctx.Done():
		return answer, context.Cause(ctx)
	case <-p.owned.Done():
		return answer, ErrPostLost
	case <-p.dispatcher.stopped.done:
		return answer, ErrPostLost
	}
}

// Record is an item of a queue.
type Record struct {
	// Sender is zero if a connector put it there.
	Sender protocol.Address
	Value  protocol.Value
	// Occurrence is the same whenever this record is read, here or after a restore.
	Occurrence []byte
	// Traceparent is empty unless what sent it was traced.
	Traceparent string
}

// Peek waits until the queue has records, and returns the leading ones without removing them: at most
// maxCount, and none past the one that reaches maxBytes. Their bytes must not be changed.
func (p *Post) Peek(ctx context.Context, maxCount, maxBytes int) (records []Record, err error) {
	defer p.dispatcher.recoverDamageUnlocked(&err)
	var messages []rows.Message
	for len(messages) == 0 && err == nil {
		messages, err = ask(ctx, p, func(t *engine.Tenure, deliver func([]rows.Message)) {
			t.Peek(p.key, int64(maxCount), int64(maxBytes), deliver)
		})
	}
	records = make([]Record, len(messages))
	for i, message := range messages {
		wire := rows.Decode(message, &pb.ToFunction_Invocation{})
		records[i] = Record{
			Sender: rows.PlainAddress(wire.GetCaller()), Value: rows.PlainValue(wire.GetArgument()),
			Occurrence: wire.GetOccurrence(), Traceparent: wire.GetTraceparent(),
		}
	}
	return records, err
}

// Note returns one of the queue's notes, or nil.
func (p *Post) Note(ctx context.Context, name string) ([]byte, error) {
	row, err := ask(ctx, p, func(t *engine.Tenure, deliver func(state.Row)) { t.Get(rows.NoteKey(p.key, name), deliver) })
	return noteIn(row.Value, row.Found), err
}

func noteIn(value []byte, found bool) []byte {
	if !found {
		return nil
	}
	return append([]byte{}, value...)
}

// NoteNames returns the names of the queue's notes that start with a text, in order.
func (p *Post) NoteNames(ctx context.Context, prefix string) (names []string, err error) {
	for span := rows.Prefixed(rows.NoteKey(p.key, prefix), maxPageItems); span.From != "" && err == nil; {
		var page state.Page
		page, err = ask(ctx, p, func(t *engine.Tenure, deliver func(state.Page)) { t.Scan(span, deliver) })
		for _, key := range page.Keys {
			names = append(names, key[len(rows.NoteKey(p.key, "")):])
		}
		span.From = page.Next
	}
	return names, err
}

// Settle waits until every message that the post has sent is in its mailbox. What another post sends after
// that cannot overtake them.
func (p *Post) Settle(ctx context.Context) error {
	_, err := ask(ctx, p, func(t *engine.Tenure, deliver func(struct{})) { t.Settle(func() { deliver(struct{}{}) }) })
	return err
}
