package worker_test

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/worker"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func TestBadSettingsLeaveNoData(t *testing.T) {
	taken := httptest.NewServer(http.NotFoundHandler())
	defer taken.Close()
	for want, change := range map[string]func(*worker.Config){
		"--insecure":           func(c *worker.Config) { c.Listen = ":0" },
		"HOST:PORT":            func(c *worker.Config) { c.Listen = "8080" },
		"free that address":    func(c *worker.Config) { c.Listen = taken.Listener.Addr().String() },
		"STATEFUN_ADMIN_TOKEN": func(c *worker.Config) { c.Environment = append(c.Environment, "STATEFUN_ADMIN_TOKEN=a secret") },
		"are the same": func(c *worker.Config) {
			c.Environment = append(c.Environment, "STATEFUN_READ_TOKEN=secret", "STATEFUN_ADMIN_TOKEN=secret")
		},
		"go together":              func(c *worker.Config) { c.TLSCert = "cert.pem" },
		"--tls-key cannot be read": func(c *worker.Config) { c.TLSCert, c.TLSKey = c.Modules[0], "the secret itself" },
		"--partitions":             func(c *worker.Config) { c.Partitions = -1 },
		"--lease":                  func(c *worker.Config) { c.Lease = time.Millisecond },
		"--advertise":              func(c *worker.Config) { c.Advertise = ":8080" },
		"--memory-budget":          func(c *worker.Config) { c.MemoryBudget = 256 },
		"--materialize-interval":   func(c *worker.Config) { c.MaterializeInterval = 0 },
		"absent.yaml":              func(c *worker.Config) { c.Modules = []string{"absent.yaml"} },
	} {
		app := workertest.Prepare(t)
		change(&app.Config)
		w, err := app.Launch()
		if err == nil {
			t.Fatalf("started in spite of %s; stopping: %v", want, w.Stop())
		}
		wantError(t, err, want)
		if _, statErr := os.Stat(app.Config.DataDir); !errors.Is(statErr, fs.ErrNotExist) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%v: touched the data directory or showed a secret", err)
		}
	}
}

func TestGreetingHasARequestThatWorksAndSendsNothing(t *testing.T) {
	for _, variable := range []string{"NO_TOKEN", "STATEFUN_API_TOKEN", "STATEFUN_READ_TOKEN", "STATEFUN_ADMIN_TOKEN"} {
		t.Run(variable, func(t *testing.T) {
			app := workertest.Prepare(t)
			app.Config.Environment = append(app.Config.Environment, variable+"=secret")
			w := app.Start(t)
			workertest.Eventually(t, "the greeting", func() bool { return strings.Contains(w.Output.String(), "curl") })
			// With no other option, curl makes a GET.
			found := regexp.MustCompile(`curl (?:-H "(.*)" )?` + w.URL + `(\S+)\n`).FindStringSubmatch(w.Output.String())
			if found == nil {
				t.Fatalf("no plain GET in %s", w.Output)
			}
			var headers []string
			if found[1] != "" {
				headers = append(headers, strings.ReplaceAll(found[1], "$"+variable, "secret"))
			}
			w.Do(t, "GET "+found[2], "", headers...).Want(200)
		})
	}
}

func TestStoppingLetsCallsFinish(t *testing.T) {
	w := workertest.Start(t)
	w.Do(t, "GET /readyz", "").Want(200)
	inFlight := holdACall(t, w)
	w.Interrupt()
	w.Await(t, "/readyz", `"status":503`)
	w.Do(t, "GET /healthz", "").Want(200)
	w.Do(t, "POST /v1/send/test/echo/a", "").Want(503).WantHeader("Retry-After", "1")
	w.Release()
	inFlight().WantBody("patience")
}

func TestACallPastTheShutdownTimeoutIsAnsweredAfterARestart(t *testing.T) {
	app := workertest.Prepare(t)
	app.Config.ShutdownTimeout = 10 * time.Millisecond
	w := app.Start(t)
	inFlight := holdACall(t, w)
	if err := w.Stop(); err != nil {
		t.Fatal(err)
	}
	location := inFlight().Want(504).Header.Get("Location")
	app.Release()
	app.Start(t).Do(t, "GET "+location, "").WantBody("patience")
}

// holdACall returns once the function has the call. Its state is known by then, so that call is the last.
func holdACall(t *testing.T, w *workertest.Worker) func() workertest.Response {
	t.Helper()
	answer := workertest.Begin(t, w.URL, "POST /v1/call/test/held/a", "patience")
	select {
	case <-w.Entered:
	case <-time.After(time.Minute):
		t.Fatal("the function was not called")
	}
	return answer
}

func TestASecondWorkerOnTheSameDataStartsNoCommand(t *testing.T) {
	w := workertest.Start(t)
	w.Config.Command = []string{"no-such-program"}
	_, err := w.Launch()
	wantError(t, err, w.Config.DataDir)
	w.Do(t, "POST /v1/call/test/echo/a", "still here").WantBody("still here")
}

func TestFailedStorageEndsTheWorkerWithItsCause(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	app := workertest.Prepare(t)
	app.Config.RedisURL = redis.URL()
	w, err := app.Launch()
	if err != nil {
		t.Fatal(err)
	}
	w.Do(t, "POST /v1/call/test/echo/a", "kept").WantBody("kept")
	redis.Do("HSET", "statefun:{statefun}:app", "storeId", "ANOTHER")

	giveUp := time.AfterFunc(time.Minute, w.Interrupt)
	wantError(t, w.Wait(), "Redis")
	if !giveUp.Stop() {
		t.Error("the worker carried on with a Redis that holds another store")
	}
}
