package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/connector/kafka/kafkatest"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const kafkaPipeline = `kind: io.statefun.kafka.v1/ingress
spec:
  id: e2e/in
  address: %[1]s
  consumerGroupId: %[2]s
  startupPosition: {type: earliest}
  forwardHeaders: true
  topics: [{topic: %[2]s, valueType: e2e/Number, targets: [e2e/tally]}]
---
kind: io.statefun.kafka.v1/egress
spec:
  id: e2e/out
  address: %[1]s
  deliverySemantic: {type: exactly-once, transactionTimeout: 15min}
`

const kafkaKeys, kafkaPartitions = 24, 6

// serveTally serves a function that writes each record to a topic, along with how many its key has had.
func serveTally(t *testing.T, topic string) (url string) {
	t.Helper()
	count, registry := statefun.ValueSpec{Name: "count", ValueType: statefun.Int32Type}, statefun.StatefulFunctionsBuilder()
	tally := func(ctx statefun.Context, message statefun.Message) error {
		var seen int32
		ctx.Storage().Get(count, &seen)
		ctx.Storage().Set(count, seen+1)
		ctx.SendEgress(statefun.KafkaEgressBuilder{
			Target: statefun.TypeNameFrom("e2e/out"), Topic: topic, Key: ctx.Self().Id, Value: fmt.Sprintf("%s is number %d", message.RawValue(), seen+1),
		}.WithHeaders(message.KafkaHeaders()...))
		return nil
	}
	if err := registry.WithSpec(statefun.StatefulFunctionSpec{
		FunctionType: statefun.TypeNameFrom("e2e/tally"), States: []statefun.ValueSpec{count}, Function: statefun.StatefulFunctionPointer(tally),
	}); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(registry.AsHandler())
	t.Cleanup(server.Close)
	return server.URL
}

// kafkaLoad writes 1, 2, 3 and so on for every key, and reads the results as a read_committed consumer.
type kafkaLoad struct {
	t        *testing.T
	module   string
	consumer *kafkatest.Consumer
	// stop returns the last number, once it has been written.
	stop func() int
}

func startKafkaLoad(t *testing.T) *kafkaLoad {
	t.Helper()
	cluster := kafkatest.Start(t)
	in, out := cluster.NewTopic(kafkaPartitions), cluster.NewTopic(3)
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	last := 0
	writing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			last++
			var round []*kgo.Record
			for key := range int32(kafkaKeys) {
				number := []byte(strconv.Itoa(last))
				round = append(round, &kgo.Record{
					Topic: in, Partition: key % kafkaPartitions, Key: fmt.Append(nil, key), Value: number, Headers: []kgo.RecordHeader{{Key: "number", Value: number}},
				})
			}
			if err := cluster.Client.ProduceSync(context.Background(), round...).FirstErr(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	l := &kafkaLoad{t: t, consumer: cluster.Consume(out), stop: func() int {
		cancel()
		writing.Wait()
		return last
	}}
	t.Cleanup(func() { l.stop() })
	l.module = harness.Module(t, harness.Endpoint(serveTally(t, out)), fmt.Sprintf(kafkaPipeline, cluster.Address, in))
	return l
}

// await checks the results so far, and waits until every key has had a number. It returns the highest.
func (l *kafkaLoad) await(number int) (highest int) {
	l.t.Helper()
	counts, checked, reached := map[string]int{}, 0, 0
	l.consumer.AwaitThat(func(results []*kgo.Record) bool {
		for _, result := range results[checked:] {
			key := string(result.Key)
			counts[key]++
			equal(l.t, "the next result for the key "+key, string(result.Value), fmt.Sprintf("%[1]d is number %[1]d", counts[key]))
			equal(l.t, "its headers", result.Headers, []kgo.RecordHeader{{Key: "number", Value: fmt.Append(nil, counts[key])}})
			if highest = max(highest, counts[key]); counts[key] == number {
				reached++
			}
		}
		checked = len(results)
		return reached == kafkaKeys
	})
	return highest
}

func (l *kafkaLoad) awaitProgress() {
	l.t.Helper()
	l.await(l.await(1) + 3)
}

// restore stops an application at a savepoint, and starts it again with another number of partitions.
func (l *kafkaLoad) restore(old []*member, partitions string, store ...string) *member {
	l.t.Helper()
	file := takeSavepoint(l.t, old[0], "--stop")
	for _, m := range old {
		equal(l.t, "the exit code", m.Wait(), 0)
	}
	restored := newMember(l.t, l.module, store...)
	succeeds(l.t, append([]string{"restore", file, "--data-dir", restored.DataDir, "--partitions", partitions}, store...)...)
	restored.Start()
	l.awaitProgress()
	return restored
}

func TestKafkaToKafkaIsExactlyOnce(t *testing.T) {
	t.Parallel()
	l := startKafkaLoad(t)
	alone := startMembers(t, 1, l.module)[0]
	for range 2 * laps() {
		l.awaitProgress()
		alone.Crash()
	}
	l.awaitProgress()

	store := []string{"--redis", redistest.Start(t).URL()}
	members := []*member{l.restore([]*member{alone}, "5", store...)}
	for range laps() {
		for range 2 {
			added := newMember(t, l.module, append(store, "--lease", shortLease.String())...)
			added.Start()
			members = append(members, added)
		}
		harness.Eventually(t, func() error {
			shares, err := placementAt(t, members[0])
			if err == nil && len(shares[members[1].address])*len(shares[members[2].address]) == 0 {
				err = fmt.Errorf("a new worker has no partition: %v", shares)
			}
			return err
		})
		l.awaitProgress()
		members[1].Kill()
		l.awaitProgress()
		members[0].Stop()
		members = members[2:]
		l.awaitProgress()
	}

	l.restore(members, "16")
	last := l.stop()
	equal(t, "the highest number", l.await(last), last)
}

const fromEarliest = "startupPosition: {type: earliest}"

// kafkaCounter counts a topic's records. start is a field of the ingress, and more a field of the topic.
func kafkaCounter(t *testing.T, cluster *kafkatest.Cluster, topic, start, more string) *harness.Worker {
	t.Helper()
	return harness.StartWorker(t, harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL), fmt.Sprintf(
		`kind: io.statefun.kafka.v1/ingress
