package statefuntest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

var (
	splitType, addType, sumType = statefun.TypeNameFrom("actions/split"), statefun.TypeNameFrom("actions/add"), statefun.TypeNameFrom("actions/sum")

	word = statefun.JSON[string]("test/Word")
	last = statefun.JSON[bool]("test/Last")
)

// letterCounter is the subject as an agent: it counts the letters of each word in a task, and answers with the sum.
func letterCounter(t *testing.T) (statefun.StatefulFunctions, statefuntest.Agent) {
	t.Helper()
	functions := register(splitType, func(ctx statefun.Context, message statefun.Message) error {
		for text := range strings.FieldsSeq(message.AsString()) {
			statefun.Emit(ctx, word, text)
		}
		statefun.Emit(ctx, last, true)
		return nil
	})
	add := func(ctx statefun.Context, message statefun.Message) error {
		text, _ := word.Read(message)
		letters, err := statefun.Step(ctx, "measure", text, func(context.Context, string) (int64, error) {
			if text == "bad" {
				return 0, statefun.Terminal(errors.New("a bad word"))
			}
			return int64(len(text)), nil
		})
		n, _ := count.Get(ctx)
		count.Set(ctx, n+letters)
		return err
	}
	sum := func(ctx statefun.Context, message statefun.Message) error {
		if failed, err := statefun.TaskFailed.Read(message); err == nil {
			text, err := word.Read(statefun.FailedEvent(failed))
			ctx.Send(statefun.String.To(peer, fmt.Sprint(failed.Action, " on ", text, ": ", failed.Error)))
			return err
		}
		n, _ := count.Get(ctx)
		statefun.Reply(ctx, statefun.Int64, n)
		return nil
	}
	for name, code := range map[statefun.TypeName]statefun.StatefulFunctionPointer{addType: add, sumType: sum} {
		if err := functions.WithSpec(statefun.StatefulFunctionSpec{FunctionType: name, Function: code, States: []statefun.ValueSpec{count.Spec()}}); err != nil {
			t.Fatal(err)
		}
	}
	return functions, statefuntest.Agent{Function: subjectType, Actions: []statefuntest.Action{
		{Function: splitType, ListensTo: []statefun.SimpleType{statefun.String}},
		{Function: addType, ListensTo: []statefun.SimpleType{word}},
		{Function: sumType, ListensTo: []statefun.SimpleType{last, statefun.TaskFailed}, Serial: true},
	}}
}

func TestAgentLosesNoUpdateWhereverItCrashes(t *testing.T) {
	t.Parallel()
	for _, serial := range []bool{false, true} {
		functions, agent := letterCounter(t)
		agent.Serial = serial
		statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
			app := statefuntest.New(t, functions, statefuntest.WithAgent(agent), crash)
			statefuntest.Set(app, subject, count, 100)
			equal(t, app.Call(say("to be to")).AsInt64(), 106)
			n, _ := statefuntest.Get(app, subject, count)
			equal(t, n, 106)
			keys := map[string]bool{}
			for _, step := range app.Steps() {
				keys[step.IdempotencyKey] = true
			}
			want := 3
			if strings.Contains(t.Name(), "before_recording_add_step") {
				want++
			}
			equal(t, len(keys), 3)
			equal(t, len(app.Steps()), want)
		})
	}
}

func TestJoinThatIsNotSerialSeesEveryEarlierTask(t *testing.T) {
	t.Parallel()
	functions, agent := letterCounter(t)
	agent.Actions[2].Serial = false
	equal(t, statefuntest.New(t, functions, statefuntest.WithAgent(agent)).Call(say("to be")).AsInt64(), 4)
}

func TestRunStateIsClearedAndTaskFailedIsRaised(t *testing.T) {
	t.Parallel()
	functions, agent := letterCounter(t)
	agent.RunState = []statefun.ValueSpec{count.Spec()}
	app := statefuntest.New(t, functions, statefuntest.WithAgent(agent), statefuntest.WithStandIn(peerType), statefuntest.AllowFailures())
	equal(t, app.Call(say("one bad word")).AsInt64(), 7)
	equalList(t, heard(app), "actions/add on bad: a bad word@0s")
	_, found := statefuntest.Get(app, subject, count)
	equal(t, found, false)
	equal(t, len(app.DeadLetters()), 0)
}

func TestMistakesWithAgentsFailTheTest(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*statefuntest.Agent){
		"WithAgent: ":            func(a *statefuntest.Agent) { a.Function = nil },
		"has no Actions":         func(a *statefuntest.Agent) { a.Actions = nil },
		"an action's Function":   func(a *statefuntest.Agent) { a.Actions[0].Function = nil },
		"its own action":         func(a *statefuntest.Agent) { a.Actions[0].Function = subjectType },
		"listed twice":           func(a *statefuntest.Agent) { a.Actions[0].Function = addType },
		"listens to nothing":     func(a *statefuntest.Agent) { a.Actions[0].ListensTo = nil },
		"the ListensTo of":       func(a *statefuntest.Agent) { a.Actions[0].ListensTo[0] = nil },
		"is not registered":      func(a *statefuntest.Agent) { a.Actions[0].Function = peerType },
		`listens to "test/Last"`: func(a *statefuntest.Agent) { a.Actions = a.Actions[:2] },
	} {
		functions, agent := letterCounter(t)
		spoil(&agent)
		contains(t, fatalOf(func(t statefuntest.TB) { statefuntest.New(t, functions, statefuntest.WithAgent(agent)).Send(say("x")) }), want)
	}
	functions, agent := letterCounter(t)
	declared := statefuntest.WithAgent(agent)
	for want, test := range map[string]func(statefuntest.TB){
		"declared twice": func(t statefuntest.TB) { statefuntest.New(t, functions, declared, declared) },
		"use its agent's address": func(t statefuntest.TB) {
			statefuntest.Get(statefuntest.New(t, functions, declared), statefun.Address{FunctionType: addType, Id: "a"}, count)
		},
		`no action of "test/subject" has state "other"`: func(t statefuntest.TB) {
			statefuntest.Get(statefuntest.New(t, functions, declared), subject, statefun.NewState("other", statefun.Bool))
		},
	} {
		contains(t, fatalOf(test), want)
	}
}
