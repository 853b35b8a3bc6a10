package main

import (
	"maps"
	"math"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

// shop begins with three socks.
type shop struct {
	*statefuntest.App
	t *testing.T
}

func newShop(t *testing.T, options ...statefuntest.Option) shop {
	t.Helper()
	functions, err := newFunctions()
	if err != nil {
		t.Fatal(err)
	}
	s := shop{statefuntest.New(t, functions, options...), t}
	s.Send(restocks.To(stockOf("socks"), Restock{Quantity: 3}))
	return s
}

func cartOf(customer string) statefun.Address {
	return statefun.Address{FunctionType: cartType, Id: customer}
}

func (s shop) addSocks(customer string, quantity int64) (granted bool) {
	s.t.Helper()
	return !statefuntest.Read(s.App, contents, s.Call(adds.To(cartOf(customer), Add{"socks", quantity}))).SoldOut
}

func (s shop) wantToBuy(customer string, want map[string]int64) {
	s.t.Helper()
	if got := statefuntest.Read(s.App, contents, s.Call(checkouts.To(cartOf(customer), struct{}{}))).Items; !maps.Equal(got, want) {
		s.t.Errorf("%s bought %v, want %v", customer, got, want)
	}
}

func (s shop) wantSocks(want int64) {
	s.t.Helper()
	if got, _ := statefuntest.Get(s.App, stockOf("socks"), available); got != want {
		s.t.Errorf("%d socks are available, want %d", got, want)
	}
}

func TestNothingIsSoldTwiceWhereverTheWorkerCrashes(t *testing.T) {
	statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
		s := newShop(t, crash)
		if ada, bob, again := s.addSocks("ada", 2), s.addSocks("bob", 2), s.addSocks("bob", 1); !ada || bob || !again {
			t.Errorf("granted: %v, %v, %v; want all but the second", ada, bob, again)
		}
		s.wantToBuy("ada", map[string]int64{"socks": 2})
		s.wantToBuy("bob", map[string]int64{"socks": 1})
		s.wantToBuy("bob", nil)
		s.Advance(time.Hour)
		s.wantSocks(0)
	})
}

func TestAbandonedCartGivesItsItemsBack(t *testing.T) {
	s := newShop(t)
	s.addSocks("ada", 1)
	s.Advance(abandonAfter - time.Minute)
	s.addSocks("ada", 1)
	s.Advance(abandonAfter - time.Minute)
	s.wantSocks(1)
	s.Advance(time.Minute)
	s.wantSocks(3)
	s.wantToBuy("ada", nil)
}

func TestTimeoutThatWasOvertakenIsIgnored(t *testing.T) {
	s := newShop(t)
	s.addSocks("ada", 1)
	earlier, _ := statefuntest.Get(s.App, cartOf("ada"), basket)
	s.Advance(time.Second)
	s.addSocks("ada", 1)
	s.Send(timeouts.To(cartOf("ada"), earlier.Changed))
	s.wantToBuy("ada", map[string]int64{"socks": 2})
}

func TestBadMessageIsADeadLetterAndChangesNothing(t *testing.T) {
	s := newShop(t, statefuntest.AllowFailures())
	bad := []statefun.MessageBuilder{
		adds.To(cartOf("ada"), Add{"socks", -1}),
		reservations.To(cartOf("ada"), Reservation{Quantity: 9}),
		statefun.String.To(cartOf("ada"), "socks"),
		restocks.To(stockOf("socks"), Restock{Quantity: -5}),
		restocks.To(stockOf("socks"), Restock{Quantity: math.MaxInt64}),
	}
	for _, message := range bad {
		s.Send(message)
	}
	if letters := s.DeadLetters(); len(letters) != len(bad) {
		t.Errorf("dead letters = %v, want %d", letters, len(bad))
	}
	s.wantSocks(3)
	s.wantToBuy("ada", nil)
}
