package statefuntest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

// twoSteps takes the steps "a" and "b", counts the message, and answers with their outcomes.
func twoSteps(options ...statefun.StepOption) statefun.StatefulFunctions {
	return registry(func(ctx statefun.Context, text string) error {
		n, _ := count.Get(ctx)
		count.Set(ctx, n+1)
		var results []string
		for _, name := range []string{"a", "b"} {
			result, err := statefun.Step(ctx, name, text, func(context.Context, string) (string, error) { return name, nil }, options...)
			if errors.Is(err, statefun.ErrStepGaveUp) {
				result = "gave up"
			} else if err != nil {
				return err
			}
			results = append(results, result)
		}
		answer := strings.Join(results, "")
		statefun.Reply(ctx, statefun.String, answer)
		ctx.Send(statefun.String.To(peer, answer))
		return nil
	}, count.Spec())
}

func attempts(app *statefuntest.App) (names []string) {
	for _, attempt := range app.Steps() {
		names = append(names, fmt.Sprint(attempt.Name, attempt.Number))
	}
	return names
}

func busy(statefuntest.StepAttempt) (string, error) { return "", errors.New("busy") }

func TestStubsComeAndGo(t *testing.T) {
	t.Parallel()
	app := statefuntest.New(t, twoSteps(), statefuntest.WithStandIn(peerType))
	statefuntest.StubStep(app, "a", func(attempt statefuntest.StepAttempt) (string, error) {
		return fmt.Sprint(attempt.Address.Id, ":", attempt.Args, ":"), nil
	})
	equal(t, app.Call(say("x")).AsString(), "a:x:b")
	statefuntest.StubStep[string](app, "a", nil)
	equal(t, app.Call(say("x")).AsString(), "ab")
	equalList(t, attempts(app), "a1", "b1", "a1", "b1")
	if steps := app.Steps("a"); len(steps) != 2 || steps[0].IdempotencyKey == steps[1].IdempotencyKey {
		t.Errorf("steps = %v, want two with their own keys, though the messages have the same bytes", steps)
	}
}

func TestStubOfTheWrongTypeFailsTheTest(t *testing.T) {
	t.Parallel()
	contains(t, fatalOf(func(t statefuntest.TB) {
		app := statefuntest.New(t, twoSteps())
		statefuntest.StubStep(app, "a", func(statefuntest.StepAttempt) (int, error) { return 1, nil })
		app.Send(say("x"))
	}), "its stub returned int, not string")
}

func TestStepLimitsFollowTheAppsClockAndSurviveRestarts(t *testing.T) {
	t.Parallel()
	app := statefuntest.New(t, twoSteps(statefun.MaxAttempts(3)), statefuntest.WithStandIn(peerType), statefuntest.AllowFailures())
	statefuntest.StubStep(app, "b", busy)
	app.Send(say("x"))
	app.Restart()
	app.Advance(time.Minute)
	equalList(t, attempts(app), "a1", "b1", "b2", "b3")
	equal(t, app.Received(peerType)[0].Message.AsString(), "agave up")

	app = statefuntest.New(t, twoSteps(statefun.GiveUpAfter(time.Hour)), statefuntest.WithStandIn(peerType), statefuntest.AllowFailures())
	statefuntest.StubStep(app, "b", busy)
	app.Send(say("x"))
	app.Advance(time.Hour - time.Millisecond)
	app.Restart()
	equalList(t, heard(app))
	tried := len(app.Steps())
	app.Advance(time.Minute)
	equal(t, app.Received(peerType)[0].Message.AsString(), "agave up")
	equal(t, len(app.Steps()), tried)
}

func TestCrashAfterStepRepeatsOnlyThatStep(t *testing.T) {
	t.Parallel()
	app := statefuntest.New(t, twoSteps(), statefuntest.WithStandIn(peerType))
	app.CrashAfterStep("b")
	app.CrashAfterStep("b")
	equal(t, app.Call(say("x")).AsString(), "ab")
	equalList(t, attempts(app), "a1", "b1", "b1", "b1")
	equal(t, app.Steps("b")[0].IdempotencyKey, app.Steps("b")[2].IdempotencyKey)
	equalList(t, heard(app), "ab@0s")
}

