package main

import (
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/internal/connector/kafka/kafkatest"
	"github.com/statefun-go/statefun/internal/flink/flinktest"
	"github.com/statefun-go/statefun/internal/objects/s3test"
	"github.com/statefun-go/statefun/internal/testport"
	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const flinkTestdata = "../../internal/flink/testdata/"

// jobOf returns an app whose module also has some components, and a shell with its variables.
func jobOf(t *testing.T, components string) (app *workertest.App, sh shell, flags string) {
	app = workertest.Prepare(t)
	app.Config.Modules = append(app.Config.Modules, writeFile(t, components))
	flags = " --module " + strings.Join(app.Config.Modules, " --module ")
	return app, shell{t: t, environment: app.Config.Environment}, flags
}

func into(app *workertest.App) string { return " --partitions 4 --data-dir " + app.Config.DataDir }

func endpoint(functions, url string) string {
	return fmt.Sprintf("kind: io.statefun.endpoints.v2/http\nspec: {functions: %s, urlPathTemplate: %q}\n", functions, url)
}

type plainText struct{}

func (plainText) GetTypeName() statefun.TypeName { return statefun.TypeNameFrom("t/Text") }

func (plainText) Serialize(w io.Writer, text any) error {
	_, err := fmt.Fprint(w, text)
	return err
}

func (plainText) Deserialize(r io.Reader, text any) error {
	data, err := io.ReadAll(r)
	*text.(*string) = string(data)
	return err
}

// In the savepoint, 200 messages TOKEN:HOPS hop among 500 counters, which add up to their hops.
func TestABusyJobRunsOn(t *testing.T) {
	t.Parallel()
	const lastHop = 400
	text := statefun.TypeOf[string](plainText{})
	count, functions, ended := statefun.NewState("n", text), statefun.StatefulFunctionsBuilder(), sync.Map{}
	hop := statefun.TypeNameFrom("t/hop")
	if err := functions.WithSpec(statefun.StatefulFunctionSpec{
		FunctionType: hop, States: []statefun.ValueSpec{count.Spec()},
		Function: statefun.StatefulFunctionPointer(func(ctx statefun.Context, message statefun.Message) error {
			token, hops, _ := strings.Cut(string(message.RawValue()), ":")
			sofar, _ := strconv.Atoi(hops)
			if sofar == lastHop {
				ended.Store(token, true)
				return nil
			}
			stored, _ := count.Get(ctx)
			n, _ := strconv.Atoi(stored)
			count.Set(ctx, strconv.Itoa(n+1))
			ctx.Send(text.To(statefun.Address{FunctionType: hop, Id: strconv.Itoa((n + sofar) % 500)}, token+":"+strconv.Itoa(sofar+1)))
			return nil
		}),
	}); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(functions.AsHandler())
	t.Cleanup(server.Close)

	app, sh, modules := jobOf(t, endpoint("t/*", server.URL))
	sh.run("import "+flinkTestdata+"busy"+modules+into(app), 0, "500 state values, 0 timers and 200 waiting messages", "t/hop     500    state value      n")
	w := app.Start(t)
	workertest.Eventually(t, "the end of every token", func() bool {
		tokens := 0
		for range ended.Range {
			tokens++
		}
		return tokens == 200
	})
	w.Await(t, "/v1/status", `"backlog":0`)
	sh, total := shellFor(t, w), 0
	for _, found := range regexp.MustCompile(`"state":"n","type":"t/Text","json":(\d+)`).FindAllStringSubmatch(sh.piping(sh.run("savepoint -", 0)).run("export -", 0), -1) {
		n, _ := strconv.Atoi(found[1])
		total += n
	}
	if total != 200*lastHop {
		t.Errorf("the counters add up to %d, want %d", total, 200*lastHop)
	}
}

func TestAnImportedIngressWaitsWhileHeldAndGoesOnAtItsOffsets(t *testing.T) {
	t.Parallel()
	cluster, savepoint := kafkatest.StartFake(t), t.TempDir()
	topic := cluster.NewTopic(2)
	for i := range 10 {
		cluster.Produce(&kgo.Record{Topic: topic, Partition: int32(i % 2), Key: []byte("ada"), Value: []byte("x")})
	}
	err := flinktest.Savepoint{
		Parallelism: 1, KeyGroups: 128, Lists: []flinktest.List{flinktest.KafkaIngress("test-in", flinktest.Partition(topic, 0, 2), flinktest.Partition(topic, 1, -1))},
	}.Write(savepoint)
	if err != nil {
		t.Fatal(err)
	}
	app, sh, modules := jobOf(t, fmt.Sprintf("kind: io.statefun.kafka.v1/ingress\nspec: {id: test/in, address: %q, consumerGroupId: g, startupPosition: {type: latest}, "+
		"topics: [{topic: %s, valueType: test/T, targets: [test/count]}]}", cluster.Address, topic))
	report := sh.run("import --held "+savepoint+modules+into(app), 0, "The ingress test/in goes on where the job stopped in 2 partitions of "+topic, "starts held")

	w := app.Start(t)
	sh = shellFor(t, w)
	sh.run("holds", 0, "imported with --held")
	sh.run("state test/count --json", 0, `{"items":[]}`)
	sh.run(regexp.MustCompile(`release \S+ go-live`).FindString(report)+" --yes", 0)
	workertest.Eventually(t, "the records", func() bool { return strings.Contains(sh.run("state test/count --json", 0), "ada") })
	w.Await(t, "/v1/state/test/count/ada", `"value":7}`)
}

func TestAFlinkSavepointIsFoundAsFlinkNamesIt(t *testing.T) {
	t.Parallel()
	app, sh, modules := jobOf(t, endpoint("t/*", "${FUNCTIONS}"))
	local, err := filepath.Abs(flinkTestdata + "busy")
	entries, _ := os.ReadDir(local)
	if err != nil {
		t.Fatal(err)
	}
	remote := s3test.NewBucket(t).URL("flink/savepoint-1")
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(local, entry.Name()))
		put(t, remote, entry.Name(), string(data))
	}
	want := sh.run("export "+local+modules, 0, `"waiting":true`)
	for _, name := range []string{local + "/", local + "/_metadata", "file:" + local, "file://" + local, remote, remote + "/", remote + "/_metadata", "s3a" + remote[2:]} {
		if got := sh.run("export "+name+modules, 0); got != want {
			t.Errorf("%s has other lines", name)
		}
	}
	sh.run("import --unchecked "+remote+modules+into(app), 0, "200 waiting messages")

	sh.run("export "+remote+modules+" -o "+remote+"/_metadata", exitUsage, "would replace")
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(local)); err != nil {
		t.Fatal(err)
	}
	sh.run("export "+copied+modules+" -o "+filepath.Join(copied, entries[0].Name()), exitUsage, "would replace")

	elsewhere := " --data-dir " + t.TempDir()
	sh.run("import "+local+elsewhere, exitUsage, "needs the job's module", "--module PATH")
	sh.run("export "+local, exitUsage, "--module PATH")
	sh.run("import "+flinkTestdata+"native"+elsewhere, exitFailure, "native format", "--type canonical")
	sh.run("import "+flinkTestdata+"quiet"+modules+elsewhere, exitFailure, `"com.example.shop.cart.visits" fits no function`)
	for _, parent := range []string{flinkTestdata, strings.TrimSuffix(remote, "savepoint-1")} {
		sh.run("import "+parent+elsewhere, exitFailure, "neither a file nor a Flink savepoint", "savepoint's own directory")
	}
	metadata, _ := os.ReadFile(filepath.Join(local, "_metadata"))
	sh.piping(string(metadata)).run("import -"+elsewhere, exitFailure, "metadata of a Flink savepoint")
}

func TestOutputThatCannotBeCommittedStopsAnImport(t *testing.T) {
	t.Parallel()
	const savepoint = flinkTestdata + "3.3-running"
	recorded, err := os.ReadFile(savepoint + "/module.yaml")
	if err != nil {
		t.Fatal(err)
	}
	module := writeFile(t, regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllString(string(recorded), kafkatest.StartFake(t).Address))
	line := "import --unchecked " + savepoint + " --module " + module + " --data-dir " + t.TempDir()
	shell{t: t}.run(line, exitFailure, `"com.example.shop/receipts" is not committed`, "do not know the transaction", "--held", "Nothing was imported")
	// A store that cannot be made is refused before Kafka is asked.
	shell{t: t}.run(line+" --redis redis://"+net.JoinHostPort("127.0.0.1", strconv.Itoa(testport.Free(t))), exitFailure, "Redis")
	shell{t: t}.run(line+" --held", 0, "was not committed", "9 state values")
}
