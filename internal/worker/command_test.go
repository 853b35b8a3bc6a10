package worker

import (
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"
)

// startScript returns once the script has printed a byte. ended waits until every process of it has gone,
// which the end of their shared output shows, and returns what else they printed.
func startScript(t *testing.T, script string) (c *command, ended func() string) {
	t.Helper()
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	config := DefaultConfig()
	config.Command, config.Stdout, config.Logger = []string{"sh", "-c", script}, input, slog.New(slog.DiscardHandler)
	if c, err = startCommand(&config, nil); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = output.Close() })
	if input.Close() != nil || output.SetReadDeadline(time.Now().Add(40*time.Second)) != nil {
		t.Fatal("cannot prepare the pipe")
	}
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return c, func() string {
		t.Helper()
		rest, err := io.ReadAll(output)
		if err != nil {
			t.Errorf("a process is still running: %v", err)
		}
		return string(rest)
	}
}

const (
	// As with `go run`, the leader dies at once and its child takes a moment.
	politeChild   = `(trap 'sleep 0.1; echo goodbye; exit' TERM; echo; for _ in $(seq 600); do sleep 0.1; done) 2>/dev/null & wait`
	stubbornChild = `(trap '' TERM; echo; sleep 60) & wait`
)

func TestStoppingEndsChildren(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]string{politeChild: "goodbye\n", stubbornChild: ""} {
		c, ended := startScript(t, script)
		c.stop()
		if got := ended(); got != want {
			t.Errorf("%s printed %q, want %q", script, got, want)
		}
	}
}

func TestTheWatchdogEndsChildrenWhenTheWorkerDies(t *testing.T) {
	t.Parallel()
	c, ended := startScript(t, stubbornChild)
	defer c.stop()
	// This is all that the worker's death does to the watchdog.
	if err := c.watchdog.input.(io.Closer).Close(); err != nil {
		t.Fatal(err)
	}
	ended()
}

func TestACommandThatEndsByItselfLeavesNoChild(t *testing.T) {
	t.Parallel()
	c, ended := startScript(t, `sleep 60 & echo; exit 7`)
	<-c.exited
	if err := c.exitError(t.Context()); err == nil || !strings.Contains(err.Error(), "exit status 7") {
		t.Errorf("got %v, want the exit status", err)
	}
	c.stop()
	ended()
}
