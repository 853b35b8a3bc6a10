package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/testprocess"
)

const shownLines = 60

var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

// Process is a running program. A race report or a panic in its output fails the test, and a test that
// fails shows the output.
type Process struct {
	t       testing.TB
	command *exec.Cmd
	log     string
	exited  chan struct{}
	// awaited is set once the test has waited for the process to end.
	awaited bool
}

// StartProcess runs a program in the repository's directory, until the test ends at the latest.
func StartProcess(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	// A file, unlike a pipe, is not held open by children that outlive the process.
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	command := exec.Command(path, args...) //nolint:noctx // The clean-up stops it, in order.
	command.Dir = Root(t)
	command.Stdout, command.Stderr = log, log
	command.Env = environment()
	command.SysProcAttr = testprocess.EndWithParent(syscall.SIGTERM)
	if err := errors.Join(command.Start(), log.Close()); err != nil {
		t.Fatal(err)
	}

	p := &Process{t: t, command: command, log: log.Name(), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = command.Wait() // ProcessState has the outcome.
	}()
	t.Cleanup(p.cleanUp)
	return p
}

// environment keeps a developer's own STATEFUN_* settings away from the programs under test.
func environment() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "STATEFUN_") })
	return append(inherited, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
}

// Output returns what the process has written so far, to either stream.
func (p *Process) Output() string {
	p.t.Helper()
	output, err := os.ReadFile(p.log)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(output)
}

// AwaitOutput waits for output that matches a regular expression, and returns the match and its groups.
func (p *Process) AwaitOutput(pattern string) []string {
	p.t.Helper()
	expression := regexp.MustCompile(pattern)
	var match []string
	Eventually(p.t, func() error {
		running := p.Running()
		if match = expression.FindStringSubmatch(p.Output()); match != nil {
			return nil
		}
		if !running {
			p.t.Fatalf("%s ended (%v) without printing %q", p.name(), p.command.ProcessState, pattern)
		}
		return fmt.Errorf("%s has not printed %q", p.name(), pattern)
	})
	return match
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool { return !p.endsWithin(0) }

// Terminate sends SIGTERM and does not wait.
func (p *Process) Terminate() { p.signal(syscall.SIGTERM) }

// HangUp sends SIGHUP, which asks a worker to reload, and does not wait.
func (p *Process) HangUp() { p.signal(syscall.SIGHUP) }

// Freeze is SIGSTOP. The process's connections stay open, and new ones queue up, until Thaw.
func (p *Process) Freeze() {
	p.signal(syscall.SIGSTOP)
	p.t.Cleanup(p.Thaw)
}

// Thaw is SIGCONT.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

// Kill is kill -9. It returns once the process is gone, and fails the test if it was gone already.
func (p *Process) Kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	if code := p.Wait(); code != -1 {
		p.t.Fatalf("%s exited by itself, with code %d", p.name(), code)
	}
}

// Wait returns the exit code, or -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	p.awaited = true
	if !p.endsWithin(Patience) {
		p.t.Fatalf("%s is still running after %v", p.name(), Patience)
	}
	return p.command.ProcessState.ExitCode()
}

func (p *Process) name() string {
	return fmt.Sprintf("%s (pid %d)", filepath.Base(p.command.Path), p.command.Process.Pid)
}

func (p *Process) signal(signal syscall.Signal) {
	if err := p.command.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Errorf("signal %s: %v", p.name(), err)
	}
}

func (p *Process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	default:
	}
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

func (p *Process) cleanUp() {
	// SIGTERM comes first, so that a worker stops its own children.
	p.Terminate()
	if !p.endsWithin(Patience) {
		p.t.Errorf("%s ignored SIGTERM for %v", p.name(), Patience)
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
	output := p.Output()
	if report := crash.FindStringIndex(output); report != nil {
		p.t.Errorf("%s crashed:\n%s", p.name(), output[report[0]:])
		output = output[:report[0]]
	}
	if p.t.Failed() {
		p.t.Logf("%s: %v: %v\n%s", p.name(), p.command.Args[1:], p.command.ProcessState, abridge(output))
	}
}

func abridge(output string) string {
	lines := strings.Split(output, "\n")
	if len(lines) <= shownLines {
		return output
	}
	gap := []string{fmt.Sprintf("[%d lines left out]", len(lines)-shownLines)}
	return strings.Join(slices.Concat(lines[:shownLines/2], gap, lines[len(lines)-shownLines/2:]), "\n")
}
