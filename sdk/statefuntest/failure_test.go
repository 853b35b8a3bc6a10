package statefuntest_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

var reserved = statefun.Address{FunctionType: statefun.TypeNameFrom(protocol.RuntimeNamespace + "/x")}

func misbehave(ctx statefun.Context, command string) error {
	switch command {
	case "error":
		return errors.New("100% broken")
	case "terminal":
		return statefun.Terminal(errors.New("hopeless"))
	case "panic":
		panic("boom")
	case "error later":
		ctx.SendAfter(time.Second, say("error"))
	case "egress":
		ctx.SendEgress(statefun.String.ToEgress(sink, "x"))
	case "peer":
		ctx.Send(statefun.String.To(peer, "x"))
	case "reserved":
		ctx.Send(statefun.String.To(reserved, "x"))
	case "cycle":
		ctx.Send(say(command))
	case "doubling cycle":
		ctx.Send(say(command))
		ctx.Send(say(command))
	case "timer cycle":
		ctx.SendAfter(0, say(command))
	}
	return nil
}

func TestTroubleFailsTheTestWithItsCause(t *testing.T) {
	cycle := []string{"after 50 invocations", "WithInvocationLimit", `"test/subject/a" got a "io.statefun.types/string" from "test/subject/a"`}
	for command, want := range map[string][]string{
		"error":          {`"test/subject/a" failed on a "io.statefun.types/string" from the test: 100% broken`, "AllowFailures"},
		"terminal":       {"hopeless"},
		"panic":          {"panic: boom", "failure_test.go"},
		"error later":    {`from "test/subject/a": 100% broken`},
		"egress":         {"dead letter", `"test/sink"`, "WithEgress"},
		"peer":           {`"elsewhere/peer" is not registered`, "WithStandIn"},
		"reserved":       {"dead letter", "reserved namespace"},
		"cycle":          cycle,
		"doubling cycle": cycle,
		"timer cycle":    cycle,
	} {
		t.Run(command, func(t *testing.T) {
			contains(t, fatalOf(func(t statefuntest.TB) {
				app := statefuntest.New(t, registry(misbehave), statefuntest.WithInvocationLimit(50))
				app.Send(say(command))
				app.Advance(time.Second)
			}), want...)
		})
	}
}

