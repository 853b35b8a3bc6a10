package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/internal/flink"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

const flinkTestdata = "../flink/testdata"

// jobOf takes a recorded savepoint, and pairs of what to replace in its module, if it has one.
func jobOf(t *testing.T, name string, replacements ...string) Job {
	savepoint, err := flink.Open(t.Context(), objects.Dir{Root: filepath.Join(flinkTestdata, name)})
	must(t, err)
	job := Job{Savepoint: savepoint, Module: &module.Module{}, Serves: func(f protocol.TypeName) bool { return f.Namespace == "com.example.shop" }}
	if text, err := os.ReadFile(filepath.Join(flinkTestdata, name, "module.yaml")); err == nil {
		path := filepath.Join(t.TempDir(), "module.yaml")
		must(t, os.WriteFile(path, []byte(strings.NewReplacer(replacements...).Replace(string(text))), 0o600))
		job.Module, err = module.Load([]string{path}, os.LookupEnv)
		must(t, err)
	}
	return job
}

func sorted(lines string) []string { return slices.Sorted(strings.Lines(lines)) }

func TestAJobImportsToWhatItExports(t *testing.T) {
	var direct strings.Builder
	_, err := ExportJob(t.Context(), jobOf(t, "quiet"), &direct, Options{})
	must(t, err)
	target, before := newTarget(t, 3), time.Now().Truncate(time.Millisecond)
	summary, err := ImportJob(t.Context(), jobOf(t, "quiet"), target, Options{})
	must(t, err)
	if summary.Counts.Lines != [...]int64{8, 4, 4, 0} || summary.Hold != nil {
		t.Errorf("the summary is %+v", summary)
	}

	// An import gives each message an occurrence, and each value with no TTL its own time.
	var stored, waiting []string
	times := 0
	for line := range strings.Lines(exported(t, save(t, target))) {
		if start, at, found := strings.Cut(line, `,"refreshedAt":"`); found {
			times++
			if refreshed, _ := time.Parse(time.RFC3339Nano, strings.TrimSuffix(at, "\"}\n")); !refreshed.Before(before) {
				line = start + "}\n"
			}
		}
		if start, _, found := strings.Cut(line, `,"occurrence"`); found {
			line = start + "}\n"
			waiting = append(waiting, line)
		}
		stored = append(stored, line)
	}
	wantWaiting := slices.DeleteFunc(slices.Collect(strings.Lines(direct.String())), func(line string) bool { return !strings.Contains(line, `"waiting"`) })
	if slices.Sort(stored); !slices.Equal(stored, sorted(direct.String())) || !slices.Equal(waiting, wantWaiting) || strings.Count(direct.String(), "refreshedAt") != 2 {
		t.Errorf("the store has\n%s\nand the export is\n%s", strings.Join(stored, ""), &direct)
	}
	if times != 8 {
		t.Errorf("%d of 8 values have a time", times)
	}
	imported(t, direct.String(), 1)
}

// withSpecs is a function that only names its state.
type withSpecs []*pb.FromFunction_PersistedValueSpec

func (d withSpecs) Call(_ context.Context, _ protocol.TypeName, body []byte) ([]byte, error) {
	var request pb.ToFunction
	if err := proto.Unmarshal(body, &request); err != nil || len(request.GetInvocation().GetState()) > 0 {
		return nil, err
	}
	return proto.Marshal(&pb.FromFunction{Response: &pb.FromFunction_IncompleteInvocationContext_{
		IncompleteInvocationContext: &pb.FromFunction_IncompleteInvocationContext{MissingValues: d},
	}})
}

func (d withSpecs) routes() *routes.Table {
	return &routes.Table{Endpoints: map[protocol.TypeName]*routes.Endpoint{{Namespace: "com.example.shop", Name: routes.AnyName}: routes.NewEndpoint(d)}}
}

