package worker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestAReloadMakesAnEndpointPrivateOrPublic(t *testing.T) {
	t.Parallel()
	e := prepareEditable(t).start(t)
	wantStatuses := func(api, playground int) {
		t.Helper()
		e.Do(t, "POST /v1/send/live/echo/a", "").Want(api)
		workertest.Request(t, e.IngressURL, "PUT /live/echo/a", "", "Content-Type: text/plain").Want(playground)
	}
	e.edit(t, endpoint("live/*", "${FUNCTIONS}", ""))
	wantStatuses(202, 200)
	wantText(t, e.edit(t, endpoint("live/*", "${FUNCTIONS}", "private: true")), "changed endpoint live/*")
	wantStatuses(403, 403)

	// A file that may be half written must not open the endpoint.
	e.after(t, "spec.private", func() {
		must(t, os.WriteFile(filepath.Join(e.folder, "live.yaml"), []byte(endpoint("live/*", "${FUNCTIONS}", "")), 0o600))
	})
	wantStatuses(403, 403)

	e.edit(t, endpoint("live/*", "${FUNCTIONS}", "private: true"), endpoint("live/echo", "${FUNCTIONS}", ""))
	wantStatuses(202, 200)
	e.Do(t, "POST /v1/send/live/other/a", "").Want(403)
}

func TestTheGreetingSuggestsNoPrivateFunction(t *testing.T) {
	t.Parallel()
	app, path := workertest.Prepare(t), filepath.Join(t.TempDir(), "private.yaml")
	replaceFile(t, path, endpoint("live/vault", "${FUNCTIONS}", "private: true"))
	app.Config.Modules = append([]string{path}, app.Config.Modules...)
	w := app.Start(t)
	workertest.Eventually(t, "the greeting", func() bool { return strings.Contains(w.Output.String(), "curl") })
	wantText(t, w.Output.String(), "/v1/call/test/echo/ada")
}
