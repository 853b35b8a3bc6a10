package statefun_test

import (
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const offerSteps = `features {failure_reports: true steps: true} `

// stepper is a runtime that keeps the journal of one message.
type stepper struct {
	t       *testing.T
	handler statefun.RequestReplyHandler
	request *pb.ToFunction
	batch   *pb.ToFunction_InvocationBatchRequest
}

func newStepper(t *testing.T, code body) *stepper {
	t.Helper()
	s := &stepper{t: t, handler: serve(t, code, count), request: &pb.ToFunction{}}
	payload := append(request(unsetCount+`durable: true invocations {occurrence: "o" argument `+str("m")+`}`), encodeText(offerSteps)...)
	must(0, proto.Unmarshal(payload, s.request))
	s.batch = s.request.GetInvocation()
	return s
}

// call goes on past a reply that only begins a step.
func (s *stepper) call() *pb.FromFunction {
	s.t.Helper()
	reply := s.callOnce()
	if steps := reply.GetSuspension().GetSteps(); len(steps) > 0 && steps[0].GetOutcome() == nil && reply.GetFailure() == nil {
		return s.callOnce()
	}
	return reply
}

func (s *stepper) callOnce() *pb.FromFunction {
	s.t.Helper()
	reply := invoke(s.t, s.handler, must(proto.Marshal(s.request)))
	if suspension := reply.GetSuspension(); len(suspension.GetSteps()) > 0 {
		s.batch.Steps = slices.Concat(s.batch.GetSteps()[:suspension.GetKept()], suspension.GetSteps())
	}
	return reply
}

// finish calls until a reply does not suspend.
func (s *stepper) finish() *pb.FromFunction {
	s.t.Helper()
	for range 20 {
		if reply := s.call(); reply.GetSuspension() == nil {
			return reply
		}
	}
	s.t.Fatal("the invocation keeps suspending")
	return nil
}

func yields[T any](runs *int, result T, err error) func(context.Context, string) (T, error) {
	return func(context.Context, string) (T, error) {
		*runs++
		return result, err
	}
}

func wantNoEffects(t *testing.T, reply *pb.FromFunction) {
	t.Helper()
	if result := reply.GetInvocationResult(); result == nil || proto.Size(result) > 0 {
		t.Errorf("reply = %v, want an empty result", reply)
	}
}

func wantFailure(t *testing.T, reply *pb.FromFunction, terminal bool, part string) {
	t.Helper()
	wantNoEffects(t, reply)
	if failure := reply.GetFailure(); failure.GetTerminal() != terminal || !strings.Contains(failure.GetMessage(), part) {
		t.Errorf("failure = %v, want terminal %t and %q", failure, terminal, part)
	}
}

func TestStepsRunOnceAndEffectsCountAtTheEnd(t *testing.T) {
	t.Parallel()
	runs := 0
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		ctx.Storage().Set(count, int32(1))
		ctx.Send(statefun.String.To(peer, "before"))
		first, _ := statefun.Step(ctx, "a", 1, yields(&runs, "x", nil))
		second, _ := statefun.Step(ctx, "a", 1, yields(&runs, "y", nil))
		ctx.Send(statefun.String.To(peer, first+second))
		return nil
	})
	s.batch.Durable = false
	if wantResponse(t, s.call(), `invocation_result {} suspension {kept: 1}`); runs != 0 {
		t.Fatal("a step ran in a batch that is not durable")
	}
	s.batch.Durable = true
	for want := 1; want <= 2; want++ {
		reply := s.call()
		if wantNoEffects(t, reply); runs != want || len(s.batch.GetSteps()) != want || reply.GetFailure() != nil {
			t.Fatalf("%d runs and the reply %v, want step %d alone", runs, reply, want)
		}
	}
	s.batch.Durable = false // A replay needs no durability.
	wantResponse(t, s.call(), `invocation_result {
		state_mutations {mutation_type: MODIFY state_name: "count" state_value `+i32(1)+`}
		outgoing_messages {`+toPeer+` argument `+str("before")+`} outgoing_messages {`+toPeer+` argument `+str("xy")+`}}`)
	if runs != 2 {
		t.Errorf("%d runs, want 2", runs)
	}
}