func TestAJobsFunctionsGiveItsValuesTheirTTLs(t *testing.T) {
	hour := &pb.FromFunction_ExpirationSpec{Mode: pb.FromFunction_ExpirationSpec_AFTER_INVOKE, ExpireAfterMillis: time.Hour.Milliseconds()}
	target := newTarget(t, 1)
	summary, err := ImportJob(t.Context(), jobOf(t, "quiet"), target, Options{Routes: withSpecs{
		{StateName: "session", TypeTypename: "t/Text", ExpirationSpec: hour}, {StateName: "visits", TypeTypename: "t/Text"},
		{StateName: "note", TypeTypename: "t/Newer", OlderTypenames: []string{"t/Text"}}, {StateName: "done", TypeTypename: "t/Text"},
	}.routes()})
	must(t, err)
	lines := exported(t, save(t, target))
	if !strings.Contains(lines, `"refreshedAt":"2026-12-30T05:53:59.83Z","ttl":"1h0m0s","expireAfter":"call"`) || strings.Count(lines, `"ttl"`) != 1 {
		t.Errorf("the store has\n%s", lines)
	}
	if len(summary.Undeclared) != 1 || summary.Undeclared[0].Name != "seen" || !strings.Contains(lines, `"state":"seen"`) {
		t.Errorf("%v is undeclared, and the store has\n%s", summary.Undeclared, lines)
	}
}

func TestAJobThatIsRefusedLeavesNothing(t *testing.T) {
	const profiles = "    - {topic: profiles, valueType: com.example.shop/Text, targets: [com.example.shop/profile]}\n"
	unserved, noKinesis, twoIngresses, noEgress := jobOf(t, "3.3-running"), jobOf(t, "3.3-heap"), jobOf(t, "quiet"), jobOf(t, "3.3-running")
	unserved.Serves = func(f protocol.TypeName) bool { return f.Name == "cart" }
	noKinesis.Module.KinesisIngresses, twoIngresses.Module, noEgress.Module.KafkaEgresses = nil, jobOf(t, "3.3-heap").Module, nil
	// Were a refusal to come only after the commit, this egress would be missed first.
	unserved.Module.KafkaEgresses = nil
	for _, test := range []struct {
		job     Job
		options Options
		want    []string
	}{
		{job: unserved, want: []string{"fits no function"}},
		{job: jobOf(t, "quiet"), options: Options{Routes: withSpecs{{StateName: "visits", TypeTypename: "t/Other"}}.routes()}, want: []string{`"visits" as a "t/Other"`}},
		{job: jobOf(t, "3.3-running", "shop/orders", "shop/renamed"), want: []string{
			`the module has the Kafka ingress "com.example.shop/renamed", and the savepoint has none`, `the savepoint has a Kafka ingress for the topics [`, `"profiles" "t"]`,
		}},
		{job: twoIngresses, want: []string{`Kafka ingress "com.example.shop/orders", and the savepoint has none`, `Kinesis ingress "com.example.shop/views", and the`}},
		{job: noKinesis, want: []string{`a Kinesis ingress for the streams ["clicks"], and the module has none`}},
		{job: jobOf(t, "3.3-running", profiles, ""), want: []string{`the topic "profiles" of`, "the savepoint has it and the module does not"}},
		{job: jobOf(t, "3.3-running", profiles, profiles+strings.Replace(profiles, "profiles", "new", 1)), want: []string{`the topic "new" of`, "has no position for it"}},
		{job: jobOf(t, "3.3-heap"), want: []string{`the stream "views" of`, "startupPosition to a date"}},
		{job: noEgress, want: []string{"has output to commit", "no egress with its id", "--held"}},
	} {
		target := newTarget(t, 0)
		_, err := ImportJob(t.Context(), test.job, target, test.options)
		for _, want := range append(test.want, "Nothing was imported") {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		wantOnly(t, root(target))
	}

	var lines strings.Builder
	if _, err := ExportJob(t.Context(), unserved, &lines, Options{Progress: func(int) { t.Error("a line was written") }}); err == nil {
		t.Errorf("exported %s", &lines)
	}
}

func TestAHeldImportCommitsNothing(t *testing.T) {
	job := jobOf(t, "3.0-rocksdb", "{type: latest}", "{type: date, date: '2027-01-01T00:00:00Z'}", "topic: profiles", "topicPattern: pro.*")
	job.Module.KafkaEgresses = nil
	summary, err := ImportJob(t.Context(), job, newTarget(t, 0), Options{Held: true})
	must(t, err)
	var resumed []string
	for _, source := range summary.Resumed {
		resumed = append(resumed, fmt.Sprintf("%s %.8s %d", source.Ingress.Name, source.Name, source.Parts))
	}
	if got := strings.Join(resumed, ", "); summary.Hold == nil || !strings.Contains(summary.Hold.Reason, "was not committed") || got != "orders a-topic- 1, orders profiles 1, orders t 3, clicks clicks 5, views views 1" {
		t.Errorf("resumed %s with the hold %v", got, summary.Hold)
	}
}
