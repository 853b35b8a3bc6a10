package kinesis

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/connector/kinesis/kinesistest"
	"github.com/statefun-go/statefun/internal/flink"
)

// readImported starts an ingress that would otherwise pass over all that the stream has.
func (a *app) readImported(from *kinesistest.Stream, start string, positions ...flink.KinesisPosition) running {
	note := must(Import(a.ingressSpec(from, reading{start: start}), from.Name, positions))
	a.editNote(note.Queue, note.Name, func([]byte) []byte { return note.Value })
	return a.read(from, reading{start: start})
}

func at(shard int, sequence string, taken int) flink.KinesisPosition {
	return flink.KinesisPosition{Shard: kinesistest.ShardID(shard), Sequence: sequence, Taken: taken}
}

func TestAnImportGoesOnAfterFlinksLastRecord(t *testing.T) {
	t.Parallel()
	in := server.NewStream(t, 1)
	in.PutNumbers([]string{"a"}, 1, 2)
	in.Put(kinesistest.Record{PartitionKey: "a", Data: pack("a", "", [][]byte{[]byte("3"), []byte("4"), []byte("5")})})
	in.PutNumbers([]string{"a"}, 6, 6)
	stored := in.Shard(0)
	for next, last := range map[int]flink.KinesisPosition{
		1: at(0, flink.KinesisEarliest, 1), 2: at(0, stored[0].SequenceNumber, 1), 5: at(0, stored[2].SequenceNumber, 2), 6: at(0, stored[2].SequenceNumber, 3),
	} {
		a := newApp(t)
		// A reader that began before the stream was known would get ahead meanwhile, and its records would come again.
		var slowed atomic.Bool
		a.Intercept("ListShards", func(request message, pass func(message) message) message {
			if !slowed.Swap(true) {
				time.Sleep(200 * time.Millisecond)
			}
			return pass(request)
		})
		ingress := a.readImported(in, "latest", last)
		a.awaitRequests("ListShards", 2)
		a.awaitRequests("GetRecords", 2)
		a.awaitSeen("log", "a", kinesistest.Numbers(next, 6)...)
		ingress.stop()
	}
}

func TestAnImportFollowsAResharding(t *testing.T) {
	t.Parallel()
	in := server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 2)
	in.Split(0, kinesistest.MiddleHashKey)
	in.PutNumbers(keys, 3, 3)

	// Flink had finished the parent, and had found one of its children.
	a := newApp(t)
	a.readImported(in, "latest", at(0, flink.KinesisEnded, 1), at(1, flink.KinesisEarliest, 1))
	a.awaitNumbers(3, 3)

	// Flink was halfway through the parent, which its child must wait for.
	a = newApp(t)
	a.Intercept("GetShardIterator", func(request message, pass func(message) message) message {
		if request.ShardIteratorType == "AT_SEQUENCE_NUMBER" {
			time.Sleep(200 * time.Millisecond)
		}
		return pass(request)
	})
	a.readImported(in, "latest", at(0, in.Shard(0)[len(keys)-1].SequenceNumber, 1), at(1, flink.KinesisEarliest, 1))
	a.awaitNumbers(2, 3)
}

func TestAShardThatFlinkNeverReadNeedsADate(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	for _, sentinel := range []string{flink.KinesisLatest, flink.KinesisDate} {
		_, err := Import(a.ingressSpec(in, reading{start: "latest"}), in.Name, []flink.KinesisPosition{at(0, sentinel, 1)})
		mentions(t, fmt.Sprint(err), kinesistest.ShardID(0), "startupPosition to a date")
	}
	in.PutNumbers(keys, 1, 1)
	apart()
	date := time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
	apart()
	in.PutNumbers(keys, 2, 3)
	a.readImported(in, "date, date: '"+date+"'", at(0, flink.KinesisLatest, 1))
	a.awaitNumbers(2, 3)
}

func TestAnImportedPositionThatHasExpiredIsHeld(t *testing.T) {
	t.Parallel()
	in := server.NewStream(t, 1)
	in.PutNumbers([]string{"a"}, 1, 3)
	first := in.Shard(0)[0].SequenceNumber
	for _, expired := range []bool{false, true} {
		a := newApp(t)
		a.Intercept("DescribeStreamSummary", func(request message, pass func(message) message) message {
			answer := pass(request)
			answer.StreamDescriptionSummary.StreamCreationTimestamp -= (48 * time.Hour).Seconds()
			return answer
		})
		var asked atomic.Bool
		a.Intercept("GetRecords", func(request message, pass func(message) message) message {
			if !asked.Swap(true) {
				// Kinesis may give empty pages on the way to a record.
				return message{Records: []kinesistest.Record{}, NextShardIterator: request.ShardIterator, MillisBehindLatest: 1000}
			}
			answer := pass(request)
			if expired && len(answer.Records) > 0 && answer.Records[0].SequenceNumber == first {
				answer.Records = answer.Records[1:]
			}
			return answer
		})
		ingress := a.readImported(in, "latest", at(0, first, 1))
		if expired {
			a.release("The last record that Flink read from the shard has expired", "earliest latest", "earliest")
		}
		a.awaitSeen("log", "a", "2", "3")
		equal(t, "whether it had to start again", a.Requests("GetShardIterator") > 1, expired)
		ingress.stop()
	}
}
