package rows_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/rows"
)

func TestAppliedAgreesWithASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const numbers = 24
		var applied rows.Applied
		added, floor := map[uint64]bool{}, uint64(0)
		for _, n := range rapid.SliceOfN(rapid.Uint64Range(0, numbers), 0, 60).Draw(t, "numbers") {
			if rapid.IntRange(0, 9).Draw(t, "raise") == 0 {
				floor = max(floor, n)
				applied.Raise(n)
			} else if n >= floor && !added[n] {
				added[n] = true
				applied.Add(n)
			}
			applied = rows.DecodeApplied(applied.Encode())
			runs := 0
			for n := range uint64(numbers + 2) {
				if has := added[n] && n >= floor; applied.Has(n) != has || applied.Floor != floor {
					t.Fatalf("%+v is wrong about %d, given %v from %d", applied, n, added, floor)
				} else if has && !applied.Has(n+1) {
					runs++
				}
			}
			if size := len(applied.Encode()); size != 1+2*runs {
				t.Fatalf("%d runs take %d bytes", runs, size)
			}
		}
	})
}
