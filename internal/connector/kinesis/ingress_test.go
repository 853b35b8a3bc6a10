package kinesis

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/connector/connectortest"
	"github.com/statefun-go/statefun/internal/connector/kinesis/kinesistest"
	"github.com/statefun-go/statefun/internal/connector/runner"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/protocol"
)

// reading is how an ingress differs from one that reads briskly, from the earliest record, for test/log.
type reading struct{ start, targets, properties string }

func (a *app) ingressSpec(from *kinesistest.Stream, r reading) module.KinesisIngress {
	return load(a.t, "ingress", fmt.Sprintf("id: test/in, %s, startupPosition: {type: %s}, streams: [{stream: %s, valueType: test/Raw, targets: [%s]}], "+
		"clientConfigProperties: [flink.shard.getrecords.intervalmillis: 50, flink.shard.discovery.intervalmillis: 200, %s]",
		kinesistest.Connection(a.URL), cmp.Or(r.start, "earliest"), from.Name, cmp.Or(r.targets, "test/log"), r.properties)).KinesisIngresses[0]
}

func (a *app) read(from *kinesistest.Stream, r reading) running {
	return a.run(must(NewIngress(a.ingressSpec(from, r))))
}

func (a *app) seen(name, id string) []string {
	return kinesistest.Seen(must(a.State(a.t.Context(), protocol.Address{Type: function(name), ID: id}))["seen"].Data)
}

func (a *app) awaitSeen(name, id string, want ...string) {
	a.t.Helper()
	kinesistest.Eventually(a.t, "the messages of "+id, func() bool { return len(a.seen(name, id)) >= len(want) })
	equal(a.t, "the messages of "+id, a.seen(name, id), want)
}

func (a *app) awaitNumbers(first, last int) {
	a.t.Helper()
	for _, key := range keys {
		a.awaitSeen("log", key, kinesistest.Numbers(first, last)...)
	}
}

// notesOf finds the queues of an ingress.
func (a *app) notesOf(from *kinesistest.Stream) *stream {
	spec := a.ingressSpec(from, reading{})
	return &stream{ingress: &ingress{Identity: connector.Identity{ID: spec.ID}}, source: spec.Streams[0]}
}

// storedPlan is zero until there is one.
func (a *app) storedPlan(from *kinesistest.Stream) plan {
	return must(connector.DecodeNote[plan](a.Note(a.t.Context(), runner.Address(a.notesOf(from).queue()), planNote)))
}

// editPosition needs the ingress to be stopped.
func (a *app) editPosition(from *kinesistest.Stream, edit func([]byte) []byte) {
	a.editNote(a.notesOf(from).shardQueue(a.storedPlan(from).Incarnation, kinesistest.ShardID(0)), positionNote, edit)
}

func (a *app) editNote(queue connector.QueueID, name string, edit func([]byte) []byte) {
	ctx, done := context.WithCancel(a.t.Context())
	a.ServeQueue(ctx, runner.Address(queue), func(ctx context.Context, owned *dispatcher.OwnedQueue) {
		defer done()
		notes := map[string][]byte{name: edit(must(owned.Note(ctx, name)))}
		equal(a.t, "the edit's error", owned.Commit(ctx, dispatcher.Update{Notes: notes}), nil)
	})
}

// apart keeps what comes before and after it in different milliseconds.
func apart() { time.Sleep(5 * time.Millisecond) }

func TestEachRecordReachesEachTargetOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 3)
	for round := range 3 {
		in.PutNumbers(keys, round*10+1, round*10+10)
		ingress := a.read(in, reading{targets: "test/log, test/other"})
		ingress.awaitRecords(10 * len(keys))
		ingress.stop()
	}
	in.Put(kinesistest.Record{PartitionKey: "ü/../\x00", Data: []byte{}})
	a.read(in, reading{targets: "test/log, test/other"})
	a.awaitSeen("other", "ü/../\x00", "")
	a.awaitSeen("other", "a", kinesistest.Numbers(1, 30)...)
	a.awaitNumbers(1, 30)
	a.awaitLetters(0)
}

func TestLatestIsPinnedAtTheFirstStartEvenIfKinesisIsDown(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 2)
	in.PutNumbers(keys, 1, 3)
	apart()
	a.Intercept("", kinesistest.Refuse("AccessDeniedException"))
	first := a.read(in, reading{start: "latest"})
	first.awaitProblem("AccessDeniedException", in.Name, "DescribeStreamSummary", "IAM policy")
	first.stop()

	in.PutNumbers(keys, 4, 6)
	apart()
	a.Intercept("", nil)
	a.read(in, reading{start: "latest"}).awaitRecords(3 * len(keys))
	a.awaitNumbers(4, 6)
}

