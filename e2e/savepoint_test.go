package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/testport"
)

// succeeds runs a command, and returns its output.
func succeeds(t *testing.T, args ...string) string {
	t.Helper()
	output, code := harness.Statefun(t, args...)
	if code != 0 {
		t.Fatalf("%v exited with code %d: %s", args, code, output)
	}
	return output
}

// fails runs a command that must refuse, and returns its output.
func fails(t *testing.T, args ...string) string {
	t.Helper()
	output, code := harness.Statefun(t, args...)
	if code != 1 {
		t.Fatalf("%v exited with code %d, want 1: %s", args, code, output)
	}
	return output
}

func takeSavepoint(t *testing.T, from *member, flags ...string) (file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "savepoint")
	succeeds(t, append([]string{"savepoint", file, "--url", from.URL}, flags...)...)
	return file
}

// restore makes a store from a savepoint, and starts new workers on it in place of the old.
func (f *fleet) restore(file string, workers, partitions int, store ...string) {
	f.t.Helper()
	f.members = nil
	f.add(workers, store...)
	succeeds(f.t, append([]string{"restore", file, "--data-dir", f.members[0].DataDir, "--partitions", fmt.Sprint(partitions)}, store...)...)
	startTogether(f.t, f.members...)
	served := 0
	for _, share := range awaitEven(f.t, f.members...) {
		served += len(share)
	}
	equal(f.t, "partitions", served, partitions)
	f.use(f.members...)
}

// fallBack takes a savepoint under load, loses the application, and goes on from the savepoint. Clients send
// again only what was acknowledged after the savepoint began.
func (f *fleet) fallBack(workers, partitions int, store ...string) {
	f.t.Helper()
	before := len(f.acceptedSoFar())
	file := takeSavepoint(f.t, f.anyMember())
	f.load.awaitProgress()
	f.holdDuring(func() {
		for _, m := range f.members {
			m.Kill()
		}
		f.restore(file, workers, partitions, store...)
		goLive(f.t, f.anyMember().Worker)
		// Some of these are in the savepoint, and so are their idempotency keys.
		for _, request := range f.acceptedSoFar()[before:] {
			f.anyMember().Expect(http.StatusAccepted, request)
		}
	})
	f.load.awaitProgress()
}

func TestExactlyOnceThroughSavepoints(t *testing.T) {
	onFleetSetups(t, func(t *testing.T, r trial) {
		// Actors have an endpoint of their own, so that their messages can wait while the load goes on.
		actors, redis := harness.StartFunctions(t, r.sdk), redistest.Start(t)
		f := r.newFleet(strings.Replace(harness.Endpoint(actors.URL, "retry: {maxBackoff: 250ms}"), "e2e/*", functions.Actor, 1))
		f.add(3, "--redis", redis.URL())
		f.startLoad()
		ids, notes := idsEverywhere("actor"), numbered("waiting ", 5)
		for _, id := range ids {
			perform(f.anyMember().Worker, id, later(distant, "token", "nobody", "never"))
		}
		actors.Kill()
		for _, id := range ids {
			f.anyMember().SendAll(noteLines(id, notes...))
		}
		const delay = 10 * time.Second
		due := time.Now().Add(delay)
		f.anyMember().Expect(http.StatusAccepted, harness.Post("send", functions.Actor, "sleeper", script("wake")).With("delay", delay.String()))

		for lap := range laps() {
			f.fallBack(1, 5)
			f.fallBack(3, partitions, "--redis", redis.URL(), "--app", fmt.Sprint("restored", lap))
		}

		actors.Start()
		worker := f.anyMember().Worker
		for _, id := range ids {
			awaitNotes(t, worker, id, append([]string{""}, notes...)...)
		}
		f.load.finishing.Store(true)
		notBefore(t, awaitNotes(t, worker, "sleeper", "wake")[0], due)
		worker.AwaitCounts(harness.Status{Timers: len(ids)})
		for _, id := range ids {
			perform(worker, id, cancel("token"))
		}
		f.verify()
	})
}

