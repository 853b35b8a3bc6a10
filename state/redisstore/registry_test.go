package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

func (w *worker) wantMembers(want ...*worker) {
	w.t.Helper()
	got := w.beat().Members
	if !slices.EqualFunc(got, want, func(member state.Member, w *worker) bool { return member == w.self }) {
		w.t.Fatalf("%s sees members %+v, want %d", w.self.ID, got, len(want))
	}
}

func (w *worker) wantRefused(seen state.Lease) {
	w.t.Helper()
	if err := w.registry.Claim(w.t.Context(), w.request(0, seen)); !errors.Is(err, state.ErrClaimRefused) {
		w.t.Fatalf("Claim of %+v = %v, want a refusal", seen, err)
	}
}

func TestMembersJoinLeaveAndExpire(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	a, b, stranger := newWorker(t, url, "app", "a"), newWorker(t, url, "app", "b"), newWorker(t, url, "other", "c")
	b.wantMembers(b)
	a.wantMembers(a, b)
	stranger.wantMembers(stranger)
	if secret := a.beat().Secret; secret == "" || secret != b.beat().Secret || secret == stranger.beat().Secret {
		t.Error("the secret is not one for each application")
	}
	b.self.Leaving = true
	b.beat()
	a.wantMembers(a, b)
	storetest.Must(t, b.registry.Leave(t.Context(), b.self))
	a.wantMembers(a)
	b.lease = 20 * time.Millisecond
	b.wantMembers(a, b)
	eventually(t, "the membership runs out", func() bool { return len(a.beat().Members) == 1 })
}

func TestOnlyTheOlderTwinIsSuperseded(t *testing.T) {
	t.Parallel()
	for _, twin := range []state.Member{{ID: "a", Address: "elsewhere:1"}, {ID: "b", Address: "a:1"}} {
		server := redistest.Start(t)
		older, newer := newWorker(t, server.URL(), "app", "a"), newWorker(t, server.URL(), "app", "")
		newer.self = twin
		older.beat()
		snapshot := server.Snapshot()
		for range 2 {
			newer.wantMembers(newer)
			older.awaitBeatError(state.ErrSuperseded)
			storetest.Must(t, older.registry.Leave(t.Context(), older.self))
			older.awaitBeatError(state.ErrSuperseded)
			server.RestartFrom(snapshot)
		}
	}
}

func (w *worker) awaitBeatError(want error) {
	w.t.Helper()
	eventually(w.t, "a beat says "+want.Error(), func() bool {
		_, err := w.tryBeat()
		if err == nil {
			w.t.Fatalf("Beat succeeded, want %q", want)
		}
		return errors.Is(err, want)
	})
}

func TestClaimComparesWhatWasSeen(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	a, b := newWorker(t, url, "app", "a"), newWorker(t, url, "app", "b")
	unclaimed := b.see(0)
	if unclaimed.Held || unclaimed.Epoch != "" || !unclaimed.Succession.Needs("a") || !isLost(b.write(t.Context(), "early"), state.ErrLeaseEnded) {
		t.Fatalf("before any claim, lease = %+v, or a write got through", unclaimed)
	}
	a.claim(0, 1)
	b.wantRefused(unclaimed)
	storetest.Must(t, a.append(t.Context()))
	seen := b.see(0)
	if seen.Owner != a.self || !seen.Held || seen.At != a.history.Ends()[0] || seen.Succession.Owner != a.self || seen.Doubt != nil {
		t.Fatalf("lease = %+v", seen)
	}
	for _, change := range []func(*state.Lease){
		func(l *state.Lease) { l.Epoch += "x" },
		func(l *state.Lease) { l.At.Index-- },
		func(l *state.Lease) { l.At.Checksum++ },
		func(l *state.Lease) { l.Succession.Version-- },
		func(l *state.Lease) { l.Doubt = &state.Doubt{} },
		func(l *state.Lease) { l.Held = false },
	} {
		stale := seen
		change(&stale)
		b.wantRefused(stale)
		if b.amend(0, state.Relinquish, stale, stale.Succession) {
			t.Fatalf("an amendment of %+v was applied", stale)
		}
	}
	if !a.see(0).Renewed {
		t.Fatal("a refused claim took the partition")
	}
	storetest.Must(t, a.registry.Release(t.Context(), 0))
	if lease := a.see(0); lease.Held || lease.Renewed || lease.Lost != nil || lease.Owner != a.self {
		t.Fatalf("after a release, lease = %+v", lease)
	}
	storetest.Must(t, b.registry.Claim(t.Context(), b.request(0, seen)))
}