func TestLatestPassesAnEmptyShardToReadItsChildrenWhole(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 1)
	apart()
	first := a.read(in, reading{start: "latest"})
	a.awaitRequests("GetRecords", 1)
	first.stop()
	in.Split(0, kinesistest.MiddleHashKey)
	in.PutNumbers(keys, 2, 4)
	a.read(in, reading{start: "latest"})
	a.awaitNumbers(2, 4)
}

func TestADateIsSoughtWhereTheShardIsLong(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 10)
	apart()
	date := time.Now().Format("2006-01-02 15:04:05.000 -0700")
	apart()
	in.PutNumbers(keys, 11, 12)

	var seeks atomic.Int32
	a.Intercept("GetShardIterator", func(request message, pass func(message) message) message {
		if request.ShardIteratorType == "AT_TIMESTAMP" {
			seeks.Add(1)
		}
		return pass(request)
	})
	a.Intercept("GetRecords", func(request message, pass func(message) message) message {
		answer := pass(request)
		answer.MillisBehindLatest = 7000
		return answer
	})
	ingress := a.read(in, reading{start: "date, date: " + date})
	a.awaitNumbers(11, 12)
	equal(t, "the seeks", seeks.Load(), 1)
	equal(t, "the lag", ingress.Report().LagSeconds, 7)
}

func TestClockOffset(t *testing.T) {
	date := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for ahead, want := range map[time.Duration]time.Duration{
		0: 0, 900 * time.Millisecond: 0, -5 * time.Millisecond: 0,
		time.Minute: -time.Minute - 10*time.Millisecond, -time.Minute: time.Minute - 10*time.Millisecond,
	} {
		equal(t, fmt.Sprint("ahead by ", ahead), clockOffset(date.Add(ahead), date.Add(ahead+10*time.Millisecond), date), want)
	}
}

func TestParentsAreReadBeforeChildren(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 8)
	in.Split(0, kinesistest.MiddleHashKey)
	// One parent of the merged shard takes far longer than the other.
	in.PutNumbers(keys, 9, 10)
	in.PutNumbers([]string{"b"}, 11, 50)
	in.Merge(1, 2)
	in.PutNumbers(keys, 51, 52)
	equal(t, "the slow parent's last key", in.Shard(2)[len(in.Shard(2))-1].PartitionKey, "b")

	// Shards come one to a page, and as with Kinesis a token may not come with a name.
	a.Intercept("ListShards", func(request message, pass func(message) message) message {
		if request.NextToken != "" && request.StreamName != "" {
			return pass(request)
		}
		first, _ := strconv.Atoi(request.NextToken)
		page := pass(message{StreamName: in.Name})
		if first+1 < len(page.Shards) {
			page.NextToken = strconv.Itoa(first + 1)
		}
		page.Shards = page.Shards[first : first+1]
		return page
	})
	a.read(in, reading{properties: "flink.shard.getrecords.maxrecordcount: 5"})
	a.awaitSeen("log", "b", kinesistest.Numbers(1, 52)...)
	a.awaitSeen("log", "a", append(kinesistest.Numbers(1, 10), "51", "52")...)
}

func TestChildrenAreFoundWhenTheirParentEnds(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 2)
	a.read(in, reading{properties: "flink.shard.discovery.intervalmillis: 3600000"})
	a.awaitNumbers(1, 2)
	in.Split(0, kinesistest.MiddleHashKey)
	in.PutNumbers(keys, 3, 4)
	a.awaitNumbers(1, 4)
	a.awaitNoBacklog()
}

func TestThrottlingAndExpiredIteratorsLoseNothing(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 4)
	var expired string
	reads := 0
	a.Intercept("GetRecords", func(request message, pass func(message) message) message {
		if reads++; reads == 2 {
			expired = request.ShardIterator
		}
		switch {
		case request.ShardIterator == expired:
			return kinesistest.Refusal(codeExpiredIterator, "Too old.")
		case reads == 4:
			return kinesistest.Refusal(throttled, "Rate exceeded.")
		case reads == 6:
			return kinesistest.Refusal("InternalFailureException", "Try again.")
		}
		return pass(request)
	})
	ingress := a.read(in, reading{properties: "flink.shard.getrecords.maxrecordcount: 5"})
	a.awaitNumbers(1, 4)
	equal(t, "the iterators", a.Requests("GetShardIterator"), 2)

	a.Intercept("GetRecords", kinesistest.Refuse(throttled))
	ingress.awaitProblem(throttled, kinesistest.ShardID(0), "add shards")
}

func TestAnEmptyAnswerDoesNotEndAShard(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 2)
	a.Intercept("GetRecords", func(message, func(message) message) message { return message{} })
	a.read(in, reading{}).awaitProblem("check that the endpoint is Kinesis")
	a.Intercept("GetRecords", nil)
	a.awaitNumbers(1, 2)
}

