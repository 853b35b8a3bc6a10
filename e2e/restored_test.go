package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/testport"
)

// restoredHolds returns the ids of the holds on a restored application.
func restoredHolds(t *testing.T, worker *harness.Worker) (ids []string) {
	t.Helper()
	for _, hold := range harness.Decode[struct{ Items []struct{ ID, Kind string } }](t, worker.Expect(http.StatusOK, harness.Get("/v1/holds")).Body).Items {
		equal(t, "the kind of hold "+hold.ID, hold.Kind, "restored")
		ids = append(ids, hold.ID)
	}
	return ids
}

func goLive(t *testing.T, worker *harness.Worker) {
	t.Helper()
	ids := restoredHolds(t, worker)
	equal(t, "holds", len(ids), 1)
	succeeds(t, "release", ids[0], "go-live", "--yes", "--url", worker.URL)
}

func TestACopyIsHeldUntilItGoesLive(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		served := harness.StartFunctions(t, s.sdk)
		moduleAt := func(url string) (module string, egress *harness.Client) {
			port := testport.Free(t)
			return harness.Module(t, harness.Endpoint(url), fmt.Sprintf(playgroundComponents, testport.Free(t), port)),
				harness.NewClient(t, "http://"+harness.Loopback(port))
		}
		module, _ := moduleAt(served.URL)
		original, ids := startMembers(t, 1, module)[0], idsEverywhere("actor")
		perform(original.Worker, "ada", publish("greetings", "record"))
		countTo(t, original, 1)
		operate(original.Worker, "pause/"+functions.Actor)
		for _, id := range ids {
			original.SendAll(noteLines(id, "skipped", "first"))
			original.Expect(http.StatusAccepted, harness.Post("send", functions.Actor, id, script("second")).With("delay", "1ms"))
		}
		original.AwaitCounts(harness.Status{Backlog: 3 * len(ids)})
		file := takeSavepoint(t, original)

		tap, store := harness.StartTap(t, served.URL), s.backend.Start(t)
		module, egress := moduleAt(tap.URL)
		copies := []*member{newMember(t, module, store...)}
		if s.backend == harness.Redis {
			module, _ = moduleAt(tap.URL)
			copies = append(copies, newMember(t, module, store...))
		}
		output := succeeds(t, append([]string{"restore", file, "--data-dir", copies[0].DataDir}, store...)...)
		startTogether(t, copies...)
		worker, holds := copies[len(copies)-1].Worker, restoredHolds(t, copies[0].Worker)
		equal(t, "holds", len(holds), 1)
		mentions(t, output, "statefun release "+holds[0]+" go-live")

		operate(worker, "resume/"+functions.Actor)
		for _, id := range ids {
			mentions(t, worker.Problem(http.StatusServiceUnavailable, harness.Post("send", functions.Actor, id, script("refused"))), holds[0])
			mentions(t, worker.Problem(http.StatusServiceUnavailable, callCounter(id)), holds[0])
			operate(worker, "skip/"+functions.Actor+"/"+id)
		}
		mentions(t, egress.Expect(http.StatusServiceUnavailable, harness.Get("/greetings")).Body, holds[0])
		equal(t, "the counters that can be read", len(worker.IDs(functions.Counter)), len(original.IDs(functions.Counter)))
		copies[0].Crash()
		awaitEven(t, copies...)
		equal(t, "holds after a crash", restoredHolds(t, worker), holds)
		for _, id := range ids {
			equal(t, "calls for "+id, len(tap.Batches(id)), 0)
		}

		goLive(t, worker)
		copies[0].Crash()
		awaitEven(t, copies...)
		equal(t, "holds after the release", restoredHolds(t, worker), nil)
		for _, id := range ids {
			awaitNotes(t, worker, id, "first", "second")
		}
		countTo(t, copies[0], 2)
		equal(t, "the record", awaitGreeting(t, egress), "record")
	})
}

