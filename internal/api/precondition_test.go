package api_test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/api"
	"github.com/statefun-go/statefun/internal/api/problem"
	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/client"
)

func TestTheFormsOfAPrecondition(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	const put = "PUT /v1/state/test/echo/a/count"
	w.Do(t, "GET /v1/state/test/echo/a/count", "").Want(404, "count")
	w.Do(t, put, seven, "If-Match: *").Want(412)
	w.Do(t, put, seven, "If-None-Match: *").Want(204)
	etag := w.Do(t, "GET /v1/state/test/echo//count?id=a", "").WantBody(seven + "\n").Header.Get("ETag")
	if listed := decode[client.TaggedState](t, w.Do(t, "GET /v1/state/test/echo/a", "")).ETags["count"]; listed != etag {
		t.Errorf("the ETag is %s alone, and %s in the state", etag, listed)
	}
	for header, status := range map[string]int{
		"If-Match: " + etag: 204, "If-Match: " + strings.Trim(etag, `"`): 204, `If-Match: "other", ` + etag: 204, "If-Match: *": 204,
		`If-Match: "other"`: 412, "If-None-Match: *": 412,
		"If-Match: ": 400, `If-Match: ""`: 400, `If-Match: "*"`: 400, "If-Match: W/" + etag: 400, "If-None-Match: " + etag: 400,
	} {
		if got := w.Do(t, put, seven, header); got.Status != status {
			t.Errorf("%s: got %d %s, want %d", header, got.Status, got.Body, status)
		}
	}
	for _, line := range []string{"POST /v1/purge/test/echo/a", "POST /v1/pause/test/echo", "DELETE /v1/dead-letters?all=true"} {
		w.Do(t, line, "", "If-Match: "+etag).Want(400, "If-Match")
	}
	w.Do(t, "DELETE /v1/state/test/echo/a/count", "", "If-None-Match: *").Want(400)
	w.Do(t, "DELETE /v1/state/test/echo/a/count", "", "If-Match: "+etag).Want(204)
}

// A header that is there is refused or kept, and never leaves the repair unguarded.
func FuzzIfMatch(f *testing.F) {
	for _, seed := range []string{"", `"a"`, `a, "b"`, `"`, `W/"a"`, ",", "*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		r := httptest.NewRequestWithContext(t.Context(), "POST", "/", nil)
		r.Header["If-Match"] = []string{header}
		only, err := api.ReadPrecondition(r)
		if err == nil && len(only.Match) != strings.Count(header, ",")+1 {
			t.Errorf("%q was read as %q", header, only.Match)
		}
		for _, tag := range only.Match {
			if tag == "" || !strings.Contains(header, tag) {
				t.Errorf("%q has no tag %q", header, tag)
			}
		}
	})
}

func TestAnActionsPauseIsShownOnItsAgent(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithAgent(t).Start(t)
	const byAction = `"pausedBy":[{"target":"test/last","wholeFunction":true}]`
	w.Do(t, "POST /v1/pause/test/last", "").Want(204)
	w.Do(t, "GET /v1/paused", "").Want(200, `"agents":["team/agent"]`)
	w.Do(t, "GET /v1/mailbox/team/agent/a", "").Want(200, `"functionPaused":false`, byAction)
	for _, path := range []string{"resume/team/agent", "resume/team/agent/a", "retry/team/agent/a"} {
		w.Do(t, "POST /v1/"+path, "").Want(200, byAction)
	}
	w.Do(t, "POST /v1/resume/test/last", "").Want(204)
	w.Do(t, "GET /v1/mailbox/team/agent/a", "").Want(200, `"pausedBy":[]`)
}

func TestOnlyA503ThatMayHaveTakenEffectIsUncertain(t *testing.T) {
	for err, want := range map[error]bool{
		&dispatcher.UncertainError{Cause: dispatcher.ErrBacklogFull}:                   true,
		fmt.Errorf("%w (%w)", dispatcher.ErrUncertain, &dispatcher.HeldError{ID: "h"}): true,
		dispatcher.ErrUnavailable: false,
	} {
		if got := problem.From(err); got.Status != 503 || got.Uncertain != want {
			t.Errorf("%v: got %+v", err, got)
		}
	}
}