func TestAStreamThatIsMissingIsAwaited(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NameStream(t)
	ingress := a.read(in, reading{start: "latest"})
	ingress.awaitProblem(codeNotFound, in.Name, "create the stream")
	in.Create(1)
	in.PutNumbers(keys, 1, 2)
	ingress.awaitRecords(2 * len(keys))
	a.awaitLetters(0)
}

func TestARecreatedStreamIsHeld(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 2)
	// The second shard gets no record, so nothing but the stream's identity keeps its reader from the new stream.
	in.PutNumbers([]string{"a"}, 1, 2)
	ingress := a.read(in, reading{})
	a.awaitSeen("log", "a", "1", "2")

	a.Intercept("", kinesistest.Refuse(codeNotFound))
	a.Intercept("ListShards", kinesistest.Refuse(throttled))
	a.awaitRequests("DescribeStreamSummary", 1)
	a.awaitRequests("GetShardIterator", 4)
	in.Recreate(2)
	in.PutNumbers([]string{"a", "b"}, 3, 4)
	a.Intercept("", nil)
	a.awaitRequests("GetShardIterator", 3)
	a.Intercept("ListShards", nil)

	hold := connectortest.AwaitHold(t, a.Dispatcher, "earliest latest")
	ingress.awaitProblem(hold.ID, in.Name)
	equal(t, "the records while it is held", ingress.Report().Records, 2)
	a.release("and is now", "earliest latest", "earliest")
	a.awaitSeen("log", "a", "1", "2", "3", "4")
	in.PutNumbers([]string{"b"}, 5, 5)
	a.awaitSeen("log", "b", "3", "4", "5")
	ingress.awaitRecords(7)

	old := a.storedPlan(in).Incarnation
	in.Recreate(1)
	connectortest.AwaitHold(t, a.Dispatcher, "earliest latest")
	// The record and the choice both come while the stream is being looked at again.
	listing, chosen := make(chan struct{}), make(chan struct{})
	a.Intercept("ListShards", func(request kinesistest.Message, pass func(kinesistest.Message) kinesistest.Message) kinesistest.Message {
		select {
		case listing <- struct{}{}:
			<-chosen
		case <-chosen:
		}
		return pass(request)
	})
	<-listing
	in.PutNumbers([]string{"b"}, 6, 6)
	apart()
	a.release("and is now", "earliest latest", "latest")
	close(chosen)
	kinesistest.Eventually(t, "the new plan", func() bool { return a.storedPlan(in).Incarnation != old })
	apart()
	in.PutNumbers([]string{"b"}, 7, 7)
	a.awaitSeen("log", "b", "3", "4", "5", "7")
}

func TestFallingBehindTheRetentionIsHeld(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	var want []string
	for round, test := range []struct {
		behind time.Duration
		choice string
	}{{0, ""}, {23 * time.Hour, ""}, {25 * time.Hour, "earliest"}, {0, ""}, {25 * time.Hour, "latest"}} {
		if round > 0 {
			a.editPosition(in, func(note []byte) []byte {
				at := must(connector.DecodeNote[position](note, nil))
				at.Through = at.Through.Add(-test.behind)
				return connector.EncodeNote(at)
			})
		}
		in.PutNumbers([]string{"a"}, round, round)
		apart()
		ingress := a.read(in, reading{})
		if test.choice != "" {
			a.release("retention of 24 hours", "earliest latest", test.choice)
		}
		if want = append(want, fmt.Sprint(round)); test.choice == "latest" {
			kinesistest.Eventually(t, "the choice to be stored", func() bool {
				return !must(a.notesOf(in).positionOf(t.Context(), ingress.App(a.Dispatcher), a.storedPlan(in).Incarnation, kinesistest.ShardID(0))).From.IsZero()
			})
			apart()
			in.PutNumbers([]string{"a"}, 9, 9)
			want[round] = "9"
		}
		a.awaitSeen("log", "a", want...)
		ingress.stop()
	}
}

// During a resharding the producer library may fill an aggregate for a shard that it no longer reaches. It sends
// those records again.
func TestAnAggregateInTheWrongShardIsNotApplied(t *testing.T) {
	t.Parallel()
	for strategy, want := range map[string][]string{"": {"1", "2"}, "AUTO": {"1", "1", "2"}} {
		a, in := newApp(t), server.NewStream(t, 2)
		a.Intercept("DescribeStreamSummary", func(request message, pass func(message) message) message {
			answer := pass(request)
			answer.StreamDescriptionSummary.RecordDistributionStrategy = strategy
			return answer
		})
		// The key "b" belongs to the second shard, unless it has the hash key 0.
		in.Put(kinesistest.Record{PartitionKey: "a", Data: pack("b", "", [][]byte{[]byte("1")})},
			kinesistest.Record{PartitionKey: "b", Data: pack("b", "", [][]byte{[]byte("1")})})
		ingress := a.read(in, reading{})
		ingress.awaitRecords(2)
		in.Put(kinesistest.Record{PartitionKey: "a", Data: pack("b", "0", [][]byte{[]byte("2")})})
		ingress.awaitRecords(3)
		a.awaitNoBacklog()
		equal(t, "the messages", slices.Sorted(slices.Values(a.seen("log", "b"))), want)
		if strategy == "" {
			mentions(t, a.awaitLetters(1), kinesistest.ShardID(0), "a key of another shard")
		}
	}
}

