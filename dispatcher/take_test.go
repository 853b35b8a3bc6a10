package dispatcher_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
)

// publish fills the egress queue. The records are stored together, as one row.
func (a *app) publish(records ...string) {
	a.carts.deploy(func(x *exchange) error {
		for _, record := range records {
			x.emit(outEgress, record)
		}
		return nil
	})
	a.open()
	a.send(cart("1"), "publish")
	pass(time.Second)
}

func TestARecordThatIsNotWrittenStaysFirst(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.publish("a", "b")
		_, err := a.Take(t.Context(), outQueue, func(protocol.Value) error { return errors.New("broken pipe") })
		wantIs(t, err, dispatcher.ErrUnavailable)
		ctx, hangUp := context.WithCancel(t.Context())
		_, err = a.Take(ctx, outQueue, func(protocol.Value) error { hangUp(); return nil })
		wantIs(t, err, dispatcher.ErrUnavailable)
		wantList(t, "records", a.takeAll(), "a", "b")
	})
}

func TestARecordWhoseClientLeavesDuringItsRemovalIsPutBack(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.publish("a", "b", "c")
		// The record is the first of its row, in the middle, and the last of the queue.
		for _, record := range []string{"a", "b", "c"} {
			for _, crash := range []bool{false, true} {
				ctx, hangUp := context.WithCancel(t.Context())
				taking := inBackground(func() error {
					_, err := a.Take(ctx, outQueue, func(protocol.Value) error { a.logs[0].appends.hold(); return nil })
					return err
				})
				pass(time.Second)
				hangUp()
				a.logs[0].appends.release()
				wantIs(t, <-taking, dispatcher.ErrUnavailable)
				if crash {
					a.crash()
					a.open()
				}
			}
			got, _, err := a.take(t.Context())
			a.must(err)
			want(t, "the first record", string(got.Data), record)
		}
		wantList(t, "records", a.takeAll())
		status, err := a.Status(t.Context())
		a.must(err)
		want(t, "egress backlog", status.EgressBacklog, 0)
	})
}

func TestAStalledClientLosesItsTurnAndTheRecord(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.publish("a", "b")
		reading := make(chan struct{})
		stalled := inBackground(func() error {
			_, err := a.Take(t.Context(), outQueue, func(protocol.Value) error { <-reading; return nil })
			return err
		})
		pass(time.Second)
		var got protocol.Value
		next := inBackground(func() (err error) {
			got, _, err = a.take(t.Context())
			return err
		})
		pass(time.Second)
		want(t, "answers while the first client has its turn", len(next), 0)
		a.must(<-next)
		pass(time.Second)
		close(reading)
		wantIs(t, <-stalled, dispatcher.ErrUnavailable)
		wantList(t, "records", append([]string{string(got.Data)}, a.takeAll()...), "a", "b")
	})
}
