package worker_test

import (
	"os"
	"path/filepath"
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