func TestExactlyOnceThroughAStopAtASavepoint(t *testing.T) {
	onFleetSetups(t, func(t *testing.T, r trial) {
		redis, f := redistest.Start(t), r.newFleet()
		old := f.add(3, "--redis", redis.URL())
		f.startLoadAndCallers()
		f.callers.advanceAll(f.anyMember())
		countTo(t, f.anyMember(), 1)

		file := takeSavepoint(t, f.anyMember(), "--stop")
		for _, m := range old {
			equal(t, "the exit code", m.Wait(), 0)
		}
		// No client sends again what was acknowledged, and none may see a count for a second time.
		f.restore(file, 2, 7, "--redis", redis.URL(), "--app", "restored")
		f.settle()
		f.callers.advanceAll(f.anyMember())
		countTo(t, f.anyMember(), 2)
		f.verify()

		mentions(t, old[0].Refusal(), "stopped at a savepoint", "--resume")
		remove := old[0].AddFlags("--resume")
		startTogether(t, old[0])
		countTo(t, old[0], 2)
		old[0].Stop()
		remove()
		startTogether(t, old[:2]...)
		countTo(t, old[1], 3)
	})
}

func TestAStopAtASavepointRepeatsNoEgress(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		port := testport.Free(t)
		module := harness.Module(t,
			harness.Endpoint(harness.StartFunctions(t, s.sdk).URL), fmt.Sprintf(playgroundComponents, testport.Free(t), port))
		old, egress := startMembers(t, 1, module, s.backend.Start(t)...)[0], harness.NewClient(t, "http://"+harness.Loopback(port))
		perform(old.Worker, "ada", publish("greetings", "one"), publish("greetings", "two"))
		equal(t, "the first record", awaitGreeting(t, egress), "one")
		file := takeSavepoint(t, old, "--stop", "--keep-egress")
		equal(t, "the exit code", old.Wait(), 0)
		mentions(t, old.Refusal(), "stopped at a savepoint", "--resume")

		restored := newMember(t, module)
		succeeds(t, "restore", file, "--data-dir", restored.DataDir, "--partitions", "5")
		restored.Start()
		perform(restored.Worker, "ada", publish("greetings", "three"))
		equal(t, "the record that was waiting", awaitGreeting(t, egress), "two")
		equal(t, "the next", awaitGreeting(t, egress), "three")
	})
}

// stallDownload begins a savepoint, and reads none of it.
func stallDownload(t *testing.T, from *member) io.ReadCloser {
	t.Helper()
	response, err := http.Get(from.URL + "/v1/savepoint")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = response.Body.Close() })
	equal(t, "the status of a download", response.StatusCode, http.StatusOK)
	return response.Body
}

func TestUnfinishedSavepointsHoldNothingUp(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	members := startMembers(t, 2, module, "--redis", redis.URL(), "--materialize-interval", "200ms")
	count := 0
	goesOn := func() {
		t.Helper()
		count++
		countTo(t, members[0], count)
		awaitMaterialized(t, redis, members[0].Worker)
	}

	// The file must be more than a connection buffers, and must not compress.
	for _, id := range idsEverywhere("large") {
		noise := make([]byte, 768<<10)
		rand.Read(noise)
		members[0].Call(functions.Swap, id, text(base64.StdEncoding.EncodeToString(noise)))
	}
	goesOn()

	abandoned := stallDownload(t, members[0])
	goesOn()
	takeSavepoint(t, members[1])
	if err := abandoned.Close(); err != nil {
		t.Fatal(err)
	}
	goesOn()

	broken := stallDownload(t, members[0])
	members[1].Crash()
	if _, err := io.Copy(io.Discard, broken); err == nil {
		t.Fatal("a savepoint ended well, although a worker was killed in the middle of it")
	}
	awaitEven(t, members...)
	goesOn()

	// Nobody confirms this stop, so the application halts and then goes on by itself.
	members[1].Expect(http.StatusOK, harness.Request{Method: http.MethodPost, Path: "/v1/savepoint?stop=true"})
	mentions(t, members[0].Problem(http.StatusServiceUnavailable, callCounter("ada")), "savepoint")
	for _, id := range idsEverywhere("probe") {
		harness.Eventually(t, func() error {
			if response, err := members[0].Try(t.Context(), callCounter(id)); err != nil || response.Status != http.StatusOK {
				return errors.Join(err, errors.New(response.Body))
			}
			return nil
		})
	}
	goesOn()
}

