package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func wantLines(t *testing.T, output string, count int) {
	t.Helper()
	if got := strings.Count(output, "\n"); got != count {
		t.Errorf("got %d lines, want %d:\n%.2000s", got, count, output)
	}
}

func TestStateEdits(t *testing.T) {
	t.Parallel()
	sh := shellFor(t, workertest.Start(t))
	sh.run("call test/echo/a x", 0)
	sh.piping("y\n").run("state set test/echo/a count 7", exitUsage, "--yes", `sets "count" of test/echo/a to 7. It is now 1.`)
	sh.run("state delete test/echo/a count", exitUsage, "--yes", "It is now 1.")
	sh.run("state set test/echo/a count 7 --type string --yes", exitFailure, "io.statefun.types/long")
	sh.run("state set test/echo/a cuont 7 --yes", exitUsage, "--type")
	sh.run("state delete test/echo/a cuont --yes", exitNotFound, "cuont")
	sh.run("state test/echo/a", 0, "long  1\n")

	sh.run("state set test/echo/a count 7 --yes", 0, `Set "count" of test/echo/a to 7.`)
	sh.piping("[1]").run("state set test/echo/a a/b --type t/T --yes --json", 0, "{}\n")
	sh.run("state test/echo/a", 0, "long  7\n", "a/b    t/T                     [1]\n")
	sh.run("state delete test/echo/a count --yes", 0, "Removed")
	wantLines(t, sh.run("state test/echo/a", 0, "a/b"), 2)
}

func TestPurgeOnlyMessages(t *testing.T) {
	t.Parallel()
	sh := shellFor(t, workertest.Start(t))
	sh.run("call test/echo/a x", 0)
	sh.run("pause test/echo", 0)
	for _, words := range []string{"a first", "a later --delay 1h", "b first", "b second", "c first"} {
		sh.run("send test/echo/"+words, 0)
	}
	sh.run("purge test/echo --yes", exitUsage, "add --only messages")
	sh.run("purge test/echo/a --only= --yes", exitUsage, "can only be messages")
	sh.run("purge test/echo --only state --yes", exitUsage, "can only be messages")
	sh.run("purge test/echo --only messages", exitUsage, "--yes", "any address of test/echo: about 4 messages")
	sh.run("purge test/echo/b --only messages", exitUsage, "--yes", "test/echo/b: 2 messages")
	sh.run("status --json", 0, `"backlog":4,"timers":1`)

	sh.run("purge test/echo/a --only messages --yes", 0, "Purged the waiting messages of test/echo/a.")
	sh.run("purge test/echo --only messages --yes", 0, "Purged 3 waiting messages of test/echo.")
	sh.run("purge test/echo --only messages --yes --json", 0, `{"messages":0}`)
	sh.run("status --json", 0, `"backlog":0,"timers":1`)
	sh.run("state test/echo/a", 0, "long  1\n")
}

func TestPauseSkipAndPurge(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	sh := shellFor(t, w)
	sh.run("call test/echo/a x", 0)
	sh.run("pause test/echo", 0, "Paused the function test/echo.")
	sh.run("pause test/echo/a", 0, "Paused the address test/echo/a.")
	sh.run("pause nowhere/f", exitNotFound, "nowhere/f")
	sh.run("paused", 0, "test/echo    function\ntest/echo/a  address\n")
	for _, words := range []string{"first", "second", "third", "later --delay 1h"} {
		sh.run("send test/echo/a "+words, 0)
	}
	sh.run("skip test/echo/a", 0, "dead letters")
	sh.run("skip test/echo/b", exitNotFound, "no message")
	sh.run("dead-letters", 0, `"first"`)
	sh.run("mailbox test/echo/a", 0, "Backlog      2", "Waiting for  ", "the address test/echo/a, the function test/echo\n", `outside  io.statefun.types/string  "second"`)
	sh.run("timers test/echo/a", 0, `"later"`)
	sh.run("status", 0, "Paused        2")

	sh.run("purge test/echo/a", exitUsage, "--yes", "1 state value (count), 2 waiting messages and 1 timer, with its history and any stream.")
	sh.run("status --json", 0, `"backlog":2,"timers":1`)
	sh.run("purge test/echo/a --yes", 0, "Purged test/echo/a.")
	sh.run("status --json", 0, `"backlog":0,"timers":0`)
	sh.run("resume test/echo/a", 0, "go on waiting. Still paused: the function test/echo.")
	sh.run("resume test/echo", 0)
	sh.run("call test/echo/a x", 0)
	sh.run("state test/echo/a", 0, "long  1\n")
	sh.run("paused --json", 0, `{"items":[]}`)
	if row := strings.Fields(strings.Split(sh.run("stats", 0), "\n")[1]); row[0] != "test/echo" || row[1] != "2" || row[4][0] != '<' {
		t.Errorf("the figures are %q", row)
	}
}

