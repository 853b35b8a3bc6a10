package kafka

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/statefun-go/statefun/internal/connector/kafka/kafkatest"
	"github.com/statefun-go/statefun/protocol"
)

const startStored = "has stored where it starts"

func awaitGroup(t *testing.T, cluster *kafkatest.Cluster, topic string, want map[int32]int64) {
	t.Helper()
	eventually(t, fmt.Sprint("the group to have ", want), func() bool {
		committed, err := admin{cluster.Client}.groupOffsets(t.Context(), groupOf(topic), topic, slices.Collect(maps.Keys(want)))
		return err == nil && maps.EqualFunc(committed, want, func(got groupOffset, want int64) bool { return got.offset == want })
	})
}

func TestStartupPositions(t *testing.T) {
	t.Parallel()
	cluster, base := kafkatest.Start(t), time.Now().Add(-time.Hour).Truncate(time.Second)
	const resetToEarliest = "autoOffsetResetPosition: earliest"
	// Both partitions hold 0, 1 and 2 at the start, and the group has read two of the first.
	for name, test := range map[string]struct {
		lines                  []string
		first, second, problem string
	}{
		"none":             {nil, "2 3", "3", ""},
		"earliest":         {[]string{fromEarliest}, "0 1 2 3", "0 1 2 3", ""},
		"latest":           {[]string{"startupPosition: {type: latest}", resetToEarliest}, "3", "3", ""},
		"group":            {[]string{"startupPosition: {type: group-offsets}", resetToEarliest}, "2 3", "0 1 2 3", ""},
		"specific":         {[]string{"startupPosition: {type: specific-offsets, offsets: [TOPIC/1: 1]}"}, "2 3", "1 2 3", ""},
		"past the end":     {[]string{"startupPosition: {type: specific-offsets, offsets: [TOPIC/1: 9]}"}, "2 3", "3", "offset 9 is past"},
		"date":             {[]string{"startupPosition: {type: date, date: " + base.Add(time.Second).Format(time.RFC3339) + "}"}, "1 2 3", "1 2 3", ""},
		"date yet to come": {[]string{"startupPosition: {type: date, date: 2200-01-01T00:00:00Z}", resetToEarliest}, "3", "3", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := cluster.NewTopic(2)
			for i, record := range slices.Concat(records(topic, 0, "a", "0 1 2"), records(topic, 1, "b", "0 1 2")) {
				record.Timestamp = base.Add(time.Duration(i%3) * time.Second)
				cluster.Produce(record)
			}
			must(t, admin{cluster.NewClient(kgo.MaxVersions(versions()))}.commitOffsets(t.Context(), groupOf(topic), topic, map[int32]int64{0: 2}))
			a := start(t, strings.ReplaceAll(ingressOf(cluster, topic, test.lines...), "TOPIC", topic))
			a.awaitLog(startStored)
			cluster.Produce(slices.Concat(records(topic, 0, "a", "3"), records(topic, 1, "b", "3"))...)
			awaitGroup(t, cluster, topic, map[int32]int64{0: 4, 1: 4})
			a.wantSeen(map[string]string{"a": test.first, "b": test.second})
			mentions(t, a.Report().Problem, test.problem)
		})
	}
}

func TestWhatComesAfterTheFirstStartIsRead(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	text := ingressOf(cluster, topic, "startupPosition: {type: latest}")
	cluster.Produce(records(topic, 0, "a", "old")...)
	a := start(t, text)
	a.awaitLog(startStored)
	a.crash()

	cluster.Grow(topic, 2)
	cluster.Produce(slices.Concat(records(topic, 0, "a", "1"), records(topic, 1, "b", "1"))...)
	a = a.successor(text)
	a.wantSeen(map[string]string{"a": "1", "b": "1"})
	cluster.Grow(topic, 3)
	cluster.Produce(records(topic, 2, "c", "1 2")...)
	a.wantSeen(map[string]string{"a": "1", "b": "1", "c": "1 2"})
}

func TestRecordsArriveOnceThroughCrashes(t *testing.T) {
	t.Parallel()
	const count = 300
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(3)
	text, want := ingressOf(cluster, topic, fromEarliest)+"  - max.poll.records: 7\n", map[string]string{}
	for partition, key := range []string{"a", "b", "c"} {
		want[key] = numbers(1, count)
		cluster.Produce(records(topic, int32(partition), key, want[key])...)
	}
	a := start(t, text)
	for _, applied := range []int{1, count, 2 * count} {
		a.seen(applied)
		a = a.successor(text)
	}
	a.wantSeen(want)
}

