package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

const asSender = "Authorization: Bearer secret-api"

// tryEveryDoor sends an address a string by each route that reaches a function.
func tryEveryDoor(t *testing.T, w *workertest.Worker, function, token string) map[string]workertest.Response {
	t.Helper()
	const line = `{"function":%q,"id":"a","type":"io.statefun.types/string","value":"status"}` + "\n"
	return map[string]workertest.Response{
		"send":       w.Do(t, "POST /v1/send/"+function+"/a", "status", token),
		"delayed":    w.Do(t, "POST /v1/send/"+function+"/a?delay=1h", "status", token),
		"bulk":       w.Do(t, "POST /v1/send", fmt.Sprintf(line+line, "test/echo", function), token),
		"call":       w.Do(t, "POST /v1/call/"+function+"/?id=a", "status", token),
		"query":      w.Do(t, "POST /v1/query/"+function+"/a", "status", token),
		"signal":     w.Do(t, "POST /v1/signal/"+function+"/a/paid", "status", token),
		"playground": workertest.Request(t, w.IngressURL, "PUT /"+function+"/a", "\n\x06status", "Content-Type: text/plain", token),
	}
}

func startWaitsWith(t *testing.T, variables ...string) *workertest.Worker {
	t.Helper()
	app := workertest.Prepare(t).WithWaits(t)
	app.Config.Environment = append(app.Config.Environment, variables...)
	return app.Start(t)
}

func TestAPrivateEndpointIsClosedToClientsOnEveryRoute(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		variables     []string
		token, remedy string
	}{
		"the API token":       {threeTokens, asSender, "send the worker's STATEFUN_ADMIN_TOKEN"},
		"no admin token set":  {threeTokens[:2], asSender, "start the worker with STATEFUN_ADMIN_TOKEN"},
		"no token set at all": {nil, asAdmin, "start the worker with STATEFUN_ADMIN_TOKEN"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startWaitsWith(t, c.variables...)
			for _, function := range []string{"wait/vault", "wait/guard"} {
				answers := tryEveryDoor(t, w, function, c.token)
				for door, answer := range answers {
					if answer.Status != 403 {
						t.Fatalf("%s to %s: got %d %s", door, function, answer.Status, answer.Body)
					}
					answer.Want(403, "private endpoint", function, "wait/vault", c.remedy)
				}
				answers["bulk"].Want(403, `"line":2`)
				answers["playground"].WantHeader("Status", "403")
			}
			const asReader = "Authorization: Bearer secret-read"
			w.Do(t, "GET /v1/status", "", asReader).Want(200, `"backlog":0,"timers":0`)
			w.Do(t, "GET /v1/state/test/echo", "", asReader).Want(200, `"items":[]`)
		})
	}
}

func TestAPrivateEndpointServesFunctionsConnectorsAndTheAdmin(t *testing.T) {
	t.Parallel()
	w := startWaitsWith(t, threeTokens...)
	for function, token := range map[string]string{"wait/vault": asAdmin, "wait/guard": asAdmin, "wait/order": asSender, "wait/team": asSender} {
		for door, answer := range tryEveryDoor(t, w, function, token) {
			if answer.Status > 202 {
				t.Errorf("%s to %s: got %d %s", door, function, answer.Status, answer.Body)
			}
		}
	}
	w.Do(t, "POST /v1/signal/wait/vault/b/open", "opened", asAdmin).Want(202)
	w.Do(t, "POST /v1/call/wait/order/b", "forward", asSender).WantBody("opened")
	w.Do(t, "POST /v1/webhooks/wait/payments", `{"order":"b","id":1}`, asSender).Want(202)
	w.Do(t, "POST /v1/call/wait/vault/b", "paid", asAdmin).WantBody(`{"order":"b","id":1}`)
}

func TestAnAgentIsPrivateForTheTypesThatAPrivateActionListensTo(t *testing.T) {
	t.Parallel()
	w := startWaitsWith(t, threeTokens...)
	for _, typename := range []string{"test/Secret", "test/Both"} {
		for route := range strings.FieldsSeq("send call query") {
			w.Do(t, "POST /v1/"+route+"/wait/team/a", "{}", "Statefun-Type: "+typename, asSender).Want(403, `action \"wait/vault\"`)
		}
		w.Do(t, "POST /v1/signal/wait/team/a/paid", "{}", "Statefun-Type: "+typename, asSender).Want(202)
		w.Do(t, "POST /v1/signal/wait/guard/a/paid", "{}", "Statefun-Type: "+typename, asSender).Want(403)
	}
}
