package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
)

// The agent's action is the actor's code, so that two function types set timers for one id.
func TestTwoFunctionTypesKeepTheirTimersUnderOneToken(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		const other = "agents/other"
		agent := fmt.Sprintf("kind: io.statefun.agent.v1/agent\nspec:\n  function: %s\n  actions: [{function: %s, listensTo: [%s]}]\n",
			other, functions.Actor, functions.ScriptType)
		module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, s.sdk).URL), agent)
		worker := harness.StartWorker(t, module, s.backend.Start(t)...)

		perform(worker, "42", later(distant, "reminder", "bob", "replaced"))
		worker.Call(other, "42", script("", later(distant, "reminder", "bob", "cancelled"), functions.Step{Answer: "done"}))
		equal(t, "timers", worker.Status().Timers, 2)

		lines, imported := filepath.Join(t.TempDir(), "lines"), harness.NewWorker(t, module)
		succeeds(t, "export", takeSavepoint(t, &member{Worker: worker}), "--output", lines)
		equal(t, "exported timers", strings.Count(string(readFile(t, lines)), `"token":"reminder"`), 2)
		succeeds(t, "import", lines, "--data-dir", imported.DataDir)
		imported.Start()
		worker.Crash()

		for _, w := range []*harness.Worker{worker, imported} {
			perform(w, "42", later(short, "reminder", "bob", "fired"))
			awaitNotes(t, w, "bob", "fired")
			w.AwaitCounts(harness.Status{Timers: 1})
			perform(w, "42", cancel("reminder"))
			w.AwaitCounts(harness.Status{})
		}
	})
}
