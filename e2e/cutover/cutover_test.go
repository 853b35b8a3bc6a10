//go:build rehearsal

package cutover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/harness"
)

// The runtimes, as the tallies name them.
const (
	byFlink      = "Flink"
	byWorker     = "the worker"
	byFlinkAgain = "Flink again"
)

// share is how many numbers each runtime must bring to each address, at least.
const share = 100

// rehearsal is an application under load, which moves as docs/migrating.md says.
type rehearsal struct {
	t         *testing.T
	kafka     *kafka
	functions *functions
	output    *output
	flink     jobSpec
}

func TestCutover(t *testing.T) {
	r := newRehearsal(t)
	r.kafka.grantForFlink()
	r.functions.serve(byFlink)
	running := startJob(t, r.flink)
	stopProducer := r.kafka.produce()
	r.output.awaitCount(byFlink, share)

	r.timed("flink cancel --withSavepoint", func() { r.flink.savepoint = running.cancelWithSavepoint() })
	running.cluster.Kill()

	r.kafka.grantForWorkers()
	deniedToFlink := len(r.kafka.denials())
	r.functions.serve(byWorker)
	worker := harness.NewWorker(t, r.flink.module)
	r.importInto(worker.DataDir)
	r.timed("statefun run, until it was ready", worker.Start)
	r.output.awaitCount(byWorker, share)

	last := stopProducer()
	r.output.awaitNumber(byWorker, last)
	r.wantState(worker, last)
	worker.Stop()
	r.output.wantEachOnce(byFlink, byWorker, last)
	if denied := r.kafka.denials()[deniedToFlink:]; len(denied) > 0 {
		t.Errorf("the import or the worker lacks a right: %s", denied[0])
	}
	r.wantBusySavepoint()
	t.Logf("%d records made %d outputs on Flink and %d on the worker, each once and in order; the output paused for %v",
		keys*last, r.output.count(byFlink), r.output.count(byWorker), r.output.longestPause().Round(100*time.Millisecond))

	r.goBack(last)
}

func newRehearsal(t *testing.T) *rehearsal {
	t.Helper()
	installJars(t, *apache)
	r := &rehearsal{t: t, kafka: startSecuredKafka(t), functions: startFunctions(t)}
	r.kafka.createTopic(numbersTopic, partitions)
	r.kafka.createTopic(talliesTopic, partitions)
	r.output = r.kafka.watchOutput()
	application := module{
		functionsURL: r.functions.url,
		// A worker that obeyed this startup position, and not the savepoint, would repeat every number.
		ingresses: []connector{{system: "kafka", id: namespace + "/numbers", spec: append(r.kafka.login(),
			"consumerGroupId: "+group, "startupPosition: {type: earliest}",
			"topics:", route("topic", numbersTopic, namespace+"/Number", namespace+"/counter"),
		)}},
		egresses: []connector{{system: "kafka", id: namespace + "/tallies", spec: append(r.kafka.login(), exactlyOnce(*apache))}},
	}
	r.flink = jobSpec{version: *apache, module: application.write(t, *apache), storage: t.TempDir(), settings: settings{"parallelism.default": "2", "state.backend": "rocksdb"}}
	r.statefun("validate", r.flink.module) // This also builds the binary, which would lengthen the pause.
	return r
}

// statefun runs a command that must succeed.
func (r *rehearsal) statefun(args ...string) string {
	r.t.Helper()
	said, code := harness.Statefun(r.t, args...)
	if code != 0 {
		r.t.Fatalf("statefun %s exited with code %d:\n%s", args[0], code, said)
	}
	return said
}

func (r *rehearsal) timed(what string, do func()) {
	r.t.Helper()
	start := time.Now()
	do()
	r.t.Logf("%s took %v", what, time.Since(start).Round(100*time.Millisecond))
}

// importInto also checks that the import commits the output that Flink has left in open transactions.
func (r *rehearsal) importInto(dataDir string) {
	r.t.Helper()
	open := r.kafka.uncommitted()
	r.t.Logf("the job left %d offsets of its output behind open transactions", open)
	if open == 0 && r.flink.version == "3.3" { // An older Flink may commit them, if the cancellation leaves it the time.
		r.t.Error("want some, for the import to commit")
	}
	r.timed("statefun import", func() {
		r.t.Log(r.statefun("import", r.flink.savepoint, "--module", r.flink.module, "--data-dir", dataDir))
	})
	harness.Eventually(r.t, func() error {
		if open := r.kafka.uncommitted(); open > 0 {
			return fmt.Errorf("%d offsets are still behind open transactions", open)
		}
		return nil
	})
}

// wantState checks the worker's tallies, and that it has each key's reminder from Flink and can cancel it.
func (r *rehearsal) wantState(worker *harness.Worker, last int) {
	r.t.Helper()
	for _, address := range addresses() {
		stage, id, _ := strings.Cut(address, "/")
		got := harness.Decode[tally](r.t, worker.State(namespace+"/"+stage, id)["tally"].JSON)
		if want := (tally{Last: last, By: byWorker}); got != want {
			r.t.Errorf("%s has %+v, want %+v", address, got, want)
		}
	}
	worker.AwaitCounts(harness.Status{Timers: keys})
	if r.flink.version != "3.0" { // It has no cancellation tokens.
		r.kafka.sendToAll(goodbye)
		worker.AwaitCounts(harness.Status{})
	}
}

// wantBusySavepoint checks that the cutover had more than state to carry.
func (r *rehearsal) wantBusySavepoint() {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "savepoint.jsonl")
	r.statefun("export", r.flink.savepoint, "--module", r.flink.module, "--output", path)
	exported, err := os.ReadFile(path)
	check(r.t, err)
	counts := map[string]int{}
	for text := range strings.Lines(string(exported)) {
		for field := range harness.Decode[line](r.t, text) {
			counts[field]++
		}
	}
	r.t.Logf("the savepoint held %d values, %d timers and %d messages in flight", counts["state"], counts["due"], counts["waiting"])
	if counts["state"] != len(addresses()) || counts["due"] <= keys || counts["waiting"] == 0 {
		r.t.Errorf("want %d values, more than %d timers, and some messages", len(addresses()), keys)
	}
}

// goBack starts the job from its savepoint, and checks that it does again just what the worker did.
func (r *rehearsal) goBack(last int) {
	r.t.Helper()
	r.functions.serve(byFlinkAgain)
	r.timed("the way back, until the job had caught up,", func() {
		launchJob(r.t, r.flink)
		r.output.awaitNumber(byFlinkAgain, last)
	})
	r.output.wantEachOnce(byFlink, byFlinkAgain, last)
	r.t.Logf("the way back repeated %d outputs", r.output.count(byFlinkAgain))
}
