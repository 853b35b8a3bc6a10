package kafka

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/statefun-go/statefun/internal/connector/connectortest"
	"github.com/statefun-go/statefun/internal/connector/kafka/kafkatest"
	"github.com/statefun-go/statefun/internal/flink"
	"github.com/statefun-go/statefun/internal/module"
)

// startImported runs an ingress that would otherwise pass over all that the topic has.
func startImported(t *testing.T, cluster *kafkatest.Cluster, topic string, positions ...flink.KafkaPosition) *app {
	t.Helper()
	made := newConnector(t, ingressOf(cluster, topic, "startupPosition: {type: latest}"))
	note, err := Import(made.(*ingress).spec, topic, positions)
	must(t, err)
	return &app{connectortest.StartImported(t, made, note)}
}

func TestAnImportGoesOnAtFlinksOffsets(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(5)
	for partition, key := range []string{"a", "b", "c", "d", "e"} {
		cluster.Produce(records(topic, int32(partition), key, "0 1 2")...)
	}
	a := startImported(t, cluster, topic, []flink.KafkaPosition{{Partition: 0, Next: 2}, {Partition: 2, Next: flink.KafkaEarliest}, {Partition: 3, Next: 3}}...)
	cluster.Produce(records(topic, 3, "d", "3")...)
	a.WantSeen(map[string]string{"a": "2", "b": "0 1 2", "c": "0 1 2", "d": "3", "e": "0 1 2"})

	_, err := Import(module.KafkaIngress{}, topic, []flink.KafkaPosition{{Partition: 4, Next: flink.KafkaUndecided}})
	mentions(t, fmt.Sprint(err), "partition 4", "another savepoint")
}

func TestAnImportedOffsetThatTheTopicLacksIsHeld(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	cluster.Produce(records(topic, 0, "a", "0 1")...)
	a := startImported(t, cluster, topic, flink.KafkaPosition{Next: 9})
	a.release("to end before the position 9", "earliest latest", "earliest")
	a.WantSeen(map[string]string{"a": "0 1"})
}

// leaveOpen writes in a transaction as Flink's client does, which is older than Kafka 4.
func leaveOpen(t *testing.T, cluster *kafkatest.Cluster, id string, written ...*kgo.Record) flink.Transaction {
	t.Helper()
	old := versions()
	old.SetMaxKeyVersion(int16(kmsg.Produce), 11)
	old.SetMaxKeyVersion(int16(kmsg.EndTxn), 3)
	client := cluster.NewClient(kgo.TransactionalID(id), kgo.MaxVersions(old))
	must(t, client.BeginTransaction())
	must(t, client.ProduceSync(t.Context(), written...).FirstErr())
	producer, epoch, err := client.ProducerID(t.Context())
	must(t, err)
	return flink.Transaction{ID: id, ProducerID: producer, Epoch: epoch}
}

func TestAnImportCommitsWhatFlinkLeftOpen(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic := cluster.NewTopic(1)
	spec := newConnector(t, egressOf(cluster, module.DeliverExactlyOnce)).(*egress).spec
	open := []flink.Transaction{leaveOpen(t, cluster, topic+"-empty"), leaveOpen(t, cluster, topic+"-full", records(topic, 0, "a", "1 2")...)}
	for range 2 {
		committed, err := Commit(t.Context(), spec, open)
		must(t, err)
		equal(t, committed, 1)
	}
	var values []string
	for _, record := range cluster.Consume(topic).Await(2) {
		values = append(values, string(record.Value))
	}
	equal(t, values, []string{"1", "2"})

	// A new producer aborts it and takes a new epoch, as a timeout does.
	aborted := leaveOpen(t, cluster, topic+"-late", records(topic, 0, "a", "3")...)
	leaveOpen(t, cluster, aborted.ID)
	_, err := Commit(t.Context(), spec, slices.Concat(open, []flink.Transaction{aborted}))
	mentions(t, fmt.Sprint(err), aborted.ID, "transactionTimeout has run out", "last checkpoint")
	_, err = Commit(t.Context(), spec, []flink.Transaction{{ID: topic + "-unknown", ProducerID: 99999}})
	mentions(t, fmt.Sprint(err), "do not know the transaction")
}
