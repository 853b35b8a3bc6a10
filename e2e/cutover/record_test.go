//go:build rehearsal

package cutover

import (
	"maps"
	"os"
	"testing"
	"time"
)

// Kryo writes a string of one character, or of 64 or more, in another form than the rest.
var (
	shortInput = input{topic: "t", function: "cart"}
	longInput  = input{topic: "a-topic-whose-name-is-longer-than-the-sixty-four-characters-of-a-short-string", function: "slow"}
	plainInput = input{topic: "profiles", function: "profile"}
)

// fixture describes a folder of internal/flink/testdata.
type fixture struct {
	name, version string
	settings      []settings
	// take ends the recording, and returns the directory to keep.
	take func(*job) string
	// tiny has one value and nothing else, which is enough for what an import refuses.
	tiny bool
	// embedded names a function of Embedded.java, which gets a tiny job's message too.
	embedded string

	kinesis, dottedState bool
}

var (
	rocksDB    = settings{"state.backend": "rocksdb", "state.backend.incremental": "false"}
	parallel   = settings{"parallelism.default": "2"}
	compressed = settings{"execution.checkpointing.snapshot-compression": "true"}
	manyGroups = settings{"pipeline.max-parallelism": "300"}
	inFiles    = settings{"state.backend.fs.memory-threshold": "0"}
	retained   = settings{"execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION"}
)

var fixtures = []fixture{
	{name: "3.3-heap", version: "3.3", settings: []settings{parallel, manyGroups}, take: (*job).cancelWithSavepoint, kinesis: true, dottedState: true},
	{name: "3.0-rocksdb", version: "3.0", settings: []settings{rocksDB, parallel}, take: (*job).cancelWithSavepoint, kinesis: true},
	{name: "3.0-heap", version: "3.0", settings: []settings{parallel, compressed}, take: (*job).cancelWithSavepoint},
	{name: "3.2-rocksdb", version: "3.2", settings: []settings{rocksDB, parallel, compressed, inFiles}, take: (*job).cancelWithSavepoint},
	{name: "3.3-running", version: "3.3", take: (*job).savepoint},

	{name: "3.3-checkpoint", version: "3.3", settings: []settings{retained}, take: (*job).cancel, tiny: true},
	{name: "3.2-checkpoint", version: "3.2", settings: []settings{rocksDB, retained}, take: (*job).cancel, tiny: true},
	{name: "3.0-checkpoint", version: "3.0", settings: []settings{rocksDB, retained}, take: (*job).cancel, tiny: true},
	{name: "3.3-heap-native", version: "3.3", take: (*job).nativeSavepoint, tiny: true},
	{name: "3.3-embedded", version: "3.3", take: (*job).cancelWithSavepoint, tiny: true, embedded: "com.example.java/counter"},
	{name: "3.3-embedded-pojo", version: "3.3", take: (*job).cancelWithSavepoint, tiny: true, embedded: "com.example.java/profile"},
}

func TestRecord(t *testing.T) {
	if !*record {
		t.Fatal("this test rewrites files of the repository, and does so only with -record")
	}
	for _, f := range fixtures {
		t.Run(f.name, f.record)
	}
}

func (f fixture) record(t *testing.T) {
	r := newRecording(t)
	spec := jobSpec{version: f.version, storage: neutralDirectory(t), settings: settings{}, embedded: f.embedded != ""}
	for _, some := range f.settings {
		maps.Copy(spec.settings, some)
	}
	application := f.kafkaModule(r)
	var streams *streams
	if f.kinesis {
		streams = startStreams(r)
		application.ingresses = append(application.ingresses, streams.ingresses()...)
		spec.javaFlags = streams.javaFlags()
	}
	spec.module = application.write(t, f.version)

	running := startJob(t, spec)
	r.tell(shortInput, "ada", "visit", plan{set: map[string]string{"visits": "3"}})
	if !f.tiny {
		r.setValues()
		r.setTimers(f.version != "3.0")
		r.holdCall()
	}
	if f.dottedState {
		r.tell(plainInput, "ada", "move", plan{set: map[string]string{"address.city": "Kraków"}})
	}
	if f.kinesis {
		streams.awaitRead()
	}
	// Flink shows no sign of having applied the last answers, so it gets the time of two checkpoints.
	running.awaitCheckpoints(2)
	r.save(f.name, f.take(running), spec.module)
}

