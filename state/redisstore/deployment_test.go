package redisstore

import (
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

// tenant holds every partition of an application, and has used every script by the time it leaves.
type tenant struct {
	*link
	t        *testing.T
	registry *Registry
	history  storetest.History
	rounds   int
}

var tenantMember = state.Member{ID: "tenant", Address: "127.0.0.1:1"}

func moveIn(t *testing.T, url string) *tenant {
	t.Helper()
	n := &tenant{link: openLink(t, url), t: t}
	broken := errors.New("broken")
	if _, err := n.Restore(t.Context(), storetest.Partitions, func(state.Store) error { return broken }); !errors.Is(err, broken) {
		t.Fatalf("Restore = %v", err)
	}
	app, err := n.Create(t.Context(), storetest.Partitions)
	storetest.Must(t, err)
	n.registry, err = n.Open(t.Context(), app, "worker")
	storetest.Must(t, err)
	for partition := range storetest.Partitions {
		eventually(t, "the claim is confirmed", func() bool {
			claim := state.Claim{Partition: partition, Self: tenantMember, Lease: time.Hour, Seen: n.beat().Leases[partition]}
			err = n.registry.Claim(t.Context(), claim)
			return !errors.Is(err, state.ErrClaimRefused)
		})
		storetest.Must(t, err)
	}
	n.work()
	return n
}

func (n *tenant) beat() (view state.View) {
	n.t.Helper()
	eventually(n.t, "a beat is answered", func() bool {
		var err error
		if view, err = n.registry.Beat(n.t.Context(), tenantMember, time.Hour, make([]state.Report, storetest.Partitions)); err != nil && !canPass(err) {
			n.t.Fatal(err)
		}
		return err == nil && !slices.ContainsFunc(view.Leases, func(lease state.Lease) bool { return lease.Unknown })
	})
	return view
}

// work appends to every partition, materializes that, and reads it all back.
func (n *tenant) work() {
	t, ctx, store, log := n.t, n.t.Context(), n.registry.Store(), n.registry.Log()
	t.Helper()
	n.rounds++
	value, before := strconv.Itoa(n.rounds), storetest.Beginning()
	var records []state.Record
	for partition := range storetest.Partitions {
		before[partition] = n.history.Ends()[partition]
		records = append(records, n.history.Add(partition, []byte(value)))
	}
	storetest.Must(t, log.Append(ctx, records))
	storetest.CheckReplay(t, log, &n.history, before)
	for partition := range storetest.Partitions {
		changes := []state.Change{{Key: value, Value: []byte(value)}, {Key: strconv.Itoa(n.rounds - 1), Delete: true}}
		storetest.Must(t, store.Write(ctx, partition, changes))
		storetest.CheckRows(t, store, partition, storetest.Rows{value: value})
	}
	storetest.Must(t, store.Commit(ctx, n.history.Ends()))
	storetest.Must(t, log.Trim(ctx, n.history.Ends()))
	for partition, lease := range n.beat().Leases {
		if !lease.Renewed || lease.At != n.history.Ends()[partition] {
			t.Fatalf("partition %d is %+v", partition, lease)
		}
	}
}

func (n *tenant) moveOut() {
	t, ctx := n.t, n.t.Context()
	t.Helper()
	n.work()
	storetest.Must(t, errors.Join(n.registry.Flush(ctx, nil, []int{0}), n.registry.Release(ctx, 0), n.registry.Leave(ctx, tenantMember)))
	if text := n.logs.String(); strings.Contains(text, "denied") || strings.Contains(text, "not allowed") {
		t.Errorf("logged %s", text)
	}
}

// asWorker gives the servers a user with just the manual's rule, and returns the URL with that login.
func asWorker(t *testing.T, url string, servers ...*redistest.Server) string {
	t.Helper()
	for _, server := range servers {
		server.AddUser("worker", "secret", strings.ReplaceAll(documentedRule(t, "shop"), "shop", "app"))
	}
	return strings.Replace(url, "://", "://worker:secret@", 1)
}

func TestStorageOnOneServer(t *testing.T) {
	t.Parallel()
	plain, certificates := redistest.Start(t), redistest.NewCertificates(t)
	for _, url := range []string{
		asWorker(t, plain.URL()+"/5", plain),
		"rediss://" + certificates.Start("--tls-auth-clients", "no").Addr + "?tls_ca=" + certificates.CAFile,
		certificates.Start().URL(),
	} {
		moveIn(t, url).moveOut()
	}
}

func TestStorageThroughAFailover(t *testing.T) {
	t.Parallel()
	servers := redistest.NewCertificates(t).StartSentinel()
	n := moveIn(t, asWorker(t, servers.URL(), servers.Servers...))
	openLink(t, servers.URL()).awaitReplicated(t, "other")
	servers.Master().Kill()
	n.moveOut()
}

func TestStorageThroughAMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.NewCertificates(t).StartCluster()
	n := moveIn(t, asWorker(t, cluster.URL(), cluster.Nodes...))
	for _, key := range []string{n.partitionKey(1, "meta"), n.appKey()} {
		migration := cluster.Migrate(key)
		n.work()
		migration.Move(4) // All that a partition has.
		n.work()
		migration.Finish()
		n.work()
	}
	n.moveOut()
}

