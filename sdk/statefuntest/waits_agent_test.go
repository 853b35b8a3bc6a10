package statefuntest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

const teamModule = `
kind: io.statefun.endpoints.v2/http
spec: {functions: wait/*, urlPathTemplate: "http://127.0.0.1:1/"}
---
kind: io.statefun.agent.v1/agent
spec:
  function: wait/team
  actions:
    - {function: wait/plan, listensTo: [io.statefun.types/long]}
    - {function: wait/work, listensTo: [io.statefun.types/string]}
---
kind: io.statefun.http.v1/egress
spec: {id: wait/log, url: "http://127.0.0.1:1/"}
`

var team = statefun.Address{FunctionType: statefun.TypeNameFrom("wait/team"), Id: "t"}

// callsTeamLater is busy for a minute, and then calls the agent.
func callsTeamLater(ctx statefun.Context, text string) error {
	if text == "call" {
		return answerer(ctx, "")
	}
	_ = statefun.Sleep(ctx, time.Minute)
	_, _ = statefun.Select(ctx, statefun.Call(ctx, statefun.Int64.To(team, 0), statefun.String))
	return nil
}

// startTeam gives an agent some tasks, which are called with their numbers from 0.
func startTeam(t *testing.T, tasks int64, work func(statefun.Context, string) error, options ...statefuntest.Option) *statefuntest.App {
	t.Helper()
	plan := statefun.On(statefun.Int64, func(ctx statefun.Context, tasks int64) error {
		for i := range tasks {
			statefun.Emit(ctx, statefun.String, fmt.Sprint(i))
		}
		return nil
	})
	path := filepath.Join(t.TempDir(), "module.yaml")
	functions, err := statefun.Register(actors{"callee": answerer, "busy": callsTeamLater}.spec(actorType), actors{"t": work}.spec(statefun.TypeNameFrom("wait/work")),
		statefun.Spec(statefun.TypeNameFrom("wait/plan"), statefun.Router(plan)))
	if err := errors.Join(err, os.WriteFile(path, []byte(teamModule), 0o600)); err != nil {
		t.Fatal(err)
	}
	app := statefuntest.New(t, functions, append(options, statefuntest.WithModule(path))...)
	app.Send(statefun.Int64.To(team, tasks))
	return app
}

func TestTasksWaitSideBySideAndStillCommitInOrder(t *testing.T) {
	t.Parallel()
	statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
		app := startTeam(t, 3, func(ctx statefun.Context, number string) error {
			_, _ = ask(ctx, "callee", "").Await(ctx)
			step := statefun.StartStep(ctx, "s", nil, func(context.Context, string) (string, error) { return "step", nil })
			_ = statefun.Sleep(ctx, time.Hour)
			logf(ctx, "%s %s %s %d", number, outcome(step.Await(ctx)), outcome(signal(ctx, number).Await(ctx)), bump(ctx))
			return nil
		}, crash)
		wantTally(t, app, "callee", 3)
		for _, number := range []string{"2", "1", "0"} {
			app.Signal(number, statefun.String.To(team, "go"))
		}
		app.Advance(time.Hour)
		wantLog(t, app, "0 step go 1", "1 step go 2", "2 step go 3")
		wantTally(t, app, "callee", 3)
	})
}

func TestATaskThatUsesStateBeforeAWaitHasItsTurnFirst(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(statefun.Context, int64){
		"reads":  func(statefun.Context, int64) {},
		"writes": func(ctx statefun.Context, count int64) { tally.Set(ctx, count+100) },
	} {
		t.Run(name, func(t *testing.T) {
			statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
				app := startTeam(t, 3, func(ctx statefun.Context, number string) error {
					count, _ := tally.Get(ctx)
					before(ctx, count)
					_ = statefun.Sleep(ctx, time.Second)
					tally.Set(ctx, count+1)
					logf(ctx, "%s saw %d", number, count)
					return nil
				}, crash)
				app.Advance(time.Minute)
				wantLog(t, app, "0 saw 0", "1 saw 1", "2 saw 2")
			})
		})
	}
}

func TestEveryWaitingTaskOfACancelledRunCompensates(t *testing.T) {
	t.Parallel()
	statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
		down := true
		app := startTeam(t, 4, func(ctx statefun.Context, number string) error {
			if number == "1" {
				if logf(ctx, "plain"); down {
					return errors.New("down")
				}
				return nil
			}
			err := statefun.Sleep(ctx, time.Hour)
			logf(ctx, "%s %s", number, outcome("slept", err))
			if _, _ = ask(ctx, "callee", "undo").Await(ctx); number == "0" && down {
				return err
			}
			return nil
		}, crash, statefuntest.AllowFailures())
		app.Cancel(team)
		wantLog(t, app, "0 cancelled", "2 cancelled", "3 cancelled")
		wantLetter(t, app, "the run was cancelled")
		down = false
		app.RetryDeadLetters()
		wantLog(t, app, "0 cancelled", "2 cancelled", "3 cancelled", "plain")
		wantTally(t, app, "callee", 3)
	})
}

func TestEveryCycleThatOneCallClosesIsBroken(t *testing.T) {
	t.Parallel()
	// Which call fails follows from their ids, so each number of tasks is another case.
	for tasks := int64(2); tasks < 10; tasks++ {
		app := startTeam(t, 0, func(ctx statefun.Context, _ string) error {
			_, _ = ask(ctx, "busy", "call").Await(ctx)
			return nil
		})
		app.Send(tell("busy", "begin"))
		app.Send(statefun.Int64.To(team, tasks))
		if app.Advance(time.Hour); len(app.Waits(team)) > 0 {
			t.Errorf("of %d tasks, some still wait: %v", tasks, app.Waits(team))
		}
	}
}

func TestATaskThatCallsItsOwnAgentIsInACycle(t *testing.T) {
	t.Parallel()
	app := startTeam(t, 1, func(ctx statefun.Context, _ string) error {
		logf(ctx, "%s", outcome(statefun.Call(ctx, statefun.String.To(ctx.Self(), ""), statefun.String).Await(ctx)))
		return nil
	})
	app.Advance(time.Minute)
	wantLog(t, app, "deadlock")
}
