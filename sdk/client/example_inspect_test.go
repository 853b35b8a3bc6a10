package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

// The function test/announce publishes what it is sent.
func ExampleClient_Stream() {
	ctx := context.Background()
	worker, err := client.New(workerURL)
	if err != nil {
		log.Fatal(err)
	}
	news := protocol.Address{Type: protocol.TypeName{Namespace: "test", Name: "announce"}, ID: "news"}
	if err := worker.Send(ctx, news, protocol.StringValue("hello")); err != nil {
		log.Fatal(err)
	}

	for event, err := range worker.Stream(ctx, news, "") {
		if err != nil {
			log.Fatal(err)
		}
		if event.Kind == client.EventPublished {
			fmt.Println(event.Value.AsString())
			break // To go on later, keep event.ID.
		}
	}
	// Output: hello <nil>
}

func ExampleClient_Search() {
	ctx := context.Background()
	worker, err := client.New(workerURL)
	if err != nil {
		log.Fatal(err)
	}
	accounts := protocol.TypeName{Namespace: "test", Name: "account"}
	for id, balance := range map[string]int64{"ada": 20, "bob": -5} {
		if err := worker.PutValue(ctx, protocol.Address{Type: accounts, ID: id}, "balance", protocol.LongValue(balance)); err != nil {
			log.Fatal(err)
		}
	}

	for found, err := range worker.Search(ctx, accounts, client.Search{Where: "balance < 0"}) {
		if err != nil {
			log.Fatal(err)
		}
		balance, _ := found.Values["balance"].AsLong()
		fmt.Println(found.ID, balance)
	}
	// Output: bob -5
}

func ExampleClient_History() {
	ctx := context.Background()
	worker, err := client.New(workerURL)
	if err != nil {
		log.Fatal(err)
	}
	cart := protocol.Address{Type: protocol.TypeName{Namespace: "test", Name: "cart"}, ID: "42"}
	if err := worker.PutValue(ctx, cart, "total", protocol.LongValue(120)); err != nil {
		log.Fatal(err)
	}

	for entry, err := range worker.History(ctx, cart, client.HistoryQuery{Kind: "repair", NewestFirst: true}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(entry.Name, entry.State)
		break
	}
	// Output: set total
}