func TestJournalBelongsToTheFirstInvocationOnly(t *testing.T) {
	t.Parallel()
	runs := 0
	s := newStepper(t, func(ctx statefun.Context, message statefun.Message) error {
		ctx.Send(statefun.String.To(peer, message.AsString()))
		_, err := statefun.Step(ctx, "a", nil, yields(&runs, 1, nil))
		return err
	})
	s.batch.Invocations = slices.Repeat(s.batch.GetInvocations(), 3)
	s.call()
	reply := s.callOnce()
	if suspension := reply.GetSuspension(); runs != 1 || suspension.GetIndex() != 1 || suspension.GetKept() != 0 ||
		len(reply.GetInvocationResult().GetOutgoingMessages()) != 1 {
		t.Errorf("%d runs and the reply %v, want the first invocation's effects and the second's own step", runs, reply)
	}
}

func TestStateIsDiscoveredBeforeAStepRuns(t *testing.T) {
	t.Parallel()
	runs := 0
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, err := statefun.Step(ctx, "a", nil, yields(&runs, 1, nil))
		return err
	})
	s.batch.State = nil
	if reply := s.call(); reply.GetIncompleteInvocationContext() == nil || runs != 0 {
		t.Errorf("%d runs and the reply %v", runs, reply)
	}
}

func TestNothingAFunctionDoesStopsASuspension(t *testing.T) {
	t.Parallel()
	var runs, refunds int
	refund := func(ctx statefun.Context) { _, _ = statefun.Step(ctx, "refund", nil, yields(&refunds, 1, nil)) }
	for name, deferred := range map[string]func(ctx statefun.Context){
		"recover": func(statefun.Context) {
			if recover() != nil {
				refunds++
			}
		},
		"effects": func(ctx statefun.Context) {
			ctx.Send(statefun.String.To(peer, "late"))
			ctx.Storage().Set(count, int32(1))
		},
		"step":  refund,
		"panic": func(statefun.Context) { panic(statefun.Terminal(errors.New("in a deferred call"))) },
	} {
		for _, stepErr := range []error{nil, errors.New("busy")} {
			runs = 0
			reply := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
				defer deferred(ctx)
				if _, err := statefun.Step(ctx, "charge", nil, yields(&runs, 1, stepErr)); err != nil {
					refunds++
				}
				return nil
			}).call()
			wantNoEffects(t, reply)
			steps, failure := reply.GetSuspension().GetSteps(), reply.GetFailure()
			if runs != 1 || refunds != 0 || len(steps) != 1 || steps[0].GetName() != "charge" || (failure != nil) != (stepErr != nil) || failure.GetTerminal() {
				t.Errorf("%s, step error %v: %d runs, %d refunds, reply %v", name, stepErr, runs, refunds, reply)
			}
		}
	}
}

func TestStepReturnsWhatWasRecorded(t *testing.T) {
	t.Parallel()
	type receipt struct {
		Shown  any
		hidden string
	}
	sentinel, runs := errors.New("declined"), 0
	value := must(structpb.NewValue(map[string]any{"a": 1, "b": "two"}))
	reply := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		if got, _ := statefun.Step(ctx, "json", map[string]int{"b": 1, "a": 2}, yields(&runs, receipt{1, "x"}, nil)); got != (receipt{Shown: 1.0}) {
			t.Errorf("result = %#v", got)
		}
		if got, _ := statefun.Step(ctx, "protobuf", value, yields(&runs, value, nil)); !proto.Equal(got, value) {
			t.Errorf("result = %v", got)
		}
		if got, _ := statefun.Step(ctx, "no bytes", nil, yields(&runs, &pb.Address{}, nil)); got == nil {
			t.Error("an empty message came back as nil")
		}
		if got, _ := statefun.Step(ctx, "nil", nil, yields[*receipt](&runs, nil, nil)); got != nil {
			t.Errorf("result = %v", got)
		}
		got, err := statefun.Step(ctx, "error", nil, yields(&runs, 7, statefun.Terminal(sentinel)))
		if got != 0 || errors.Is(err, sentinel) || errors.Is(err, statefun.ErrStepGaveUp) {
			t.Errorf("result = %d, %v", got, err)
		}
		return err
	}).finish()
	if wantResponse(t, reply, `invocation_result {} failure {terminal: true message: "declined"}`); runs != 5 {
		t.Errorf("%d runs, want 5", runs)
	}
}

