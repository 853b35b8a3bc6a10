package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/statefun-go/statefun/internal/testport"
)

// SDK is one of the two programs that serve the test functions.
type SDK string

const (
	Go         SDK = "go"
	JavaScript SDK = "javascript"
)

// SDKs lists both.
var SDKs = []SDK{Go, JavaScript}

// Command returns the command line that serves the functions on an address.
func (s SDK) Command(t testing.TB, address string) []string {
	t.Helper()
	if s == Go {
		return []string{program(t, "golang"), address}
	}
	node, err := exec.LookPath(filepath.Join(Root(t), ".tools", "bin", "node"))
	if err != nil {
		node, err = exec.LookPath("node")
	}
	if err != nil {
		t.Fatal("Node.js is missing: run make test, which installs it")
	}
	directory := filepath.Join(Root(t), "e2e", "functions", "javascript")
	if _, err := os.Stat(filepath.Join(directory, "node_modules", "apache-flink-statefun")); err != nil {
		t.Fatal("Apache's JavaScript SDK is missing: run make test, which installs it")
	}
	return []string{node, filepath.Join(directory, "main.js"), address}
}

// Functions serves the test functions, at the same URL every time that it starts.
type Functions struct {
	*Process
	URL string

	t       testing.TB
	command []string
}

// StartFunctions returns once the functions are being served.
func StartFunctions(t testing.TB, sdk SDK) *Functions {
	t.Helper()
	address := Loopback(testport.Free(t))
	f := &Functions{URL: "http://" + address + "/statefun", t: t, command: sdk.Command(t, address)}
	f.Start()
	return f
}

// Start serves the functions again after Kill.
func (f *Functions) Start(args ...string) {
	f.t.Helper()
	f.Process = StartProcess(f.t, f.command[0], slices.Concat(f.command[1:], args)...)
	f.AwaitOutput("serving functions")
}

// StartExample starts the program of examples/cart, examples/components or examples/saga.
func StartExample(t testing.TB, name string, args ...string) *Process {
	t.Helper()
	return StartProcess(t, program(t, name), args...)
}
