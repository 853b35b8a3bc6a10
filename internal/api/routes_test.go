package api_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/statefun-go/statefun/internal/api"
	"github.com/statefun-go/statefun/internal/promise"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

// example is a request to a route, and the status that it gets when it is let in.
type example struct {
	// tokens names those that may use the route. It is empty for one that asks for none.
	tokens     string
	line, body string
	status     int
}

// examples has every route, in an order that works on what [startBusy] leaves.
var examples = []example{
	{"", "GET /healthz", "", 200},
	{"", "HEAD /healthz", "", 200},
	{"", "GET /readyz", "", 200},
	{"", "HEAD /readyz", "", 200},
	{"", "GET /", "", 200},
	{"", "HEAD /", "", 200},
	{"", "GET /console/none", "", 404},
	{"", "HEAD /console/none", "", 404},
	{"api read admin", "GET /v1/access", "", 200},
	{"api read admin", "GET /v1/openapi.json", "", 200},

	{"api admin", "POST /v1/send/test/echo/new", "", 202},
	{"api admin", "POST /v1/call/test/echo/new", "", 200},
	{"api admin", "POST /v1/send", `{"function":"test/echo","id":"new","type":"t/T","json":1}`, 202},
	{"api admin", "POST /v1/signal/test/echo/new/paid", "", 202},
	{"api admin", "POST /v1/query/test/echo/new", "", 409},
	{"api admin", "GET /v1/replies/REPLY?timeout=1ms", "", 504},
	{"api admin", "POST /v1/webhooks/test/none", "{}", 404},
	{"api read admin", "GET /v1/stream/test/echo/a?after=1", "", 410},

	{"read admin", "GET /v1/state/test/echo", "", 200},
	{"read admin", "GET /v1/state/test/echo?prefix=a&where=count>0&values=true", "", 200},
	{"read admin", "GET /v1/state/test/echo?where=count>", "", 400},
	{"read admin", "GET /v1/history/team/agent/a", "", 200},
	{"read admin", "GET /v1/history/test/failing/a?since=1h&kind=failed&order=newest", "", 200},
	{"read admin", "GET /v1/state/test/echo/a", "", 200},
	{"read admin", "GET /v1/state/test/echo/a/count", "", 200},
	{"read admin", "GET /v1/mailbox/test/failing/a", "", 200},
	{"read admin", "GET /v1/timers/test/echo/a", "", 200},
	{"read admin", "GET /v1/timers/test/echo/a?own=true", "", 200},
	{"read admin", "GET /v1/runs/team/agent/a", "", 200},
	{"read admin", "GET /v1/waiting", "", 200},
	{"read admin", "GET /v1/functions", "", 200},
	{"read admin", "GET /v1/failing", "", 200},
	{"read admin", "GET /v1/paused", "", 200},
	{"read admin", "GET /v1/dead-letters", "", 200},
	{"read admin", "GET /v1/holds", "", 200},
	{"read admin", "GET /v1/status", "", 200},
	{"read admin", "GET /v1/stats", "", 200},
	{"read admin metrics", "GET /metrics", "", 200},

	{"admin", "PUT /v1/state/test/echo/a/count", `{"type":"io.statefun.types/long","value":7}`, 204},
	{"admin", "DELETE /v1/state/test/echo/a/count", "", 204},
	{"admin", "POST /v1/pause/test/other", "", 204},
	{"admin", "POST /v1/pause/test/echo/a", "", 204},
	{"admin", "POST /v1/resume/test/asleep", "", 204},
	{"admin", "POST /v1/resume/test/echo/asleep", "", 204},
	{"admin", "POST /v1/retry/test/failing/a", "", 204},
	{"admin", "POST /v1/rerun/test/failing/a", "", 409},
	{"admin", "POST /v1/skip/test/failing/a", "", 204},
	{"admin", "POST /v1/purge/test/echo/a", "", 204},
	{"admin", "POST /v1/purge/test/echo?only=messages", "", 200},
	{"admin", "POST /v1/cancel/team/agent/a", "", 204},
	{"admin", "POST /v1/dead-letters/LETTER/retry", "", 409},
	{"admin", "DELETE /v1/dead-letters/LETTER", "", 204},
	{"admin", "POST /v1/dead-letters/retry", "", 200},
	{"admin", "DELETE /v1/dead-letters?all=true", "", 200},
	{"admin", "POST /v1/holds/none/release", `{"choice":"go-live"}`, 404},
	{"admin", "POST /v1/tables/test/none/overwrite?partition=", "", 404},
	{"admin", "GET /v1/savepoint", "", 200},
	{"admin", "POST /v1/savepoint", "", 200},
	{"admin", "POST /v1/savepoint/none/stop", "", 409},
}

func (e example) route() (method, path string) {
	method, target, _ := strings.Cut(e.line, " ")
	path, _, _ = strings.Cut(target, "?")
	return method, path
}

const asAdmin = "Authorization: Bearer secret-admin"

// busy is a worker that has something in every list.
type busy struct {
	*workertest.Worker
	ids *strings.Replacer
}

func startBusy(t *testing.T, environment ...string) busy {
	t.Helper()
	app := workertest.Prepare(t).WithAgent(t)
	app.Config.Environment = append(app.Config.Environment, environment...)
	w := app.Start(t)
	w.Do(t, "POST /v1/call/test/echo/a", "", asAdmin).Want(200)
	for _, path := range []string{"test/echo/a?delay=1h", "test/stray/a", "team/agent/a"} {
		w.Do(t, "POST /v1/send/"+path, "", asAdmin).Want(202)
	}
	reply := decode[struct{ ReplyID string }](t, w.Do(t, "POST /v1/call/test/failing/a?timeout=1ms", "", asAdmin).Want(504))
	w.Do(t, "POST /v1/pause/test/asleep", "", asAdmin).Want(204)
	w.Do(t, "POST /v1/pause/test/echo/asleep", "", asAdmin).Want(204)
	workertest.Eventually(t, "the failures", func() bool {
		return strings.Contains(w.Do(t, "GET /v1/status", "", asAdmin).Body, `"failing":2,"paused":2,"deadLetters":1`)
	})
	letters := decode[struct{ Items []struct{ ID string } }](t, w.Do(t, "GET /v1/dead-letters", "", asAdmin))
	return busy{w, strings.NewReplacer("REPLY", reply.ReplyID, "LETTER", letters.Items[0].ID)}
}

func (b busy) play(t *testing.T, e example, headers ...string) workertest.Response {
	t.Helper()
	return b.Do(t, b.ids.Replace(e.line), e.body, headers...)
}

func decode[T any](t *testing.T, response workertest.Response) (answer T) {
	t.Helper()
	if err := json.Unmarshal([]byte(response.Body), &answer); err != nil {
		t.Fatalf("%.500s: %v", response.Body, err)
	}
	return answer
}

func eachRoute(t *testing.T, visit func(method, pattern string)) {
	t.Helper()
	err := chi.Walk(api.Router(), func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		visit(method, pattern)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestRoutesOnlyGrow(t *testing.T) {
	var facts []string
	eachRoute(t, func(method, pattern string) { facts = append(facts, pattern+" "+method) })
	promise.Keep(t, "testdata/routes.txt", facts)
}

func TestEveryRouteHasAnExample(t *testing.T) {
	router := api.Router()
	eachRoute(t, func(method, pattern string) {
		if !slices.ContainsFunc(examples, func(e example) bool {
			used, path := e.route()
			return used == method && router.Find(chi.NewRouteContext(), method, path) == pattern
		}) {
			t.Errorf("%s %s has no example, so nothing tests who may use it", method, pattern)
		}
	})
}
