package statefun_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const offerWaits = `features {failure_reports: true steps: true waits: true} `

// everyWait has each call that needs a runtime with waits.
var everyWait = map[string]func(statefun.Context){
	"the call to":    func(ctx statefun.Context) { statefun.Call(ctx, statefun.String.To(peer, ""), statefun.String) },
	`the signal "s"`: func(ctx statefun.Context) { statefun.Signal(ctx, "s", statefun.String) },
	"a timer":        func(ctx statefun.Context) { _ = statefun.Sleep(ctx, time.Second) },
	`step "a"`:       func(ctx statefun.Context) { statefun.StartStep(ctx, "a", nil, yields(new(int), 0, nil)) },
	"was not sent":   func(ctx statefun.Context) { statefun.SendSignal(ctx, "s", statefun.String.To(peer, "")) },
}

func TestAWaitUnderARuntimeWithoutWaitsFailsAndSaysWhy(t *testing.T) {
	t.Parallel()
	for what, wait := range everyWait {
		handler := serve(t, func(ctx statefun.Context, _ statefun.Message) error { wait(ctx); return nil })
		_, err := handler.Invoke(t.Context(), request(messages("m")))
		wantError(t, err, what, "this runtime", "statefun run")
		wantFailure(t, invoke(t, handler, append(request(messages("m")), encodeText(offerSteps)...)), false, "this runtime")
	}
	during(t, func(ctx statefun.Context) {
		if version, age := statefun.Version(ctx, "change", 3), time.Since(statefun.Now(ctx)); version != 3 || age < 0 || age > time.Hour {
			t.Errorf("version %d, and a time that is %s old", version, age)
		}
	})
}

func TestAWaitIsWrittenAsTheProtocolSays(t *testing.T) {
	t.Parallel()
	handler := serve(t, func(ctx statefun.Context, message statefun.Message) error {
		var before int32
		ctx.Storage().Get(count, &before)
		ctx.Storage().Set(count, before+1)
		if message.AsString() == "plain" {
			return nil
		}
		defer ctx.Send(statefun.String.To(peer, "deferred"))
		call := statefun.Call(ctx, statefun.String.To(peer, "call"), statefun.String)
		statefun.SendSignal(ctx, "out", statefun.String.To(peer, "signal"))
		_, err := statefun.Select(ctx, statefun.After(ctx, 1500*time.Microsecond), statefun.Signal(ctx, "in", statefun.String), call)
		return err
	}, count)
	reply := invoke(t, handler, append(request(unsetCount+messages("plain", "wait", "never")), encodeText(offerWaits)...))
	reply.GetSuspension().GetSteps()[0].Arguments = nil
	wantResponse(t, reply, `invocation_result {
			state_mutations {mutation_type: MODIFY state_name: "count" state_value `+i32(2)+`}
			outgoing_messages {`+toPeer+` argument `+str("call")+` call {index: 1 entry: 0}}
			outgoing_messages {`+toPeer+` argument `+str("signal")+` signal: "out"}}
		suspension {index: 1 steps {kind: CALL name: "test/peer/p"} steps {kind: TIMER delay_in_ms: 2} steps {kind: SIGNAL name: "in"}
			steps {kind: WAIT awaited: [1, 2, 0] reads {state_name: "count" state_value `+i32(1)+`}}}`)
}

func TestAMisusedWaitFailsTheInvocation(t *testing.T) {
	t.Parallel()
	var earlier statefun.Future[struct{}]
	for want, misuse := range map[string]func(statefun.Context){
		`signal "": a name must be`: func(ctx statefun.Context) { statefun.Signal(ctx, "", statefun.String) },
		"a ValueType is required":   func(ctx statefun.Context) { statefun.Signal(ctx, "s", statefun.Type[int]{}) },
		"was given 0 futures":       func(ctx statefun.Context) { _, _ = statefun.Select(ctx) },
		"the zero value":            func(ctx statefun.Context) { _, _ = statefun.Future[int]{}.Await(ctx) },
		"count from 1":              func(ctx statefun.Context) { statefun.Version(ctx, "c", 0) },
		"WithKey is empty": func(ctx statefun.Context) {
			statefun.StartStep(ctx, "a", nil, yields(new(int), 0, nil), statefun.WithKey(""))
		},
		"by another invocation": func(ctx statefun.Context) { _, _ = earlier.Await(ctx) },
		"another goroutine": func(ctx statefun.Context) {
			var group sync.WaitGroup
			group.Go(func() { _ = statefun.Sleep(ctx, time.Second) })
			group.Wait()
		},
	} {
		reply := invoke(t, serve(t, func(ctx statefun.Context, message statefun.Message) error {
			if message.AsString() == "first" {
				earlier = statefun.After(ctx, time.Second)
			} else {
				misuse(ctx)
			}
			return nil
		}), append(request(messages("first", "second")), encodeText(offerWaits)...))
		wantFailure(t, reply, false, want)
	}
}

