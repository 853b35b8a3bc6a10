package redistest

import (
	"testing"
	"time"
)

func wantValue(t *testing.T, server *Server, want string) {
	t.Helper()
	if got := server.Do("GET", "key").Val(); got != want {
		t.Fatalf("the key is %v, want %s", got, want)
	}
}

func TestFailoverLosesWhatTheReplicaLacks(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t)
	s.Master().Do("SET", "key", "kept")
	s.Lag()
	s.Master().Do("SET", "key", "lost")
	s.Failover()
	wantValue(t, s.Master(), "kept")

	s.Rejoin()
	s.Lag()
	s.Master().Do("SET", "key", "late")
	s.CatchUp()
	wantValue(t, s.Replica(), "late")
}

func TestAPromotionStandsThoughItsLeaderStalls(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t)
	old, promoted := s.Master(), s.Replica()
	s.Promote()
	s.Sentinels[0].Freeze()
	time.Sleep(3 * time.Second)
	s.Sentinels[0].Thaw()
	s.AwaitFailover(old)
	promoted.Do("SET", "key", "new")
	wantValue(t, s.Master(), "new")
}

func TestRestartFromASnapshot(t *testing.T) {
	t.Parallel()
	server := NewCertificates(t).Start()
	server.Do("SET", "key", "old")
	snapshot := server.Snapshot()
	server.Do("SET", "key", "new")
	server.Do("SAVE")
	server.RestartFrom(snapshot)
	wantValue(t, server, "old")
}

func TestMigrationMovesAKey(t *testing.T) {
	t.Parallel()
	cluster := StartCluster(t)
	cluster.MasterOf("key").Do("SET", "key", "moved")
	migration := cluster.Migrate("key")
	migration.Finish()
	wantValue(t, migration.To, "moved")
}
