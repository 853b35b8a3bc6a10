package redisstore

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
)

// probes plays answers to INFO, one every 250 ms.
type probes struct {
	safety
	config map[string]string
	info   serverInfo
	now    time.Time
	// asked counts the snapshots that were asked for.
	asked int
}

func newProbes(config map[string]string, info serverInfo) *probes {
	info["run_id"], info["aof_last_write_status"], info["rdb_last_bgsave_status"] = "1", "ok", "ok"
	return &probes{config: config, info: info, now: time.Unix(1_800_000_000, 0)}
}

// next returns when the last of the probes was sent.
func (p *probes) next(count int, changes serverInfo) time.Time {
	maps.Copy(p.info, changes)
	for range count {
		p.now = p.now.Add(probeInterval)
		if p.observe(probed{info: maps.Clone(p.info), sent: p.now, answered: p.now.Add(time.Millisecond)}, settings{config: p.config}, true) {
			p.asked++
		}
	}
	return p.now
}

func (p *probes) want(t *testing.T, written time.Time, safe bool) {
	t.Helper()
	if got := p.horizons(p.info["run_id"]); got.proven.Before(written) == safe || got.prompt.Before(written) == safe {
		t.Fatalf("%v after a write, the horizons are %+v; want it safe: %t", p.now.Sub(written), got, safe)
	}
}

func TestAWriteIsSafeOnceASyncHasBegunAndEndedAfterIt(t *testing.T) {
	t.Parallel()
	p := newProbes(map[string]string{"appendfsync": "everysec"}, serverInfo{"aof_enabled": "1"})
	written := p.next(1, nil)
	p.next(4, nil)
	p.want(t, written, false)
	p.next(40, serverInfo{"aof_pending_bio_fsync": "1"})
	p.want(t, written, false)
	p.next(1, serverInfo{"aof_pending_bio_fsync": "0"})
	p.want(t, written, false)
	p.next(1, nil)
	p.want(t, written, true)
	p.next(1, serverInfo{"run_id": "2"})
	p.want(t, written, false)
}

func TestASnapshotCoversOnlyWhatCameBeforeItBegan(t *testing.T) {
	t.Parallel()
	p := newProbes(map[string]string{"save": "60 1"}, serverInfo{"rdb_last_save_time": "1"})
	before := p.next(1, nil)
	during := p.next(2, serverInfo{"rdb_bgsave_in_progress": "1"})
	p.next(1, serverInfo{"rdb_bgsave_in_progress": "0", "rdb_last_save_time": "2"})
	p.want(t, before, true)
	p.next(100_000, nil)
	p.want(t, during, false)
	p.next(1, serverInfo{"rdb_saves": "9", "rdb_last_bgsave_status": "err"})
	if got := p.horizons("1"); !got.proven.Before(during) || got.prompt.Before(during) {
		t.Fatalf("after a snapshot has failed the horizons are %+v; want nothing more trimmed, and nobody kept waiting", got)
	}
}

func TestSnapshotsThatFailAreAskedForSeldom(t *testing.T) {
	t.Parallel()
	p := newProbes(map[string]string{"save": "60 1"}, serverInfo{})
	p.safety.want(p.now)
	p.next(int(failedSaveWait/probeInterval)+1, serverInfo{"rdb_last_bgsave_status": "err"})
	if p.asked != 2 {
		t.Errorf("%d snapshots were asked for, want 2", p.asked)
	}
}

func TestALongWaitForSafetyIsExplainedOnce(t *testing.T) {
	t.Parallel()
	var s safety
	began := time.Now()
	s.want(began)
	var causes strings.Builder
	for waited := time.Duration(0); waited < time.Minute; waited += probeInterval {
		causes.WriteString(s.stalled(began.Add(waited), false))
	}
	if strings.Count(causes.String(), "list every sentinel") != 1 {
		t.Errorf("the causes are %q", causes.String())
	}
}

func TestAWriteIsSafeOnlyOnceAReplicaHasItToo(t *testing.T) {
	t.Parallel()
	replicaAt := func(offset string) serverInfo {
		return serverInfo{"slave0": "ip=::1,port=1,state=online,offset=" + offset + ",lag=0"}
	}
	p := newProbes(map[string]string{"appendfsync": "always"}, serverInfo{"aof_enabled": "1", "connected_slaves": "1", "master_repl_offset": "100"})
	written := p.next(1, replicaAt("99"))
	p.next(1000, nil)
	p.want(t, written, false)
	p.next(1, replicaAt("100"))
	p.want(t, written, true)
	// The replica may have left to become the master.
	written = p.next(1, serverInfo{"connected_slaves": "0"})
	p.want(t, written, false)
	p.next(int(failoverWait/probeInterval), nil)
	p.want(t, written, true)
}

func TestWhatIsCalledSafeSurvivesARealRestart(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{"", "--appendonly yes", "--rename-command CONFIG HIDDEN"} {
		server := redistest.Start(t, strings.Fields(settings)...)
		w := startWorker(t, server.URL(), "app")
		w.appendTimes(3)
		var seen state.Lease
		eventually(t, "the log is safe", func() bool {
			seen = w.see(0)
			w.registry.MakeSafe(0)
			return seen.SafeIndex == 3 && seen.Safe == seen.Succession
		})
		server.Restart()
		if lease := newWorker(t, server.URL(), "app", "other").see(0); lease.At != seen.At || lease.Succession != seen.Succession {
			t.Errorf("with %q, Redis came back as %+v after %+v was safe", settings, lease, seen)
		}
	}
}

func TestARedisThatKeepsNothingIsRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--save", "")
	wantRefusal(t, server.URL(), server.Addr, "no append-only file, no snapshots and no replica", "--redis-volatile")
	connect(t, Options{URL: server.URL(), App: "app", Volatile: true})
	group := redistest.StartSentinel(t)
	for _, member := range []*redistest.Server{group.Master(), group.Replica()} {
		member.Do("CONFIG", "SET", "save", "")
	}
	connect(t, Options{URL: group.URL(), App: "app"})
	group.Failover()
	connect(t, Options{URL: group.URL(), App: "app"})
}
