package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
)

func TestAWrongURLIsCorrectedWithoutARestartAndTheLogIsJSON(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, idleEndpoint(t))
	worker := harness.NewWorker(t, module, "--log-format", "json")
	worker.Launch()
	worker.AwaitOutput(`"msg":"listening"`)
	worker.Send(functions.Counter, "ada", text(""))

	corrected := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	equal(t, "the edit's outcome", os.Rename(corrected, module), nil)
	equal(t, "reply", worker.Call(functions.Counter, "ada", text("")), integer(2))
	worker.AwaitOutput(`"changes":"changed endpoint e2e/\*"`)
	worker.HangUp()
	worker.AwaitOutput("settings are unchanged")
	worker.Stop()

	for line := range strings.Lines(worker.Output()) {
		if record := harness.Decode[struct{ Time, Level, Msg string }](t, line); record.Time == "" || record.Level == "" || record.Msg == "" {
			t.Errorf("%s is not a whole record", line)
		}
	}
}

func TestAModuleThatIsRewrittenInPlaceUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	url := harness.StartFunctions(t, harness.Go).URL
	endpoint := func(function string) string { return strings.Replace(harness.Endpoint(url), "e2e/*", function, 1) }
	first, second := endpoint(functions.Actor), "---\n"+endpoint(functions.Counter)
	module := harness.Module(t, first+second)
	worker := harness.StartWorker(t, module)
	sent := 0
	// The load is for the function in the file's second half.
	loadUntil := func(line string) {
		t.Helper()
		harness.Eventually(t, func() error {
			done := strings.Contains(worker.Output(), line)
			sent++
			worker.Send(functions.Counter, "total", text(""))
			if !done {
				return fmt.Errorf("the log lacks %q", line)
			}
			return nil
		})
	}

	file, err := os.Create(module)
	equal(t, "opening the module", err, nil)
	_, err = file.WriteString(first)
	equal(t, "the first half", err, nil)
	loadUntil("refused the edited module")
	mentions(t, worker.Expect(http.StatusOK, harness.Get("/v1/stats")).Body, "removes endpoint e2e/counter", "SIGHUP")
	mentions(t, worker.Expect(http.StatusOK, harness.Get("/metrics")).Body, "statefun_module_refused 1")
	_, err = file.WriteString(second + "---\n" + endpoint(functions.Swap))
	equal(t, "the second half", errors.Join(err, file.Close()), nil)
	loadUntil("added endpoint e2e/swap")
	worker.AwaitCounts(harness.Status{})
	equal(t, "the count", worker.Call(functions.Counter, "total", text("")), integer(sent+1))
	mentions(t, worker.Expect(http.StatusOK, harness.Get("/metrics")).Body, "statefun_module_refused 0")

	equal(t, "a removal that is meant", os.WriteFile(module, []byte(first+second), 0o600), nil)
	worker.AwaitOutput("removes endpoint e2e/swap")
	worker.HangUp()
	worker.AwaitOutput("removed endpoint e2e/swap")
}