func TestAnOlderFunctionHoldsAMessageOfANewerVersion(t *testing.T) {
	t.Parallel()
	handler := serve(t, func(ctx statefun.Context, _ statefun.Message) error { statefun.Version(ctx, "c", 1); return nil })
	reply := invoke(t, handler, append(request(messages("m")+`steps {kind: VERSION name: "c" number: 2}`), encodeText(offerWaits)...))
	if wantFailure(t, reply, false, `version 2 of the change "c"`); reply.GetSuspension().GetDivergence() == "" {
		t.Errorf("reply = %v, want a divergence", reply)
	}
}

func TestWaitsWithAMock(t *testing.T) {
	t.Parallel()
	ctx := newMock(nil)
	if got, err := statefun.StartStep(ctx, "a", nil, yields(new(int), 7, nil)).Await(ctx); got != 7 || err != nil || statefun.Sleep(ctx, time.Hour) != nil {
		t.Errorf("result = %d, %v", got, err)
	}
	_, err := statefun.Signal(ctx, "s", statefun.String).Await(ctx)
	wantError(t, err, "statefuntest")
}

func TestAReplayEndsTheStepThatAnEarlierRequestIsStillRunning(t *testing.T) {
	t.Parallel()
	running, ended := make(chan struct{}), make(chan struct{})
	handler := serve(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, err := statefun.Step(ctx, "a", nil, func(ctx context.Context, _ string) (int, error) {
			close(running)
			<-ctx.Done()
			return 0, ctx.Err()
		})
		return err
	})
	send := func(outcome string) *pb.FromFunction {
		batch := messages("m") + `durable: true steps {` + prototext.Format(&pb.Step{Name: "a", Arguments: noArgs}) + outcome + `}`
		_, _, reply := post(t, handler, append(request(batch), encodeText(offerWaits)...))
		return decodeResponse(t, reply)
	}
	go func() {
		defer close(ended)
		send("")
	}()
	<-running
	wantFailure(t, send(` terminal_error: "stop" cause: CANCELLED`), true, "stop")
	<-ended
}

// FuzzWaits gives a function that uses every kind of entry any journal. It must answer, and blame the runtime and never itself.
func FuzzWaits(f *testing.F) {
	const futures = `steps {kind: NOW number: 1} steps {kind: VERSION name: "c" number: 1} steps {kind: TIMER result: ""} steps {kind: SIGNAL name: "s"} `
	step := `steps {kind: PARALLEL_STEP ` + prototext.Format(&pb.Step{Name: "a", Arguments: noArgs}) + `} `
	for _, batch := range []string{
		"", futures + step + `attempt: 5 durable: true`, `resume: "r"`, `resume: "r" attempt: 1`,
		futures + step + `steps {kind: WAIT awaited: [2, 3, 4] number: 2 reads {state_name: "count"}}`,
		futures + step + `steps {kind: WAIT awaited: [2, 3, 4] terminal_error: "" cause: CANCELLED}`,
	} {
		f.Add(append(request(unsetCount+messages("m")+batch), encodeText(offerWaits)...))
	}
	handler := serve(f, func(ctx statefun.Context, _ statefun.Message) error {
		statefun.Now(ctx)
		statefun.Version(ctx, "c", 1)
		ctx.Storage().Remove(count)
		timer, signal := statefun.After(ctx, time.Second), statefun.Signal(ctx, "s", statefun.String)
		_, _ = statefun.Select(ctx, timer, signal, statefun.StartStep(ctx, "a", nil, yields(new(int), 0, nil)))
		_, err := signal.Await(ctx)
		return err
	}, count)
	f.Fuzz(func(t *testing.T, payload []byte) {
		encoded, err := handler.Invoke(context.Background(), payload)
		if failure := fmt.Sprint(err, decodeResponse(t, encoded).GetFailure().GetMessage()); strings.Contains(failure, "runtime error") {
			t.Fatal(failure)
		}
	})
}
