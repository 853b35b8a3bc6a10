package main

import (
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestStateSearchesAFunction(t *testing.T) {
	t.Parallel()
	sh := shellFor(t, workertest.Start(t))
	for _, id := range []string{"a%2F1", "a2", "a2", "b", "b"} {
		sh.run("call test/echo/"+id+" x", 0)
	}
	sh.run("state set test/echo/b \x1bnote \u009b --type string --yes", 0)
	for flags, want := range map[string]string{
		"--prefix a/":                       "test/echo/a%2F1\n",
		"--where count>1":                   "test/echo/a2\ntest/echo/b\n",
		"--where count>1 --limit 1":         "test/echo/a2\n",
		"--where count>1 --prefix b --json": `{"items":["b"]}` + "\n",
		"--where count>1 --values":          "ADDRESS       \\x1bnote  count\ntest/echo/a2  -         2\ntest/echo/b   \"\\u009b\"  2\n",
		"--prefix a2 --values --json":       `{"items":[{"id":"a2","values":{"count":{"type":"io.statefun.types/long","value":2}}}]}` + "\n",
		"--where count>2 --values":          "",
	} {
		if got := sh.run("state test/echo "+flags, 0); got != want {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
	if note := sh.notes("state test/echo --where cuont>0"); !strings.Contains(note, "No id of test/echo matches") {
		t.Errorf("the note is %q", note)
	}
	for _, flags := range []string{"", " --values", " --json"} {
		sh.run("state test/echo --where id==\"茶\x1b\"&&count=1"+flags, exitUsage, "column 16", "\n  id==\"茶\\x1b\"&&count=1\n                     ^\n")
	}
}
