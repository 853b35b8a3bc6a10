//go:build rehearsal

// Package cutover runs Apache StateFun on Flink, to rehearse the move to this runtime and to record the savepoints in
// internal/flink/testdata. `make rehearse` runs it.
package cutover

import (
	"flag"
	"os"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
)

var (
	record = flag.Bool("record", false, "write the savepoints of internal/flink/testdata anew, and do not rehearse")
	apache = flag.String("apache", "3.3", "the `version` of Apache StateFun to rehearse with: 3.0, 3.2 or 3.3")
)

func TestMain(m *testing.M) {
	flag.Parse()
	chosen := "TestCutover"
	if *record {
		chosen = "TestRecord"
	}
	if pattern := flag.Lookup("test.run").Value; pattern.String() == "" {
		_ = pattern.Set(chosen) // A string flag takes any value.
	}
	os.Exit(harness.Main(m))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