func TestDeadLettersAreRetriedAndDeleted(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	sh := shellFor(t, w)
	// They are more than a page.
	sh.piping(strings.Repeat(`{"function":"test/stray","id":"a","type":"t/T","json":1}`+"\n", 120)).run("send", 0)
	sh.run("pause test/echo/a", 0)
	for range 3 {
		sh.run("send test/echo/a x", 0)
		sh.run("skip test/echo/a", 0)
	}
	sh.run("resume test/echo/a", 0)
	w.Await(t, "/v1/status", `"deadLetters":123`)
	wantLines(t, sh.run("dead-letters", 0), 124)
	first := func(function string) string {
		return strings.Fields(strings.Split(sh.run("dead-letters --function "+function, 0), "\n")[1])[0]
	}
	skipped, stray := first("test/echo"), first("nowhere/f")

	for _, choice := range []string{"", "--function=", skipped + " --all"} {
		sh.run("dead-letters delete --yes "+choice, exitUsage)
		sh.run("dead-letters retry "+choice, exitUsage)
	}
	sh.run("dead-letters retry "+stray, exitFailure, "409")
	sh.run("dead-letters retry "+skipped+" "+skipped, exitNotFound, "retried 1 dead letter before")
	sh.run("dead-letters retry --function test/echo --json", 0, `{"retried":2,"refused":0}`)
	w.Await(t, "/v1/state/test/echo/a", `"value":3`)
	sh.run("dead-letters retry --all", exitFailure, "120 dead letters had nowhere to go")

	sh.run("dead-letters delete "+stray, exitUsage, "deletes 1 dead letter for good", stray+"  nowhere/f/a")
	sh.run("dead-letters delete --all", exitUsage, "deletes 120 dead letters for good", "and 115 more")
	sh.run("dead-letters delete --yes "+stray, 0, "Deleted 1 dead letter.")
	sh.run("dead-letters delete --yes --function test/echo", 0, "Deleted 0 dead letters.")
	sh.run("dead-letters delete --yes --all --json", 0, `{"deleted":119}`)
}

func TestRunsAndCancel(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithAgent(t).Start(t)
	sh := shellFor(t, w)
	sh.run("runs team/agent/a", exitNotFound, "no run")
	sh.run("send team/agent/a x", 0)
	for _, part := range []string{`"committed":1`, `"finished"`, `"error"`} {
		w.Await(t, "/v1/runs/team/agent/a", part)
	}
	output := sh.run("runs team/agent/a", 0, "1 of 3 tasks committed", "test/first    io.statefun.types/string  committed", "luck")
	if output += sh.run("failing", 0, "team/agent/a") + sh.run("mailbox team/agent/a", 0, "in progress"); strings.Contains(output, "\x1b") {
		t.Errorf("printed %q", output)
	}
	sh.run("runs team/agent/a --json", 0, `"number":2,"action":"test/last"`)
	sh.run("cancel team/agent/a", 0, "Cancelled")
	sh.run("cancel team/agent/a", exitNotFound, "no message")
	sh.run("state team/agent/a", 0, "long  1\n")
	sh.run("dead-letters", 0, "cancelled")
}

func TestCommandsChooseTheirToken(t *testing.T) {
	t.Parallel()
	api, read, admin := "STATEFUN_API_TOKEN=secret-api", "STATEFUN_READ_TOKEN=secret-read", "STATEFUN_ADMIN_TOKEN=secret-admin"
	app := workertest.Prepare(t)
	app.Config.Environment = append(app.Config.Environment, api, read, admin)
	w := app.Start(t)
	with := func(variables ...string) shell {
		return shell{t: t, environment: append(variables, "STATEFUN_URL="+w.URL)}
	}
	output := with().run("status", exitDenied, "STATEFUN_READ_TOKEN", "--token")
	output += with(api, read).run("pause test/f", exitDenied, "STATEFUN_ADMIN_TOKEN")
	output += with(admin).run("pause test/f --token secret-read", exitDenied, "403")
	output += with(api, read, admin).run("status --help", 0, "--token")
	output += with("STATEFUN_READ_TOKEN=secret\x01").run("status", exitUsage, "control character")
	for _, line := range []string{"status", "send test/echo/a x", "call test/echo/a x", "state test/echo/a"} {
		with(api, read, "STATEFUN_ADMIN_TOKEN=stale").run(line, 0)
		with(admin+"\n").run(line, 0)
	}
	if strings.Contains(output, "secret") {
		t.Errorf("printed a token in %s", output)
	}
}

func TestAPrivateAuthorityIsTrustedOnlyWhenNamed(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	target, err := url.Parse(w.URL)
	if err != nil {
		t.Fatal(err)
	}
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(target))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	authority := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	sh := shell{t: t, environment: []string{"STATEFUN_URL=" + front.URL}}
	sh.run("status", exitFailure, "--ca-cert")
	sh.run("status --ca-cert "+authority, 0, "Backlog")
	sh.run("status --ca-cert "+writeFile(t, "none"), exitUsage, "PEM")
	sh.run("status --url https://"+target.Host, exitFailure, "http://")
}

func TestCompletionAsksTheWorker(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	sh := shellFor(t, w)
	for _, line := range []string{"call test/echo/a%20b x", "call test/echo/c x", "call test/whoami/a x", "send test/w%24%28x%29/a x", "pause test/echo/p"} {
		sh.run(line, 0)
	}
	w.Await(t, "/v1/stats", "w$(x)")
	for line, want := range map[string]string{
		"purge test/e":                         "test/echo/\n:6\n",
		"purge test/echo/a":                    "test/echo/a%20b\n:4\n",
		"pause test/w":                         "test/whoami\n:4\n",
		"resume t":                             "test/echo/p\n:4\n",
		"dead-letters retry --function test/d": "test/doomed\n:4\n",
		"send test/echo/a --type l":            "long\n",
	} {
		if got := sh.run("__complete "+line, 0); !strings.Contains(got, want) || strings.Contains(got, "$") {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestPercentile(t *testing.T) {
	bounds := []float64{0.0025, 1}
	for buckets, want := range map[[3]int64]string{{0, 0, 0}: "- -", {99, 1, 0}: "<2.5ms <2.5ms", {98, 2, 0}: "<2.5ms <1s", {0, 1, 1}: "<1s >1s"} {
		if got := fmt.Sprint(percentile(50, buckets[:], bounds), " ", percentile(99, buckets[:], bounds)); got != want {
			t.Errorf("%v: got %s, want %s", buckets, got, want)
		}
	}
}