spec:
  id: e2e/in
  address: %s
  consumerGroupId: %s
  %s
  topics: [{topic: %s, valueType: e2e/Unset, targets: [e2e/counter], %s}]
`, cluster.Address, kafkatest.Name("group"), start, topic, more)))
}

func awaitCounters(t *testing.T, worker *harness.Worker, count int) (ids []string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if ids = worker.IDs(functions.Counter); len(ids) != count {
			return fmt.Errorf("%d counters have state, want %d", len(ids), count)
		}
		return nil
	})
	return ids
}

func TestKafkaKeysNeverShareAnAddress(t *testing.T) {
	t.Parallel()
	// Of these numbers, those with a last byte under 128 happen to be UTF-8.
	const keys, valid = 1000, 512
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	var records []*kgo.Record
	for key := range uint64(keys) {
		records = append(records, &kgo.Record{Topic: topic, Key: binary.BigEndian.AppendUint64(nil, key), Value: []byte("{}")})
	}
	cluster.Produce(records...)

	asText := kafkaCounter(t, cluster, topic, fromEarliest, "")
	asText.AwaitCounts(harness.Status{DeadLetters: keys - valid})
	awaitCounters(t, asText, valid)
	mentions(t, asText.DeadLetters()[0].Reason, "keyEncoding", topic)
	for encoding, id := range map[string]string{"long": "999", "hex": "00000000000003e7"} {
		worker := kafkaCounter(t, cluster, topic, fromEarliest, "keyEncoding: "+encoding)
		awaitCounters(t, worker, keys)
		equal(t, "the last key's count", worker.Call(functions.Counter, id, text("")), integer(2))
	}
}

func TestAnAbortedKafkaTransactionIsNotApplied(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic, writer := cluster.NewTopic(1), cluster.NewClient(kgo.TransactionalID(kafkatest.Name("writer")))
	for _, key := range []string{"aborted", "kept"} {
		equal(t, "the transaction's outcome", errors.Join(writer.BeginTransaction(),
			writer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte("{}")}).FirstErr(),
			writer.EndTransaction(t.Context(), key == "kept")), nil)
	}
	worker := kafkaCounter(t, cluster, topic, fromEarliest, "")
	harness.Eventually(t, func() error {
		if len(worker.State(functions.Counter, "kept")) == 0 {
			return errors.New("the committed record has not been applied")
		}
		return nil
	})
	equal(t, "the aborted key's count", worker.Call(functions.Counter, "aborted", text("")), integer(1))
}

func TestAutoOffsetResetReadsATopicsHistory(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	cluster.Produce(&kgo.Record{Topic: topic, Key: []byte("ada"), Value: []byte("{}")})
	worker := kafkaCounter(t, cluster, topic, "properties: [auto.offset.reset: earliest]", "")
	equal(t, "ids", awaitCounters(t, worker, 1), []string{"ada"})
}