func TestTheGroupGetsOnlyDurableOffsets(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	cluster.Produce(records(topic, 0, "a", "1 2")...)
	a := start(t, ingressOf(cluster, topic, fromEarliest))
	a.seen(2)
	a.cutOff()
	cluster.Produce(records(topic, 0, "a", "3 4 5")...)
	eventually(t, "the lag to show", func() bool { return a.Report().LagRecords == 3 })
	a.crash()
	awaitGroup(t, cluster, topic, map[int32]int64{0: 2})
	equal(t, a.Report().Records, 2)
}

func TestBadRecordsBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	cluster.Produce(
		&kgo.Record{Topic: topic, Value: []byte("keyless")},
		&kgo.Record{Topic: topic, Key: []byte("tombstone")},
		&kgo.Record{Topic: topic, Key: []byte(strings.Repeat("k", protocol.MaxNameBytes+1)), Value: []byte("long")},
		&kgo.Record{Topic: topic, Key: []byte{}, Value: []byte("1")},
		&kgo.Record{Topic: topic, Key: []byte("\xff\xfe-\xe2\x82"), Value: []byte("2")},
		&kgo.Record{Topic: topic, Key: []byte("empty"), Value: []byte{}},
		&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte("3"), Headers: []kgo.RecordHeader{{Key: "\xff"}}},
	)
	a := start(t, ingressOf(cluster, topic, fromEarliest, "forwardHeaders: true"))
	equal(t, byID(a.seen(2)), map[string]string{"": "1", "empty": ""})
	reasons := fmt.Sprint(a.deadLetters(5))
	for offset, cause := range []string{"the record has no key", "the record has no value", ""} {
		mentions(t, reasons, fmt.Sprintf("Kafka topic %s, partition 0, offset %d: %s", topic, offset, cause))
	}
	mentions(t, reasons, "limit of 4 KiB", "fffe2de282", "set the topic's keyEncoding", `the header name "\xff" is not UTF-8`)
}

func TestEveryTargetGetsTheRecordAndItsHeadersIfAsked(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	headers := []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h", Value: []byte{}}, {Key: "é"}}
	cluster.Produce(&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte("v"), Headers: headers})
	for forward, want := range map[bool][]string{false: nil, true: {"h 1 true", "h  true", "é  false"}} {
		text := ingressOf(cluster, topic, fromEarliest, fmt.Sprint("forwardHeaders: ", forward))
		var targets []string
		for _, m := range start(t, strings.Replace(text, "[test/sink]", "[test/sink, test/other]", 1)).seen(2) {
			var got []string
			for _, header := range m.GetHeaders() {
				got = append(got, fmt.Sprintf("%s %s %t", header.GetKey(), header.GetValue(), header.GetHasValue()))
			}
			equal(t, got, want)
			equal(t, m.GetTypename()+" "+string(m.GetValue()), "test/text v")
			targets = append(targets, m.to.Type.Name)
		}
		equal(t, slices.Sorted(slices.Values(targets)), []string{"other", sink.Name})
	}
}

func TestIsolationLevel(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic, writer := cluster.NewTopic(1), cluster.NewClient(kgo.TransactionalID(kafkatest.Name("writer")))
	for _, value := range []string{"kept", "aborted"} {
		must(t, writer.BeginTransaction())
		must(t, writer.ProduceSync(t.Context(), records(topic, 0, "a", value)...).FirstErr())
		must(t, writer.EndTransaction(t.Context(), value == "kept"))
	}
	committed := start(t, ingressOf(cluster, topic, fromEarliest))
	awaitGroup(t, cluster, topic, map[int32]int64{0: 4})
	committed.wantSeen(map[string]string{"a": "kept"})
	eventually(t, "the count", func() bool { return committed.Report().Records == 1 && committed.Report().LagRecords == 0 })
	start(t, ingressOf(cluster, topic, fromEarliest)+"  - isolation.level: read_uncommitted\n").wantSeen(map[string]string{"a": "kept aborted"})
}

