package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/flink"
	"github.com/statefun-go/statefun/internal/module"
)

// Import returns the note with which an ingress goes on in a topic where Flink stopped. Like Flink, it reads a partition
// that has no position from its beginning.
func Import(spec module.KafkaIngress, name string, positions []flink.KafkaPosition) (connector.Note, error) {
	var p plan
	for _, at := range positions {
		if at.Next == flink.KafkaUndecided {
			return connector.Note{}, fmt.Errorf("the job had not yet found where it starts in partition %d: let it run for a moment, and take another savepoint", at.Partition)
		}
		for ; p.Partitions <= at.Partition; p.Partitions++ {
			p.Starts = append(p.Starts, unknown)
		}
		if at.Next != flink.KafkaEarliest {
			p.Starts[at.Partition] = at.Next
		}
	}
	split := (&topic{ingress: &ingress{Identity: connector.Identity{ID: spec.ID}}, name: name}).split()
	return connector.Note{Queue: split.Queue, Name: split.Note, Value: connector.EncodeNote(p)}, nil
}

// Commit ends transactions that Flink left open, and returns how many had records. It can be repeated.
func Commit(ctx context.Context, spec module.KafkaEgress, transactions []flink.Transaction) (committed int, _ error) {
	options, err := clientOptions(spec.Client)
	if err != nil {
		return 0, err
	}
	// A later version of EndTxn starts a new epoch, after which Flink could not start from the same savepoint.
	known := versions()
	known.SetMaxKeyVersion(int16(kmsg.EndTxn), 3)
	client, err := kgo.NewClient(append(options, kgo.MaxVersions(known))...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	for _, t := range transactions {
		request := kmsg.NewPtrEndTxnRequest()
		request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = t.ID, t.ProducerID, t.Epoch, true
		err := whileBusy(ctx, func() error {
			response, err := request.RequestWith(ctx, client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		})
		switch {
		case err == nil:
			committed++
		case errors.Is(err, kerr.InvalidTxnState):
			// It never had a record. A timeout would have raised its epoch, which is the next case.
		case isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch):
			return committed, fmt.Errorf("the transaction %.300q is over. Either the job has gone on since the savepoint, or transactionTimeout has "+
				"run out and Kafka has dropped that output. Start the job from its last checkpoint if it is not running, and take another savepoint", t.ID)
		case errors.Is(err, kerr.InvalidProducerIDMapping):
			return committed, fmt.Errorf("the brokers do not know the transaction %.300q: check that the egress's address is the job's, and that the savepoint is recent", t.ID)
		default:
			return committed, fmt.Errorf("commit the transaction %.300q: %w: check the egress's address and login, and import again before transactionTimeout runs out", t.ID, err)
		}
	}
	return committed, nil
}
