package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
)

// stockSaves is what redis-server does when it is given no settings.
var stockSaves = []string{"--save", "3600 1 300 100 60 10000"}

type partitionHold struct {
	ID, Kind, Subject, Reason string
	Choices                   []struct{ Name, Effect string }
}

// awaitPartitionHolds waits until just these partitions are held.
func awaitPartitionHolds(t *testing.T, m *member, want ...int) (holds []partitionHold) {
	t.Helper()
	var subjects []string
	for _, partition := range want {
		subjects = append(subjects, fmt.Sprint("partition ", partition))
	}
	slices.Sort(subjects)
	harness.Eventually(t, func() error {
		if !m.Running() {
			t.Fatalf("the worker %s has exited", m.address)
		}
		response, err := m.Try(t.Context(), harness.Get("/v1/holds"))
		if err != nil || response.Status != http.StatusOK {
			return fmt.Errorf("the holds: %s, %w", response.Body, err)
		}
		holds = harness.Decode[struct{ Items []partitionHold }](t, response.Body).Items
		var got []string
		for _, hold := range holds {
			got = append(got, hold.Subject)
		}
		if slices.Sort(got); !slices.Equal(got, subjects) {
			return fmt.Errorf("%v are held, want %v", got, subjects)
		}
		return nil
	})
	return holds
}

func acceptLosses(t *testing.T, m *member, holds []partitionHold) {
	t.Helper()
	args := []string{"release", "--url", m.URL}
	for _, hold := range holds {
		args = append(args, hold.ID)
	}
	args = append(args, "accept-loss")
	output, code := harness.Statefun(t, args...)
	equal(t, "the exit code with nobody to ask", code, 2)
	mentions(t, output, holds[0].Subject, "lost for good", "--yes")
	if output, code = harness.Statefun(t, append(args, "--yes")...); code != 0 {
		t.Fatal(output)
	}
}

// counters has one counter in each partition, and what has been acknowledged of it.
type counters struct {
	t      *testing.T
	counts [partitions]int
}

func counterIn(partition int) string { return idIn(partition, "counter") }

// bump calls each counter, or only some, until it answers. Any answer but the right one fails the test.
func (c *counters) bump(m *member, only ...int) {
	c.t.Helper()
	for partition := range partitions {
		if len(only) > 0 && !slices.Contains(only, partition) {
			continue
		}
		c.counts[partition]++
		key := fmt.Sprint(time.Now().UnixNano())
		c.await(m, callCounter(counterIn(partition)).WithKey(key), partition)
	}
}

func (c *counters) await(m *member, request harness.Request, partition int) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		if !m.Running() {
			c.t.Fatalf("the worker %s has exited", m.address)
		}
		response, _ := m.Try(c.t.Context(), request) // No response has no status either.
		if response.Status != http.StatusOK {
			return fmt.Errorf("partition %d answers %d: %s", partition, response.Status, response.Body)
		}
		if response.Body != strconv.Itoa(c.counts[partition]) {
			c.t.Fatalf("partition %d answers with the count %s, want %d", partition, response.Body, c.counts[partition])
		}
		return nil
	})
}

// wantRefused reads counters that must be held.
func (c *counters) wantRefused(m *member, holds []partitionHold, held ...int) {
	c.t.Helper()
	for _, partition := range held {
		at := slices.IndexFunc(holds, func(hold partitionHold) bool { return hold.Subject == fmt.Sprint("partition ", partition) })
		mentions(c.t, m.Problem(http.StatusServiceUnavailable, readCounter(counterIn(partition))), holds[at].ID)
	}
}

func (c *counters) wantAllHeld(m *member) {
	c.t.Helper()
	all := make([]int, partitions)
	for partition := range all {
		all[partition] = partition
	}
	c.wantRefused(m, awaitPartitionHolds(c.t, m, all...), all...)
}

// awaitInfo waits until INFO has all of some lines at once.
func awaitInfo(t *testing.T, redis *redistest.Server, lines ...string) {
	t.Helper()
	harness.Eventually(t, func() error {
		info := redis.Do("INFO").String()
		if at := slices.IndexFunc(lines, func(line string) bool { return !strings.Contains(info, line) }); at >= 0 {
			return fmt.Errorf("INFO lacks %s", lines[at])
		}
		return nil
	})
}

func countingModule(t *testing.T) string {
	return harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
}

func startCounting(t *testing.T, workers int, url string, flags ...string) (*counters, []*member) {
	t.Helper()
	flags = append([]string{"--redis", url, "--lease", shortLease.String(), "--materialize-interval", "200ms"}, flags...)
	members := startMembers(t, workers, countingModule(t), flags...)
	c := &counters{t: t}
	c.bump(members[0])
	return c, members
}

