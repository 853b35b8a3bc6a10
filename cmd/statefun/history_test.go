package main

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/client"
)

func TestHistoryShowsEachEntryAndLeadsToASendsTarget(t *testing.T) {
	t.Parallel()
	app, chat := workertest.Prepare(t).WithChat(t)
	w := app.Start(t)
	sh := shellFor(t, w)
	chat.Fail()
	chat.Succeed()
	sh.piping("\x1b[2J\u009b\u202e").run("call chat/room/a", 0)
	sh.run("call chat/room/a remind", 0)
	sh.run("state delete chat/room/a status --yes", 0)
	shown := sh.run("history chat/room/a", 0, "Z  received     from io.statefun.runtime/reply/", "failed       attempt 1: error: ", "the model is busy",
		`step         "answer" in `, "Z  committed\n      set status = \"remind\"\n", "\n      event: ", "\n      timer to chat/room/friend --message ",
		"\n\nNo message\n", "repair       delete status\n")
	if strings.ContainsAny(shown, "\x1b\u009b\u202e") || strings.Count(shown, "Message ") != 2 {
		t.Errorf("printed %q", shown)
	}
	w.Await(t, "/v1/state/chat/room/friend", "hello")
	send := regexp.MustCompile(`message to (\S+ --message \w+): "hello"`).FindStringSubmatch(shown)
	if send == nil {
		t.Fatalf("no send in %s", shown)
	}
	sh.run("history "+send[1], 0, `from chat/room/a: "hello"`)
	sh.run("timers chat/room/friend", 0, "SET BY", "chat/room/a  chat/room/friend")
	wantLines(t, sh.run("timers chat/room/friend --own", 0), 0)

	wantLines(t, sh.run("history chat/room/a --newest --limit 1 --since 1h", 0, "repair"), 2)
	wantLines(t, sh.run("history chat/room/a --kind step --since 2000-01-01T00:00:00+01:00", 0, "answer"), 2)
	sh.run("history chat/room/a --kind repair --json", 0, `{"items":[{"time":`, `"state":"status"}]}`)
	sh.run("history chat/room/a --kind steps", exitFailure, "name one of")
	sh.run("__complete history chat/room/a --kind d", 0, "dead-letter")
	sh.run("stats", 0, "The history takes ", " of the store, and the streams ")
	for line, want := range map[string]string{
		"history chat/room/a --since 2999-01-01T00:00:00Z": "No entry matches.\n",
		"history chat/room/a --message 00":                 "on its way",
		"history test/echo/a":                              "history: {all: true}",
		"history tset/echo/a":                              "no function tset/echo",
	} {
		if got := sh.notes(line); !strings.Contains(got, want) {
			t.Errorf("statefun %s: %q lacks %q", line, got, want)
		}
	}
}

func TestEveryKindOfEntryIsOneLine(t *testing.T) {
	end := time.Date(2026, 1, 1, 0, 0, 2, 0, time.UTC)
	start, cut := end.Add(-1500*time.Millisecond), client.Excerpt{Cut: &client.CutValue{Type: "shop/Order", Start: `{"a":`, Size: 2048}}
	waits := []client.Wait{{Kind: "signal", Name: "paid"}, {Kind: "timer", Due: end}, {Kind: "call", Name: "shop/stock/a"}}
	for want, entry := range map[string]client.HistoryEntry{
		`"paid" from outside: shop/Order {"a":... (2.0 KiB)`:                                                  {Kind: "signal", Name: "paid", Origin: "outside", Excerpt: cut},
		`[task 0] "ask" in 1.5s: error: panic ...`:                                                            {Kind: "step", Task: new(int64), Name: "ask", Start: start, Time: end, Error: "panic\ntrace"},
		`for the signal "paid" or the timer due 2026-01-01T00:00:02Z or the reply of shop/stock/a and 2 more`: {Kind: "wait", Waits: waits, More: 2},
		`by the signal "paid"`:                          {Kind: "resumed", Waits: waits[:1]},
		`error: cancelled`:                              {Kind: "resumed", Error: "cancelled"},
		`in a batch of 3`:                               {Kind: "committed", Batch: 3},
		`7a: error: gave up`:                            {Kind: "dead-letter", DeadLetterID: "7a", Error: "gave up"},
		`a/b on a/E failed after 2 attempts and 1 step`: {Kind: "task", Name: "a/b", Event: "a/E", Status: "failed", Attempts: 2, Steps: 1},
		`finished with 3 tasks in 1.5s`:                 {Kind: "run", Status: "finished", Tasks: 3, Start: start, Time: end},
		`purge-messages removed 2 messages`:             {Kind: "repair", Name: "purge-messages", Removed: 2},
	} {
		if got := summarize(entry, new(table).brief); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	effects := client.HistoryEntry{Changes: []client.StateChange{{Name: "a", Deleted: true}}, Sends: []client.SentMessage{{Kind: "egress", Name: "a/out", Excerpt: cut}}, More: 5}
	if got := strings.Join(listEffects(effects), "\n"); got != "delete a\negress a/out: shop/Order {\"a\":... (2.0 KiB)\nand 5 more" {
		t.Errorf("got %s", got)
	}
}

func TestRunsListsThoseThatHaveEnded(t *testing.T) {
	t.Parallel()
	app, chat := workertest.Prepare(t).WithChat(t)
	w := app.Start(t)
	sh := shellFor(t, w)
	chat.Succeed()
	sh.run("call chat/agent/a x", 0)
	sh.run("send chat/agent/a y", 0)
	w.Await(t, "/v1/runs/chat/agent/a", `"steps":1`)
	sh.run("runs chat/agent/a", 0, "0 of 1 task committed")
	chat.Succeed()
	w.Await(t, "/v1/runs/chat/agent/a", "no run")
	listed := sh.run("runs chat/agent/a", 0, "RUN ", "finished  1 ")
	wantLines(t, listed, 3)
	sh.run("history chat/agent/a --message "+strings.Fields(strings.Split(listed, "\n")[1])[0], 0, `from outside: "y"`, "[task 0] chat/room")
	sh.run("runs chat/agent/a --json", exitNotFound, "no run")
}

func TestPurgeTakesInHistoryAndOthersTimers(t *testing.T) {
	t.Parallel()
	app, _ := workertest.Prepare(t).WithChat(t)
	w := app.Start(t)
	sh := shellFor(t, w)
	sh.run("pause test/echo/a", 0)
	sh.run("resume test/echo/a", 0)
	sh.run("purge test/echo/a", exitUsage, "0 state values, 0 waiting messages and 0 timers, with its history and any stream.")
	sh.run("purge test/echo/a --yes", 0, "Purged test/echo/a.")
	sh.run("purge test/echo/a", exitFailure, "nothing was purged")
	sh.run("call chat/forgetful/a remind", 0)
	sh.run("purge chat/forgetful/friend", exitUsage, "and 1 timer, with any stream.")

	// With another partition held, the list of all timers is refused.
	worker := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: strings.TrimPrefix(w.URL, "http://")})
	held := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/timers/") && !r.URL.Query().Has("own") {
			http.Error(w, `{"detail":"a partition is held","holdId":"p"}`, http.StatusServiceUnavailable)
		} else {
			worker.ServeHTTP(w, r)
		}
	}))
	defer held.Close()
	sh.run("purge chat/forgetful/a --url "+held.URL, exitUsage, "--yes", "1 timer or more")
	sh.run("purge test/echo/a --url "+held.URL, exitUsage, "--yes", "0 timers or more")
	sh.run("purge chat/forgetful/a --yes --url "+held.URL, 0, "Purged")
}
