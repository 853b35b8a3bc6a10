package e2e

import (
	"errors"
	"net/http"
	"syscall"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

func TestSIGTERMLetsCallsInFlightFinish(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		app := s.start(t)
		discoverActor(app.Worker)
		release := app.tap.Hold("ada")
		app.Send(functions.Actor, "ada", script("in flight"))
		app.tap.AwaitBatch("ada")
		app.Send(functions.Actor, "ada", script("waiting"))

		app.Terminate()
		app.AwaitStatus(http.StatusServiceUnavailable, "/readyz")
		app.Problem(http.StatusServiceUnavailable, harness.Post("send", functions.Actor, "ada", script("refused")))
		release()
		equal(t, "exit code", app.Wait(), 0)
		equal(t, "calls before the exit", batchNotes(t, app.tap, "ada"), [][]string{{"in flight"}})

		app.Start()
		app.AwaitCounts(harness.Status{})
		awaitNotes(t, app.Worker, "ada", "in flight", "waiting")
		for _, notes := range batchNotes(t, app.tap, "ada")[1:] {
			equal(t, "a call after the restart", notes, []string{"waiting"})
		}
	})
}

func TestShutdownTimeoutAbandonsACallAndKeepsItsMessage(t *testing.T) {
	t.Parallel()
	tap := harness.StartTap(t, harness.StartFunctions(t, harness.Go).URL)
	module := harness.Module(t, harness.Endpoint(tap.URL, "retry: {maxAttempts: 1}"))
	worker := harness.StartWorker(t, module, "--shutdown-timeout", short.String())
	release := tap.Hold("ada")
	worker.Send(functions.Actor, "ada", script("stuck"))
	tap.AwaitBatch("ada")
	worker.Stop()

	release()
	worker.Start()
	worker.AwaitCounts(harness.Status{})
	awaitNotes(t, worker, "ada", "stuck")
}

func TestCommandIsStoppedWithItsChildren(t *testing.T) {
	t.Parallel()
	// The shell passes no signal on to the functions.
	address := harness.Loopback(testport.Free(t))
	flags := append([]string{"--", "sh", "-c", `"$@" & echo "child $!."; wait`, "sh"}, harness.Go.Command(t, address)...)
	worker := harness.StartWorker(t, harness.Module(t, harness.Endpoint("http://"+address)), flags...)
	equal(t, "reply", worker.Call(functions.Counter, "ada", text("")), integer(1))
	child := harness.Decode[int](t, worker.AwaitOutput(`child (\d+)\.`)[1])

	worker.Stop()
	if err := harness.Refuses(address); err != nil {
		t.Errorf("after the worker's exit: %v", errors.Join(err, syscall.Kill(child, syscall.SIGKILL)))
	}
}

func TestCommandThatFailsEndsTheWorker(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, idleEndpoint(t))
	mentions(t, harness.NewWorker(t, module, "--", "sh", "-c", "exit 3").Refusal(), "exit status 3")
	missing := t.TempDir() + "/missing"
	mentions(t, harness.NewWorker(t, module, "--", missing).Refusal(), missing)
}

func TestCommandDoesNotInheritTheModulesCredentials(t *testing.T) {
	t.Setenv("SHOP_TOKEN", "hunter2")
	t.Setenv("SHOP_STAGE", "blue")
	module := harness.Module(t, harness.Endpoint("http://"+harness.Loopback(testport.Free(t))+"/${SHOP_STAGE}", `headers: {Authorization: "Bearer ${SHOP_TOKEN}"}`))
	worker := harness.StartWorker(t, module, "--", "sh", "-c", `echo "inherited $SHOP_TOKEN/$SHOP_STAGE."; exec sleep 600`)
	equal(t, "what the command sees", worker.AwaitOutput(`inherited (.*)\.`)[1], "/blue")
	worker.AwaitOutput("does not inherit.*SHOP_TOKEN")
}
