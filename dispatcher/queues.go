package dispatcher

import (
	"context"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Enqueue adds a record to a queue, from any worker, and returns once it is durable. After an error it may be
// there all the same.
func (d *Dispatcher) Enqueue(ctx context.Context, queue protocol.Address, record protocol.Value) error {
	err := d.submit(ctx, []Submission{{Target: queue, Value: record}}, []int{0}, partition.AcceptChecked)
	if isUncertain(err) {
		return unavailable(err)
	}
	return err
}

// Note returns a queue's note from any worker, or nil.
func (d *Dispatcher) Note(ctx context.Context, queue protocol.Address, name string) ([]byte, error) {
	operation := &peerpb.Request_Get{Get: []byte(rows.NoteKey(rows.KeyOf(queue), name))}
	response, err := d.query(ctx, &peerpb.Request{Partition: d.partitionOf(queue), Operation: operation})
	return noteIn(response.GetData(), response.GetFound()), err
}

// Settle returns once all that any partition had sent when it was called is in its mailbox or queue, so that
// nothing which is enqueued afterwards can overtake it.
func (d *Dispatcher) Settle(ctx context.Context) error {
	_, err := askAll(d.everyPartition(), func(number int) (*peerpb.Response, error) {
		return d.query(ctx, &peerpb.Request{Partition: uint32(number), Operation: &peerpb.Request_Settle{Settle: true}})
	})
	return err
}
