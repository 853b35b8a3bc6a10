package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/harness"
)

const (
	orderFunction = "example/order"
	stockFunction = "example/stock"

	// declinedCents is the price that the bank declines.
	declinedCents = 13
)

// shelves is the stock at the start. Pianos run out on the way.
var shelves = map[string]int{"socks": 5000, "tea": 5000, "jam": 5000, "piano": 15}

// ending is how an order ends, in words that its status or reason has.
type ending string

const (
	confirmed  ending = "confirmed"
	withdrawn  ending = "by the customer"
	timedOut   ending = "not confirmed in time"
	declined   ending = "declined"
	outOfStock ending = "out of stock"
	gaveUp     ending = "gave up"
	// stopped is an operator's cancellation.
	stopped ending = "cancelled"
)

// order is one for examples/saga, with what its customer does.
type order struct {
	Items []string `json:"items"`
	Cents int      `json:"cents"`

	id   string
	plan ending
	// early says that the signal is sent ahead of the order, and so beats the timer.
	early bool
	delay time.Duration
}

var plans = []ending{confirmed, confirmed, confirmed, withdrawn, timedOut, declined, outOfStock, stopped}

func newOrder(random *rand.Rand, id int) order {
	o := order{
		id: strconv.Itoa(id), Cents: 100 + id, plan: plans[random.IntN(len(plans))],
		early: random.IntN(2) == 0, delay: time.Duration(random.Int64N(int64(500 * time.Millisecond))),
	}
	items := slices.Sorted(maps.Keys(shelves))
	for range 1 + random.IntN(3) {
		if item := items[random.IntN(len(items))]; item != "piano" || random.IntN(4) == 0 {
			o.Items = append(o.Items, item)
		}
	}
	o.Items = append(o.Items, "socks")
	switch o.plan {
	case declined:
		o.Cents = declinedCents
	case outOfStock:
		o.Items = append(o.Items, "unicorn", "tea")
	default:
	}
	return o
}

// mayEnd allows for what the plan cannot control: kills that use up a charge's attempts, the last piano, and a slow signal.
func (o order) mayEnd(e ending) bool {
	return e == o.plan || e == gaveUp || e == outOfStock && slices.Contains(o.Items, "piano") ||
		e == timedOut && (o.plan == stopped || !o.early && (o.plan == confirmed || o.plan == withdrawn))
}

type progress struct{ Status, Receipt, Reason string }

// ending is empty for an order that is under way.
func (p progress) ending() ending {
	switch p.Status {
	case "confirmed":
		return confirmed
	case "cancelled":
		for _, e := range []ending{withdrawn, timedOut, declined, outOfStock, gaveUp, stopped} {
			if strings.Contains(p.Reason, string(e)) {
				return e
			}
		}
		return ending(p.Reason)
	}
	return ""
}

// bank outlives the example's process. It is slow, so that kills land in steps, and it loses some of its answers.
type bank struct {
	mutex sync.Mutex
	// charges has the cents that each order has paid, by idempotency key.
	charges  map[string]map[string]int
	refunded map[string]bool
}

func (b *bank) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ParseForm() != nil {
		panic(http.ErrAbortHandler) // The example was killed while it wrote.
	}
	key := r.Header.Get("Idempotency-Key")
	cents, _ := strconv.Atoi(r.FormValue("cents")) // A refund has none.
	status := b.book(r.URL.Path, r.FormValue("order"), key, cents)
	if time.Sleep(rand.N(150 * time.Millisecond)); rand.IntN(20) == 0 {
		status = http.StatusBadGateway
	}
	w.WriteHeader(status)
	fmt.Fprint(w, key)
}

func (b *bank) book(path, order, key string, cents int) (status int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch {
	case path == "/refund":
		b.refunded[order] = true
	case cents == declinedCents || b.refunded[order]:
		return http.StatusPaymentRequired
	case b.charges[order] == nil:
		b.charges[order] = map[string]int{key: cents}
	default:
		b.charges[order][key] = cents
	}
	return http.StatusOK
}

// check compares an order's end with the bank's books.
func (b *bank) check(o order, p progress) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	charges, refunded := b.charges[o.id], b.refunded[o.id]
	paidOnce, undone := len(charges) == 1 && charges[p.Receipt] == o.Cents && !refunded, len(charges) == 0 || len(charges) == 1 && refunded
	if e := p.ending(); !o.mayEnd(e) || e == confirmed && !paidOnce || e != confirmed && !undone {
		return fmt.Errorf("the order %+v has ended as %+v, with the charges %v, and refunded is %t", o, p, charges, refunded)
	}
	return nil
}

// shop is examples/saga on three workers and Redis.
type shop struct {
	*example
	t    *testing.T
	bank *bank
}

func startShop(t *testing.T) shop {
	t.Helper()
	books := &bank{charges: map[string]map[string]int{}, refunded: map[string]bool{}}
	server := httptest.NewServer(books)
	t.Cleanup(server.Close)
	s := shop{startExample(t, "saga", "-bank", server.URL, "-confirm-within", "3s"), t, books}
	for item, count := range shelves {
		s.members[0].Send(stockFunction, item, harness.JSON("example/Restock", count))
	}
	s.awaitStock(shelves)
	return s
}

