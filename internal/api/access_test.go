package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

var threeTokens = []string{"STATEFUN_API_TOKEN=secret-api", "STATEFUN_READ_TOKEN=secret-read", "STATEFUN_ADMIN_TOKEN=secret-admin"}

const metricsToken = "STATEFUN_METRICS_TOKEN=secret-metrics"

func TestEveryRouteWithEveryToken(t *testing.T) {
	t.Parallel()
	for token, refusal := range map[string]int{"none": 401, "wrong": 401, "api": 403, "read": 403, "admin": 403, "metrics": 403} {
		t.Run(token, func(t *testing.T) {
			t.Parallel()
			w := startBusy(t, append([]string{metricsToken}, threeTokens...)...)
			var headers []string
			if token != "none" {
				headers = []string{"Authorization: Bearer secret-" + token}
			}
			contents := func() string {
				status, _, _ := strings.Cut(w.Do(t, "GET /v1/status", "", asAdmin).Want(200).Body, "changelogBytes")
				return status + w.Do(t, "GET /v1/state/test/echo", "", asAdmin).Body + w.Do(t, "GET /v1/state/test/echo/a", "", asAdmin).Body
			}
			before := contents()
			for _, e := range examples {
				want := e.status
				if e.tokens != "" && !slices.Contains(strings.Fields(e.tokens), token) {
					want = refusal
				}
				got := w.play(t, e, headers...)
				if got.Status != want || strings.Contains(got.Body, "secret-") {
					t.Errorf("%s: got %d %.200q, want %d", e.line, got.Status, got.Body, want)
				}
				if want == refusal && !strings.HasPrefix(got.Want(got.Status, "STATEFUN_ADMIN_TOKEN").Header.Get("WWW-Authenticate"), "Bearer") {
					t.Errorf("%s: the refusal has no challenge", e.line)
				}
			}
			if after := contents(); after != before && token != "api" && token != "admin" {
				t.Errorf("requests that were refused changed %s into %s", before, after)
			}
			if strings.Contains(w.Output.String(), "secret-") {
				t.Errorf("a token is in the log:\n%s", w.Output)
			}
		})
	}
}

func TestOneTokenClosesEveryRoute(t *testing.T) {
	t.Parallel()
	app := workertest.Prepare(t)
	app.Config.Environment = append(app.Config.Environment, "STATEFUN_READ_TOKEN=secret\n")
	w := app.Start(t)
	// None of these may pass for the tokens that are not set.
	for _, header := range []string{"", "Bearer", "Bearer  ", "Bearer secre", "Bearer secret2", "Bearer SECRET", "Basic secret", "secret"} {
		for _, line := range []string{"GET /v1/status", "POST /v1/send/test/echo/a", "GET /v1/savepoint", "GET /v1/none", "PATCH /v1/status"} {
			w.Do(t, line, "", "Authorization: "+header).Want(401)
		}
	}
	w.Do(t, "GET /v1/status", "", "Authorization: bearer  secret").Want(200)
	w.Do(t, "GET /v1/none", "", "Authorization: Bearer secret").Want(404)
	w.Do(t, "POST /v1/call/test/echo/?id=a", "", "Authorization: Bearer secret").Want(403, "STATEFUN_READ_TOKEN", "STATEFUN_API_TOKEN")
}

func TestPlaygroundPortsTakeTheAPIToken(t *testing.T) {
	t.Parallel()
	app := workertest.Prepare(t)
	app.Config.Environment = append(app.Config.Environment, threeTokens...)
	w := app.Start(t)
	for url, line := range map[string]string{w.IngressURL: "PUT /test/echo/a", w.EgressURL: "GET /news"} {
		workertest.Request(t, url, line, "", "Content-Type: text/plain").Want(401).WantHeader("Status", "401")
		for token, want := range map[string]int{"wrong": 401, "read": 403, "api": 200, "admin": 200} {
			workertest.Request(t, url, line, "", "Content-Type: text/plain", "Authorization: Bearer secret-"+token).Want(want)
		}
	}
}

func TestAccessSaysWhatATokenAllows(t *testing.T) {
	t.Parallel()
	workertest.Start(t).Do(t, "GET /v1/access", "").Want(200, `{"admin":true,"read":true,"send":true}`)
	app := workertest.Prepare(t)
	app.Config.Environment = append(app.Config.Environment, "STATEFUN_API_TOKEN=sender", "STATEFUN_READ_TOKEN=reader", "STATEFUN_ADMIN_TOKEN=boss")
	w := app.Start(t)
	for token, want := range map[string]string{
		"sender": `{"admin":false,"read":false,"send":true}`,
		"reader": `{"admin":false,"read":true,"send":false}`,
		"boss":   `{"admin":true,"read":true,"send":true}`,
	} {
		w.Do(t, "GET /v1/access", "", "Authorization: Bearer "+token).Want(200, want)
	}
}
