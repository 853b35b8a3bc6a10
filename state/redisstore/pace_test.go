package redisstore

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

// A master has a fifth of the lease to answer. With less than this, a healthy one can be late on a busy machine.
const ampleLease = 8 * time.Second

// splitCluster is a worker on a Cluster, and the master that has the application's own keys and some of the partitions.
type splitCluster struct {
	*worker
	cluster *redistest.Cluster
	master  *redistest.Server
	// on is a partition of that master's, and off is one of another's.
	on, off int
}

func startSplitCluster(t *testing.T) *splitCluster {
	t.Helper()
	s := &splitCluster{cluster: redistest.StartCluster(t, "--cluster-require-full-coverage", "no", "--cluster-node-timeout", "60000")}
	s.worker = newWorker(t, s.cluster.URL()+"?read_timeout=1h", "app", "worker")
	s.lease, s.master = ampleLease, s.cluster.MasterOf(s.appKey())
	var isOn []bool
	for partition := range storetest.Partitions {
		isOn = append(isOn, s.cluster.MasterOf(s.partitionKey(partition, "meta")) == s.master)
	}
	if s.on, s.off = slices.Index(isOn, true), slices.Index(isOn, false); s.on < 0 || s.off < 0 {
		t.Fatalf("the test needs partitions on that master and off it: %v", isOn)
	}
	s.claim(s.on, s.off)
	return s
}

// beatAsAWorker pauses, and then beats within half a lease. It fails the test if the beat took all of that time.
func (s *splitCluster) beatAsAWorker() state.View {
	s.t.Helper()
	time.Sleep(250 * time.Millisecond)
	ctx, cancel := context.WithTimeout(s.t.Context(), s.lease/2)
	defer cancel()
	view, err := s.registry.Beat(ctx, s.self, s.lease, make([]state.Report, storetest.Partitions))
	if err = errors.Join(err, ctx.Err()); err != nil {
		s.t.Fatalf("Beat = %v", err)
	}
	return view
}

func TestAMasterThatIsDownDelaysNoOther(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ stop, undo func(*redistest.Server) }{
		"frozen": {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
		"killed": {(*redistest.Server).Kill, (*redistest.Server).Restart},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSplitCluster(t)
			before := s.beat()
			test.stop(s.master)
			var view state.View
			for began := time.Now(); time.Since(began) < s.lease*3/2; {
				if view = s.beatAsAWorker(); !view.Leases[s.off].Renewed || !view.Leases[s.on].Unknown || len(view.Members) != 1 {
					t.Fatalf("view = %+v", view)
				}
			}

			nominate := func(partition int, seen state.Lease) state.Amendment {
				return state.Amendment{Partition: partition, Kind: state.Nominate, Seen: seen, Next: seen.Revise(seen.Succession)}
			}
			applied := s.registry.Amend(t.Context(), []state.Amendment{nominate(s.on, before.Leases[s.on]), nominate(s.off, view.Leases[s.off])})
			if !slices.Equal(applied, []bool{false, true}) {
				t.Errorf("applied = %v", applied)
			}
			storetest.Must(t, s.registry.Release(t.Context(), s.off))
			storetest.Must(t, s.registry.Claim(t.Context(), s.request(s.off, s.beatAsAWorker().Leases[s.off])))

			test.undo(s.master)
			if lease := s.see(s.on); lease.Renewed {
				t.Errorf("a lease that had run out was renewed: %+v", lease)
			}
		})
	}
}

func TestTheWaitForAMasterFitsAnyLease(t *testing.T) {
	t.Parallel()
	for _, lease := range []time.Duration{100 * time.Millisecond, time.Second, 5 * time.Second, time.Minute} {
		var prompt pace
		prompt.record(time.Millisecond, false)
		if wait, ok := prompt.patience(lease); !ok || wait < lease/10 || wait >= lease/2 {
			t.Errorf("with a lease of %v, patience = %v, %v", lease, wait, ok)
		}
	}
}

func TestASlotOnItsWayToAFrozenMasterDelaysNoOther(t *testing.T) {
	t.Parallel()
	s := startSplitCluster(t)
	migration := s.cluster.Migrate(s.partitionKey(s.on, "meta"))
	migration.Move(len(s.partitionKeys(s.on)))
	migration.To.Freeze()
	for range 3 {
		join := &call{script: hashScript, keys: []string{s.appKey()}}
		moved := &call{script: hashScript, keys: []string{s.partitionKey(s.on, "meta")}}
		if s.onceInTime(t.Context(), s.lease, join, moved); join.reply.Err() != nil || !errors.Is(moved.reply.Err(), errLate) {
			t.Fatalf("the key that stays: %v; the one that has moved: %v", join.reply.Err(), moved.reply.Err())
		}
	}
}

// beatWithDelay has the master hold back its answer, by pausing its writes.
func (s *splitCluster) beatWithDelay(delay time.Duration) state.View {
	s.t.Helper()
	s.master.Do("CLIENT", "PAUSE", delay.Milliseconds(), "WRITE")
	view, err := s.tryBeat()
	storetest.Must(s.t, err)
	return view
}

func TestASlowMasterIsWaitedForAndItsLateAnswerDropped(t *testing.T) {
	t.Parallel()
	s := startSplitCluster(t)
	slow := s.lease * 3 / 10
	if view := s.beatWithDelay(slow); !view.Leases[s.on].Unknown || !view.Leases[s.off].Renewed {
		t.Fatalf("with a master that has just become slow: %+v", view)
	}
	eventually(t, "the late answer comes", func() bool {
		_, ok := s.serverAt(s.master.Addr).pace.patience(s.lease)
		return ok
	})
	// The late answer says that the lease was renewed.
	storetest.Must(t, s.registry.Release(t.Context(), s.on))
	if lease := s.beatWithDelay(slow).Leases[s.on]; lease.Unknown || lease.Held {
		t.Fatalf("with a master that is known to be slow: %+v", lease)
	}
}

func TestABeatEndsWhileTheLastOnesLeasesRun(t *testing.T) {
	t.Parallel()
	s := startSplitCluster(t)
	s.serverAt(s.master.Addr).pace.record(s.lease/2, false)
	s.registry.lastBeat = time.Now().Add(-s.lease * 7 / 10)
	if view := s.beatWithDelay(s.lease * 4 / 10); !view.Leases[s.on].Unknown || !view.Leases[s.off].Renewed {
		t.Fatalf("view = %+v", view)
	}
}

func TestASilentMasterIsAskedButNotWaitedFor(t *testing.T) {
	t.Parallel()
	s := startSplitCluster(t)
	s.master.Freeze()
	s.beatAsAWorker()
	eventually(t, "an attempt may be made, with no wait", func() bool {
		wait, ok := s.serverAt(s.master.Addr).pace.patience(s.lease)
		return ok && wait == 0
	})
}