// awaitSettled waits until Redis's state has an owner and no heir for each partition, and the workers have seen that.
func awaitSettled(t *testing.T, members ...*member) placement {
	t.Helper()
	shares := awaitEven(t, members...)
	time.Sleep(shortLease / 2) // Each beats five times a lease.
	return shares
}

func TestWorkersThatReturnApartAfterAPowerCutLoseNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--appendonly", "yes")
	c, members := startCounting(t, 3, redis.URL())
	shares := awaitSettled(t, members...)
	synced := redis.AppendOnlySize()
	c.bump(members[1])
	c.bump(members[2])
	redis.Kill()
	for _, m := range members {
		m.Kill()
	}
	redis.CutAppendOnlyFile(synced)
	redis.Restart()

	for back, m := range members[:2] {
		m.Start()
		var waiting []int
		for _, absent := range members[back+1:] {
			waiting = append(waiting, shares[absent.address]...)
		}
		holds := awaitPartitionHolds(t, m, waiting...)
		c.wantRefused(m, holds, waiting...)
		c.bump(members[0], shares[m.address]...)
		equal(t, "the holds in the status", harness.Decode[struct{ Holds int }](t, m.Expect(http.StatusOK, harness.Get("/v1/status")).Body).Holds, len(waiting))
		mentions(t, m.Expect(http.StatusOK, harness.Get("/metrics")).Body, fmt.Sprintf(`statefun_holds{kind="partition"} %d`, len(waiting)))
		output, _ := harness.Statefun(t, "holds", "--url", m.URL)
		mentions(t, output, members[2].address, "accept-loss", holds[0].ID)
	}
	members[2].Start()
	awaitPartitionHolds(t, members[0])
	c.bump(members[2])
}

// A snapshot may be from before a takeover, of which the worker that was taken over from knows nothing.
func TestAWorkerThatWasDownDoesNotVouchForAnOldSnapshot(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c, members := startCounting(t, 2, redis.URL())
	awaitSettled(t, members...)
	snapshot := redis.Snapshot()
	members[0].Kill()
	c.bump(members[1])
	members[1].Kill()

	redis.RestartFrom(snapshot)
	members[0].Start()
	c.wantAllHeld(members[0])
	members[1].Start()
	c.bump(members[0])
}

func TestAWorkerThatWasCutOffDoesNotVouchForAnOldSnapshot(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	c, members := startCounting(t, 1, proxy.URL())
	cutOff, other := members[0], newMember(t, countingModule(t), "--redis", redis.URL(), "--lease", shortLease.String())
	other.Start()
	awaitSettled(t, cutOff, other)
	snapshot := redis.Snapshot()
	proxy.Cut()
	c.bump(other)
	other.Kill()

	redis.RestartFrom(snapshot)
	proxy.Restore()
	c.wantAllHeld(cutOff)
	other.Start()
	c.bump(cutOff)
}

// Refused connections show that nobody else has been using Redis either.
func TestALongOutageHoldsOnlyThePartitionsOfAWorkerThatIsDown(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, stockSaves...)
	c, members := startCounting(t, 2, redis.URL(), "--lease", healingLease.String())
	shares := awaitSettled(t, members...)
	redis.Save()
	c.bump(members[0])
	redis.Kill()
	members[1].Kill()
	time.Sleep(healingLease + time.Second)
	redis.Restart()
	awaitPartitionHolds(t, members[0], shares[members[1].address]...)
	c.bump(members[0], shares[members[0].address]...)
}

// Each of two hosts has a worker and a server. They fail one after the other, and the first comes back.
func TestAReplicaThatMissedATakeoverIsNotBelieved(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t, "--appendonly", "yes")
	host, port, _ := strings.Cut(master.Addr, ":")
	replica := redistest.Start(t, "--appendonly", "yes", "--replicaof", host, port)
	awaitInfo(t, replica, "master_link_status:up")
	awaitInfo(t, replica, "aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0")
	module := countingModule(t)
	first, second := newMember(t, module, "--lease", shortLease.String()), newMember(t, module, "--lease", shortLease.String())
	for _, m := range []*member{first, second} {
		forget := m.AddFlags("--redis", master.URL())
		m.Start()
		forget()
		m.AddFlags("--redis", replica.URL())
	}
	awaitSettled(t, first, second)
	c := &counters{t: t}
	c.bump(first)
	first.Kill()
	replica.Kill()
	c.bump(second)
	second.Kill()
	master.Kill()

	replica.Restart()
	replica.Do("REPLICAOF", "NO", "ONE")
	first.Start()
	c.wantAllHeld(first)
	second.Start()
	c.bump(first)
}

