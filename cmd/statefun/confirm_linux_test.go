package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

// openTerminal returns the two ends of a new terminal, which lasts as long as the test.
func openTerminal(t *testing.T) (person, terminal *os.File) {
	t.Helper()
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	person, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	t.Cleanup(func() { must(person.Close()) })
	must(unix.IoctlSetPointerInt(int(person.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(person.Fd()), unix.TIOCGPTN)
	must(err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	t.Cleanup(func() { _ = terminal.Close() }) // It may be closed already.
	return person, terminal
}

// answering runs a command at a terminal of its own, where keys are typed. It returns what the terminal showed.
func (s shell) answering(keys, line string, code int) string {
	s.t.Helper()
	person, terminal := openTerminal(s.t)
	if _, err := person.WriteString(keys); err != nil {
		s.t.Fatal(err)
	}
	got := execute(s.t.Context(), strings.Fields(line), process{terminal, terminal, terminal, s.environment})
	if err := terminal.Close(); err != nil {
		s.t.Fatal(err)
	}
	shown, _ := io.ReadAll(person) // A closed terminal ends in an error.
	if got != code {
		s.t.Fatalf("statefun %s, answered %q: exit code %d, want %d\n%s", line, keys, got, code, shown)
	}
	return string(shown)
}

func TestOnlyYesGoesAhead(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithAgent(t).Start(t)
	sh := shellFor(t, w)
	sh.run("state set test/echo/a \x1b[2J \u202e --type string --yes", 0)
	sh.run("pause test/echo/a", 0)
	sh.piping("\x1b[2J\u009b").run("send test/echo/a", 0)
	sh.run("send team/agent/a x", 0)
	w.Await(t, "/v1/runs/team/agent/a", `"committed":1`)
	for _, step := range []struct{ line, says, after string }{
		{"skip test/echo/a", `\u009b`, `"backlog":1,`},
		{"cancel team/agent/a", "1 of 3 tasks", `"backlog":0,`},
		{"dead-letters delete --all", "2 dead letters", `"deadLetters":0,`},
	} {
		for _, keys := range []string{"n\n", "\n", "yesterday\n", "\x04"} {
			shown := sh.answering(keys, step.line, exitFailure)
			if !strings.Contains(shown, step.says) || !strings.Contains(shown, "[y/N]") || strings.ContainsAny(shown, "\x1b\u009b") {
				t.Errorf("%s showed %q", step.line, shown)
			}
		}
		if status := sh.run("status --json", 0); strings.Contains(status, step.after) {
			t.Errorf("%s went ahead: %s", step.line, status)
		}
		sh.answering(" Y\n", step.line, 0)
		sh.run("status --json", 0, step.after)
	}
	for _, line := range []string{"purge test/echo/a", "state delete test/echo/a \x1b[2J", "state set test/echo/a \x1b[2J \u009b"} {
		if shown := sh.answering("n\n", line, exitFailure); !strings.Contains(shown, `\x1b[2J`) || strings.ContainsAny(shown, "\x1b\u009b\u202e") {
			t.Errorf("%q showed %q", line, shown)
		}
	}
	sh.run("state test/echo", 0, "test/echo/a")
	sh.answering("yes\n", "purge test/echo/a", 0)
	sh.run("state test/echo --json", 0, `{"items":[]}`)
}
