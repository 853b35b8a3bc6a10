package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/e2e/harness"
)

var long = flag.Bool("long", false, "repeat the faults of the many-worker tests, run them on a tiny memory budget too, and run every SDK on both back ends")

const (
	partitions = 16
	shortLease = 2 * time.Second
	// pace keeps a client of a fleet slow enough for three workers under the race detector.
	pace = 100 * time.Millisecond
	// attemptTimeout is when a client gives up on a worker that hangs.
	attemptTimeout = 10 * time.Second
)

func onFleetSetups(t *testing.T, test func(*testing.T, trial)) {
	setups := []setup{{stack{harness.Go, harness.Redis}, false}}
	if *long {
		setups = append(setups, apacheSetups([]harness.Backend{harness.Redis}, true)...)
	}
	onSetups(t, setups, test)
}

// laps is how many times a test goes through its faults.
func laps() int {
	if *long {
		return 3
	}
	return 1
}

// idIn returns an id that belongs to one of the 16 partitions.
func idIn(partition int, prefix string) string {
	for i := 0; ; i++ {
		if id := fmt.Sprint(prefix, i); xxhash.Sum64String(id)%partitions == uint64(partition) {
			return id
		}
	}
}

// idsEverywhere returns an id for each partition.
func idsEverywhere(prefix string) []string {
	ids := make([]string, partitions)
	for partition := range ids {
		ids[partition] = idIn(partition, prefix)
	}
	return ids
}

// member is a worker among others.
type member struct {
	*harness.Worker
	// address is the one that it advertises.
	address string
}

func newMember(t *testing.T, module string, flags ...string) *member {
	t.Helper()
	return memberOf(harness.NewWorker(t, module, flags...))
}

func memberOf(worker *harness.Worker) *member {
	return &member{worker, strings.TrimPrefix(worker.URL, "http://")}
}

func startMembers(t *testing.T, count int, module string, flags ...string) []*member {
	t.Helper()
	members := make([]*member, count)
	for i := range members {
		members[i] = newMember(t, module, flags...)
	}
	startTogether(t, members...)
	return members
}

// startTogether starts all of an application's workers at once, as an orchestrator would.
func startTogether(t *testing.T, members ...*member) {
	t.Helper()
	for _, m := range members {
		m.Launch()
	}
	for _, m := range members {
		m.AwaitOutput("listening")
	}
	awaitEven(t, members...)
}

func without(members []*member, gone *member) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m == gone })
}

// placement has the partitions of each worker, by its address.
type placement map[string][]int

// awaitEven waits until these workers, and no others, agree on a placement in which all partitions are
// served and shares differ by one at most.
func awaitEven(t *testing.T, members ...*member) (agreed placement) {
	t.Helper()
	harness.Eventually(t, func() error {
		for i, m := range members {
			if !m.Running() {
				t.Fatalf("the worker %s has exited", m.address)
			}
			seen, err := placementAt(t, m)
			if err != nil {
				return err
			}
			if i > 0 && fmt.Sprint(seen) != fmt.Sprint(agreed) {
				return fmt.Errorf("one worker sees %v, and another %v", agreed, seen)
			}
			agreed = seen
		}
		return agreed.checkEven(members)
	})
	return agreed
}

func placementAt(t *testing.T, m *member) (placement, error) {
	response, err := m.Try(t.Context(), harness.Get("/v1/status"))
	if err != nil {
		return nil, err
	}
	if response.Status != http.StatusOK {
		return nil, fmt.Errorf("the status at %s: %s", m.address, response.Body)
	}
	type worker struct {
		Address    string
		Partitions []int
	}
	seen := placement{}
	for _, w := range harness.Decode[struct{ Workers []worker }](t, response.Body).Workers {
		seen[w.Address] = w.Partitions
	}
	return seen, nil
}

// checkEven counts on the status route, which answers only when every partition does.
func (p placement) checkEven(members []*member) error {
	var served, shares []int
	for _, m := range members {
		served, shares = append(served, p[m.address]...), append(shares, len(p[m.address]))
	}
	slices.Sort(served)
	whole := len(served) > 0 && served[len(served)-1] == len(served)-1
	if len(p) != len(members) || !whole || slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Errorf("the placement is %v, want an even one on %d workers", p, len(members))
	}
	return nil
}