// printf '\4test\1f\1a\1o\30io.statefun.types/string\3\n\1m\6charge\1\0' | sha256sum
const firstChargeKey = "16753da411f3c1005e4a154c6ad8d493"

func TestIdempotencyKey(t *testing.T) {
	t.Parallel()
	keysOf := func(name string, args any, change func(*pb.ToFunction_InvocationBatchRequest)) (keys []string) {
		s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
			for range 2 {
				_, _ = statefun.Step(ctx, name, args, func(_ context.Context, key string) (int, error) {
					if keys = append(keys, key); len(keys) == 1 {
						return 0, errors.New("busy")
					}
					return 0, nil
				})
			}
			return nil
		})
		if change != nil {
			change(s.batch)
		}
		s.finish()
		return keys
	}
	const first = firstChargeKey
	keys := keysOf("charge", 1, nil)
	if len(keys) != 3 || keys[0] != first || keys[1] != first || keys[2] == first || !regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString(keys[2]) {
		t.Errorf("keys = %q, want %s for both attempts and another for the second use", keys, first)
	}
	if key := keysOf("charge", 2, nil)[0]; key != first {
		t.Errorf("other args give the key %s", key)
	}
	if keysOf("refund", 1, nil)[0] == first {
		t.Error("another name gives the same key")
	}
	type batch = pb.ToFunction_InvocationBatchRequest
	for name, change := range map[string]func(*batch){
		"id":         func(b *batch) { b.Target.Id = "b" },
		"occurrence": func(b *batch) { b.Invocations[0].Occurrence = []byte("p") },
		"typename":   func(b *batch) { b.Invocations[0].Argument.Typename = "a/b" },
		"bytes":      func(b *batch) { b.Invocations[0].Argument.Value = nil },
		"boundary":   func(b *batch) { b.Target.Id, b.Invocations[0].Occurrence = "ao", nil },
	} {
		if keysOf("charge", 1, change)[0] == first {
			t.Errorf("another %s gives the same key", name)
		}
	}
}

func TestStepLimits(t *testing.T) {
	t.Parallel()
	var outcome error
	limited := func(run func(context.Context, string) (int, error), options ...statefun.StepOption) *stepper {
		return newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
			_, outcome = statefun.Step(ctx, "a", nil, run, options...)
			return nil
		})
	}
	wantGaveUp := func(s *stepper, text string) {
		t.Helper()
		wantResponse(t, s.finish(), `invocation_result {}`)
		if wantError(t, outcome, text); !errors.Is(outcome, statefun.ErrStepGaveUp) || !statefun.IsTerminal(outcome) {
			t.Errorf("error = %v, want a terminal ErrStepGaveUp", outcome)
		}
	}
	runs := 0
	s := limited(func(context.Context, string) (int, error) { runs++; panic("broken") }, statefun.MaxAttempts(3), statefun.StepOption{})
	wantFailure(t, s.call(), false, `step "a", attempt 1: panic: broken`)
	if wantGaveUp(s, `step "a" gave up after attempt 3: panic: broken`); runs != 3 {
		t.Errorf("%d runs, want 3", runs)
	}

	hang := func(ctx context.Context, _ string) (int, error) { <-ctx.Done(); return 0, ctx.Err() }
	wantGaveUp(limited(hang, statefun.AttemptTimeout(time.Millisecond), statefun.GiveUpAfter(time.Hour), statefun.MaxAttempts(2)), "attempt 2: context deadline")
	wantGaveUp(limited(hang, statefun.AttemptTimeout(time.Hour), statefun.GiveUpAfter(time.Millisecond)), "context deadline")

	runs = 0
	s = limited(yields(&runs, 0, errors.New("busy")), statefun.GiveUpAfter(time.Hour))
	s.call()
	s.call()
	s.batch.Steps[0].FirstAttemptAt -= time.Hour.Milliseconds()
	if wantGaveUp(s, "after attempt 2"); runs != 2 {
		t.Errorf("%d runs, want none after the time was up", runs)
	}

	runs = 0
	limited(func(context.Context, string) (int, error) {
		if runs++; runs == 1 {
			return 0, errors.New("busy")
		}
		return 0, statefun.Terminal(errors.New("declined"))
	}, statefun.MaxAttempts(2)).finish()
	if wantError(t, outcome, "declined"); errors.Is(outcome, statefun.ErrStepGaveUp) {
		t.Error("a step's own terminal error passes for giving up")
	}
}