// neutralDirectory has a name that says nothing of the machine or the test, since a savepoint holds its own path.
func neutralDirectory(t *testing.T) string {
	t.Helper()
	directory, err := os.MkdirTemp("/tmp", "flink") //nolint:usetesting // See above.
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(directory)) })
	return directory
}

// kafkaModule creates the topics, and returns a module that uses them.
func (f fixture) kafkaModule(r *recording) module {
	routeOf := func(from input, partitions int32, more ...string) string {
		r.createInput(from.topic, partitions)
		return route("topic", from.topic, textType, append(more, namespace+"/"+from.function)...)
	}
	application := module{functionsURL: r.functions.url}
	switch {
	case f.embedded != "":
		application.ingresses = []connector{r.kafkaIngress(routeOf(shortInput, 1, f.embedded))}
	case f.tiny:
		application.ingresses = []connector{r.kafkaIngress(routeOf(shortInput, 1))}
	default:
		// The last partition of the first topic stays empty.
		application.ingresses = []connector{r.kafkaIngress(routeOf(shortInput, 3), routeOf(longInput, 1), routeOf(plainInput, 1))}
		r.kafka.createTopic(receiptsTopic, 1)
		application.egresses = []connector{{system: "kafka", id: namespace + "/receipts", spec: []string{"address: " + r.kafka.address, exactlyOnce(f.version)}}}
	}
	return application
}

func (r *recording) setValues() {
	second := shortInput
	second.partition = 1
	r.tell(shortInput, "ada", "log in", plan{set: map[string]string{"note": "tea, milk, and ☕", "session": "s-1", "seen": "yes"}, publish: "welcome"})
	r.tell(second, "bob", "clear the note", plan{set: map[string]string{"visits": "1", "note": ""}})
	r.tell(second, "Zoë 東京 🙂", "visit from afar", plan{set: map[string]string{"visits": "2", "session": "s-2"}})
}

// fromAda is the caller of what cart/ada sends.
var fromAda = line{"function": namespace + "/cart", "id": "ada"}

func (r *recording) setTimers(withTokens bool) {
	const year = 365 * 24 * time.Hour
	timers := []outgoing{
		{function: "mail", id: "Zoë 東京 🙂", text: "in forty years", delay: 40 * year},
		{function: "cart", id: "ada", text: "in fifty years", delay: 50 * year},
	}
	if withTokens {
		timers = append(timers, outgoing{function: "mail", id: "bob", text: "with a token", delay: 60 * year, token: "keep"})
		r.tell(shortInput, "ada", "set a timer", plan{send: []outgoing{{function: "mail", id: "bob", text: "cancelled", delay: year, token: "drop"}}})
		r.tell(shortInput, "ada", "cancel the timer", plan{cancel: "drop"})
	}
	r.tell(shortInput, "ada", "set timers", plan{send: timers})
	for _, timer := range timers {
		more := line{"caller": fromAda}
		if timer.token != "" {
			more["token"] = timer.token
		}
		r.note(timer.function, timer.id, timer.text, more)
	}
}

// holdCall leaves slow/s with a call in flight and three messages behind it. Those never reach a function, so each is
// followed on its way by one that does.
func (r *recording) holdCall() {
	r.tell(longInput, "s", "zeroth", plan{set: map[string]string{"done": "zeroth"}})
	r.tell(longInput, "s", "first", plan{hold: true})
	r.tell(shortInput, "ada", "send on", plan{send: []outgoing{
		{function: "slow", id: "s", text: "second"}, {function: "slow", id: "s", text: "third"}, {function: "mail", id: "s", text: "after the third"},
	}})
	r.functions.await("after the third")
	r.produce(longInput, "s", "fourth")
	r.tell(longInput, "another", "after the fourth", plan{})

	r.note("slow", "s", "first", line{"waiting": true})
	r.note("slow", "s", "second", line{"waiting": true, "caller": fromAda})
	r.note("slow", "s", "third", line{"waiting": true, "caller": fromAda})
	r.note("slow", "s", "fourth", line{"waiting": true})
}
