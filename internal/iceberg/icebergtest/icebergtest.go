// Package icebergtest runs pyiceberg, as an independent reader, another engine and a catalog. It needs [s3test.Main].
package icebergtest

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/internal/objects/s3test"
)

func python(script string, args ...string) *exec.Cmd {
	_, source, _, _ := runtime.Caller(0)
	root := filepath.Join(filepath.Dir(source), "..", "..", "..")
	command := exec.CommandContext(context.Background(), filepath.Join(root, ".tools", "python", "bin", "python"), append([]string{"-B", filepath.Join(root, "tools", "python", script)}, args...)...)
	// It would read a configuration from the home folder.
	command.Env = append(os.Environ(), "HOME="+os.DevNull)
	return command
}

// Run gives a command of tools/python/iceberg_engine.py a table, and returns its output.
func Run(t testing.TB, place string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	command := python("iceberg_engine.py", append([]string{place}, args...)...)
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("pyiceberg, which make test installs, failed at %q: %v\n%s", args, err, &complaints)
	}
	return string(output)
}

// Result is what a reader finds.
type Result[Row any] struct {
	Rows []Row
	// Operation is a snapshot's. Files and Types are a scan's.
	Operation string
	Files     int
	Types     map[string]string
}

// Snapshots reads each of a table's snapshots, the oldest first.
func Snapshots[Row any](t testing.TB, place string) []Result[Row] {
	t.Helper()
	return decode[Row](t, Run(t, place, "snapshots"))
}

// Scan reads the rows of the current snapshot that match a filter, such as "true".
func Scan[Row any](t testing.TB, place, filter string) Result[Row] {
	t.Helper()
	return decode[Row](t, Run(t, place, "scan", filter))[0]
}

func decode[Row any](t testing.TB, output string) (results []Result[Row]) {
	t.Helper()
	for line := range strings.Lines(output) {
		var result Result[Row]
		if err := json.Unmarshal([]byte(line), &result); err != nil {
			t.Fatal(err)
		}
		results = append(results, result)
	}
	return results
}

// Catalog is a REST catalog, which runs until its test ends.
type Catalog struct {
	URL       string
	intercept atomic.Pointer[s3test.Interceptor]
}

// StartCatalog starts one with no tables.
func StartCatalog(t testing.TB) *Catalog {
	t.Helper()
	command := python("iceberg_catalog.py", t.TempDir())
	command.Stderr = t.Output()
	input, _ := command.StdinPipe() // These fail only for a command that has started.
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatalf("%v: run make test, which installs pyiceberg", err)
	}
	t.Cleanup(func() {
		_ = input.Close()
		_ = command.Wait()
	})
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		t.Fatalf("the catalog has not started: %v", err)
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: strings.TrimPrefix(strings.TrimSpace(line), "http://")})
	proxy.Transport, proxy.ErrorLog = &http.Transport{DisableKeepAlives: true}, log.New(io.Discard, "", 0)
	c := &Catalog{}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := c.intercept.Load(); intercept != nil && *intercept != nil {
			(*intercept)(w, r, proxy)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	c.URL = front.URL
	return c
}

// Intercept gives the catalog's requests to a function from now on. nil ends that.
func (c *Catalog) Intercept(intercept s3test.Interceptor) { c.intercept.Store(&intercept) }