func TestACLRuleHasJustTheCommandsInUse(t *testing.T) {
	t.Parallel()
	want := strings.Fields("+eval +evalsha +info +wait +select +asking +cluster|slots +cluster|info +config|get +acl|dryrun +bgsave")
	files, err := fs.Glob(luaFiles, "lua/*")
	storetest.Must(t, err)
	for _, name := range files {
		source, err := luaFiles.ReadFile(name)
		storetest.Must(t, err)
		for _, match := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllSubmatch(source, -1) {
			want = append(want, "+"+strings.ToLower(string(match[1])))
		}
	}
	slices.Sort(want)
	if got := slices.Sorted(strings.FieldsSeq(aclCommands)); !slices.Equal(got, slices.Compact(want)) {
		t.Errorf("the rule has %s, want %s", got, slices.Compact(want))
	}
}

func TestDamagedKeysAreRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, test := range []struct {
		harm []any
		want []string
	}{
		{[]any{"HSET", "statefun:{app}:app", "format", "4"}, []string{"format 4", "newer statefun"}},
		{[]any{"HSET", "statefun:{app}:app", "partitions", "x"}, []string{"{app}:app", "partitions"}},
		{[]any{"DEL", "statefun:{app}:app"}, []string{"{app}:app", "missing"}},
		{[]any{"HSET", "statefun:{app:1}:meta", "storeId", "x"}, []string{"{app:1}:meta", "another store"}},
		{[]any{"DEL", "statefun:{app:1}:log"}, []string{"{app:1}:log", "lost the key"}},
		{[]any{"XDEL", "statefun:{app:1}:log", "3-0"}, []string{"{app:1}:log", "record 3 is missing"}},
	} {
		server.Do("FLUSHALL")
		n := moveIn(t, server.URL())
		marks := n.history.Ends()
		for range 3 {
			storetest.Must(t, n.registry.Log().Append(t.Context(), []state.Record{n.history.Add(1, []byte("data"))}))
		}
		server.Do(test.harm...)
		app, _, err := n.Lookup(t.Context())
		if err == nil {
			_, err = n.Open(t.Context(), app, "worker")
		}
		if err == nil {
			err = n.registry.Log().Replay(t.Context(), marks, func(state.Record) error { return nil })
		}
		storetest.WantError(t, err, test.want...)
	}
}

func TestInterruptedCreationIsFinished(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := moveIn(t, server.URL())
	server.Do("HDEL", "statefun:{app}:app", "complete")
	server.Do("DEL", "statefun:{app:1}:meta")
	for _, complete := range []bool{false, true} {
		app, _, err := n.Lookup(t.Context())
		if err != nil || app.complete != complete {
			t.Fatalf("Lookup = %+v, %v", app, err)
		}
		_, err = n.Open(t.Context(), app, "worker")
		storetest.Must(t, err)
	}
}
