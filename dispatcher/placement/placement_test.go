package placement_test

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/state"
)

const lease = 4 * time.Second

func member(id string) state.Member { return state.Member{ID: id, Address: id + ":8080"} }

// world is a registry whose workers act at once on what they decide.
type world struct {
	state.View
	claims, handovers int
}

// anyWorld has at least one worker that stays, and partitions that are held, released or never claimed.
func anyWorld(t *rapid.T) *world {
	w := &world{}
	for i := range rapid.IntRange(1, 7).Draw(t, "workers") {
		w.Members = append(w.Members, member(strconv.Itoa(i)))
		w.Members[i].Leaving = rapid.IntRange(0, 3).Draw(t, "leaving") == 3
	}
	w.Members[rapid.IntRange(0, len(w.Members)-1).Draw(t, "stays")].Leaving = false
	owners := append([]state.Member{{}, member("gone")}, w.Members...)
	for range rapid.IntRange(1, 24).Draw(t, "partitions") {
		at := rapid.IntRange(0, len(owners)-1).Draw(t, "owner")
		held := at >= 2 && rapid.IntRange(0, 3).Draw(t, "released") < 3
		succession := state.Succession{Version: 1, Owner: owners[at], Released: !held && at != 1}
		w.Leases = append(w.Leases, state.Lease{Owner: owners[at], Held: held, Succession: succession})
	}
	return w
}

// beat decides for a worker, and returns what carries that out, however much later.
func (w *world) beat(self state.Member) (acts []func()) {
	view := state.View{Members: w.Members, Leases: slices.Clone(w.Leases)}
	worker := placement.NewWorker(len(view.Leases), lease)
	worker.Self = self
	for i, l := range view.Leases {
		l.Renewed, l.Safe = l.Held && l.Owner.ID == self.ID, l.Succession
		if l.Owner.ID == "gone" {
			l.Idle = lease
		}
		view.Leases[i], worker.Claimed = l, append(worker.Claimed, l.Renewed)
	}
	worker.Learn(view)
	for i, decision := range worker.Decide(view) {
		seen := view.Leases[i]
		if decision == (placement.Decision{}) {
			continue
		}
		acts = append(acts, func() {
			switch now := &w.Leases[i]; {
			case now.Epoch != seen.Epoch:
			case decision.Move == placement.HandOver && now.Held:
				w.handovers++
				now.Held = false
			case now.Succession != seen.Succession:
			case decision.Move == placement.Claim:
				w.claims++
				*now = state.Lease{Epoch: strconv.Itoa(w.claims), Owner: self, Held: true, Succession: state.Claim{Self: self, Seen: seen}.Succession()}
			case decision.Amendment != "":
				now.Succession = seen.Revise(decision.Next)
			}
		})
	}
	return acts
}

// settle has all workers beat together, until none has anything to do.
func (w *world) settle(t rapid.TB, rounds int) {
	for range rounds + 1 {
		var acts []func()
		for _, self := range w.Members {
			acts = append(acts, w.beat(self)...)
		}
		if len(acts) == 0 {
			return
		}
		for _, act := range acts {
			act()
		}
	}
	t.Fatalf("partitions still move after %d rounds: %+v", rounds, w.View)
}

// shares counts the partitions held by each worker that stays, in ascending order.
func (w *world) shares() []int {
	byID := map[string]int{}
	for _, m := range w.Members {
		if !m.Leaving {
			byID[m.ID] = 0
		}
	}
	for _, l := range w.Leases {
		if _, stays := byID[l.Owner.ID]; stays && l.Held {
			byID[l.Owner.ID]++
		}
	}
	return slices.Sorted(maps.Values(byID))
}

func (w *world) wantEven(t *rapid.T) {
	shares, total := w.shares(), 0
	for _, share := range shares {
		total += share
	}
	if total != len(w.Leases) || shares[len(shares)-1]-shares[0] > 1 {
		t.Fatalf("shares = %v of %d partitions", shares, len(w.Leases))
	}
}

// fewestHandovers is what an even spread needs: the largest shares keep the larger quotas.
func (w *world) fewestHandovers() (handovers int) {
	for _, l := range w.Leases {
		if l.Held {
			handovers++
		}
	}
	shares := w.shares()
	for rank, share := range shares {
		handovers -= min(share, (len(w.Leases)+rank)/len(shares))
	}
	return handovers
}

func TestPartitionsSpreadEvenlyWithTheFewestMoves(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		fewest := w.fewestHandovers()
		w.settle(t, 4)
		if w.wantEven(t); w.handovers != fewest {
			t.Fatalf("%d handovers, where %d would do", w.handovers, fewest)
		}
	})
}

func TestAnHeirIsNotReplacedBecauseAnotherWorkerHasClaimedSooner(t *testing.T) {
	t.Parallel()
	quick, slow, leaving := member("quick"), member("slow"), member("leaving")
	leaving.Leaving = true
	held := state.Lease{Owner: quick, Held: true, Succession: ownedBy(quick)}
	bequeathed := state.Lease{Owner: leaving, Succession: state.Succession{Version: 5, Owner: leaving, Heir: slow}}
	w := &world{View: state.View{Members: []state.Member{quick, slow, leaving}, Leases: []state.Lease{held, bequeathed, bequeathed}}}
	w.settle(t, 2)
	for partition, want := range []state.Member{quick, slow, slow} {
		if got := w.Leases[partition].Owner; got != want {
			t.Errorf("partition %d went to %s, want %s", partition, got.ID, want.ID)
		}
	}
}

func TestWorkersThatActOnOldViewsStillSettle(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		pending := make([][]func(), len(w.Members))
		for {
			var busy []int
			for i, self := range w.Members {
				if len(pending[i]) > 0 || len(w.beat(self)) > 0 {
					busy = append(busy, i)
				}
			}
			if len(busy) == 0 {
				break
			}
			if w.handovers > 2*len(w.Leases) {
				t.Fatalf("partitions still move after %d handovers", w.handovers)
			}
			if i := rapid.SampledFrom(busy).Draw(t, "worker"); len(pending[i]) == 0 {
				pending[i] = w.beat(w.Members[i])
			} else {
				at := rapid.IntRange(0, len(pending[i])-1).Draw(t, "act")
				pending[i][at]()
				pending[i] = slices.Delete(pending[i], at, at+1)
			}
		}
		w.wantEven(t)
	})
}
