package worker_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/connector/signature"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

const webhooks = `---
kind: io.statefun.webhook.v1/ingress
spec: {id: a/b/signed, valueType: test/T, targets: [test/echo], key: /id, verify: {scheme: standard-webhooks, secret: a2V5}}
---
kind: io.statefun.webhook.v1/ingress
spec: {id: test/plain, valueType: test/T, targets: [test/echo], key: /id}
`

// addWebhooks renames a file into place, so that a worker which is running takes it.
func addWebhooks(t *testing.T, app *workertest.App) {
	t.Helper()
	path, next := app.Config.Modules[0], filepath.Join(t.TempDir(), "next")
	text, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(next, append(text, webhooks...), 0o600)
	}
	if err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWebhookNeedsASignatureOrElseTheAPIToken(t *testing.T) {
	t.Parallel()
	const body, asSender = `{"id": "x/y"}`, "Authorization: Bearer api"
	app := workertest.Prepare(t)
	app.Config.Environment = append(app.Config.Environment, "STATEFUN_API_TOKEN=api", "STATEFUN_READ_TOKEN=read")
	addWebhooks(t, app)
	w, header := app.Start(t), http.Header{}
	signature.Sign(header, [][]byte{[]byte("key")}, "1", []byte(body))
	var signed []string
	for name := range header {
		signed = append(signed, name+": "+header.Get(name))
	}
	w.Do(t, "POST /v1/webhooks/a%2Fb/signed", body, asSender).Want(401, "webhook-signature")
	w.Do(t, "POST /v1/webhooks/test/plain", body, signed...).Want(401, "STATEFUN_API_TOKEN")
	w.Do(t, "POST /v1/webhooks/test/plain", body, "Authorization: Bearer read").Want(403)
	w.Do(t, "POST /v1/webhooks/test/none", body, asSender).Want(404, "no webhook ingress")
	w.Do(t, "POST /v1/webhooks/a%2Fb/signed", body, signed...).Want(202)
	w.Do(t, "POST /v1/webhooks/a%2Fb/signed", body, signed...).Want(202)
	w.Do(t, "POST /v1/webhooks/test/plain", body, asSender).Want(202)
	w.Do(t, "POST /v1/call/test/echo/x%2Fy", "", asSender).Want(200)
	w.Do(t, "GET /v1/state/test/echo/x%2Fy/count", "", "Authorization: Bearer read").Want(200, `"value":3`)
}

func TestAWebhookThatAReloadAddsIsServed(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	addWebhooks(t, w.App)
	workertest.Eventually(t, "the reload", func() bool { return strings.Contains(w.Output.String(), "added webhook ingress test/plain") })
	w.Do(t, "POST /v1/webhooks/test/plain", `{"id": 1}`).Want(202)
	w.Do(t, "GET /v1/stats", "").Want(200, `"kind":"webhook-ingress","records":1`)
}

func TestAWebhookArrivesAsItsSignalOnce(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithWaits(t).Start(t)
	const first, second = `{"order":"a","id":1}`, `{"order":"a","id":2}`
	reply := workertest.Begin(t, w.URL, "POST /v1/call/wait/order/a", "paid")
	w.Await(t, "/v1/status", `"waiting":1`)
	for _, body := range []string{first, first, `{"order":"a","id":1,"attempt":3}`, second} {
		w.Do(t, "POST /v1/webhooks/wait/payments", body).Want(202)
	}
	reply().WantBody(first)
	w.Do(t, "POST /v1/call/wait/order/a", "paid").WantBody(second)
}