// balancer passes each request to any one of the workers in its rotation.
type balancer struct {
	// gate is held by each request, so that a test can have a moment with none.
	gate sync.RWMutex

	mutex    sync.Mutex
	rotation []*member
	// accepted has the requests that got a 202, in that order.
	accepted []harness.Request
}

func (b *balancer) use(members ...*member) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.rotation = members
}

func (b *balancer) try(ctx context.Context, request harness.Request) (harness.Response, error) {
	time.Sleep(pace)
	b.gate.RLock()
	defer b.gate.RUnlock()
	b.mutex.Lock()
	target := b.rotation[rand.IntN(len(b.rotation))]
	b.mutex.Unlock()

	ctx, stop := context.WithTimeout(ctx, attemptTimeout)
	defer stop()
	response, err := target.Try(ctx, request)
	if err == nil && response.Status == http.StatusAccepted {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		b.accepted = append(b.accepted, request)
	}
	return response, err
}

func (b *balancer) acceptedSoFar() []harness.Request {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return slices.Clone(b.accepted)
}

// holdDuring lets requests under way end, and keeps new ones waiting.
func (b *balancer) holdDuring(work func()) {
	b.gate.Lock()
	defer b.gate.Unlock()
	work()
}

// fleet is an application's workers behind a balancer, under load.
type fleet struct {
	trial
	balancer
	module  string
	members []*member
	load    *load
	// callers is nil unless the test starts them.
	callers *callers
}

func (r trial) newFleet(documents ...string) *fleet {
	documents = append(documents, harness.Endpoint(r.functions.URL, "retry: {maxBackoff: 250ms}"))
	return &fleet{trial: r, module: harness.Module(r.t, documents...)}
}

// add prepares workers and does not start them. They materialize so often that faults land in that too.
func (f *fleet) add(count int, flags ...string) []*member {
	flags = append([]string{"--materialize-interval", "200ms"}, flags...)
	if f.tinyMemory {
		flags = append(flags, "--memory-budget", "1MiB")
	}
	for range count {
		f.members = append(f.members, newMember(f.t, f.module, flags...))
	}
	return f.members[len(f.members)-count:]
}

// startLoad starts the workers that have been added, and then the load.
func (f *fleet) startLoad() {
	f.t.Helper()
	startTogether(f.t, f.members...)
	f.use(f.members...)
	f.load = &load{t: f.t, try: f.try}
	if f.tinyMemory {
		f.load.weight = heavy
	}
	f.load.start(f.random).awaitProgress()
}

func (f *fleet) startLoadAndCallers() {
	f.t.Helper()
	f.startLoad()
	f.callers = startCallers(f.t, f.try, f.random)
}

func (f *fleet) anyMember() *member { return f.members[f.random.IntN(len(f.members))] }

// settleOn waits until these workers share all partitions evenly, and get work done.
func (f *fleet) settleOn(members ...*member) placement {
	f.t.Helper()
	f.use(members...)
	agreed := awaitEven(f.t, members...)
	f.load.awaitProgress()
	return agreed
}

func (f *fleet) settle() placement {
	f.t.Helper()
	return f.settleOn(f.members...)
}

// loseHost is kill -9 and the loss of the disk. A replacement joins once the others have taken over.
func (f *fleet) loseHost(victim *member) {
	f.t.Helper()
	victim.Kill()
	victim.DeleteDataDir()
	f.settleOn(without(f.members, victim)...)
	victim.Start()
	f.settle()
}

// verify ends the load and the calls, and checks both.
func (f *fleet) verify() {
	f.t.Helper()
	if f.callers != nil {
		f.callers.finish()
	}
	f.load.worker = f.anyMember().Worker
	f.load.verify()
	awaitEven(f.t, f.members...)
	if f.callers != nil {
		f.callers.verify(f.anyMember())
	}
}