func TestMisuseFailsTheTestWithARemedy(t *testing.T) {
	type app = *statefuntest.App
	for want, misuse := range map[string]func(app){
		"cannot go back":            func(a app) { a.Advance(-1) },
		"a typename is required":    func(a app) { a.Send(statefun.MessageBuilder{Value: "x"}) },
		"reserved namespace":        func(a app) { a.Send(statefun.String.To(reserved, "x")) },
		"use Start":                 func(a app) { a.Call(say("silence")) },
		"became dead letter":        func(a app) { a.Call(say("terminal")) },
		"pass it to New in WithEgr": func(a app) { a.Records(peerType) },
		"not a Kafka record":        func(a app) { a.Send(say("egress")); a.KafkaRecords(sink) },
		"not a Kinesis record":      func(a app) { a.Send(say("egress")); a.KinesisRecords(sink) },
		`"test/sink" is not a stan`: func(a app) { a.Received(sink) },
		"is not a stand-in":         func(a app) { a.SendFrom(subject, say("x")) },
		"limit of 16 MiB":           func(a app) { a.SendFrom(peer, say(strings.Repeat("x", protocol.MaxMessageBytes))) },
		"which has no state":        func(a app) { statefuntest.Get(a, peer, count) },
		"is not registered":         func(a app) { statefuntest.Get(a, statefun.Address{FunctionType: sink}, count) },
		`not declare state "cuont"`: func(a app) { statefuntest.Get(a, subject, statefun.NewState("cuont", statefun.Int64)) },
		"State that was registered": func(a app) { statefuntest.Set(a, subject, statefun.NewState("count", statefun.Bool), true) },
		"held up":                   func(a app) { a.Send(say("error")); statefuntest.Set(a, subject, count, 1) },
		"the value is of type":      func(a app) { statefuntest.Read(a, statefun.Bool, statefun.Message{}) },
	} {
		t.Run(want, func(t *testing.T) {
			contains(t, fatalOf(func(t statefuntest.TB) {
				misuse(statefuntest.New(t, registry(misbehave, count.Spec()),
					statefuntest.AllowFailures(), statefuntest.WithEgress(sink), statefuntest.WithStandIn(peerType)))
			}), want)
		})
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	for want, option := range map[string]statefuntest.Option{
		"WithEgress: ":            statefuntest.WithEgress(nil),
		"WithStandIn: ":           statefuntest.WithStandIn(nil),
		"WithMaxAttempts(0)":      statefuntest.WithMaxAttempts(0),
		"WithInvocationLimit(-1)": statefuntest.WithInvocationLimit(-1),
	} {
		contains(t, fatalOf(func(t statefuntest.TB) { statefuntest.New(t, counter(), statefuntest.Option{}, option) }), want)
	}
	contains(t, fatalOf(func(t statefuntest.TB) { statefuntest.New(t, nil) }), "the functions are nil")
}

func TestFunctionCannotDriveItsOwnApp(t *testing.T) {
	contains(t, fatalOf(func(t statefuntest.TB) {
		var app *statefuntest.App
		app = statefuntest.New(t, registry(func(statefun.Context, string) error {
			app.Advance(time.Second)
			return nil
		}))
		app.Send(say("x"))
	}), "use its Context")
}

func TestFailedMessageHoldsUpOnlyItsAddressUntilARetrySucceeds(t *testing.T) {
	for name, retry := range map[string]func(*statefuntest.App){
		"backoff": func(app *statefuntest.App) { app.Advance(10 * time.Millisecond) },
		"restart": (*statefuntest.App).Restart,
	} {
		t.Run(name, func(t *testing.T) {
			broken := true
			var applied []string
			app := statefuntest.New(t, registry(func(ctx statefun.Context, text string) error {
				ctx.SendEgress(statefun.String.ToEgress(sink, text))
				if text == "first" && broken {
					return errors.New("down")
				}
				return nil
			}), statefuntest.AllowFailures(), statefuntest.WithEgress(sink))
			app.Send(say("first"))
			app.Send(say("second"))
			app.Send(statefun.String.To(statefun.Address{FunctionType: subjectType, Id: "b"}, "other"))
			broken = false
			retry(app)

			for _, record := range app.Records(sink) {
				applied = append(applied, record.AsString())
			}
			equalList(t, applied, "other", "first", "second")
			failures := app.Failures()
			equal(t, len(failures), 1)
			equal(t, failures[0].Target, subject)
			equal(t, failures[0].Message.AsString(), "first")
			equal(t, failures[0].Reason, "down")
			equal(t, len(app.DeadLetters()), 0)
		})
	}
}

func TestDeadLettersComeOldestFirstAndSurviveARestart(t *testing.T) {
	const terminals = 200
	app := statefuntest.New(t, registry(misbehave), statefuntest.AllowFailures())
	for i := range terminals {
		app.Send(statefun.String.To(statefun.Address{FunctionType: subjectType, Id: strconv.Itoa(i)}, "terminal"))
	}
	app.Advance(time.Hour)
	app.Send(say("egress"))
	app.Restart()

	letters := app.DeadLetters()
	equal(t, len(letters), terminals+1)
	for i, letter := range letters[:terminals] {
		if letter.Target.Id != strconv.Itoa(i) || letter.Reason != "hopeless" || letter.Egress || letter.Caller != nil {
			t.Fatalf("letter %d is %+v", i, letter)
		}
	}
	last := letters[terminals]
	equal(t, last.Egress, true)
	equal(t, last.Target.FunctionType, sink)
	equal(t, *last.Caller, subject)
	equal(t, last.Message.AsString(), "x")
	equal(t, last.Time, start.Add(time.Hour))
}