func TestRetriedDeadLetterRunsItsStepsWithTheSameKeys(t *testing.T) {
	t.Parallel()
	app := statefuntest.New(t, twoSteps(), statefuntest.WithStandIn(peerType), statefuntest.AllowFailures())
	statefuntest.StubStep(app, "b", func(statefuntest.StepAttempt) (string, error) { return "", statefun.Terminal(errors.New("refused")) })
	app.Send(say("x"))
	equal(t, app.DeadLetters()[0].Reason, "refused")

	statefuntest.StubStep[string](app, "b", nil)
	app.RetryDeadLetters()
	equalList(t, attempts(app), "a1", "b1", "a1", "b1")
	steps := app.Steps()
	equal(t, steps[0].IdempotencyKey+steps[1].IdempotencyKey, steps[2].IdempotencyKey+steps[3].IdempotencyKey)
	equalList(t, heard(app), "ab@0s")
	equal(t, len(app.DeadLetters()), 0)
}

func TestDivergenceFailsTheTest(t *testing.T) {
	t.Parallel()
	replays := 0
	functions := registry(func(ctx statefun.Context, _ string) error {
		replays++
		_, err := statefun.Step(ctx, "a", replays, func(context.Context, string) (int, error) { return 0, nil })
		return err
	})
	contains(t, fatalOf(func(t statefuntest.TB) { statefuntest.New(t, functions).Send(say("x")) }), `step 1, "a", has other args`)

	app := statefuntest.New(t, functions, statefuntest.AllowFailures(), statefuntest.WithMaxAttempts(1))
	app.Send(say("x"))
	app.Advance(time.Minute)
	contains(t, app.Failures()[3].Reason, "the replay differs from its journal")
	equal(t, len(app.DeadLetters()), 0)
	equal(t, len(app.Steps()), 0)
}

// subtests is a Runner that notes how each subtest ended.
type subtests struct {
	statefuntest.TB
	ended []string
}

func (s *subtests) Run(name string, test func(*subtests)) bool {
	fatal := fatalOf(func(t statefuntest.TB) { test(&subtests{TB: t}) })
	s.ended = append(s.ended, name+": "+fatal)
	return fatal == ""
}

func TestEveryCrashVisitsEachPoint(t *testing.T) {
	t.Parallel()
	runner := &subtests{TB: t}
	statefuntest.EveryCrash(runner, func(sub *subtests, crash statefuntest.Option) {
		app := statefuntest.New(sub, twoSteps(), crash, statefuntest.WithStandIn(peerType))
		statefuntest.Set(app, subject, count, 10)
		equal(t, app.Call(say("x")).AsString(), "ab")
		equalList(t, heard(app), "ab@0s")
		n, _ := statefuntest.Get(app, subject, count)
		if equal(t, n, 11); len(app.Steps()) != 2 {
			sub.Fatalf("ran %v", attempts(app))
		}
	})
	equalList(t, runner.ended,
		"crash 1 before recording subject step a: ran [a1 a1 b1]", "crash 2 after recording subject step a: ",
		"crash 3 before recording subject step b: ran [a1 b1 b1]", "crash 4 after recording subject step b: ",
		"crash 5 before recording subject: ", "crash 6 after recording subject: ")
}

func TestEveryCrashCannotPassWithoutCrashing(t *testing.T) {
	t.Parallel()
	contains(t, fatalOf(func(t statefuntest.TB) {
		statefuntest.EveryCrash(&subtests{TB: t}, func(t *subtests, _ statefuntest.Option) { statefuntest.New(t, counter()).Send(say("x")) })
	}), "nowhere to crash")

	runner := &subtests{TB: t}
	statefuntest.EveryCrash(runner, func(t *subtests, crash statefuntest.Option) {
		if app := statefuntest.New(t, counter(), crash); t == runner {
			app.Send(say("x"))
		}
	})
	contains(t, runner.ended[0], "ended before its crash")
}
