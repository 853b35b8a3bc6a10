package workertest

import (
	"os"
	"path/filepath"
	"testing"
)

const agentText = `kind: io.statefun.agent.v1/agent
spec:
  function: team/agent
  actions:
    - {function: test/first, listensTo: [io.statefun.types/string]}
    - {function: test/failing, listensTo: [io.statefun.types/string]}
    - {function: test/last, listensTo: [io.statefun.types/string]}
`

// WithAgent adds the agent team/agent. A string starts a run of three tasks, whose second fails without end.
func (a *App) WithAgent(t testing.TB) *App {
	t.Helper()
	return a.withModule(t, agentText)
}

func (a *App) withModule(t testing.TB, text string) *App {
	t.Helper()
	path := filepath.Join(t.TempDir(), "more.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	a.Config.Modules = append(a.Config.Modules, path)
	return a
}
