package main

import (
	"context"
	"crypto/rand"
	"errors"
	random "math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	counterFunction = "bench/counter"
	blobFunction    = "bench/blob" // A counter that also rewrites a value.
	tallyFunction   = "bench/tally"

	stuckID    = "stuck"
	walkers    = 1000 // How many messages share a walk over the keys.
	timedEvery = 16   // Reading the clock at every hop would show in the figures.
	napTime    = time.Second
)

var (
	messageType  = raw(messageTypename)
	tallyType    = statefun.TypeNameFrom(tallyFunction)
	answererType = statefun.TypeNameFrom(answererFunction)
	waiterType   = statefun.TypeNameFrom(waiterFunction)
	egress       = statefun.TypeNameFrom("bench/tallies")
	recordType   = statefun.JSON[tally]("bench/Tally")

	countState = statefun.NewState("count", statefun.Int64)
	totalState = statefun.NewState("total", statefun.Int64)
	blobState  = statefun.NewState("blob", raw("bench/Blob"))
)

// functions is the application, with the switches and gauges by which a measurement steers it.
type functions struct {
	stopped     atomic.Bool  // Messages end instead of going on.
	down        atomic.Bool  // Every request gets a 503.
	stuck       atomic.Bool  // The counter stuckID fails.
	refusing    atomic.Bool  // Counters make a dead letter of every message.
	timeAll     atomic.Bool  // Every hop is timed.
	blobSize    atomic.Int64 // Of the value that blobFunction writes.
	siblingTime atomic.Int64 // How long siblingAction takes, as a Duration.
	invocations atomic.Int64 // Of counters and siblings, repeats included.
	steps       atomic.Int64 // That have run, likewise.
	hops        histogram    // From one function's send to the next one's start.

	sequence atomic.Pointer[sequence] // What a stepper or an awaiter does.
}

// tally is what the messages of one kind have brought to their end.
type tally struct {
	Kind     kind
	Messages int64
	Total    int64
}

func (f *functions) registry() (statefun.StatefulFunctions, error) {
	return statefun.Register(
		statefun.Spec(statefun.TypeNameFrom(counterFunction), f.counter, countState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(blobFunction), f.blob, countState.Spec(), blobState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(tallyFunction), keepTally, countState.Spec(), totalState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(stepperFunction), f.stepper, countState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(awaiterFunction), f.awaiter),
		statefun.Spec(answererType, f.answerer, countState.Spec()),
		statefun.Spec(waiterType, waiter, countState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(wakerFunction), waker),
		statefun.Spec(statefun.TypeNameFrom(splitAction), split),
		statefun.Spec(statefun.TypeNameFrom(siblingAction), f.sibling),
		statefun.Spec(statefun.TypeNameFrom(joinAction), join, countState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(relayFunction), relay, countState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(clerkFunction), f.clerk, countState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(accountFunction), f.account, countState.Spec(), balanceState.Spec(), orderState.Spec()),
		statefun.Spec(statefun.TypeNameFrom(heraldFunction), herald),
		statefun.Spec(statefun.TypeNameFrom(launcherOf(accountFunction)), launcher(accountFunction)),
		statefun.Spec(statefun.TypeNameFrom(launcherOf(clerkFunction)), launcher(clerkFunction)),
		statefun.Spec(statefun.TypeNameFrom(launcherOf(counterFunction)), launcher(counterFunction)),
		statefun.Spec(statefun.TypeNameFrom(launcherOf(blobFunction)), launcher(blobFunction)),
	)
}