func TestStepCutShortRecordsNoError(t *testing.T) {
	t.Parallel()
	request, cancel := context.WithCancel(t.Context())
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, err := statefun.Step(ctx, "a", nil, func(ctx context.Context, _ string) (int, error) {
			cancel()
			return 0, statefun.Terminal(ctx.Err())
		})
		return err
	})
	s.callOnce()
	reply := decodeResponse(t, must(s.handler.Invoke(request, must(proto.Marshal(s.request)))))
	wantFailure(t, reply, false, "the request ended during step")
	if steps := reply.GetSuspension().GetSteps(); len(steps) != 1 || steps[0].GetOutcome() != nil || steps[0].GetFailedAttempts() != 1 {
		t.Errorf("steps = %v, want one failed attempt", steps)
	}
}

func TestStepPastTheLimitDoesNotRun(t *testing.T) {
	t.Parallel()
	runs := 0
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		for {
			_, _ = statefun.Step(ctx, "a", nil, yields(&runs, 0, nil))
		}
	})
	s.call()
	s.batch.Steps = slices.Repeat(s.batch.GetSteps(), protocol.MaxJournalEntries-1)
	s.call()
	if wantFailure(t, s.call(), true, "limit of 10000 entries"); runs != 2 || len(s.batch.GetSteps()) != protocol.MaxJournalEntries {
		t.Errorf("%d runs and %d steps, want the 10,000th to be the last", runs, len(s.batch.GetSteps()))
	}
}

// opaque hides the invocation behind a Context.
type opaque struct{ statefun.Context }

func (opaque) Storage() statefun.AddressScopedStorage { return mockStorage{} }

func TestMisusedStepFailsTheInvocation(t *testing.T) {
	t.Parallel()
	runs := 0
	step := func(ctx statefun.Context, name string, args any, options ...statefun.StepOption) {
		_, _ = statefun.Step(ctx, name, args, yields(&runs, 0, nil), options...)
	}
	within := func(ctx statefun.Context, action func()) {
		_, _ = statefun.Step(ctx, "outer", nil, func(context.Context, string) (int, error) { action(); return 0, nil }, statefun.MaxAttempts(1))
	}
	for want, misuse := range map[string]func(ctx statefun.Context){
		`"": a name must be`:     func(ctx statefun.Context) { step(ctx, "", nil) },
		`"\xff": a name must be`: func(ctx statefun.Context) { step(ctx, "\xff", nil) },
		"args cannot be encoded": func(ctx statefun.Context) { step(ctx, "a", math.NaN()) },
		"MaxAttempts is 0":       func(ctx statefun.Context) { step(ctx, "a", nil, statefun.MaxAttempts(0)) },
		"GiveUpAfter is -1s":     func(ctx statefun.Context) { step(ctx, "a", nil, statefun.GiveUpAfter(-time.Second)) },
		"within another step":    func(ctx statefun.Context) { within(ctx, func() { step(ctx, "a", nil) }) },
		"Set was called within":  func(ctx statefun.Context) { within(ctx, func() { ctx.Storage().Set(count, int32(1)) }) },
		"another goroutine": func(ctx statefun.Context) {
			var group sync.WaitGroup
			group.Go(func() { step(ctx, "a", nil) })
			group.Wait()
			step(ctx, "after", nil)
		},
		"does not lead to its invocation": func(ctx statefun.Context) { step(statefun.DeriveContext(opaque{ctx}, context.Background()), "a", nil) },
	} {
		reply := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
			ctx.Send(statefun.String.To(peer, "before"))
			misuse(ctx)
			return nil
		}).call()
		if wantFailure(t, reply, false, want); runs != 0 || reply.GetSuspension() != nil {
			t.Errorf("%s: %d runs and the reply %v", want, runs, reply)
		}
	}

	var stale statefun.Context
	newStepper(t, func(ctx statefun.Context, _ statefun.Message) error { stale = ctx; return nil }).call()
	_, err := statefun.Step(stale, "a", nil, yields(&runs, 0, nil))
	wantError(t, err, "its invocation has returned")
}