func TestAFullTargetHoldsUpOnlyItsPartition(t *testing.T) {
	t.Parallel()
	const count = 60
	cluster := kafkatest.StartFake(t, kfake.NumBrokers(1))
	topic, limited := cluster.NewTopic(2), protocol.TypeName{Namespace: "test", Name: "limited"}
	a := start(t, strings.Replace(ingressOf(cluster, topic, fromEarliest), "test/sink", limited.String(), 1)+"  - max.poll.records: 5\n")
	must(t, a.Pause(t.Context(), protocol.Address{Type: limited, ID: "full"}))
	cluster.Produce(records(topic, 0, "full", numbers(1, 20))...)
	a.awaitLog("waits for room")
	for i := 21; i <= count; i += 20 {
		cluster.Produce(records(topic, 0, "full", numbers(i, i+19))...)
		cluster.Produce(records(topic, 1, "free", fmt.Sprint(i))...)
		a.seen(i / 20)
	}
	eventually(t, "the lag to show", func() bool { return a.Report().LagRecords >= count-15 })
	must(t, a.Resume(t.Context(), protocol.Address{Type: limited, ID: "full"}))
	a.wantSeen(map[string]string{"full": numbers(1, count), "free": "21 41"})
	equal(t, strings.Contains(a.output.String(), "has a problem"), false)
}

func TestRecordsLostToRetentionAreReported(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.StartFake(t)
	topic := cluster.NewTopic(1)
	text := ingressOf(cluster, topic, fromEarliest)
	cluster.Produce(records(topic, 0, "a", "0")...)
	a := start(t, text)
	a.seen(1)

	fault := cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.NotLeaderForPartition, Count: -1})
	eventually(t, "a fetch to fail", func() bool { return fault.Hits() > 0 })
	cluster.Produce(records(topic, 0, "a", "1 2 3")...)
	must(t, cluster.Fake.DeleteRecords(topic, 0, 3))
	fault.Remove()
	a.wantSeen(map[string]string{"a": "0 3"})
	a.awaitProblem("offsets 1 to 2 were deleted")

	a.crash()
	cluster.Produce(records(topic, 0, "a", "4 5")...)
	must(t, cluster.Fake.DeleteRecords(topic, 0, 5))
	a = a.successor(text)
	a.wantSeen(map[string]string{"a": "0 3 5"})
	a.awaitProblem("offsets 4 to 4 were deleted")
	a.awaitLog("offsets 4 to 4 were deleted")
}

func TestATopicThatComesLateOrIsRecreatedIsReadWhole(t *testing.T) {
	t.Parallel()
	cluster, topic := kafkatest.StartFake(t), "orders"
	text := ingressOf(cluster, topic, "startupPosition: {type: latest}")
	create := func(values string) {
		must(t, cluster.Fake.CreateTopic(topic, 1, nil))
		cluster.Client.PurgeTopicsFromClient(topic)
		cluster.Produce(records(topic, 0, "a", values)...)
	}
	a := start(t, text)
	a.awaitProblem("the topic orders does not exist")
	a.awaitLog(startStored)
	create("1 2")
	a.seen(2)

	must(t, cluster.Fake.DeleteTopic(topic))
	create("3 4 5")
	a.wantSeen(map[string]string{"a": numbers(1, 5)})
	a.awaitProblem("the topic was recreated, and whatever the old one held from offset 2")

	a.crash()
	must(t, cluster.Fake.DeleteTopic(topic))
	create("6 7 8 9")
	a = a.successor(text)
	a.wantSeen(map[string]string{"a": numbers(1, 9)})
	a.awaitLog("from offset 3 on is lost")
}

func TestAFaultAtOnePartitionLosesNothing(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.StartFake(t)
	topic := cluster.NewTopic(2)
	produce := func(values string) {
		cluster.Produce(slices.Concat(records(topic, 0, "a", values), records(topic, 1, "b", values))...)
	}
	produce("1")
	a := start(t, ingressOf(cluster, topic, fromEarliest))
	a.seen(2)
	fault := cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Partitions: []int32{0}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	a.awaitProblem(topic + "/0: TOPIC_AUTHORIZATION_FAILED")
	// The reader comes back to a new leader, and must ask whether that still has what it read.
	must(t, cluster.Fake.MoveTopicPartition(topic, 0, 1-cluster.Fake.LeaderFor(topic, 0)))
	produce("2 3")
	a.wantSeen(map[string]string{"a": "1", "b": "1 2 3"})
	fault.Remove()
	a.wantSeen(map[string]string{"a": "1 2 3", "b": "1 2 3"})
	a.awaitHealth()
}

