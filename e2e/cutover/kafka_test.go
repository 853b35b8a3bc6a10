//go:build rehearsal

package cutover

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/internal/kafkaserver"
)

// kafka is a broker, and a client that may do anything there and writes each record to the partition that it names.
type kafka struct {
	*kafkaserver.Cluster
	t       *testing.T
	address string
	client  *kgo.Client
	admin   *kadm.Client
}

func startKafka(t *testing.T, config kafkaserver.Config) *kafka {
	t.Helper()
	k := &kafka{t: t, Cluster: kafkaserver.Start(t, config)}
	k.address = k.Addresses(kafkaserver.Plaintext)[0]
	k.client = k.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	k.admin = kadm.NewClient(k.client)
	return k
}

func (k *kafka) newClient(options ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(k.address))...)
	check(k.t, err)
	k.t.Cleanup(client.Close)
	return client
}

func (k *kafka) createTopic(name string, partitions int32) {
	k.t.Helper()
	_, err := k.admin.CreateTopic(k.t.Context(), partitions, 1, nil, name)
	check(k.t, err)
}
