//go:build rehearsal

package cutover

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	// alarmDelay leaves many timers pending at any moment.
	alarmDelay = 5 * time.Second
	// latency leaves many calls in flight at any moment, with messages behind them.
	latency = 50 * time.Millisecond

	// goodbye follows the last number of a key.
	goodbye = -1
)

// stages are the functions that each number passes. The counter gets it from Kafka and sends it to the relay, which
// has another id and so may be in another of Flink's subtasks. The relay sends it to the alarm with a delay.
var stages = []string{"counter", "relay", "alarm"}

// stageID is the id under which a stage counts the numbers of a key.
func stageID(stage, key string) string {
	if stage == "counter" {
		return key
	}
	return key + "'"
}

var (
	numberType = statefun.JSON[int](namespace + "/Number")
	tallyType  = statefun.JSON[tally](namespace + "/Tally")
	tallyState = statefun.NewState("tally", tallyType)
	reminder   = statefun.CancellationTokenFrom("reminder")
)

// tally is the state of a stage, which it also publishes after each number.
type tally struct {
	Last int
	// Faults counts the numbers that did not follow the one before.
	Faults int
	// By is the runtime that brought the last number.
	By string
}

// functions serve both runtimes, at one URL and with our Go SDK.
type functions struct {
	url     string
	runtime atomic.Value
}

func startFunctions(t *testing.T) *functions {
	t.Helper()
	f := &functions{}
	registry, err := statefun.Register(f.stage("counter", count), f.stage("relay", relay), f.stage("alarm", func(statefun.Context, int) {}))
	check(t, err)
	handler := registry.AsHandler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(latency)
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

// serve names the runtime that calls from now on.
func (f *functions) serve(runtime string) { f.runtime.Store(runtime) }

func (f *functions) stage(name string, passOn func(statefun.Context, int)) statefun.StatefulFunctionSpec {
	return statefun.Spec(typeName(name), statefun.Router(statefun.On(numberType, func(ctx statefun.Context, number int) error {
		if number == goodbye {
			ctx.CancelDelayedMessage(reminder)
			return nil
		}
		counted, _ := tallyState.Get(ctx)
		if number != counted.Last+1 {
			counted.Faults++
		}
		counted.Last, counted.By = number, f.runtime.Load().(string)
		tallyState.Set(ctx, counted)
		ctx.SendEgress(statefun.KafkaEgressBuilder{
			Target: typeName("tallies"), Topic: talliesTopic, Key: name + "/" + ctx.Self().Id, Value: counted, ValueType: tallyType,
		})
		passOn(ctx, number)
		return nil
	})), tallyState.Spec())
}

// count also sets, with a key's first number, a timer that only the goodbye removes.
func count(ctx statefun.Context, number int) {
	ctx.Send(numberTo("relay", stageID("relay", ctx.Self().Id), number))
	if number == 1 {
		ctx.SendAfterWithCancellationToken(24*time.Hour, reminder, numberTo("counter", ctx.Self().Id, number))
	}
}

func relay(ctx statefun.Context, number int) {
	ctx.SendAfter(alarmDelay, numberTo("alarm", ctx.Self().Id, number))
}

func numberTo(stage, id string, number int) statefun.MessageBuilder {
	return statefun.MessageBuilder{Target: statefun.Address{FunctionType: typeName(stage), Id: id}, Value: number, ValueType: numberType}
}

func typeName(name string) statefun.TypeName { return statefun.TypeNameFrom(namespace + "/" + name) }
