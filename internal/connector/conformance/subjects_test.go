package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/internal/connector"
	ct "github.com/statefun-go/statefun/internal/connector/connectortest"
	"github.com/statefun-go/statefun/internal/connector/kafka/kafkatest"
	"github.com/statefun-go/statefun/internal/connector/kinesis/kinesistest"
	"github.com/statefun-go/statefun/internal/connector/table"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

var ingresses = map[string]func(*testing.T) ingress{
	"kafka":      kafkaIngress,
	"kinesis":    kinesisIngress,
	"playground": playgroundIngress,
	"webhook":    webhookIngress,
	"cron":       cronIngress,
}

var egresses = map[string]func(*testing.T) egress{
	"kafka exactly-once":  func(t *testing.T) egress { return kafkaEgress(t, true) },
	"kafka at-least-once": func(t *testing.T) egress { return kafkaEgress(t, false) },
	"kinesis":             kinesisEgress,
	"table":               tableEgress,
	"playground":          playgroundEgress,
	"http":                httpEgress,
}

func component(kind, format string, args ...any) string {
	return fmt.Sprintf("kind: io.statefun.%s\nspec: {%s}\n", kind, fmt.Sprintf(format, args...))
}

// atoi gives zero, which no test wants, for anything else.
func atoi(text string) int {
	number, _ := strconv.Atoi(text)
	return number
}

func decimalValues(messages []ct.Message) (numbers []int) {
	for _, m := range messages {
		numbers = append(numbers, atoi(string(m.GetValue())))
	}
	return numbers
}

// serve makes a request of a connector that is a server.
func serve(ctx context.Context, worker *ct.App, method, path, body string, header http.Header) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header = header
	worker.Connector.(connector.Server).Handler(worker.App(worker.Dispatcher), nil).ServeHTTP(answer, request)
	return answer
}

func kafkaIngress(t *testing.T) ingress {
	cluster := kafkatest.StartFake(t)
	topic := cluster.NewTopic(1)
	return ingress{
		module: component("kafka.v1/ingress", "id: test/in, address: %q, consumerGroupId: g, startupPosition: {type: earliest}, "+
			"topics: [{topic: %s, valueType: test/N, targets: [test/limited]}], properties: [fetch.max.wait.ms: 100]", cluster.Address, topic),
		offer: func(_ context.Context, _ *ct.App, number int) bool {
			record := &kgo.Record{Topic: topic, Key: []byte(target.ID), Value: fmt.Append(nil, number)}
			return cluster.Client.ProduceSync(t.Context(), record).FirstErr() == nil
		},
		poison: func(*ct.App) int {
			cluster.Produce(&kgo.Record{Topic: topic, Value: []byte("no key")})
			return 1
		},
		numbers: decimalValues, rereads: true,
	}
}

func kinesisIngress(t *testing.T) ingress {
	stream := kinesalite.NewStream(t, 1)
	return ingress{
		module: component("kinesis.v1/ingress", "id: test/in, %s, startupPosition: {type: earliest}, "+
			"streams: [{stream: %s, valueType: test/N, targets: [test/limited]}], clientConfigProperties: [flink.shard.getrecords.intervalmillis: 50]",
			kinesistest.Connection(kinesalite.URL), stream.Name),
		offer: func(_ context.Context, _ *ct.App, number int) bool {
			records := []kinesistest.Record{{PartitionKey: target.ID, Data: fmt.Append(nil, number)}}
			return kinesalite.Do("PutRecords", kinesistest.Message{StreamName: stream.Name, Records: records}).Error == ""
		},
		poison: func(*ct.App) int {
			stream.Put(kinesistest.Record{PartitionKey: target.ID, Data: kinesistest.Sealed("\x1a\x7f")})
			return 1
		},
		numbers: decimalValues, rereads: true,
	}
}

func playgroundIngress(t *testing.T) ingress {
	return ingress{
		module: component("playground.v1/ingress", "port: 0"),
		offer: func(ctx context.Context, worker *ct.App, number int) bool {
			header := http.Header{"Content-Type": {"application/vnd.test/N"}, "Idempotency-Key": {strconv.Itoa(number)}}
			return serve(ctx, worker, http.MethodPut, "/test/limited/a", strconv.Itoa(number), header).Code == http.StatusOK
		},
		poison: func(worker *ct.App) int {
			ct.Equal(t, serve(t.Context(), worker, http.MethodPut, "/test/limited/a", "no type", http.Header{}).Code, http.StatusBadRequest)
			return 0
		},
		numbers: decimalValues,
	}
}

