package state_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/state"
)

// registry notes the claims that it is asked for.
type registry struct {
	state.Registry
	claims  []state.Claim
	refusal error
}

func (r *registry) Claim(_ context.Context, claims ...state.Claim) error {
	r.claims = append(r.claims, claims...)
	return r.refusal
}

func TestHealAppendsWhatTheLogLostOnce(t *testing.T) {
	t.Parallel()
	h, long := history(0, "a", "b", "c", "d"), history(0, slices.Repeat([]string{"d"}, 1200)...)
	for name, c := range map[string]struct {
		materialized         int
		shared, local, whole []state.Record
		value                string
	}{
		"the log behind":              {0, h[:2], h, h, "d"},
		"the log empty":               {0, nil, h, h, "d"},
		"behind, after the mark":      {2, h[2:3], h, h[2:], "d"},
		"the copy starts at the loss": {1, h[1:3], h[3:], h[1:], "d"},
		"more than one append":        {0, nil, long, long, "d"},
		"as far as a gap in the copy": {0, nil, []state.Record{h[0], h[2]}, h[:1], "a"},
	} {
		t.Run(name, func(t *testing.T) {
			storage, r := storageWith(t, after(h[:c.materialized]), c.shared, slices.Concat(c.local, history(1, "other"))), &registry{}
			storage.Registry = r
			appended, err := storage.Heal(t.Context(), state.Claim{Seen: state.Lease{At: after(c.shared)}})
			if want := len(c.whole) - len(c.shared); err != nil || appended != want {
				t.Fatalf("Heal = %d, %v, want %d", appended, err, want)
			}
			if len(r.claims) != 1 || !r.claims[0].Heal {
				t.Errorf("claims = %+v, want one for healing", r.claims)
			}
			wantRecords(t, "the log", storage.Log, c.whole)
			wantRecovery(t, storage, c.whole, c.value)
		})
	}
}

func TestHealRefusesWhatDoesNotFitAndClaimsNothing(t *testing.T) {
	t.Parallel()
	h, other := history(0, "a", "b", "c"), history(0, "a", "x", "y", "z")
	flipped := h[0]
	flipped.Checksum++
	for name, c := range map[string]struct {
		shared, local []state.Record
		reason        string
	}{
		"histories that diverged":     {h, other, state.ErrDiverged.Error()},
		"a longer, different history": {h[:2], other[2:], state.ErrDiverged.Error()},
		"a gap between the logs":      {h[:1], h[2:], state.ErrGap.Error()},
		"a copy that was trimmed":     {h[:1], nil, state.ErrGap.Error()},
		"a damaged local record":      {nil, []state.Record{flipped}, "checksum is wrong"},
	} {
		t.Run(name, func(t *testing.T) {
			storage, r := storageWith(t, state.Position{}, c.shared, c.local), &registry{}
			storage.Registry = r
			appended, err := storage.Heal(t.Context(), state.Claim{Seen: state.Lease{At: after(c.shared)}})
			if err == nil || !strings.Contains(err.Error(), c.reason) || appended != 0 || len(r.claims) != 0 {
				t.Fatalf("Heal = %d, %v after %d claims, want none, and %q", appended, err, len(r.claims), c.reason)
			}
			wantRecords(t, "the log", storage.Log, c.shared)
		})
	}
}

func TestHealWritesNothingWithoutItsClaim(t *testing.T) {
	t.Parallel()
	storage := storageWith(t, state.Position{}, nil, history(0, "a"))
	storage.Registry = &registry{refusal: state.ErrClaimRefused}
	if _, err := storage.Heal(t.Context(), state.Claim{}); !errors.Is(err, state.ErrClaimRefused) {
		t.Fatalf("error = %v, want the refusal", err)
	}
	wantRecords(t, "the log", storage.Log, nil)
}
