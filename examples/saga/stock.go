package main

import "github.com/statefun-go/statefun/sdk/statefun"

var (
	stockType = statefun.TypeNameFrom("example/stock")

	reserves = statefun.JSON[struct{}]("example/Reserve")
	restocks = statefun.JSON[uint32]("example/Restock")

	available = statefun.NewState("available", statefun.Int64)
)

func stockOf(item string) statefun.Address {
	return statefun.Address{FunctionType: stockType, Id: item}
}

// reserve sets one aside, and answers whether it could. The new count commits together with the answer.
func reserve(ctx statefun.Context, _ struct{}) error {
	count, _ := available.Get(ctx)
	if count > 0 {
		available.Set(ctx, count-1)
	}
	statefun.Reply(ctx, statefun.Bool, count > 0)
	return nil
}

func restock(ctx statefun.Context, more uint32) error {
	count, _ := available.Get(ctx)
	available.Set(ctx, count+int64(more))
	return nil
}
