package main

import (
	"fmt"
	"math"

	"github.com/statefun-go/statefun/sdk/statefun"
)

// Restock adds to an item's stock. The answer is how many are available.
type Restock struct {
	Quantity int64 `json:"quantity"`
}

// Reservation asks a stock to set some aside. The answer is whether it has.
type Reservation struct {
	Quantity int64 `json:"quantity"`
}

var (
	stockType = statefun.TypeNameFrom("shop/stock")

	restocks     = statefun.JSON[Restock]("shop/Restock")
	returns      = statefun.JSON[Restock]("shop/Return")
	reservations = statefun.JSON[Reservation]("shop/Reservation")

	available = statefun.NewState("available", statefun.Int64)
)

func stockOf(item string) statefun.Address {
	return statefun.Address{FunctionType: stockType, Id: item}
}

// stock needs no lock: an item gets one message at a time, and its new count commits together with its answer.
var stock = statefun.Router(statefun.On(reservations, reserve), statefun.On(restocks, restock), statefun.On(returns, increase))

func reserve(ctx statefun.Context, wanted Reservation) error {
	count, _ := available.Get(ctx)
	granted := wanted.Quantity > 0 && wanted.Quantity <= count
	if granted {
		available.Set(ctx, count-wanted.Quantity)
	}
	statefun.Reply(ctx, statefun.Bool, granted)
	return nil
}

func restock(ctx statefun.Context, more Restock) error {
	if err := increase(ctx, more); err != nil {
		return err
	}
	count, _ := available.Get(ctx)
	statefun.Reply(ctx, statefun.Int64, count)
	return nil
}

func increase(ctx statefun.Context, more Restock) error {
	count, _ := available.Get(ctx)
	if room := math.MaxInt64 - count; more.Quantity < 1 || more.Quantity > room {
		return statefun.Terminal(fmt.Errorf("the quantity is %d: give one from 1 to %d", more.Quantity, room))
	}
	available.Set(ctx, count+more.Quantity)
	return nil
}