func TestNewOwnerFencesTheOld(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	old, next := startWorker(t, url, "app"), newWorker(t, url, "app", "next")
	storetest.Must(t, errors.Join(old.append(t.Context()), old.write(t.Context(), "kept")))
	history := old.history
	next.claim(0, 2)
	if lease := old.see(2); !errors.Is(lease.Lost, state.ErrFenced) || lease.Renewed || !lease.Held || old.see(2).Lost != nil {
		t.Errorf("lease = %+v, want the loss reported once", lease)
	}
	old.checkAllFail(t, state.ErrFenced)
	storetest.Must(t, old.log.Append(t.Context(), []state.Record{old.history.Add(1, []byte("still its own"))}))
	storetest.CheckReplay(t, old.log, &old.history, state.Marks{1: {}})
	storetest.CheckReplay(t, next.log, &history, state.Marks{0: {}})
	storetest.CheckRows(t, next.store, 0, storetest.Rows{"key": "kept"})
}

func TestEndedLeaseIsNeitherUsedNorRenewed(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	w, watcher := startWorker(t, url, "app"), newWorker(t, url, "app", "watcher")
	storetest.Must(t, w.append(t.Context()))
	w.lease = 10 * time.Millisecond
	w.beat()
	eventually(t, "the leases end", func() bool { return !watcher.see(2).Held })
	w.lease = time.Hour
	if lease := w.see(1); !errors.Is(lease.Lost, state.ErrLeaseEnded) || lease.Held || lease.Renewed {
		t.Errorf("lease = %+v", lease)
	}
	w.checkAllFail(t, state.ErrLeaseEnded)
	w.claim(0, 1)
	storetest.Must(t, w.append(t.Context()))
}

// A failover can end a claim between Redis's answer and its reading. Were that taken for a lapse, the partition would wait for
// every other worker.
func TestARenewalCountsThoughItsClaimEndsBeforeTheAnswerIsRead(t *testing.T) {
	t.Parallel()
	a := newWorker(t, redistest.Start(t).URL(), "app", "a")
	a.claim(0)
	r := a.registry
	beats, calls := r.beats(a.self, a.lease, make([]state.Report, r.app.Partitions))
	r.client.onceInTime(t.Context(), a.lease, calls...)
	beats[0].first().claim.end(state.ErrWentBackwards)
	leases, _, err := r.leases(beats)
	if storetest.Must(t, err); !leases[0].Renewed || leases[1].Renewed {
		t.Fatalf("the claimed lease is %+v, and the other %+v", leases[0], leases[1])
	}
	if a.see(0).Renewed {
		t.Fatal("the next beat renewed a claim that had ended")
	}
}

func TestBeatsRaceWithAppendsAndWrites(t *testing.T) {
	t.Parallel()
	w := startWorker(t, redistest.Start(t).URL(), "app")
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() {
		for range 200 {
			if err := errors.Join(w.append(t.Context()), w.write(t.Context(), "value")); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for range 200 {
		if lease := w.see(0); !lease.Renewed || lease.Doubt != nil {
			t.Fatalf("lease = %+v", lease)
		}
	}
}

func TestReleaseEndsOnlyItsOwnWaitingOperations(t *testing.T) {
	t.Parallel()
	proxy := redistest.Start(t).Proxy()
	w := startWorker(t, proxy.URL(), "app")
	w.registry.atomic = false // As on a Cluster.
	proxy.Cut()
	held := w.registry.current(0)
	both := inBackground(func() error { return w.append(t.Context()) })
	read := inBackground(w.waitingRead(t.Context()))
	w.awaitTrouble(t, "unreachable")
	storetest.Must(t, w.registry.Release(t.Context(), 0))
	if err := <-read; !isLost(err, state.ErrLeaseEnded) {
		t.Errorf("Read = %v", err)
	}
	stale := held.begin(writeScript, 0).with(1, 1, "key", "stale")
	proxy.Restore()
	if err := <-both; !isLost(err, state.ErrLeaseEnded) {
		t.Errorf("Append = %v", err)
	}
	storetest.CheckReplay(t, w.log, &w.history, state.Marks{1: {}})
	if w.see(0).Held {
		t.Error("the beat left a released lease standing")
	}
	w.claim(0)
	if err := w.perform(t.Context(), stale); !isLost(err, state.ErrLeaseEnded) {
		t.Errorf("a write from before the new claim = %v", err)
	}
	storetest.CheckRows(t, w.store, 0, storetest.Rows{})
}

func (w *worker) waitingRead(ctx context.Context) func() error {
	return func() error {
		_, err := w.store.Read(ctx, 0, state.Query{Keys: []string{"key"}})
		return err
	}
}

func TestClaimNeedsAReplica(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	w := newWorker(t, group.URL(), "app", "a")
	group.Lag()
	w.wantRefused(w.see(0))
	if err := w.write(t.Context(), "value"); !isLost(err, state.ErrLeaseEnded) || w.see(0).Held {
		t.Errorf("Write = %v under a claim that no replica has, or its lease stands", err)
	}
}

func TestClusterGoesOnWithoutTheMembersMaster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, "--cluster-require-full-coverage", "no")
	w := startWorker(t, cluster.URL(), "app")
	storetest.Must(t, errors.Join(w.append(t.Context()), w.write(t.Context(), "value")))
	before, down := w.beat(), cluster.MasterOf(w.appKey())
	var unknown []bool
	for partition := range storetest.Partitions {
		unknown = append(unknown, cluster.MasterOf(w.partitionKey(partition, "meta")) == down)
	}
	if !slices.Contains(unknown, true) || !slices.Contains(unknown, false) {
		t.Fatalf("the test needs partitions on that master and off it: %v", unknown)
	}
	down.Kill()
	view, err := w.tryBeat()
	if err != nil || view.Secret != before.Secret || !slices.Equal(view.Members, before.Members) {
		t.Fatalf("Beat = %+v, %v", view, err)
	}
	for partition, lease := range view.Leases {
		if lease.Unknown != unknown[partition] || lease.Renewed == lease.Unknown {
			t.Errorf("partition %d: lease = %+v", partition, lease)
		}
	}
}

func TestBeatTellsAnotherStoreFromAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := startWorker(t, server.URL(), "app")
	server.Kill()
	if _, err := w.tryBeat(); err == nil || errors.Is(err, state.ErrStoreGone) {
		t.Fatalf("Beat = %v during an outage", err)
	}
	server.RestartEmpty()
	next := newWorker(t, server.URL(), "app", "next")
	server.Do("DEL", w.partitionKey(1, "meta"))
	w.awaitBeatError(state.ErrStoreGone)
	if server.Do("EXISTS", w.partitionKey(1, "meta")).Val() != int64(0) {
		t.Error("the beat made a key in another's store")
	}
	next.wantMembers(next)
}

func TestAnOlderWorkerThatRunsIsRefusedByName(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"testdata/format1.txt", "testdata/format2.txt"} {
		checkOlderWorkerIsRefused(t, loadFixture(t, fixture))
	}
}

func checkOlderWorkerIsRefused(t *testing.T, server *redistest.Server) {
	t.Helper()
	client := connect(t, Options{URL: server.URL(), App: "shop"})
	app, _, err := client.Lookup(t.Context())
	storetest.Must(t, err)
	opened := inBackground(func() error {
		_, err := client.Open(t.Context(), app, "new")
		return err
	})
	for expires := int64(9999999999999); ; expires-- {
		server.Do("HSET", client.membersKey(), "A", fmt.Sprintf("%d 1 PROCESS 0 a:1", expires))
		select {
		case err := <-opened:
			storetest.WantError(t, err, "a:1", "older statefun", "stop all")
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func TestDocumentedRuleAllowsEveryScript(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.AddUser("worker", "secret", documentedRule(t, "shop"))
	url := strings.Replace(server.URL(), "//", "//worker:secret@", 1)
	client, refused := connect(t, Options{URL: url, App: "shop"}), errors.New("refused")
	if _, err := client.Restore(t.Context(), 1, func(state.Store) error { return refused }); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	if keys := server.Do("DBSIZE").Val(); keys != int64(0) {
		t.Errorf("a failed restore left %v keys", keys)
	}
	w := startWorker(t, url, "shop")
	storetest.Must(t, w.append(t.Context()))
	w.checkAllSucceed()
	storetest.Must(t, w.store.Write(t.Context(), 1, []state.Change{{Key: "key", Delete: true}}))
	server.Do("DEL", w.partitionKey(0, "keys"), w.partitionKey(1, "meta"), w.appKey())
	if seen := w.see(1); w.see(0).Doubt != nil || !w.amend(1, state.AcceptLoss, seen, seen.Succession) {
		t.Errorf("the lost keys were not dealt with: %+v", w.beat().Leases)
	}
	storetest.Must(t, w.awaitSafe(t.Context()))
	if strings.Contains(w.logs.String(), "+bgsave") {
		t.Error("no snapshot could be asked for")
	}
	storetest.Must(t, errors.Join(w.registry.Release(t.Context(), 0), w.registry.Leave(t.Context(), w.self)))
}