func TestOnlyAConfirmedStopOrLiveSkipsTheHold(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	restore := func(file string, holds int, flags ...string) *member {
		t.Helper()
		restored := newMember(t, module)
		output := succeeds(t, append([]string{"restore", file, "--data-dir", restored.DataDir, "--partitions", "2"}, flags...)...)
		equal(t, "whether the command says that it is held", strings.Contains(output, "starts held"), holds == 1)
		restored.Start()
		equal(t, "holds", len(restoredHolds(t, restored.Worker)), holds)
		return restored
	}
	stop := func(m *member) string {
		file := takeSavepoint(t, m, "--stop")
		equal(t, "the exit code", m.Wait(), 0)
		return file
	}
	live := restore(stop(startMembers(t, 1, module)[0]), 0)
	file := takeSavepoint(t, live)
	restore(file, 0, "--live")

	// The copy of a held copy has one hold, even if the first copy has stopped.
	ofHeld := stop(restore(takeSavepoint(t, restore(file, 1)), 1))
	restore(ofHeld, 1)
	restore(ofHeld, 0, "--live")

	unconfirmed := filepath.Join(t.TempDir(), "savepoint")
	writeFile(t, unconfirmed, []byte(live.Expect(http.StatusOK, harness.Request{Method: http.MethodPost, Path: "/v1/savepoint?stop=true"}).Body))
	restore(unconfirmed, 1)
}

// No changelog has the restored rows, so only Redis itself can keep them.
func TestARestoreOutlastsAKillOfARedisThatHasOnlySnapshots(t *testing.T) {
	t.Parallel()
	module, redis := countingModule(t), redistest.Start(t)
	original, restored := startMembers(t, 1, module)[0], newMember(t, module, "--redis", redis.URL())
	countTo(t, original, 1)
	file := takeSavepoint(t, original, "--stop")
	equal(t, "the exit code", original.Wait(), 0)
	succeeds(t, "restore", file, "--data-dir", restored.DataDir, "--redis", redis.URL())
	redis.Restart()
	restored.Start()
	countTo(t, restored, 2)
}

// The egress of the playground is drained by whoever fetches its records.
func TestAStopDrainsEgressOrFails(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		port := testport.Free(t)
		module := harness.Module(t,
			harness.Endpoint(harness.StartFunctions(t, s.sdk).URL), fmt.Sprintf(playgroundComponents, testport.Free(t), port))
		worker, egress := harness.StartWorker(t, module, s.backend.Start(t)...), harness.NewClient(t, "http://"+harness.Loopback(port))
		perform(worker, "ada", publish("greetings", "one"))
		file := filepath.Join(t.TempDir(), "savepoint")

		output, code := harness.Statefun(t, "savepoint", file, "--stop", "--url", worker.URL)
		equal(t, "the exit code with a record that nobody fetches", code, 3)
		mentions(t, output, "playground/greetings", "goes on", "--keep-egress")
		perform(worker, "ada", publish("greetings", "two"))

		stopping := harness.StartStatefun(t, "savepoint", file, "--stop", "--url", worker.URL)
		harness.Eventually(t, func() error {
			if response, err := worker.Try(t.Context(), callCounter("probe")); err != nil || !strings.Contains(response.Body, "stopping at a savepoint") {
				return fmt.Errorf("the application has not halted: %s, %w", response.Body, err)
			}
			return nil
		})
		equal(t, "the records", []string{awaitGreeting(t, egress), awaitGreeting(t, egress)}, []string{"one", "two"})
		equal(t, "the exit code of the command", stopping.Wait(), 0)
		equal(t, "the exit code of the worker", worker.Wait(), 0)
		if output := succeeds(t, "export", file); strings.Contains(output, "egress") {
			t.Errorf("the export found records: %s", output)
		}
	})
}

// The copy has the original's consumer group, offsets and transactional ids.
func TestACopyBesideItsOriginalWritesNothingToKafka(t *testing.T) {
	t.Parallel()
	l := startKafkaLoad(t)
	original := startMembers(t, 1, l.module)[0]
	l.awaitProgress()
	file, held := takeSavepoint(t, original), newMember(t, l.module)
	l.awaitProgress()
	succeeds(t, "restore", file, "--data-dir", held.DataDir)
	held.Start()
	// Each wait checks that every result so far has come once, and in order.
	for range 5 {
		l.awaitProgress()
	}
	l.await(l.stop())
	equal(t, "holds", len(restoredHolds(t, held.Worker)), 1)
	if output := original.Output(); strings.Contains(strings.ToLower(output), "fenced") {
		t.Errorf("the copy disturbed the original: %s", output)
	}
}
