package console_test

import (
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

// The worker has been restarted since bank/account got its state, and nothing listens for the namespace "down".
func TestClarityInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	app.Config.Modules = append(app.Config.Modules, harness.Module(t,
		"kind: io.statefun.endpoints.v2/http\nspec: {functions: down/*, urlPathTemplate: 'http://"+harness.Loopback(testport.Free(t))+"/'}\n"))
	first := app.Start(t)
	first.Do(t, "POST /v1/send/bank/account/ada", "5", asLong, "Content-Type: text/plain").Want(202)
	first.Await(t, "/v1/state/bank/account/ada", "balance")
	if err := first.Stop(); err != nil {
		t.Fatal(err)
	}
	play(t, "clarity", app.Start(t).URL, controls)
}
