package console_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestTourInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	app.Config.Environment = append(app.Config.Environment, "STATEFUN_READ_TOKEN=reader", "STATEFUN_ADMIN_TOKEN=administrator")
	worker := app.Start(t)
	controls.HandleFunc("POST /stop", func(http.ResponseWriter, *http.Request) {
		if err := worker.Stop(); err != nil {
			t.Errorf("stop the worker: %v", err)
		}
	})
	play(t, "tour", worker.URL, controls)
}

func TestMishapsInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	play(t, "mishaps", startProcess(t, app).URL, controls)
}

// startProcess runs an app's modules in a worker that has a process of its own.
func startProcess(t *testing.T, app *workertest.App, flags ...string) *harness.Worker {
	t.Helper()
	var variables, documents []string
	for _, variable := range app.Config.Environment {
		name, value, _ := strings.Cut(variable, "=")
		variables = append(variables, "${"+name+"}", value)
	}
	for _, path := range app.Config.Modules {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, strings.NewReplacer(variables...).Replace(string(text)))
	}
	return harness.StartWorker(t, harness.Module(t, documents...), flags...)
}

// prepareBank also returns the routes by which a script does what it cannot do through the worker's API.
func prepareBank(t *testing.T) (*workertest.App, *http.ServeMux) {
	t.Helper()
	bank := bank{entered: make(chan struct{}, 1), finish: make(chan struct{})}
	functions := httptest.NewServer(bank.handler(t))
	t.Cleanup(functions.Close)

	app := workertest.Prepare(t)
	t.Cleanup(func() {
		if printed := app.Output.String(); t.Failed() && printed != "" {
			t.Logf("The worker printed:\n%s", printed)
		}
	})
	module := filepath.Join(t.TempDir(), "module.yaml")
	if err := os.WriteFile(module, []byte(bankModule), 0o600); err != nil {
		t.Fatal(err)
	}
	app.Config.Modules = append(app.Config.Modules, module)
	app.Config.Environment = append(app.Config.Environment, "BANK="+functions.URL)

	controls := http.NewServeMux()
	controls.HandleFunc("POST /deploy/{version}", func(_ http.ResponseWriter, r *http.Request) {
		bank.badDeploy.Store(r.PathValue("version") == "bad")
	})
	controls.HandleFunc("POST /slow/entered", func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-bank.entered:
		case <-r.Context().Done():
		}
	})
	controls.HandleFunc("POST /slow/finish", func(http.ResponseWriter, *http.Request) { close(bank.finish) })
	return app, controls
}

// play has testdata/main.mjs work the console of a real worker in Chromium.
func play(t *testing.T, name, workerURL string, controls http.Handler) {
	t.Helper()
	stage := httptest.NewServer(controls)
	t.Cleanup(stage.Close)

	// The test cache knows only the files that this process looks at.
	if err := os.CopyFS(t.TempDir(), os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	script := exec.CommandContext(ctx, program(t, "node"), filepath.Join("testdata", "main.mjs"), name)
	script.Env = append(os.Environ(), "CHROMIUM="+program(t, "chromium"), "WORKER="+workerURL, "STAGE="+stage.URL)
	// On an interrupt Playwright closes the browser.
	script.Cancel = func() error { return script.Process.Signal(os.Interrupt) }
	script.WaitDelay = 30 * time.Second
	output, err := script.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", output)
}

func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(harness.Root(t), ".tools", "bin", name))
	if err != nil {
		path, err = exec.LookPath(name)
	}
	if err != nil {
		t.Fatalf("%s is missing: run make test, which installs it", name)
	}
	return path
}
