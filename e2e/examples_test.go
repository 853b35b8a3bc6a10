package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

// example is one of the examples with its own module, on three workers and Redis.
type example struct {
	members []*member
	process *harness.Process
	// start serves the functions again after the process has been killed.
	start func()
}

// startExample passes args to the program.
func startExample(t *testing.T, name string, args ...string) *example {
	t.Helper()
	e, address := new(example), harness.Loopback(testport.Free(t))
	e.start = func() {
		e.process = harness.StartExample(t, name, append([]string{"-listen", address}, args...)...)
		e.process.AwaitOutput("serving functions")
	}
	e.start()
	module := strings.ReplaceAll(string(readFile(t, filepath.Join(harness.Root(t), "examples", name, "module.yaml"))), "127.0.0.1:8000", address)
	flags := append(harness.Redis.Start(t), "--lease", shortLease.String())
	e.members = startMembers(t, 3, harness.Module(t, module), flags...)
	return e
}

func TestCartNeverOversellsWhileAWorkerIsLost(t *testing.T) {
	t.Parallel()
	const customers, addsEach, stock = 20, 6, 50
	members, items := startExample(t, "cart").members, []string{"socks", "tea"}
	for _, item := range items {
		members[0].Call("shop/stock", item, harness.JSON("shop/Restock", map[string]int{"quantity": stock}))
	}

	front := &balancer{rotation: members}
	var shopping sync.WaitGroup
	defer shopping.Wait()
	var answered atomic.Int32
	granted := make([]map[string]int, customers)
	for customer := range customers {
		granted[customer] = map[string]int{}
		shopping.Go(func() {
			for i := range addsEach {
				item := items[(customer+i)%len(items)]
				add := harness.Message{Type: "shop/Add", Text: fmt.Sprintf(`{"item": %q, "quantity": 1}`, item)}
				answer, _, ok := insist(t, front.try, harness.Post("call", "shop/cart", strconv.Itoa(customer), add).WithKey(strconv.Itoa(i)), http.StatusOK)
				if !ok {
					return
				}
				if answered.Add(1); !strings.Contains(answer, "soldOut") {
					granted[customer][item]++
				}
			}
		})
	}
	harness.Eventually(t, func() error {
		if n := answered.Load(); n < customers {
			return fmt.Errorf("%d calls have been answered", n)
		}
		return nil
	})
	members[0].Kill()
	shopping.Wait()
	awaitEven(t, members[1:]...)

	sold := map[string]int{}
	for customer := range customers {
		receipt := members[1].Call("shop/cart", strconv.Itoa(customer), harness.JSON("shop/Checkout", struct{}{}))
		bought := harness.Decode[struct{ Items map[string]int }](t, receipt.Text).Items
		equal(t, fmt.Sprint("the receipt of customer ", customer), bought, granted[customer])
		for item, quantity := range bought {
			sold[item] += quantity
		}
	}
	equal(t, "sold", sold, map[string]int{"socks": stock, "tea": stock})
	members[2].AwaitCounts(harness.Status{})
}

func TestComponentsAreFoundWhileAWorkerIsLost(t *testing.T) {
	t.Parallel()
	const vertices, edges = 300, 240
	members, random := startExample(t, "components").members, rand.New(rand.NewPCG(1, 1))
	var lines []harness.Line
	names := map[string]string{}
	for range edges {
		a, b := strconv.Itoa(random.IntN(vertices)), strconv.Itoa(random.IntN(vertices))
		lines = append(lines, harness.NewLine("graph/vertex", a, harness.JSON("graph/Edge", map[string]string{"to": b})))
		names[a], names[b] = cmp.Or(names[a], a), cmp.Or(names[b], b)
		low, high := min(names[a], names[b]), max(names[a], names[b])
		for id, name := range names {
			if name == high {
				names[id] = low
			}
		}
	}

	members[0].SendAll(lines[:edges/2])
	members[0].Kill()
	awaitEven(t, members[1:]...)
	members[1].SendAll(lines[edges/2:])
	members[1].AwaitCounts(harness.Status{})
	for id, want := range names {
		equal(t, "the component of "+id, harness.Decode[string](t, members[2].State("graph/vertex", id)["component"].Value), want)
	}
}
