package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/client"
)

// through returns a shell whose changes, unlike its reads, go to a handler first.
func through(t *testing.T, w *workertest.Worker, change func(w http.ResponseWriter, r *http.Request, worker http.Handler)) shell {
	t.Helper()
	target, err := url.Parse(w.URL)
	if err != nil {
		t.Fatal(err)
	}
	worker := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			worker.ServeHTTP(w, r)
		} else {
			change(w, r, worker)
		}
	}))
	t.Cleanup(front.Close)
	return shell{t: t, environment: []string{"STATEFUN_URL=" + front.URL}}
}

func TestACommandRepairsOnlyWhatItHasRead(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithAgent(t).Start(t)
	direct := shellFor(t, w)
	for _, line := range []string{"pause test/echo/p", "send test/echo/p 1", "send test/echo/p 2", "send test/echo/p 3", "send team/agent/a 1", "send team/agent/a 2"} {
		direct.run(line, 0)
	}
	w.Await(t, "/v1/runs/team/agent/a", `"committed":1`)
	// A colleague acts between each command's read and its change.
	for _, c := range []struct{ line, colleague string }{
		{"skip test/echo/p", "POST /v1/skip/test/echo/p"},
		{"rerun test/echo/p --yes", "POST /v1/skip/test/echo/p"},
		{"cancel team/agent/a", "POST /v1/cancel/team/agent/a"},
		{"state set test/echo/a count 7 --type long --yes", "POST /v1/call/test/echo/a"},
		{"state set test/echo/a count 7 --yes", "POST /v1/call/test/echo/a"},
		{"state delete test/echo/a count --yes", "POST /v1/call/test/echo/a"},
	} {
		through(t, w, func(answer http.ResponseWriter, r *http.Request, worker http.Handler) {
			w.Do(t, c.colleague, "")
			worker.ServeHTTP(answer, r)
		}).run(c.line, exitMovedOn, "nothing was changed")
	}
	direct.run("status --json", 0, `"backlog":2,`, `"deadLetters":3,`)

	var state client.TaggedState
	if err := json.Unmarshal([]byte(direct.run("state test/echo/a --json", 0, `"value":3`)), &state); err != nil {
		t.Fatal(err)
	}
	direct.run("state set test/echo/a count 4 --yes --if-match "+state.ETags["count"], 0)
	direct.run("state set test/echo/a count 5 --yes --if-match "+state.ETags["count"], exitMovedOn)
	direct.run("skip test/echo/p --if-match=", exitUsage, "if-match")
	direct.run("skip test/echo/p --if-match other", exitMovedOn)
	direct.run("rerun test/echo/p", exitFailure, "no replay")
	direct.run("retry test/echo/p", 0, "Still paused: the address test/echo/p.")
	direct.run("resume test/echo", 0)
	direct.run("paused", 0, "test/echo/p")
}

func TestTheAdviceAfterAnUnknownOutcomeIsSafeToFollow(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	var attempts atomic.Int64
	// Each first attempt is accepted, and its answer lost. The next meets a hold, which ends the retries.
	lossy := through(t, w, func(answer http.ResponseWriter, r *http.Request, worker http.Handler) {
		if attempts.Add(1)%2 == 1 {
			worker.ServeHTTP(httptest.NewRecorder(), r)
			http.Error(answer, "no answer from upstream", http.StatusBadGateway)
		} else {
			http.Error(answer, `{"detail": "held", "holdId": "h"}`, http.StatusServiceUnavailable)
		}
	})
	const line = `{"function":"test/echo","id":"a","type":"t/T","json":1}`
	for _, command := range []string{"send test/echo/a x", "call test/echo/a x", "send"} {
		advice := lossy.piping(line).run(command, exitUncertain, "may have taken effect")
		shellFor(t, w).piping(line).run(fmt.Sprint(command, " ", regexp.MustCompile(`--idempotency-key=\S+`).FindString(advice)), 0)
	}
	w.Do(t, "POST /v1/call/test/echo/a", "").Want(200)
	shellFor(t, w).run("state test/echo/a", 0, "long  4\n")
	if advice := lossy.run("purge test/echo/a --yes", exitUncertain, "Look at"); strings.Contains(advice, "key") {
		t.Errorf("a repair's advice is %q", advice)
	}

	shellFor(t, w).run("send test/echo/a x --idempotency-key repeat-by-1700000000-"+rand.Text(), exitUncertain, "was not sent", "too late")
	attempts.Store(0)
	lossy.run("pause test/echo/a", exitUncertain, "safe to repeat")
}

func TestARerunAsksFirst(t *testing.T) {
	t.Parallel()
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"backlog": 1, "diverged": true, "error": "step 1 differs", "messages": [{"id": "1", "message": {"type": "t/T", "json": 1}}]}`)
	}))
	defer worker.Close()
	shell{t: t, environment: []string{"STATEFUN_URL=" + worker.URL}}.run("rerun test/echo/p", exitUsage, "--yes", "twice", "step 1 differs")
}
