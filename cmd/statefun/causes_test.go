package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// A stalled disk must not make stats leave functions out, or purge timers.
func init() { allPartitionsTimeout = time.Minute }

// notes runs a command that succeeds, and returns its standard error.
func (s shell) notes(line string) string {
	s.t.Helper()
	var stdout, stderr workertest.Output
	if code := execute(s.t.Context(), strings.Fields(line), process{strings.NewReader(""), &stdout, &stderr, s.environment}); code != 0 {
		s.t.Fatalf("statefun %s: exit code %d\n%s", line, code, &stderr)
	}
	return stderr.String()
}

func TestStatsHasAWildcardsFunctionsAfterARestart(t *testing.T) {
	app := workertest.Prepare(t)
	first := app.Start(t)
	shellFor(t, first).run("call test/whoami/a x", 0)
	if err := first.Stop(); err != nil {
		t.Fatal(err)
	}
	shellFor(t, app.Start(t)).run("stats", 0, "\ntest/whoami  0 ")
}

func TestAMissSaysWhatItIs(t *testing.T) {
	w := workertest.Start(t)
	sh := shellFor(t, w)
	const exact, unknown = "Ids must match exactly: 'statefun state test/other'", "The module has no function tset/echo"
	for line, want := range map[string]string{
		"state test/other/a": exact, "state tset/echo/a": unknown, "state tset/echo": unknown, "state test/other": "No id of test/other has state",
	} {
		if got := sh.notes(line); !strings.Contains(got, want) {
			t.Errorf("statefun %s: %q lacks %q", line, got, want)
		}
	}
	sh.run("purge test/other/a", exitFailure, "nothing was purged", exact)
	sh.run("purge tset/echo/a", exitFailure, "nothing was purged", unknown)
	sh.run("purge test/other/a --yes", 0, "test/other/a had no state, waiting messages, timers or history")
	sh.run("purge test/other/a --only messages --yes", 0, "nothing was purged")
	sh.run("send test/other/a x --delay 1h", 0)
	sh.run("purge test/other/a --yes", 0, "Purged test/other/a.")
}

func TestListsShowOneLineOfAStackTrace(t *testing.T) {
	builder := statefun.StatefulFunctionsBuilder()
	panics := statefun.StatefulFunctionPointer(func(statefun.Context, statefun.Message) error { panic("no tea") })
	if err := builder.WithSpec(statefun.StatefulFunctionSpec{FunctionType: statefun.TypeNameFrom("shop/panics"), Function: panics}); err != nil {
		t.Fatal(err)
	}
	// The function "down" gets a 404.
	paths := http.NewServeMux()
	paths.Handle("/panics", builder.AsHandler())
	functions := httptest.NewServer(paths)
	t.Cleanup(functions.Close)
	app := workertest.Prepare(t)
	app.Config.Modules = append(app.Config.Modules, writeFile(t,
		"kind: io.statefun.endpoints.v2/http\nspec: {functions: shop/*, urlPathTemplate: '"+functions.URL+"/{function.name}'}"))
	w := app.Start(t)
	sh := shellFor(t, w)
	for _, name := range []string{"panics", "down"} {
		sh.run("send shop/"+name+"/a x", 0)
	}
	w.Await(t, "/v1/status", `"failing":2`)
	listed := sh.run("failing", 0, "no tea ...\n") + sh.run("status", 0, "no tea")
	sh.run("failing --json", 0, "causes_test.go", `"outage":true`)
	if note := sh.notes("failing"); !strings.Contains(note, "--json") {
		t.Errorf("the note is %q", note)
	}
	sh.run("mailbox shop/down/a", 0, "Outage")
	if mailbox := sh.run("mailbox shop/panics/a", 0, "no tea\n", "\n              panic("); strings.Contains(mailbox, "Outage") {
		t.Errorf("a message's own failure is an outage:\n%s", mailbox)
	}
	sh.run("skip shop/panics/a", 0)
	if listed += sh.run("dead-letters", 0, "no tea ..."); strings.Contains(listed, "causes_test.go") {
		t.Errorf("a list has a stack trace:\n%s", listed)
	}
}

func TestValidateNamesAKubernetesManifest(t *testing.T) {
	for kind, want := range map[string]string{"ConfigMap": "Kubernetes ConfigMap, and the module is the text under its data", "Service": `Kubernetes manifest of the kind "Service"`} {
		path := writeFile(t, "apiVersion: v1\nkind: "+kind+"\nmetadata: {name: module}\ndata:\n  module.yaml: |\n    kind: io.statefun.endpoints.v2/http\n")
		if output := (shell{t: t}).run("validate "+path, exitFailure, want); strings.Count(output, "input.yaml:") != 1 {
			t.Errorf("other problems bury the cause:\n%s", output)
		}
	}
}

func TestSendNamesAJSONArray(t *testing.T) {
	sh := shellFor(t, workertest.Start(t))
	const message = `{"function":"test/echo","id":"a","type":"t/T","json":1}`
	for _, array := range []string{"[" + message + "]", " [\n  " + message + "\n]\n"} {
		sh.piping(array).run("send", exitFailure, "line 1: this is a JSON array", "jq -c")
	}
}
