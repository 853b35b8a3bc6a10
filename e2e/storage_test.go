package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/testport"
)

// findInChangelog returns the changelog file that holds some text, its content, and where the text is.
func findInChangelog(t *testing.T, worker *harness.Worker, text string) (path string, content []byte, offset int) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(worker.DataDir, "changelog", "*"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		content := readFile(t, path)
		if offset := bytes.Index(content, []byte(text)); offset >= 0 {
			return path, content, offset
		}
	}
	t.Fatalf("%q is in none of %q", text, paths)
	return "", nil, 0
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

// startUnmaterialized returns a worker whose changes stay in its changelog.
func startUnmaterialized(t *testing.T, s stack) (*harness.Worker, *harness.Functions) {
	t.Helper()
	served := harness.StartFunctions(t, s.sdk)
	flags := append(s.backend.Start(t), "--materialize-interval", distant.String())
	return harness.StartWorker(t, harness.Module(t, harness.Endpoint(served.URL)), flags...), served
}

func TestTornChangelogTailIsCut(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		worker, served := startUnmaterialized(t, s)
		worker.Send(functions.Actor, "ada", script("intact"))
		awaitNotes(t, worker, "ada", "intact")
		served.Kill()
		last := harness.Post("send", functions.Actor, "ada", script("interrupted")).WithKey("last")
		worker.Expect(http.StatusAccepted, last)
		worker.Kill()

		// Had the power failed during that last write, this would be on the disk, and the client would retry.
		path, content, offset := findInChangelog(t, worker, "interrupted")
		clear(content[offset+5:])
		writeFile(t, path, content)
		served.Start()
		worker.Start()
		mentions(t, worker.Output(), "torn", path)
		worker.Expect(http.StatusAccepted, last)
		worker.Send(functions.Actor, "ada", script("later"))

		worker.Crash()
		worker.AwaitCounts(harness.Status{})
		awaitNotes(t, worker, "ada", "intact", "interrupted", "later")
	})
}

func TestDamagedChangelogIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	worker, _ := startUnmaterialized(t, defaultStack)
	notes := []string{"earliest", "middle", "latest"}
	for _, note := range notes {
		worker.Send(functions.Actor, "ada", script(note))
	}
	worker.Kill()

	path, content, offset := findInChangelog(t, worker, "earliest")
	content[offset] ^= 1
	writeFile(t, path, content)
	mentions(t, worker.Refusal(), "damaged", path)

	content = readFile(t, path)
	content[offset] ^= 1
	writeFile(t, path, content)
	worker.Start()
	awaitNotes(t, worker, "ada", notes...)
}

func TestSecondProcessOnADataDirectoryIsRefused(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		module, flags := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, s.sdk).URL)), s.backend.Start(t)
		first := harness.StartWorker(t, module, flags...)
		equal(t, "reply", first.Call(functions.Counter, "ada", text("")), integer(1))

		second := harness.NewWorker(t, module, append(flags, "--data-dir", first.DataDir)...)
		mentions(t, second.Refusal(), first.DataDir, "another", "--data-dir")
		equal(t, "reply afterwards", first.Call(functions.Counter, "ada", text("")), integer(2))
		first.Crash()
		equal(t, "reply after a crash", first.Call(functions.Counter, "ada", text("")), integer(3))
	})
}

func TestUnreachableRedisIsRefused(t *testing.T) {
	t.Parallel()
	const password = "do-not-print"
	address := harness.Loopback(testport.Free(t))
	output := harness.NewWorker(t, harness.Module(t, idleEndpoint(t)), "--redis", "redis://:"+password+"@"+address).Refusal()
	mentions(t, output, "Redis", address, "refused")
	if strings.Contains(output, password) {
		t.Errorf("the password is in: %s", output)
	}
}

func TestAWorkerThatReturnsBeforeItsRedisWaitsForIt(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, stockSaves...)
	c, members := startCounting(t, 1, redis.URL())
	worker := members[0]
	worker.Kill()
	redis.Kill()

	mistyped := "redis://" + harness.Loopback(testport.Free(t))
	astray := harness.NewWorker(t, harness.Module(t, idleEndpoint(t)), "--data-dir", worker.DataDir, "--redis", mistyped)
	mentions(t, astray.Refusal(), mistyped[len("redis://"):], "correct the --redis URL")

	worker.Launch()
	worker.AwaitOutput("waiting for Redis before starting")
	worker.Stop()

	worker.Launch()
	worker.AwaitOutput("waiting for Redis before starting")
	redis.Restart()
	worker.AwaitReady()
	c.bump(worker)
}

func TestEvictingRedisIsRefused(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
	output := harness.NewWorker(t, harness.Module(t, idleEndpoint(t)), "--redis", redis.URL()).Refusal()
	mentions(t, output, "maxmemory-policy", "allkeys-lru", "noeviction")
}

func TestRedisOutageLosesNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	worker := harness.StartWorker(t, module, "--redis", redis.URL())
	worker.Send(functions.Actor, "ada", script("before", later(3*short, "", "bob", "timer")))

	redis.Kill()
	during := harness.Post("send", functions.Actor, "ada", script("during")).WithKey("during")
	mentions(t, worker.Problem(http.StatusServiceUnavailable, during), "Redis")
	worker.AwaitStatus(http.StatusServiceUnavailable, "/readyz")
	worker.Expect(http.StatusOK, harness.Get("/healthz"))
	mentions(t, worker.Output(), redis.Addr)

	redis.Restart()
	worker.AwaitReady()
	worker.Expect(http.StatusAccepted, during)
	worker.Send(functions.Actor, "ada", script("after"))
	worker.AwaitCounts(harness.Status{})
	awaitNotes(t, worker, "ada", "before", "during", "after")
	awaitNotes(t, worker, "bob", "timer")
}

func TestApplicationsShareARedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	shop := harness.StartWorker(t, module, "--redis", redis.URL(), "--app", "shop")
	bank := harness.StartWorker(t, module, "--redis", redis.URL(), "--app", "bank")
	equal(t, "the first application's reply", shop.Call(functions.Counter, "ada", text("")), integer(1))
	equal(t, "the second's", bank.Call(functions.Counter, "ada", text("")), integer(1))

	shop.Kill()
	shop.DeleteDataDir()
	shop.Start()
	equal(t, "the first's, on a new disk", shop.Call(functions.Counter, "ada", text("")), integer(2))
	equal(t, "the second's again", bank.Call(functions.Counter, "ada", text("")), integer(2))
}