func TestAParentThatExpiresUnreadIsHeld(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 2)
	in.Split(0, kinesistest.MiddleHashKey)
	in.PutNumbers(keys, 3, 4)
	a.Intercept("GetShardIterator", func(request message, pass func(message) message) message {
		if request.ShardID == kinesistest.ShardID(0) {
			return kinesistest.Refusal(codeNotFound, "No such shard.")
		}
		return pass(request)
	})
	ingress := a.read(in, reading{})
	ingress.awaitProblem("No such shard")
	a.awaitRequests("GetShardIterator", 1)
	equal(t, "the records while the parent is listed", ingress.Report().Records, 0)

	a.Intercept("ListShards", func(request message, pass func(message) message) message {
		return message{Shards: pass(request).Shards[1:]}
	})
	a.release("expired before it was read", "earliest", "earliest")
	a.awaitNumbers(3, 4)
	kinesistest.Eventually(t, "the parent to leave the plan", func() bool { return len(a.storedPlan(in).Shards) == 2 })
}

func TestAnAggregateIsResumedWhereAFullTargetStoppedIt(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	a.endpoint.MaxBacklog = 100
	const maxCommitArrivals = 4096
	var values [][]byte
	for _, number := range kinesistest.Numbers(1, maxCommitArrivals+50) {
		values = append(values, []byte(number))
	}
	in.Put(kinesistest.Record{PartitionKey: "outer", Data: pack("a", "", values)}, kinesistest.Record{PartitionKey: "a", Data: []byte("last")})
	equal(t, "the pause's error", a.PauseFunction(t.Context(), function("log")), nil)
	first := a.read(in, reading{})
	first.awaitRecords(maxCommitArrivals)
	first.stop()
	equal(t, "the backlog", must(a.Status(t.Context())).Backlog, maxCommitArrivals)

	equal(t, "the resumption's error", a.ResumeFunction(t.Context(), function("log")), nil)
	a.read(in, reading{})
	a.awaitSeen("log", "a", append(kinesistest.Numbers(1, len(values)), "last")...)
}

func TestBadRecordsBecomeDeadLettersAndTheRestFlowOn(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.Put(
		kinesistest.Record{PartitionKey: "a", Data: sealed("\x1a\x7f")},
		kinesistest.Record{PartitionKey: "a", Data: pack("\xff", "", [][]byte{{1}})},
		kinesistest.Record{PartitionKey: "none", Data: []byte("x")},
		kinesistest.Record{PartitionKey: "a", Data: []byte("good")},
	)
	a.Intercept("GetRecords", func(request message, pass func(message) message) message {
		page := pass(request)
		if i := slices.IndexFunc(page.Records, func(r kinesistest.Record) bool { return r.PartitionKey == "none" }); i >= 0 {
			page.Records[i].PartitionKey = ""
		}
		return page
	})
	a.read(in, reading{})
	a.awaitSeen("log", "a", "good")
	where := func(i int) string {
		return fmt.Sprintf("stream %s shard %s sequence %s", in.Name, kinesistest.ShardID(0), in.Shard(0)[i].SequenceNumber)
	}
	mentions(t, a.awaitLetters(3),
		where(0)+": the aggregated record does not parse", where(1)+" record 0: ", "UTF-8", where(2)+": the record has no partition key")
}

func TestLargeRecordsAreReadAFewAtATime(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.Put(kinesistest.Record{PartitionKey: "a", Data: []byte(strings.Repeat("x", pageBytes/10))})
	var limit atomic.Int64
	a.Intercept("GetRecords", func(request message, pass func(message) message) message {
		limit.Store(int64(request.Limit))
		return pass(request)
	})
	a.read(in, reading{}).awaitRecords(1)
	a.awaitRequests("GetRecords", 2)
	equal(t, "the limit", limit.Load(), 9)
}

func TestAPositionOfANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	a, in := newApp(t), server.NewStream(t, 1)
	in.PutNumbers(keys, 1, 1)
	first := a.read(in, reading{})
	first.awaitRecords(len(keys))
	first.stop()
	a.editPosition(in, func(note []byte) []byte { return append([]byte{2}, note[1:]...) })
	a.read(in, reading{}).awaitProblem("format 2", "newer version")
}
