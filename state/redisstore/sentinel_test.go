package redisstore

import (
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state/storetest"
)

func (l *link) awaitReplicated(t *testing.T, key string) {
	t.Helper()
	eventually(t, "a replica confirms a write", func() bool { return l.replicated(t.Context(), increment(key)) })
}

func TestMasterThatHangsIsLeft(t *testing.T) {
	t.Parallel()
	servers := redistest.StartSentinel(t)
	l := openLink(t, servers.URL()+"?read_timeout=1h")
	l.wantRisks(t, "since its last snapshot", "min-replicas-to-write is 0", "no maxmemory")
	l.wantCount(t, 1, "key")
	l.awaitReplicated(t, "other")
	servers.Master().Freeze()
	l.wantCount(t, 2, "key")
	eventually(t, "Health clears", func() bool { return l.Health() == nil })
}

func TestReplicaThatLagsConfirmsNothing(t *testing.T) {
	t.Parallel()
	servers := redistest.StartSentinel(t)
	l := openLink(t, servers.URL())
	l.awaitReplicated(t, "other")
	servers.Lag()
	count := increment("key")
	if l.replicated(t.Context(), count) || count.reply.Val() != int64(1) {
		t.Fatalf("a write was confirmed, or not made: %v", count.reply)
	}
	servers.Failover()
	l.wantCount(t, 1, "key")
	if !l.replicated(t.Context(), count) {
		t.Errorf("a master without replicas did not confirm: %v", count.reply)
	}
}

func TestSentinelsThatDisagreeOrHang(t *testing.T) {
	t.Parallel()
	servers, stranger := redistest.StartSentinel(t), redistest.Start(t)
	servers.Failover()
	l := openLink(t, servers.URL())
	l.wantCount(t, 1, "key")
	master, locator := l.masterOf(nil).address, &sentinelLocator{client: l.Client}
	wantMaster := func(want string) {
		t.Helper()
		if shards, err := locator.locate(t.Context()); err != nil || shards[0].master != want {
			t.Fatalf("located %v, %v; want %s", shards, err, want)
		}
	}
	// A sentinel that is set up afresh knows of no failover.
	pointAtStranger := func(sentinel *redistest.Server) {
		host, port, _ := strings.Cut(stranger.Addr, ":")
		sentinel.Do("SENTINEL", "MONITOR", redistest.MasterName, host, port, 3)
	}
	eventually(t, "the failover is known", func() bool {
		_, err := locator.locate(t.Context())
		return err == nil && locator.current.epoch > 0
	})
	for _, sentinel := range servers.Sentinels {
		sentinel.Do("SENTINEL", "REMOVE", redistest.MasterName)
	}
	pointAtStranger(servers.Sentinels[0])
	pointAtStranger(servers.Sentinels[1])
	wantMaster(master)
	servers.Sentinels[2].Freeze()
	wantMaster(master)
	l.wantCount(t, 2, "key")

	servers.Sentinels[2].Thaw()
	pointAtStranger(servers.Sentinels[2])
	eventually(t, "the client follows them all", func() bool { return l.masterOf(nil).address == stranger.Addr })
}

func TestLatestFailoverIsBelieved(t *testing.T) {
	t.Parallel()
	stale, servers := redistest.StartSentinel(t), redistest.StartSentinel(t)
	servers.Failover()
	l := openLink(t, strings.Replace(servers.URL(), "://", "://"+stale.Sentinels[0].Addr+",", 1))
	eventually(t, "writes reach the new master", func() bool {
		storetest.Must(t, l.run(t.Context(), increment("key")))
		return servers.Master().Do("GET", "key").Val() != nil
	})
}

func TestSentinelCredentials(t *testing.T) {
	t.Parallel()
	servers := redistest.StartSentinel(t)
	rule := documentedRule(t, "locator")
	for _, sentinel := range servers.Sentinels {
		sentinel.AddUser("locator", "secret", rule)
		sentinel.AddUser("nobody", "secret", "")
	}
	openLink(t, servers.URL()+"?sentinel_username=locator&sentinel_password=secret").wantCount(t, 1, "key")
	wantRefusal(t, servers.URL()+"?sentinel_username=locator&sentinel_password=secret2", "Sentinel at", "sentinel_password")
	wantRefusal(t, servers.URL()+"?sentinel_username=nobody&sentinel_password=secret", "ACL rule "+rule)
	wantRefusal(t, servers.URL()+"2", `no master "main2"`)
	storetest.Must(t, openLink(t, servers.URL()+"/2").Health())
}
