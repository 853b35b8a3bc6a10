package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/sdk/client"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	accountFunction = "bench/account"

	// One account in rareEvery is overdrawn, and the next has a disputed order.
	rareEvery = 50_000
	hotKeys   = 100
)

// purchase is about 140 bytes of JSON.
type purchase struct {
	Status   string   `json:"status"`
	Customer string   `json:"customer"`
	Placed   string   `json:"placed"`
	Total    float64  `json:"total"`
	Items    []string `json:"items"`
}

var (
	balanceState = statefun.NewState("balance", statefun.Int64)
	orderState   = statefun.NewState("order", statefun.JSON[purchase]("bench/Purchase"))
)

// filter is an expression, and the first of the accounts that it matches.
type filter struct {
	where string
	first int
}

var (
	overdrawn = filter{"balance < 0", 1}
	disputed  = filter{`order.status == "disputed" && order.total > 5`, 2}
)

func (f filter) matches(key int) bool { return key%rareEvery == f.first }

// account is a counter that also stores a built-in value and a JSON one, which both follow from its key.
func (f *functions) account(ctx statefun.Context, received statefun.Message) error {
	id := ctx.Self().Id
	key := int(number(id))
	balance, order := int64(key), purchase{"paid", "customer-" + id + "@example.com", "2026-01-01T00:00:00Z", 9.5 + float64(key%100), []string{"socks", "tea", "jam"}}
	if overdrawn.matches(key) {
		balance = -balance
	}
	if disputed.matches(key) {
		order.Status = "disputed"
	}
	balanceState.Set(ctx, balance)
	orderState.Set(ctx, order)
	return f.counter(ctx, received)
}

func (b *bench) searches(ctx context.Context) {
	ids := b.sized(million)
	table := fmt.Sprintf("Filters that match one in %s, after a restart; then %d clients call %d other keys", quantity(rareEvery, "ids"), liveClients, hotKeys)
	b.perform(ctx, b.backends, table, quantity(ids, "ids"), accounts{ids, 1}.measure)
	b.perform(ctx, b.onlyOn(onRedis, "search on two workers"), table, quantity(ids, "ids on two workers"), accounts{ids, 2}.measure)
}

// accounts is so many ids to search, on so many workers.
type accounts struct{ ids, workers int }

func (a accounts) measure(ctx context.Context, s *stage) error {
	s.shorten()
	d, err := s.deploy(ctx, setup{backend: s.backend, workers: a.workers})
	if err != nil {
		return err
	}
	if err := d.fillKeysOf(ctx, accountFunction, a.ids); err != nil {
		return err
	}
	// The peak of memory then leaves out the filling.
	if err := d.restart(ctx); err != nil {
		return err
	}
	s.note("A worker's MiB before", d.highestPeak())
	builtin, err := a.search(ctx, d, overdrawn)
	if err != nil {
		return err
	}
	inJSON, err := a.search(ctx, d, disputed)
	if err != nil {
		return err
	}
	s.noteAgainst("Built-in filter, s", builtin.Seconds(), onBoth(10))
	s.noteAgainst("JSON filter, s", inJSON.Seconds(), onBoth(10))
	s.noteAgainst("A worker's peak MiB", d.highestPeak(), onBoth(defaultBudget))

	load := startLoad(ctx, liveClients, func(key string) string { return d.callURL(strconv.Itoa(int(number(key)) % hotKeys)) })
	err = a.noteCalls(ctx, s, d, load)
	if err := errors.Join(load.stop(), err); err != nil {
		return err
	}
	s.endProfiles(d)
	return checkCounts(ctx, d, counterFunction, hotKeys, load.replies.Load())
}

// noteCalls notes a load's latency by itself, and then for as long as a search takes.
func (a accounts) noteCalls(ctx context.Context, s *stage, d *deployment, calls *load) error {
	alone, err := s.watch(ctx, d, &calls.replies, &calls.latencies)
	if err != nil {
		return err
	}
	s.note("Calls alone, p50 ms", alone.P50)
	s.note("Calls alone, p99 ms", alone.P99)
	calls.latencies.reset()
	took, err := a.search(ctx, d, disputed)
	s.notePercentiles("Calls beside a search", &calls.latencies, nil)
	s.note("JSON filter beside calls, s", took.Seconds())
	return err
}

// search times all the pages, and checks that they have exactly the right ids.
func (a accounts) search(ctx context.Context, d *deployment, f filter) (time.Duration, error) {
	var found, want []string
	start := time.Now()
	for id, err := range d.client.SearchIDs(ctx, addressOf(accountFunction, "").Type, client.Search{Where: f.where}) {
		if err != nil {
			return 0, err
		}
		found = append(found, id)
	}
	took := time.Since(start)
	for key := f.first; key < a.ids; key += rareEvery {
		want = append(want, strconv.Itoa(key))
	}
	if slices.Sort(want); !slices.Equal(found, want) {
		return 0, fmt.Errorf("the final check failed: %s finds %.200s, and should find %v", f.where, fmt.Sprint(found), want)
	}
	return took, nil
}