func TestStepSeesThroughWrappersAndDeepStacks(t *testing.T) {
	t.Parallel()
	runs := 0
	var deep func(ctx statefun.Context, depth int)
	deep = func(ctx statefun.Context, depth int) {
		if depth > 0 {
			deep(ctx, depth-1)
			return
		}
		_, _ = statefun.Step(ctx, "a", nil, yields(&runs, 0, nil))
	}
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		deep(opaque{ctx}, 0)
		deep(statefun.DeriveContext(ctx, context.Background()), 200)
		return nil
	})
	if wantResponse(t, s.finish(), `invocation_result {}`); runs != 2 || len(s.batch.GetSteps()) != 2 {
		t.Errorf("%d runs and the journal %v, want two of each", runs, s.batch.GetSteps())
	}
}

func TestResultThatCannotBeRecordedOrRead(t *testing.T) {
	t.Parallel()
	runs := 0
	var result any
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, _ = statefun.Step(ctx, "a", nil, yields(&runs, result, nil))
		return nil
	})
	result = math.Inf(1)
	wantFailure(t, s.call(), true, "ran, but its result cannot be recorded")
	wantFailure(t, newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, _ = statefun.Step(ctx, "a", nil, yields(&runs, &pb.TypedValue{Value: make([]byte, 16<<20)}, nil))
		return nil
	}).call(), true, "over the limit of 16 MiB")
	result = "text"
	s.call()
	s.handler = serve(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, _ = statefun.Step(ctx, "a", nil, yields(&runs, 0, nil))
		return nil
	})
	if wantFailure(t, s.call(), false, "does not decode as int"); runs != 3 {
		t.Errorf("%d runs, want 3", runs)
	}
}

func TestStepUnderARuntimeWithoutSteps(t *testing.T) {
	t.Parallel()
	runs := 0
	handler := serve(t, func(ctx statefun.Context, _ statefun.Message) error {
		defer func() { _ = recover() }()
		_, _ = statefun.Step(ctx, "a", nil, yields(&runs, 0, nil))
		return nil
	})
	_, err := handler.Invoke(t.Context(), request(`durable: true`+messages("m")))
	if wantError(t, err, "this runtime cannot record steps"); runs != 0 {
		t.Error("the step ran")
	}
}

func TestStepWithAMock(t *testing.T) {
	t.Parallel()
	runs, busy := 0, errors.New("busy")
	if got, err := statefun.Step(newMock(nil), "a", nil, yields[any](&runs, 1, nil)); got != 1.0 || err != nil {
		t.Errorf("result = %#v, %v, want it decoded", got, err)
	}
	if _, err := statefun.Step(newMock(nil), "a", nil, yields(&runs, 1, busy)); !errors.Is(err, busy) || runs != 2 {
		t.Errorf("error = %v after %d runs", err, runs)
	}
}

func TestEachBatchOfABundleSuspendsAlone(t *testing.T) {
	t.Parallel()
	handler := serve(t, func(ctx statefun.Context, message statefun.Message) error {
		if id := message.AsString(); id != "plain" {
			_, _ = statefun.Step(ctx, id, nil, func(context.Context, string) (int, error) { return 0, nil })
		}
		return nil
	})
	ids := []string{"durable", "hasty", "plain", "durable too", "hasty", "plain"}
	var bundle pb.ToFunction
	must(0, proto.Unmarshal(append(bundleOf(ids...), encodeText(offerSteps)...), &bundle))
	bundle.GetInvocation().Durable, bundle.Bundled[2].Durable = true, true
	for i, batch := range append([]*pb.ToFunction_InvocationBatchRequest{bundle.GetInvocation()}, bundle.GetBundled()...) {
		if ids[i] != "plain" {
			batch.Steps = []*pb.Step{{Name: ids[i], Arguments: noArgs}}
		}
	}
	for number, got := range readFrames(t, postForStream(t, handler, must(proto.Marshal(&bundle))), len(ids)) {
		id, suspension := ids[number-1], decodeResponse(t, got.body).GetSuspension()
		ran := len(suspension.GetSteps()) == 1 && suspension.GetSteps()[0].GetName() == id
		if got.status != 200 || (suspension == nil) != (id == "plain") || ran != strings.HasPrefix(id, "durable") {
			t.Errorf("batch %d, %s: status %d, suspension %v", number, id, got.status, suspension)
		}
	}
}
