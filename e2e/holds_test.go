package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
)

func TestAnOperatorSeesEveryHoldAndWhatItKeepsFromThem(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	worker := harness.StartWorker(t, harness.Module(t, harness.Endpoint(startLedger(t).url)), "--redis", redis.URL(), "--materialize-interval", "100ms")
	for partition := range partitions {
		worker.Call("e2e/ledger", idIn(partition, "account"), amount(1))
	}
	awaitMaterialized(t, redis, worker)
	// A worker on a new disk has nothing to heal with.
	worker.Stop()
	worker.DeleteDataDir()
	worker.Start()
	const lost = 3
	worker.Send("e2e/ledger", idIn(lost, "account"), amount(-1))
	o := operator{t, worker.URL}
	o.await("status", "cannot take")
	for partition := range lost {
		redis.Do("DEL", fmt.Sprintf("statefun:{statefun:%d}:rows", partition))
	}
	status := o.await("status", "partition 0,", "partition 1,", "partition 2,", "failing addresses cannot be listed")
	equal(t, "explanations of holds that are alike", strings.Count(status, "Choice accept-loss"), 1)

	type page struct {
		Items []struct{ ID string }
		Next  string
	}
	read := func(query string) page {
		return harness.Decode[page](t, worker.Expect(200, harness.Get("/v1/holds"+query)).Body)
	}
	all, first := read(""), read("?limit=2")
	equal(t, "the first page", fmt.Sprint(first.Items), fmt.Sprint(all.Items[:2]))
	worker.Expect(400, harness.Get("/v1/holds?after=nonsense"))

	refusal := harness.Decode[struct {
		Uncertain bool
		HoldID    string
	}](t, worker.Expect(http.StatusServiceUnavailable, repair("/v1/pause/e2e/ledger")).Body)
	equal(t, "whether a pause that missed the held partitions is uncertain, and names a hold", refusal.Uncertain && refusal.HoldID != "", true)

	o.run(0, "release --yes "+all.Items[1].ID+" accept-loss")
	equal(t, "the page after a hold that has ended", fmt.Sprint(read("?limit=2&after="+first.Next)), fmt.Sprint(page{Items: all.Items[2:]}))
	mentions(t, o.run(7, "release --yes "+all.Items[0].ID+" "+all.Items[1].ID+" accept-loss"), "released 1 hold before "+all.Items[1].ID)
}