func (s shop) try(ctx context.Context, request harness.Request) (harness.Response, error) {
	ctx, stop := context.WithTimeout(ctx, attemptTimeout)
	defer stop()
	return s.members[rand.IntN(len(s.members))].Try(ctx, request)
}

// place is a customer. It may run on any goroutine.
func (s shop) place(o order) {
	signal := func() {
		if name := map[ending]string{confirmed: "confirm", withdrawn: "cancel"}[o.plan]; name != "" {
			insist(s.t, s.try, signalTo(orderFunction, o.id, name, "").WithKey("signal"), http.StatusAccepted)
		}
	}
	if time.Sleep(o.delay); o.early {
		signal()
	}
	insist(s.t, s.try, harness.Post("send", orderFunction, o.id, harness.JSON("example/Order", o)).WithKey("order"), http.StatusAccepted)
	if o.plan == stopped {
		s.cancel(o.id)
	} else if !o.early {
		time.Sleep(o.delay)
		signal()
	}
}

// cancel is an operator who steps in as soon as the order has begun. It may have ended by then.
func (s shop) cancel(id string) {
	for begun := false; !begun; time.Sleep(20 * time.Millisecond) {
		state, _, ok := insist(s.t, s.try, harness.Get("/v1/state/"+orderFunction+"/"+id), http.StatusOK)
		begun = !ok || strings.Contains(state, "progress")
	}
	unlessOver := func(ctx context.Context, request harness.Request) (harness.Response, error) {
		response, err := s.try(ctx, request)
		if response.Status == http.StatusNotFound || response.Status == http.StatusConflict {
			response.Status = http.StatusNoContent
		}
		return response, err
	}
	insist(s.t, unlessOver, harness.Request{Method: http.MethodPost, Path: "/v1/cancel/" + orderFunction + "/" + id}, http.StatusNoContent)
}

// strike kills a worker, the example's process, or both, and starts them again. Every other worker loses its disk too.
func (s shop) strike(random *rand.Rand, worker, process bool) {
	time.Sleep(time.Duration(100+random.IntN(400)) * time.Millisecond)
	victim := s.members[random.IntN(len(s.members))]
	if worker {
		if victim.Kill(); random.IntN(2) == 0 {
			victim.DeleteDataDir()
		}
	}
	if process {
		s.process.Kill()
		s.start()
	}
	if worker {
		victim.Start()
		awaitEven(s.t, s.members...)
	}
}

func (s shop) awaitEnd(id string) (p progress) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		if value, found := s.members[0].State(orderFunction, id)["progress"]; found {
			p = harness.Decode[progress](s.t, value.JSON)
		}
		if p.ending() == "" {
			return fmt.Errorf("the order %s is at %+v: %s", id, p, s.members[0].Expect(http.StatusOK, harness.Get("/v1/mailbox/"+orderFunction+"/"+id)).Body)
		}
		return nil
	})
	return p
}

func (s shop) awaitStock(want map[string]int) {
	s.t.Helper()
	harness.Eventually(s.t, func() error {
		for item, count := range want {
			if got := string(s.members[0].State(stockFunction, item)["available"].Value); got != strconv.Itoa(count) || count < 0 {
				return fmt.Errorf("the stock of %s is %q, want %d", item, got, count)
			}
		}
		return nil
	})
}

func (s shop) verify(orders []order) {
	s.t.Helper()
	endings, left := map[ending]int{}, maps.Clone(shelves)
	for _, o := range orders {
		p := s.awaitEnd(o.id)
		check(s.t, s.bank.check(o, p))
		if endings[p.ending()]++; p.ending() == confirmed {
			for _, item := range o.Items {
				left[item]--
			}
		}
	}
	s.t.Logf("the orders have ended as %v, and left %v", endings, left)
	s.members[0].AwaitCounts(harness.Status{})
	s.awaitStock(left)
	equal(s.t, "the items that have a stock", len(s.members[0].IDs(stockFunction)), len(shelves))
	for _, plan := range plans {
		if endings[plan] == 0 {
			s.t.Errorf("no order has ended as %q", plan)
		}
	}
}

func TestSagaOrdersArePaidOnceOrRefundedThroughKills(t *testing.T) {
	t.Parallel()
	const waves, ordersEach = 10, 100
	for seed := *seedFlag; seed < *seedFlag+*rounds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s, random := startShop(t), rand.New(rand.NewPCG(seed, 0))
			var orders []order
			var customers sync.WaitGroup
			t.Cleanup(customers.Wait)
			for _, fault := range random.Perm(waves) {
				for range ordersEach {
					o := newOrder(random, len(orders))
					orders = append(orders, o)
					customers.Go(func() { s.place(o) })
				}
				s.strike(random, fault%3 != 0, fault%3 != 1)
			}
			if customers.Wait(); !t.Failed() {
				s.verify(orders)
			}
		})
	}
}