func (f *functions) unlessDown(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.down.Load() {
			http.Error(w, "down on purpose", http.StatusServiceUnavailable)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

func (f *functions) counter(ctx statefun.Context, received statefun.Message) error {
	m, err := parseMessage(received.RawValue())
	if err != nil {
		return err
	}
	if f.stuck.Load() && ctx.Self().Id == stuckID {
		return errors.New("stuck on purpose")
	}
	if f.refusing.Load() {
		return statefun.Terminal(errors.New("refused on purpose"))
	}
	if m.kind == call && ctx.Self().Id == steppingID {
		if _, err := statefun.Step(ctx, "step", nil, func(context.Context, string) (string, error) { return f.stepResult(), nil }); err != nil {
			return err
		}
	}
	f.invocations.Add(1)
	seen, _ := countState.Get(ctx)
	if m.kind == audit {
		m.total += uint64(seen)
		return walk(ctx, m)
	}
	countState.Set(ctx, seen+1)
	m.total++
	switch m.kind {
	case call:
		statefun.Reply(ctx, messageType, m.bytes())
	case hop, nap:
		f.wander(ctx, m)
	case fill:
		return walk(ctx, m)
	default:
	}
	return nil
}

func (f *functions) blob(ctx statefun.Context, received statefun.Message) error {
	blobState.Set(ctx, noise(int(f.blobSize.Load())))
	return f.counter(ctx, received)
}

func (f *functions) wander(ctx statefun.Context, m message) {
	next := keyOf(ctx.Self().FunctionType, random.Uint32N(m.keys))
	switch {
	case f.stopped.Load():
		end(ctx, m)
	case m.kind == nap:
		ctx.SendAfter(napTime, messageType.To(next, m.bytes()))
	default:
		ctx.Send(messageType.To(next, f.timeHop(m).bytes()))
	}
}

// timeHop records the hop that has just ended, if it was timed, and now and then times the next.
func (f *functions) timeHop(m message) message {
	if m.sent != 0 {
		f.hops.record(time.Duration(stamp()-m.sent) * time.Microsecond)
		m.sent = 0
	}
	if f.timeAll.Load() || random.Uint32N(timedEvery) == 0 {
		m.sent = stamp()
	}
	return m
}

func walk(ctx statefun.Context, m message) error {
	key, err := strconv.ParseUint(ctx.Self().Id, 10, 32)
	if err != nil {
		return err
	}
	if next := uint32(key) + walkers; next < m.keys {
		ctx.Send(messageType.To(keyOf(ctx.Self().FunctionType, next), m.bytes()))
	} else {
		end(ctx, m)
	}
	return nil
}

// end hands a message's total to the tally of its kind, whose id is that kind.
func end(ctx statefun.Context, m message) {
	ctx.Send(messageType.To(keyOf(tallyType, uint32(m.kind)), message{kind: ended, total: m.total}.bytes()))
}

func keepTally(ctx statefun.Context, received statefun.Message) error {
	m, err := parseMessage(received.RawValue())
	if err != nil {
		return err
	}
	messages, _ := countState.Get(ctx)
	total, _ := totalState.Get(ctx)
	if m.kind == ended {
		countState.Set(ctx, messages+1)
		totalState.Set(ctx, total+int64(m.total))
		return nil
	}
	id, err := strconv.ParseUint(ctx.Self().Id, 10, 32)
	if err != nil {
		return err
	}
	ctx.SendEgress(recordType.ToEgress(egress, tally{kind(id), messages, total}))
	return nil
}

func launcherOf(function string) string { return function + "-launcher" }

// launcher starts as many messages as its own message's total says, on one key after another.
func launcher(function string) statefun.StatefulFunctionPointer {
	target := statefun.TypeNameFrom(function)
	return func(ctx statefun.Context, received statefun.Message) error {
		m, err := parseMessage(received.RawValue())
		for i := range uint32(m.total) {
			ctx.Send(messageType.To(keyOf(target, i%m.keys), message{kind: m.kind, keys: m.keys}.bytes()))
		}
		return err
	}
}

func keyOf(function statefun.TypeName, key uint32) statefun.Address {
	return statefun.Address{FunctionType: function, Id: strconv.Itoa(int(key))}
}

var noisePool = func() []byte {
	pool := make([]byte, 4<<20)
	rand.Read(pool)
	return pool
}()

// noise returns bytes that no store can compress. They must not be changed.
func noise(size int) []byte { return noisePool[random.IntN(len(noisePool)-size):][:size:size] }