func kafkaEgress(t *testing.T, exactlyOnce bool) egress {
	cluster, outage := kafkatest.StartWithOutage(t)
	topic, delivery := cluster.NewTopic(2, "max.message.bytes", "2000"), "at-least-once"
	if exactlyOnce {
		delivery = "exactly-once, transactionTimeout: 5min"
	}
	record := func(topic, key string, value []byte) protocol.Value {
		return protocol.Value{Type: protocol.KafkaRecordType, Data: rows.Encode(&pb.KafkaProducerRecord{Topic: topic, Key: key, ValueBytes: value})}
	}
	consumer := cluster.Consume(topic)
	return egress{
		module: component("kafka.v1/egress", "id: test/out, address: %q, deliverySemantic: {type: %s}", cluster.Address, delivery),
		record: func(sender string, number int) protocol.Value { return record(topic, sender, fmt.Append(nil, number)) },
		written: func(*ct.App) map[string][]int {
			numbers := map[string][]int{}
			for _, read := range consumer.SoFar() {
				numbers[string(read.Key)] = append(numbers[string(read.Key)], atoi(string(read.Value)))
			}
			return numbers
		},
		stuck: func(sender string) (protocol.Value, func()) {
			return record("misspelt", sender, nil), func() { ct.Must(t, cluster.Fake.CreateTopic("misspelt", 1, nil)) }
		},
		poison: record(topic, senders[0], make([]byte, 3000)), setDown: outage.Set, repeats: !exactlyOnce,
	}
}

func kinesisEgress(t *testing.T) egress {
	stream, proxy := kinesalite.NewStream(t, 2), kinesalite.NewProxy(t)
	record := func(stream, key string, value []byte) protocol.Value {
		return protocol.Value{Type: protocol.KinesisRecordType, Data: rows.Encode(&pb.KinesisEgressRecord{Stream: stream, PartitionKey: key, ValueBytes: value})}
	}
	return egress{
		module: component("kinesis.v1/egress", "id: test/out, %s", kinesistest.Connection(proxy.URL)),
		record: func(sender string, number int) protocol.Value {
			return record(stream.Name, sender, fmt.Append(nil, number))
		},
		written: func(*ct.App) map[string][]int {
			numbers := map[string][]int{}
			for key, values := range stream.Values() {
				for _, value := range values {
					numbers[key] = append(numbers[key], atoi(value))
				}
			}
			return numbers
		},
		setDown: func(down bool) {
			if proxy.Intercept("", nil); down {
				proxy.Intercept("", kinesistest.Refuse("InternalFailureException"))
			}
		},
		stuck: func(sender string) (protocol.Value, func()) {
			missing := kinesalite.NameStream(t)
			return record(missing.Name, sender, nil), func() { missing.Create(1) }
		},
		// kinesalite counts each of these characters as two.
		poison: record(stream.Name, strings.Repeat("😀", 256), nil), repeats: true,
	}
}

func tableEgress(t *testing.T) egress {
	path := filepath.Join(t.TempDir(), "table")
	type row struct {
		Sender   string `json:"sender"`
		Number   int    `json:"number"`
		Sequence int    `json:"_seq"`
	}
	return egress{
		module: component("table.v1/egress", "id: test/out, path: %q, format: jsonl, buckets: 1, commitInterval: 10ms, key: [sender, number], "+
			"columns: [sender: string, number: long]", path),
		record: func(sender string, number int) protocol.Value {
			return protocol.Value{Type: "test/Row", Data: fmt.Appendf(nil, `{"sender": %q, "number": %d}`, sender, number)}
		},
		written: func(*ct.App) map[string][]int {
			var latest []row
			// It cannot be read until it has been created.
			_ = table.Read(t.Context(), path, false, func(line string) error {
				latest = append(latest, row{})
				return json.Unmarshal([]byte(line), &latest[len(latest)-1])
			})
			slices.SortFunc(latest, func(a, b row) int { return a.Sequence - b.Sequence })
			numbers := map[string][]int{}
			for i, r := range latest {
				// A row that was written again would have left a gap.
				ct.Equal(t, r.Sequence, i+1)
				numbers[r.Sender] = append(numbers[r.Sender], r.Number)
			}
			return numbers
		},
		setDown: func(down bool) {
			names := map[bool]string{false: path, true: path + ".away"}
			ct.Must(t, os.Rename(names[!down], names[down]))
		},
		poison: protocol.Value{Type: "test/Row", Data: []byte(`{"sender": 1}`)},
	}
}

func playgroundEgress(t *testing.T) egress {
	record := func(topic, payload string) protocol.Value {
		return protocol.Value{Type: "io.statefun.playground/EgressRecord", Data: fmt.Appendf(nil, `{"topic": %q, "payload": %q}`, topic, payload)}
	}
	taken := map[string][]int{}
	return egress{
		module: component("playground.v1/egress", "port: 0, topics: [out]"),
		record: func(sender string, number int) protocol.Value { return record("out", fmt.Sprint(sender, " ", number)) },
		written: func(worker *ct.App) map[string][]int {
			for {
				sender, number, found := strings.Cut(serve(t.Context(), worker, http.MethodGet, "/out", "", http.Header{}).Body.String(), " ")
				if !found {
					return taken
				}
				taken[sender] = append(taken[sender], atoi(number))
			}
		},
		poison: record("misspelt", ""),
	}
}
