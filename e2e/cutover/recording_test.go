//go:build rehearsal

package cutover

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/kafkaserver"
)

const (
	ordersIngress = namespace + "/orders"
	receiptsTopic = "receipts"
)

// line is one of want.jsonl: a line of `statefun export` without its times, or a source's position.
type line map[string]any

// recording feeds a job, and notes from what it feeds what the job's savepoint must hold.
type recording struct {
	t         *testing.T
	kafka     *kafka
	functions *puppet
	// offsets has the next offset of each partition of each topic.
	offsets map[string][]int64
	want    []line
}

func newRecording(t *testing.T) *recording {
	t.Helper()
	return &recording{t: t, kafka: startKafka(t, kafkaserver.Config{}), functions: startPuppet(t), offsets: map[string][]int64{}}
}

func (r *recording) createInput(topic string, partitions int32) {
	r.kafka.createTopic(topic, partitions)
	r.offsets[topic] = make([]int64, partitions)
}

// kafkaIngress reads the routes' topics from their beginning.
func (r *recording) kafkaIngress(routes ...string) connector {
	spec := []string{"address: " + r.kafka.address, "consumerGroupId: shop", "startupPosition: {type: earliest}", "topics:"}
	return connector{system: "kafka", id: ordersIngress, spec: append(spec, routes...)}
}

// input is a partition of a topic, and the function that gets its records.
type input struct {
	topic     string
	partition int32
	function  string
}

func (r *recording) produce(to input, id, text string) {
	r.t.Helper()
	produced, err := r.kafka.client.ProduceSync(r.t.Context(), &kgo.Record{Topic: to.topic, Partition: to.partition, Key: []byte(id), Value: []byte(text)}).First()
	check(r.t, err)
	r.offsets[to.topic][to.partition] = produced.Offset + 1
}

// tell has a function carry out a plan, and notes the values that it sets.
func (r *recording) tell(to input, id, text string, planned plan) {
	r.t.Helper()
	r.functions.expect(text, planned)
	r.produce(to, id, text)
	r.functions.await(text)
	for _, name := range slices.Sorted(maps.Keys(planned.set)) {
		r.note(to.function, id, planned.set[name], line{"state": name})
	}
}

// note adds a line with a text that belongs to an address.
func (r *recording) note(function, id, text string, more line) {
	noted := line{"function": namespace + "/" + function, "id": id, "type": textType, "base64": []byte(text)}
	maps.Copy(noted, more)
	r.want = append(r.want, noted)
}

// save replaces a folder of internal/flink/testdata.
func (r *recording) save(name, savepoint, modulePath string) {
	r.t.Helper()
	for _, topic := range slices.Sorted(maps.Keys(r.offsets)) {
		for partition, next := range r.offsets[topic] {
			r.want = append(r.want, line{"ingress": ordersIngress, "topic": topic, "partition": partition, "next": next})
		}
	}
	var want bytes.Buffer
	for _, wanted := range r.want {
		check(r.t, json.NewEncoder(&want).Encode(wanted))
	}
	folder := filepath.Join(harness.Root(r.t), "internal", "flink", "testdata", name)
	check(r.t, os.RemoveAll(folder))
	check(r.t, os.CopyFS(folder, os.DirFS(savepoint)))
	check(r.t, os.CopyFS(folder, os.DirFS(filepath.Dir(modulePath))))
	check(r.t, os.WriteFile(filepath.Join(folder, "want.jsonl"), want.Bytes(), 0o644))
}