func TestAStockRedisThatIsKilledIsHealed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, stockSaves...)
	c, members := startCounting(t, 2, redis.URL())
	redis.RestartEmpty()
	c.bump(members[1])

	// Now the workers are down too, and only their disks say that there ever was a store.
	for _, m := range members {
		m.Kill()
	}
	redis.RestartEmpty()
	for _, m := range members {
		m.Start()
	}
	c.bump(members[0])
	members[0].Crash()
	redis.Restart()
	c.bump(members[0])
}

func TestANewWorkerDoesNotTakeAKilledStockRedisForAnUnusedOne(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, stockSaves...)
	first, second := smallApplication(t, redis)
	first.Start()
	countTo(t, first, 1)
	// The worker asks for a second snapshot if it cannot tell that the first began after it made the store.
	harness.Eventually(t, func() error {
		if info := redis.Do("INFO").String(); strings.Contains(info, "rdb_saves:0") || !strings.Contains(info, "rdb_bgsave_in_progress:0") {
			return errors.New("Redis has finished no snapshot")
		}
		return nil
	})
	countTo(t, first, 2)
	first.Kill()
	redis.Restart()
	second.Start()
	awaitPartitionHolds(t, second, 0)
	first.Start()
	awaitPartitionHolds(t, second)
	countTo(t, second, 3)
}

func TestTheChangelogIsKeptUntilRedisHasASnapshot(t *testing.T) {
	t.Parallel()
	const megabytes = 300
	redis := redistest.Start(t)
	c, members := startCounting(t, 1, redis.URL())
	worker, snapshot := members[0], redis.Snapshot()
	// The bulk is state, since a message that is answered before the next flush never reaches the changelog.
	for i := range megabytes / 2 {
		worker.Call(functions.Swap, "bulk", text(fmt.Sprint(i, strings.Repeat("x", 2<<20))))
	}
	c.bump(worker)
	awaitMaterialized(t, redis, worker.Worker)
	first := filepath.Join(worker.DataDir, "changelog", "000000000001.log")
	redis.RestartFrom(snapshot)
	c.bump(worker)

	harness.Eventually(t, func() error {
		redis.Save()
		if kept, _ := filepath.Glob(first); len(kept) > 0 {
			return fmt.Errorf("%s is kept, although Redis has saved its records", first)
		}
		return nil
	})
	// What has been trimmed is missed, even by a process that never saw it.
	worker.Kill()
	redis.RestartEmpty()
	worker.Start()
	harness.Eventually(t, func() error {
		response, err := worker.Try(t.Context(), readCounter(counterIn(1)))
		if response.Status == http.StatusOK {
			t.Fatalf("an emptied partition answers %s", response.Body)
		}
		if !strings.Contains(response.Body, "holdId") {
			return fmt.Errorf("no hold is named in %s, %w", response.Body, err)
		}
		return nil
	})
}

func TestKeysThatVanishAreHealedOrHeld(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c, members := startCounting(t, 1, redis.URL())
	first := members[0]
	lose := func(partition int, kind string) {
		redis.Do("DEL", fmt.Sprintf("statefun:{statefun:%d}:%s", partition, kind))
	}
	awaitMaterialized(t, redis, first.Worker)
	// The worker must read the rows from Redis again.
	first.Kill()
	for partition, kind := range []string{"keys", "rows", "meta", "log"} {
		lose(partition, kind)
	}
	redis.Do("DEL", "statefun:{statefun}:app", "statefun:{statefun}:members")
	first.Start()
	c.bump(first)
	equal(t, "the counters that are listed", len(first.IDs(functions.Counter)), 2*partitions)

	// A worker on a new disk has nothing to heal with.
	awaitMaterialized(t, redis, first.Worker)
	first.Stop()
	second := newMember(t, countingModule(t), "--redis", redis.URL(), "--lease", shortLease.String())
	second.Start()
	c.bump(second)
	lose(4, "keys")
	lose(5, "rows")
	lose(6, "rows")
	holds := awaitPartitionHolds(t, second, 5, 6)
	c.wantRefused(second, holds, 5, 6)
	mentions(t, holds[0].Reason+holds[0].Choices[0].Effect, "eviction", "EMPTY")
	c.bump(second, 0, 4, 7)

	acceptLosses(t, second, slices.DeleteFunc(holds, func(hold partitionHold) bool { return hold.Subject != "partition 5" }))
	c.counts[5] = 0
	c.bump(second, 5)
	first.Start()
	awaitPartitionHolds(t, second)
	c.bump(first)
	first.AwaitOutput("DATA IS LOST")
	if kept, _ := filepath.Glob(filepath.Join(first.DataDir, "changelog-lost-5-*", "*.log")); len(kept) == 0 {
		t.Error("the records that were given up were not set aside")
	}
}

