package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/sdk/client"
)

// A ledger that has had one parcel has the JSON value {stream: [[number, number]]} as "receipts", and a string as "ballast".
func TestASearchFindsExactlyItsMatchesOnAllWorkers(t *testing.T) {
	t.Parallel()
	const ledgers = 3000
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	members := startMembers(t, 3, module, harness.Redis.Start(t)...)
	parcels := map[string]functions.Parcel{}
	deliver := func(from, to int) {
		var lines []harness.Line
		for n := from; n < to; n++ {
			id := fmt.Sprint([]string{"east-", "west-"}[n%2], n)
			parcels[id] = functions.Parcel{Stream: []string{"air", "sea", "rail"}[n%3], Number: n, Ballast: n % 7}
			lines = append(lines, harness.NewLine(functions.Ledger, id, harness.JSON(functions.ParcelType, parcels[id])))
		}
		members[0].SendAll(lines)
		members[0].AwaitCounts(harness.Status{})
	}
	// The restart leaves some ledgers only in Redis, and the later ones are in their owners' caches.
	deliver(0, ledgers/2)
	members[1].Stop()
	members[1].Start()
	awaitEven(t, members...)
	deliver(ledgers/2, ledgers)

	for i, c := range []struct {
		client.Search
		matches func(functions.Parcel) bool
	}{
		{client.Search{Where: `ballast == "xxx"`}, func(p functions.Parcel) bool { return p.Ballast == 3 }},
		{client.Search{Where: `receipts.sea[0][0] in [1, 2, 1501, 2998]`}, func(p functions.Parcel) bool {
			return p.Stream == "sea" && slices.Contains([]int{1, 2, 1501, 2998}, p.Number)
		}},
		{client.Search{Prefix: "west-", Where: `receipts.air[0][0] >= 2500 || !has(receipts.rail) && ballast == ""`}, func(p functions.Parcel) bool {
			return p.Stream == "air" && p.Number >= 2500 || p.Stream != "rail" && p.Ballast == 0
		}},
	} {
		var want []string
		for id, parcel := range parcels {
			if strings.HasPrefix(id, c.Prefix) && c.matches(parcel) {
				want = append(want, id)
			}
		}
		slices.Sort(want)
		equal(t, c.Where, members[i].Search(functions.Ledger, url.Values{"prefix": {c.Prefix}, "where": {c.Where}}), want)

		var found []string
		for _, item := range collect(t, goClient(t, members[(i+1)%len(members)].Worker).Search(t.Context(), addressOf(functions.Ledger, "").Type, c.Search)) {
			found = append(found, item.ID)
			p := parcels[item.ID]
			receipts := harness.Decode[functions.Receipts](t, item.Values["receipts"].Data)
			equal(t, "the receipts of "+item.ID, receipts, functions.Receipts{p.Stream: {{p.Number, p.Number}}})
		}
		equal(t, c.Where+" with values", found, want)
	}
}
