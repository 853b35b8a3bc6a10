package placement_test

import (
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/placement"
	"github.com/statefun-go/statefun/state"
)

func TestAClaimKeepsItsLastOwnersFlushesWhole(t *testing.T) {
	self, other := state.Member{ID: "self", Address: "self:1"}, state.Member{ID: "other", Address: "other:1"}
	own := state.Succession{Version: 2, Owner: self}
	handed := state.Succession{Version: 2, Owner: other, Heir: self, Released: true, Promised: true, Index: 4}
	evicted := &state.Doubt{Missing: "log", Wanted: 5}
	for name, test := range map[string]struct {
		succession state.Succession
		// The first partition's log ends at record 4, as do the worker's copies of both.
		second  state.Lease
		cluster bool
		want    []placement.Move
	}{
		"own, with no tail":                    {own, state.Lease{At: state.Position{Index: 4}}, false, []placement.Move{placement.Claim, placement.Claim}},
		"own, with a tail":                     {own, state.Lease{At: state.Position{Index: 5}}, false, []placement.Move{placement.Reclaim, placement.Reclaim}},
		"own, with a safe tail":                {own, state.Lease{At: state.Position{Index: 5}, EndIsSafe: true}, false, []placement.Move{placement.Claim, placement.Claim}},
		"own, with a tail that is evicted":     {own, state.Lease{At: state.Position{Index: 4}, Doubt: evicted}, false, []placement.Move{placement.MakeSafe, placement.MakeSafe}},
		"own, with a safe one that is evicted": {own, state.Lease{At: state.Position{Index: 4}, Doubt: evicted, EndIsSafe: true}, false, []placement.Move{placement.Claim, placement.Stay}},
		"own, on a Cluster":                    {own, state.Lease{At: state.Position{Index: 5}}, true, []placement.Move{placement.Claim, placement.Claim}},
		"another's, with no tail":              {handed, state.Lease{At: state.Position{Index: 4}}, false, []placement.Move{placement.Claim, placement.Claim}},
		"another's, with a tail":               {handed, state.Lease{At: state.Position{Index: 5}}, false, []placement.Move{placement.MakeSafe, placement.MakeSafe}},
		"another's, with a safe one":           {handed, state.Lease{At: state.Position{Index: 5}, EndIsSafe: true}, false, []placement.Move{placement.Claim, placement.Claim}},
	} {
		w := placement.NewWorker(2, time.Second)
		w.Self, w.Atomic, w.Claimed, w.Tips = self, !test.cluster, make([]bool, 2), state.Marks{0: {Index: 4}, 1: {Index: 4}}
		test.second.Succession = test.succession
		view := state.View{Members: []state.Member{self}, Leases: []state.Lease{{At: state.Position{Index: 4}, Succession: test.succession}, test.second}}
		w.Learn(view)
		decisions := w.Decide(view)
		if got := []placement.Move{decisions[0].Move, decisions[1].Move}; !slices.Equal(got, test.want) {
			t.Errorf("%s: the moves are %v, want %v", name, got, test.want)
		}
		// It must report the end of a tail that it goes on from without having copied it.
		if tip := w.Reports()[1].Tip; (tip.Index == 5) != test.second.EndIsSafe {
			t.Errorf("%s: it reports the tip %v", name, tip)
		}
	}
}