func TestEvictionNeverGivesAWrongAnswer(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c, members := startCounting(t, 1, redis.URL())
	awaitMaterialized(t, redis, members[0].Worker)
	before := len(keysIn(redis))
	members[0].Kill()
	redis.Do("CONFIG", "SET", "maxmemory", "3mb", "maxmemory-policy", "allkeys-random")
	ours := func() int {
		return len(slices.DeleteFunc(keysIn(redis), func(key string) bool { return !strings.HasPrefix(key, "statefun:") }))
	}
	for i := 0; ours() > before/2; i++ {
		redis.Do("SET", fmt.Sprint("neighbour", i), strings.Repeat("x", 32<<10))
	}
	redis.Do("CONFIG", "SET", "maxmemory", "0", "maxmemory-policy", "noeviction")
	members[0].Start()
	c.bump(members[0])
}

func TestAWorkerThatLeavesDuringAFailoverTakesNothingWithIt(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	c, members := startCounting(t, 3, sentinel.URL(), "--lease", healingLease.String())
	old := sentinel.Master()
	sentinel.Promote()
	// Until the workers hear of it, the old master takes writes that the new one will never have.
	c.bump(members[0])
	members[0].Stop()
	sentinel.AwaitFailover(old)
	c.bump(members[1])
	members[0].Start()
	c.bump(members[0])
}

func TestWorkersThatLeftCleanlyAreNotWaitedFor(t *testing.T) {
	t.Parallel()
	for _, settings := range [][]string{stockSaves, {"--appendonly", "yes"}} {
		redis := redistest.Start(t, settings...)
		c, members := startCounting(t, 2, redis.URL())
		for _, m := range members {
			m.Terminate()
		}
		for _, m := range members {
			equal(t, "the exit code", m.Wait(), 0)
			m.DeleteDataDir()
		}
		redis.Restart()
		members[0].Start()
		c.bump(members[0])
	}
}

func TestAGapThatNoDiskFillsIsHeldUntilItsLossIsAccepted(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	first, second := smallApplication(t, redis)
	first.Start()
	countTo(t, first, 1)
	snapshot := redis.Snapshot()
	countTo(t, first, 2)
	first.Stop()
	first.DeleteDataDir()
	second.Start()
	countTo(t, second, 3)

	redis.RestartFrom(snapshot)
	holds := awaitPartitionHolds(t, second, 0)
	// The hold is durable, and a worker with nothing of its own does not take what is left for the whole either.
	second.Stop()
	mentions(t, second.Output(), "Keep its data directory")
	first.Start()
	equal(t, "the hold", awaitPartitionHolds(t, first, 0)[0].ID, holds[0].ID)
	mentions(t, first.Problem(http.StatusServiceUnavailable, callCounter("ada")), holds[0].ID)

	release := harness.Request{Method: http.MethodPost, Path: "/v1/holds/" + holds[0].ID + "/release", Body: []byte(`{"choice": "go-live"}`)}
	mentions(t, first.Problem(http.StatusBadRequest, release), "accept-loss")
	acceptLosses(t, first, holds)
	countTo(t, first, 2)
	release.Body = []byte(`{"choice": "accept-loss"}`)
	first.Problem(http.StatusNotFound, release)

	second.Start()
	second.AwaitOutput("DATA IS LOST")
	first.Stop()
	countTo(t, second, 3)
	// The new history heals like any other.
	snapshot = redis.Snapshot()
	countTo(t, second, 4)
	second.Kill()
	redis.RestartFrom(snapshot)
	second.Start()
	countTo(t, second, 5)
}

func TestARedisThatKeepsNothingNeedsAFlag(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--save", "")
	worker := newMember(t, countingModule(t), "--redis", redis.URL())
	mentions(t, worker.Refusal(), "appendonly yes", "--redis-volatile")
	worker.AddFlags("--redis-volatile")
	worker.Start()
	countTo(t, worker, 1)
	redis.Restart()
	(&counters{t: t}).bump(worker)
	countTo(t, worker, 2)
}

func TestAWorkerSaysWhenItMakesANewStore(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		flags := append(s.backend.Start(t), "--app", "shop")
		worker := harness.StartWorker(t, harness.Module(t, idleEndpoint(t)), flags...)
		place := worker.DataDir
		if s.backend == harness.Redis {
			place = strings.TrimPrefix(flags[1], "redis://")
		}
		mentions(t, worker.AwaitOutput("made a new store.*")[0], "shop", place)
		worker.Crash()
		mentions(t, worker.AwaitOutput("opened the store.*")[0], "shop", place)
		equal(t, "the second start says that the store is new", strings.Contains(worker.Output(), "new store"), false)
	})
}
