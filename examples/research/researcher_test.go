package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
	"github.com/statefun-go/statefun/sdk/statefuntest"
)

var ada = statefun.Address{FunctionType: statefun.TypeNameFrom("example/researcher"), Id: "ada"}

func newApp(t *testing.T, options ...statefuntest.Option) *statefuntest.App {
	t.Helper()
	functions, err := newFunctions(newResearcher(0))
	if err != nil {
		t.Fatal(err)
	}
	return statefuntest.New(t, functions, append(options, statefuntest.WithModule("module.yaml"))...)
}

func TestCallerGetsTheReportWhereverTheWorkerCrashes(t *testing.T) {
	statefuntest.EveryCrash(t, func(t *testing.T, crash statefuntest.Option) {
		app := newApp(t, crash)
		report := statefuntest.Read(app, reports, app.Call(statefun.String.To(ada, "What is tea?")))

		const want = "China and India grow most of the world's tea. Steep black tea for about four minutes. Tea is a drink made by steeping leaves."
		if report.Summary != want {
			t.Errorf("summary = %q, want %q", report.Summary, want)
		}
		if published := app.Published(ada); len(published) != 1 || published[0].AsString() != want {
			t.Errorf("published %v, want the summary once", published)
		}
		if steps := app.Steps(); len(steps) > 5 {
			t.Errorf("steps = %v, want three lookups, a summary, and at most the one that a crash lost", steps)
		}
		if left, found := statefuntest.Get(app, ada, notes); found {
			t.Errorf("the run has left %+v", left)
		}
	})
}

func TestProgressNamesEachToolAndThenSpellsOutTheSummary(t *testing.T) {
	app := newApp(t)
	report := statefuntest.Read(app, reports, app.Call(statefun.String.To(ada, "tea")))

	var draft strings.Builder
	for _, part := range slices.Concat(app.Progress()...) {
		draft.WriteString(part.AsString())
	}
	if want := "Asking the atlas... Asking the cookbook... Asking the dictionary... " + report.Summary; draft.String() != want {
		t.Errorf("progress = %q, want %q", &draft, want)
	}
	if parts, words := len(app.Progress("summarize")[0]), len(strings.Fields(report.Summary)); parts != words {
		t.Errorf("the summary came in %d parts, want its %d words", parts, words)
	}
}

func TestToolThatKnowsNothingDoesNotSpoilTheReport(t *testing.T) {
	app := newApp(t, statefuntest.AllowFailures())
	report := statefuntest.Read(app, reports, app.Call(statefun.String.To(ada, "otters")))

	if !slices.Contains(report.Findings, Finding{Tool: "cookbook", Error: `nothing on "otters"`}) || !strings.Contains(report.Summary, "weasel") {
		t.Errorf("report = %+v, want the cookbook's error and the others' findings", report)
	}
}

func TestToolThatIsDownIsGivenUpAndTheOthersAreAskedOnce(t *testing.T) {
	caller := statefun.Address{FunctionType: statefun.TypeNameFrom("test/caller"), Id: "1"}
	app := newApp(t, statefuntest.AllowFailures(), statefuntest.WithStandIn(caller.FunctionType))
	statefuntest.StubStep(app, "ask", func(attempt statefuntest.StepAttempt) (string, error) {
		if attempt.Args == (Lookup{Tool: "atlas", Question: "tea"}) {
			return "", errors.New("503")
		}
		return "Fine.", nil
	})
	app.SendFrom(caller, statefun.String.To(ada, "tea"))
	app.Restart()
	app.Advance(time.Minute)

	replies := app.Received(caller.FunctionType)
	if len(replies) != 1 {
		t.Fatalf("replies = %v, want one", replies)
	}
	if report := statefuntest.Read(app, reports, replies[0].Message); report.Summary != "Fine. Fine." || !strings.Contains(report.Findings[0].Error, "503") {
		t.Errorf("report = %+v, want two findings and the atlas's error", report)
	}
	if asked := len(app.Steps("ask")); asked != 3+2 {
		t.Errorf("the tools were asked %d times, want 3 for the atlas and 1 for each other", asked)
	}
}

func TestFailedSummaryEndsTheRunAsADeadLetter(t *testing.T) {
	app := newApp(t, statefuntest.AllowFailures())
	statefuntest.StubStep(app, "summarize", func(statefuntest.StepAttempt) (string, error) {
		return "", statefun.Terminal(errors.New("the prompt is too long"))
	})
	app.Send(statefun.String.To(ada, "tea"))

	if letters := app.DeadLetters(); len(letters) != 1 || !strings.Contains(letters[0].Reason, "the prompt is too long") {
		t.Errorf("dead letters = %v, want one that says why", letters)
	}
	if published := app.Published(ada); len(published) > 0 {
		t.Errorf("published %v, want nothing", published)
	}
}