func TestExportAndImport(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	source, ids := startMembers(t, 2, module, harness.Redis.Start(t)...)[0], append(idsEverywhere("counter"), "a/b é\n")
	for _, id := range ids {
		source.Call(functions.Counter, id, text(""))
	}
	perform(source.Worker, "ada", later(distant, "token", "bob", "never"))
	export := func(from *member) (path string, lines []string) {
		path = filepath.Join(t.TempDir(), "lines")
		succeeds(t, "export", takeSavepoint(t, from), "--output", path)
		return path, slices.Sorted(strings.Lines(string(readFile(t, path))))
	}
	path, lines := export(source)
	equal(t, "lines for the counters, a journal and a timer", len(lines), len(ids)+2)

	target := newMember(t, module)
	writeFile(t, path+".bad", append(readFile(t, path), `{"function": "e2e/counter"}`...))
	mentions(t, fails(t, "import", path+".bad", "--data-dir", target.DataDir), fmt.Sprint("line ", len(lines)+1))
	succeeds(t, "import", path, "--data-dir", target.DataDir, "--partitions", "3")
	target.Start()
	_, again := export(target)
	equal(t, "the export of the import", again, lines)
	for _, id := range ids {
		equal(t, "the count of "+id, target.Call(functions.Counter, id, text("")), integer(2))
	}
	target.AwaitCounts(harness.Status{Timers: 1})
	perform(target.Worker, "ada", cancel("token"))
	target.AwaitCounts(harness.Status{})

	// A timer from another system fires, and names its sender.
	overdue := newMember(t, module)
	writeFile(t, path, []byte(`{"function": "e2e/actor", "id": "bob", "due": "2001-01-01T00:00:00Z", `+
		`"caller": {"function": "e2e/actor", "id": "ada"}, "type": "e2e/Script", "json": {"note": "overdue"}}`))
	succeeds(t, "import", path, "--data-dir", overdue.DataDir)
	overdue.Start()
	equal(t, "the caller", awaitNotes(t, overdue.Worker, "bob", "overdue")[0].Caller, "e2e/actor/ada")
}

func TestBadRestoresChangeNothing(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	source, redis := startMembers(t, 1, module)[0], redistest.Start(t)
	countTo(t, source, 1)
	file := takeSavepoint(t, source)
	countTo(t, source, 2)
	source.Stop()

	whole, target := readFile(t, file), newMember(t, module, "--redis", redis.URL())
	flipped := bytes.Clone(whole)
	flipped[len(whole)/2] ^= 1
	for told, content := range map[string][]byte{
		"truncated": whole[:len(whole)-1], "damaged": flipped, "newer format": withNextVersion(whole), "not a savepoint": []byte("{}\n"),
	} {
		writeFile(t, file+".bad", content)
		mentions(t, fails(t, "restore", file+".bad", "--data-dir", target.DataDir), told)
		mentions(t, fails(t, "restore", file+".bad", "--data-dir", target.DataDir, "--redis", redis.URL()), told)
	}
	if left, err := os.ReadDir(filepath.Dir(target.DataDir)); err != nil || len(left) > 0 {
		t.Errorf("the refused restores left %v: %v", left, err)
	}
	equal(t, "the keys in Redis", keysIn(redis), nil)

	files := contentOf(t, source.DataDir)
	mentions(t, fails(t, "restore", file, "--data-dir", source.DataDir), source.DataDir, "not empty")
	equal(t, "the data directory", contentOf(t, source.DataDir), files)

	succeeds(t, "restore", file, "--data-dir", target.DataDir, "--redis", redis.URL(), "--live")
	target.Start()
	countTo(t, target, 2)
	mentions(t, fails(t, "restore", file, "--data-dir", t.TempDir(), "--redis", redis.URL()), "already holds", "empty store")
	countTo(t, target, 3)
}

// withNextVersion rewrites a savepoint's preamble, which is a magic line, a version and their check.
func withNextVersion(file []byte) []byte {
	checked := bytes.IndexByte(file, '\n') + 1 + 4
	next := bytes.Clone(file)
	next[checked-1]++
	binary.BigEndian.PutUint64(next[checked:], xxhash.Sum64(next[:checked]))
	return next
}

// contentOf returns the digest of each file under a directory.
func contentOf(t *testing.T, directory string) map[string][sha256.Size]byte {
	t.Helper()
	digests := map[string][sha256.Size]byte{}
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			digests[path] = sha256.Sum256(readFile(t, path))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return digests
}
