package statefun_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// noArgs is the digest of nil args.
var noArgs = func() []byte { digest := sha256.Sum256([]byte("null")); return digest[:16] }()

// script is a function that takes the steps in a list, each written as "name" or "name=args".
type script struct {
	steps string
	// busy is the step whose attempts fail, and declined the one that fails for good.
	busy, declined string
	result         error
	ran            []string
}

func (s *script) invoke(ctx statefun.Context, _ statefun.Message) error {
	ctx.Storage().Set(count, int32(1))
	for step := range strings.FieldsSeq(s.steps) {
		name, args, _ := strings.Cut(step, "=")
		_, _ = statefun.Step(ctx, name, args, func(context.Context, string) (int, error) {
			switch s.ran = append(s.ran, name); name {
			case s.busy:
				return 0, errors.New("busy")
			case s.declined:
				return 0, statefun.Terminal(errors.New("declined"))
			}
			return 0, nil
		})
	}
	return s.result
}

func (s *script) wantRan(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(s.ran, " "); got != want {
		t.Errorf("ran %q, want %q", got, want)
	}
}

func TestADeployAtAnyPointRunsNoStepAndARollbackHeals(t *testing.T) {
	t.Parallel()
	for _, deploy := range []struct {
		steps, difference string
		result            error
	}{
		{steps: "a z", difference: `step 2 was "b" and is now "z"`},
		{steps: "b a", difference: `step 1 was "a" and is now "b"`},
		{steps: "a z b", difference: `step 2 was "b" and is now "z"`},
		{steps: "a b=1", difference: `step 2, "b", has other args than before`},
		{steps: "a", difference: `the function now returns before step 2, "b"`},
		{difference: `the function now returns before step 1, "a"`},
		{difference: `the function now returns before step 1, "a"`, result: statefun.Terminal(errors.New("unknown message"))},
	} {
		// Step b has begun, has failed once, or has its result.
		for _, point := range []struct {
			calls     int
			busy, ran string
		}{{3, "", "a b"}, {4, "b", "a b b"}, {4, "", "a b"}} {
			code := &script{steps: "a b", busy: point.busy}
			s := newStepper(t, code.invoke)
			for range point.calls {
				s.callOnce()
			}
			before := slices.Clone(code.ran)
			code.steps, code.result, code.busy = deploy.steps, deploy.result, ""
			reply := s.callOnce()
			wantFailure(t, reply, false, deploy.difference)
			if got := reply.GetSuspension(); got.GetDivergence() != deploy.difference || len(got.GetSteps()) > 0 || !slices.Equal(code.ran, before) ||
				(got.GetRevised() != nil) != strings.Contains(deploy.steps, "=") {
				t.Errorf("%q after %v: ran %q, suspension %v", deploy.steps, point, code.ran, got)
			}
			code.steps, code.result = "a b", nil
			if reply := s.finish(); reply.GetFailure() != nil {
				t.Errorf("after the rollback: %v", reply)
			}
			code.wantRan(t, point.ran)
		}
	}
}

func TestAStepMayBeAddedAfterTheJournalsEnd(t *testing.T) {
	t.Parallel()
	code := &script{steps: "a"}
	s := newStepper(t, code.invoke)
	s.call()
	code.steps = "a b"
	s.finish()
	code.wantRan(t, "a b")
}

func TestTheOutlineOfADeadLetterHoldsItsRetryToTheSameNames(t *testing.T) {
	t.Parallel()
	for _, retry := range []struct {
		script
		ran, difference string
	}{
		{script: script{steps: "a=new b undo", declined: "b"}, ran: "a b undo"},
		{script: script{steps: "a b ship"}, ran: "a b ship"},
		{script: script{steps: "a cancel", declined: "a"}, ran: "a cancel"},
		{script: script{}},
		{script: script{steps: "a z"}, ran: "a", difference: `step 2 was "b" and is now "z"`},
		{script: script{steps: "a b z", declined: "b"}, ran: "a b", difference: `step 3 was "undo" and is now "z"`},
	} {
		s := newStepper(t, retry.invoke)
		s.batch.Steps = []*pb.Step{{Name: "a"}, {Name: "b", FailedBefore: true}, {Name: "undo"}}
		var reply *pb.FromFunction
		for range 4 {
			reply = s.call()
		}
		if got := reply.GetSuspension(); got.GetDivergence() != retry.difference || (got == nil) != (retry.difference == "") {
			t.Errorf("%q: reply %v, want the difference %q", retry.steps, reply, retry.difference)
		}
		retry.wantRan(t, retry.ran)
	}
}

// Journals were once written only after a step had run. They must replay, and the step under way keeps its key.
func TestAJournalWithoutBeginningsReplays(t *testing.T) {
	t.Parallel()
	finished := &pb.Step{Name: "reserve", Arguments: noArgs, Outcome: &pb.Step_Result{Result: []byte("1")}, FirstAttemptAt: 1}
	for _, journal := range [][]*pb.Step{{finished}, {finished, {Name: "charge", Arguments: noArgs, FailedAttempts: 2, FirstAttemptAt: 2}}} {
		var keys []string
		s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
			for _, name := range []string{"reserve", "charge"} {
				_, _ = statefun.Step(ctx, name, nil, func(_ context.Context, key string) (int, error) { keys = append(keys, key); return 0, nil })
			}
			return nil
		})
		s.batch.Steps = journal
		if wantResponse(t, s.finish(), `invocation_result {}`); !slices.Equal(keys, []string{firstChargeKey}) {
			t.Errorf("steps ran with the keys %q", keys)
		}
	}
}
