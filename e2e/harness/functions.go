package harness

import (
	"slices"
	"testing"

	"github.com/statefun-go/statefun/internal/testport"
)

// servingLine is what each program prints once it listens.
const servingLine = "serving functions"

func functionsURL(address string) string { return "http://" + address + "/statefun" }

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
	f := &Functions{URL: functionsURL(address), t: t, command: sdk.Command(t, address)}
	f.Start()
	return f
}

// Start serves the functions again after Kill.
func (f *Functions) Start(args ...string) {
	f.t.Helper()
	f.Process = StartProcess(f.t, f.command[0], slices.Concat(f.command[1:], args)...)
	f.AwaitOutput(servingLine)
}

// StartExample starts the program of examples/cart, examples/components or examples/saga.
func StartExample(t testing.TB, name string, args ...string) *Process {
	t.Helper()
	return StartProcess(t, program(t, name), args...)
}