func TestALogThatANewLeaderHasCutIsReported(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.StartFake(t)
	topic := cluster.NewTopic(1)
	text := ingressOf(cluster, topic, fromEarliest)
	cluster.Produce(records(topic, 0, "a", "0 1 2")...)
	a := start(t, text)
	a.seen(3)
	a.crash()
	must(t, cluster.Fake.MoveTopicPartition(topic, 0, 1-cluster.Fake.LeaderFor(topic, 0)))
	// The fake cannot lose records, but it can say that those from offset 2 on are another leader's.
	cluster.Fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		return &kmsg.OffsetForLeaderEpochResponse{Version: request.GetVersion(), Topics: []kmsg.OffsetForLeaderEpochResponseTopic{
			{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 2}}},
		}}, nil, true
	})
	a = a.successor(text)
	a.wantSeen(map[string]string{"a": "0 1 2 2"})
	a.awaitProblem("lost the records from offset 2 on")
}

// The client moves a start that is out of range without a word, and resolves a topic's name for itself.
func TestAReaderRefusesAFetchFromElsewhere(t *testing.T) {
	t.Parallel()
	r := &reader{position: position{TopicID: "a", Next: 5}}
	later := kgo.FetchPartition{LogStartOffset: 7, Records: []*kgo.Record{{Offset: 7}}}
	equal(t, r.take(t.Context(), fetch{later, "a"}), errPassedOver)
	equal(t, r.take(t.Context(), fetch{later, "b"}), errTopicChanged)
}

func TestPositionWithinBounds(t *testing.T) {
	t.Parallel()
	at := position{TopicID: "a", Next: 10, LeaderEpoch: 3}
	rebased := func(id string, next int64) position { return position{id, next, unknown, 1} }
	for _, test := range []struct {
		from position
		now  bounds
		want position
		why  string
	}{
		{at, bounds{"a", 10, 10, unknown}, at, ""},
		{at, bounds{"", 0, 20, 10}, at, ""},
		{position{"", 10, 3, 0}, bounds{"a", 0, 20, unknown}, at, ""},
		{position{Next: unknown}, bounds{"a", 4, 20, unknown}, position{"a", 4, unknown, 0}, ""},
		{at, bounds{"b", 0, 20, unknown}, rebased("b", 0), "recreated"},
		{at, bounds{"a", 11, 20, unknown}, rebased("a", 11), "deleted"},
		{at, bounds{"a", 0, 20, 7}, rebased("a", 7), "lost the records from offset 7"},
		{at, bounds{"a", 2, 9, unknown}, rebased("a", 2), "past the partition's end"},
	} {
		got, why := test.from.within(test.now)
		equal(t, got, test.want)
		equal(t, why == "", test.why == "")
		mentions(t, why, test.why)
	}
}

// outage is a broker's listener that can drop every connection. It keeps its port, so nothing else can take that.
type outage struct {
	net.Listener
	mu          sync.Mutex
	down        bool
	connections []net.Conn
}

func startWithOutage(t *testing.T) (*kafkatest.Cluster, *outage) {
	t.Helper()
	o := &outage{}
	return kafkatest.StartFake(t, kfake.NumBrokers(1), kfake.ListenFn(func(network, address string) (_ net.Listener, err error) {
		o.Listener, err = net.Listen(network, address)
		return o, err
	})), o
}

func (o *outage) Accept() (net.Conn, error) {
	connection, err := o.Listener.Accept()
	if err == nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.connections = append(o.connections, connection); o.down {
			_ = connection.Close()
		}
	}
	return connection, err
}

func (o *outage) set(down bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, connection := range o.connections {
		if down {
			_ = connection.Close()
		}
	}
	o.down = down
}

func TestAnIngressWaitsOutABrokerThatIsDown(t *testing.T) {
	t.Parallel()
	cluster, outage := startWithOutage(t)
	topic := cluster.NewTopic(1)
	outage.set(true)
	a := start(t, ingressOf(cluster, topic, fromEarliest))
	for i := 1; i <= 2; i++ {
		outage.set(true)
		a.awaitProblem(topic)
		outage.set(false)
		cluster.Produce(records(topic, 0, "a", fmt.Sprint(i))...)
		a.wantSeen(map[string]string{"a": numbers(1, i)})
		a.awaitHealth()
	}
}
