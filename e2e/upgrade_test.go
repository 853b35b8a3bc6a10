package e2e

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/testport"
)

// Each archive in testdata/releases holds what one release left of the same half-done application:
//
//	data-0, data-1   the workers' data directories
//	redis.json       the commands that make its keys in Redis again
//	savepoint        a savepoint, in place of those
//	keys.json        the idempotency keys of the steps that were interrupted
//
// upgrade_write_test.go says how they are made. The test relies on no idempotency key or reply slot, since
// those expire. The timers are overdue, or due in a century.
const releaseFixtures = "testdata/releases"

const (
	// worldURL is in stored messages, so it cannot hold a port. The functions reach it through a proxy on loopback.
	worldURL      = "http://world.invalid"
	parcelsStored = 20
)

var largeString = strings.Repeat("large ", 400)

// upgrade is the surroundings of the application in the archives.
type upgrade struct {
	office
	egress *harness.Client
}

func newUpgrade(t *testing.T, documents ...string) upgrade {
	t.Helper()
	world, address, egressPort := harness.StartWorld(t), harness.Loopback(testport.Free(t)), testport.Free(t)
	command := append([]string{"HTTP_PROXY=" + world.URL, "NO_PROXY=", "no_proxy="}, harness.Go.Command(t, address)...)
	harness.StartProcess(t, "env", command...).AwaitOutput("serving functions")
	module := harness.Module(t, append(documents,
		harness.Endpoint("http://"+address+"/statefun"), agent(team, "", "e2e/Report"), agent(smallTeam, "", "e2e/Report"),
		fmt.Sprintf(playgroundComponents, testport.Free(t), egressPort))...)
	return upgrade{office{t: t, world: world, module: module}, harness.NewClient(t, "http://"+harness.Loopback(egressPort))}
}

func TestWhatReleasesStoredOpensWholeAndFinishesOnce(t *testing.T) {
	t.Parallel()
	if *writeRelease != "" {
		writeReleaseFixtures(t, filepath.Join(releaseFixtures, *writeRelease))
	}
	archives, err := filepath.Glob(releaseFixtures + "/*/*.zip")
	if len(archives) == 0 {
		t.Fatalf("%s has no archives: %v", releaseFixtures, err)
	}
	for _, path := range archives {
		name := strings.TrimPrefix(path, releaseFixtures+"/")
		t.Run(name, func(t *testing.T) { upgradeFrom(t, path, false) })
		if strings.Contains(name, "redis") && !strings.Contains(name, "savepoint") {
			t.Run(name+", Redis restarted", func(t *testing.T) { upgradeFrom(t, path, true) })
		}
	}
}

func upgradeFrom(t *testing.T, path string, redisRestarts bool) {
	t.Parallel()
	archive, err := zip.OpenReader(path)
	check(t, err)
	defer func() { check(t, archive.Close()) }()
	keys, err := fs.ReadFile(archive, "keys.json")
	check(t, err)
	u := newUpgrade(t)
	u.finish(u.open(archive, redisRestarts), harness.Decode[map[string]string](t, keys))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open starts this version's workers on what an archive holds, and returns one of them. The keys name the
// Redis process that had them. Unless redisRestarts, the test's own takes its place there.
func (u upgrade) open(archive fs.FS, redisRestarts bool) *harness.Worker {
	t := u.t
	if file, err := fs.ReadFile(archive, "savepoint"); err == nil {
		path := filepath.Join(t.TempDir(), "savepoint")
		writeFile(t, path, file)
		worker := harness.NewWorker(t, u.module)
		// Not even a savepoint that 9eb78c1 took with --stop shows that the stop was confirmed.
		mentions(t, succeeds(t, "restore", path, "--data-dir", worker.DataDir, "--partitions", "3"), "held")
		worker.Start()
		goLive(t, worker)
		return worker
	}
	var flags []string
	if commands, err := fs.ReadFile(archive, "redis.json"); err == nil {
		redis := redistest.Start(t, "--appendonly", "yes")
		run := regexp.MustCompile(`run_id:(\w+)`).FindStringSubmatch(fmt.Sprint(redis.Do("INFO", "server").Val()))[1]
		for _, command := range harness.Decode[[][][]byte](t, commands) {
			var args []any
			for i, arg := range command {
				if !redisRestarts && i > 0 && string(command[i-1]) == "vouchedRun" {
					arg = []byte(run)
				}
				args = append(args, arg)
			}
			redis.Do(args...)
		}
		flags = []string{"--redis", redis.URL()}
	}
	directories, err := fs.Glob(archive, "data-*")
	check(t, err)
	var members []*member
	for _, name := range directories {
		directory, err := fs.Sub(archive, name)
		check(t, err)
		// The playground's ports can be opened only once on a machine.
		m := newMember(t, u.moduleFor(len(members)), flags...)
		check(t, os.CopyFS(m.DataDir, directory))
		members = append(members, m)
	}
	startTogether(t, members...)
	return members[0].Worker
}

// moduleFor gives every worker but the first playground ports of its own.
func (u upgrade) moduleFor(worker int) string {
	if worker == 0 {
		return u.module
	}
	common, _, _ := strings.Cut(string(readFile(u.t, u.module)), "kind: io.statefun.playground")
	return harness.Module(u.t, common+fmt.Sprintf(playgroundComponents, testport.Free(u.t), testport.Free(u.t)))
}

// finish lets the application do what was left, and checks that it does nothing else.
func (u upgrade) finish(worker *harness.Worker, interruptedKeys map[string]string) {
	t := u.t
	worker.AwaitCounts(harness.Status{Backlog: 3, Timers: 2, DeadLetters: 1})
	equal(t, "the dead letter's origin", worker.DeadLetters()[0].Origin, "e2e/actor/ada")
	equal(t, "the count", worker.Call(functions.Counter, "ada", text("")), integer(3))
	equal(t, "the large value", worker.Call(functions.Swap, "ada", text("")), text(largeString))
	equal(t, "the egress records", []string{awaitGreeting(t, u.egress), awaitGreeting(t, u.egress)}, []string{"one", "two"})
	equal(t, "a third record", u.egress.Expect(http.StatusOK, harness.Get("/greetings")).Header.Get("Status"), "404")

	operate(worker, "resume/"+functions.Actor+"/paused")
	awaitNotes(t, worker, "paused", numbered("waiting ", 3)...)
	for _, id := range []string{"first", "second"} {
		receipts := harness.Decode[functions.Receipts](t, worker.State(functions.Ledger, id)["receipts"].JSON)
		equal(t, "the parcels at the "+id+" ledger", receipts, functions.Receipts{"stream": {{1, parcelsStored}}})
	}

	perform(worker, "ada", cancel("cancelled"), later(short, "replaced", "bob", "replacement"))
	worker.AwaitCounts(harness.Status{DeadLetters: 1})
	awaitNotes(t, worker, "bob", "overdue", "replacement")

	awaitNotes(t, worker, "planned", "done")
	equal(t, "visits by the run's tasks", u.visitCounts("planned", "slow", "quick", "quicker"), []int{1, 0, 0})
	equal(t, "visits for the message behind the steps", u.visitCounts("function", "next"), []int{1})
	equal(t, "interrupted steps", len(interruptedKeys), 2)
	for id, key := range interruptedKeys {
		equal(t, "visits by the steps of the "+id, u.visitCounts(id, "shop", "bank", "home"), []int{0, 0, 1})
		equal(t, "the key of the interrupted step of the "+id, u.world.Visits(id, "home")[0].Key, key)
	}
}
