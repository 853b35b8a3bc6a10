package statefuntest_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

func textsOf(messages []statefun.Message) (texts []string) {
	for _, message := range messages {
		texts = append(texts, message.AsString())
	}
	return texts
}

// announcer publishes what it is sent. It then fails on "fail", and sleeps and publishes once more on "slow".
func announcer() statefun.StatefulFunctions {
	return registry(func(ctx statefun.Context, text string) error {
		switch statefun.Publish(ctx, statefun.String, text); text {
		case "fail":
			return statefun.Terminal(errors.New("no"))
		case "slow":
			if err := statefun.Sleep(ctx, 5*time.Hour); err != nil {
				return err
			}
			statefun.Publish(ctx, statefun.String, "awake")
		}
		return nil
	})
}

func TestPublishedHasWhatHasCommittedOnceAndForEver(t *testing.T) {
	statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
		app := statefuntest.New(t, announcer(), crash, statefuntest.AllowFailures())
		equalList(t, textsOf(app.Published(subject)))
		for _, text := range []string{"first", "fail", "slow"} {
			app.Send(say(text))
		}
		app.Advance(24 * time.Hour)
		app.Send(say("last"))
		equalList(t, textsOf(app.Published(subject)), "first", "slow", "awake", "last")
		equalList(t, textsOf(app.Published(statefun.Address{FunctionType: subjectType, Id: "b"})))
	})
}

func TestPublishedMissesNothingAsTimePasses(t *testing.T) {
	app := statefuntest.New(t, announcer())
	var want []string
	for i := range 600 {
		want = append(want, strconv.Itoa(i))
		if app.Send(say(want[i])); i > 500 {
			app.Advance(7 * time.Minute)
		}
	}
	equalList(t, textsOf(app.Published(subject)), want...)
}

func TestAnActionPublishesOnItsAgentsStream(t *testing.T) {
	agent := statefun.Address{FunctionType: statefun.TypeNameFrom("test/agent"), Id: subject.Id}
	app := statefuntest.New(t, announcer(), statefuntest.WithAgent(statefuntest.Agent{
		Function: agent.FunctionType, Actions: []statefuntest.Action{{Function: subjectType, ListensTo: []statefun.SimpleType{statefun.String}}},
	}))
	app.Send(statefun.String.To(agent, "slow"))
	app.Advance(24 * time.Hour)
	equalList(t, textsOf(app.Published(agent)), "slow", "awake")
	equalList(t, textsOf(app.Published(subject)))
}

func TestProgressIsKeptForEachAttempt(t *testing.T) {
	var ended context.Context
	attempts := 0
	app := statefuntest.New(t, registry(func(ctx statefun.Context, _ string) error {
		for _, name := range []string{"write", "quiet"} {
			if _, err := statefun.Step(ctx, name, name, func(ctx context.Context, _ string) (bool, error) {
				if name == "quiet" {
					statefun.Progress(ended, statefun.String, "too late")
					return true, nil
				}
				attempts, ended = attempts+1, ctx
				statefun.Progress(ctx, statefun.String, "attempt")
				statefun.Progress(ctx, statefun.String, strconv.Itoa(attempts))
				return true, nil
			}); err != nil {
				return err
			}
		}
		return nil
	}))
	app.CrashAfterStep("write")
	app.Send(say("go"))

	var got []string
	for _, reports := range app.Progress() {
		got = append(got, fmt.Sprint(textsOf(reports)))
	}
	equalList(t, got, "[attempt 1]", "[attempt 2]", "[]")
	equal(t, len(app.Progress("quiet")), 1)
}

func ExampleApp_Published() {
	session := statefun.Address{FunctionType: statefun.TypeNameFrom("chat/session"), Id: "42"}
	app := statefuntest.New(t, register(session.FunctionType, func(ctx statefun.Context, message statefun.Message) error {
		answer, err := statefun.Step(ctx, "answer", message.AsString(), func(ctx context.Context, _ string) (string, error) {
			statefun.Progress(ctx, statefun.String, "Hel")
			statefun.Progress(ctx, statefun.String, "lo")
			return "Hello", nil
		})
		if err == nil {
			statefun.Publish(ctx, statefun.String, answer)
		}
		return err
	}))
	app.Send(statefun.String.To(session, "Hi"))

	for _, report := range app.Progress("answer")[0] {
		fmt.Println("progress:", report.AsString())
	}
	fmt.Println("published:", app.Published(session)[0].AsString())
	// Output:
	// progress: Hel
	// progress: lo
	// published: Hello
}
