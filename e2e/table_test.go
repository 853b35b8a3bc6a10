package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	tableWriter = "e2e/writer"
	tableKeys   = 20
)

type tableRow struct {
	Key    string `json:"key"`
	Day    string `json:"day"`
	Number int    `json:"number"`
}

// serveTableWriter serves a function that sends each message to the table as it is.
func serveTableWriter(t *testing.T) string {
	t.Helper()
	rowType, registry := statefun.MakeJsonType(statefun.TypeNameFrom("e2e/Row")), statefun.StatefulFunctionsBuilder()
	err := registry.WithSpec(statefun.StatefulFunctionSpec{
		FunctionType: statefun.TypeNameFrom(tableWriter),
		Function: statefun.StatefulFunctionPointer(func(ctx statefun.Context, message statefun.Message) error {
			ctx.SendEgress(statefun.GenericEgressBuilder{
				Target: statefun.TypeNameFrom("e2e/table"), Value: json.RawMessage(message.RawValue()), ValueType: rowType,
			})
			return nil
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(registry.AsHandler())
	t.Cleanup(server.Close)
	return server.URL
}

func tableLines(round int) (lines []harness.Line) {
	for _, key := range numbered("k", tableKeys) {
		lines = append(lines, harness.NewLine(tableWriter, key, harness.JSON("e2e/Row", tableRow{key, fmt.Sprint("d", round%2), round})))
	}
	return lines
}

// awaitTable waits until DuckDB finds each key's rows once and in order, and "table read" finds the last of them.
func awaitTable(t *testing.T, path string, numbers []int) {
	t.Helper()
	duckdb, err := exec.LookPath(filepath.Join(harness.Root(t), ".tools", "bin", "duckdb"))
	if err != nil {
		duckdb = "duckdb"
	}
	want := strings.Repeat(strings.ReplaceAll(fmt.Sprintln(numbers), " ", ", "), tableKeys)
	harness.Eventually(t, func() error {
		query := "SELECT list(number ORDER BY _seq) FROM '" + path + "/*/*.parquet' GROUP BY key"
		if got, err := exec.Command(duckdb, "-init", "/dev/null", "-batch", "-list", "-noheader", "-c", query).Output(); err != nil || string(got) != want {
			return fmt.Errorf("DuckDB says %q (%w), want %v for each key", got, err, numbers)
		}
		return nil
	})
	output, code := harness.Statefun(t, "table", "read", path)
	equal(t, "exit code of table read", code, 0)
	var keys []string
	for line := range strings.Lines(output) {
		row := harness.Decode[tableRow](t, line)
		keys = append(keys, row.Key)
		equal(t, "the latest number of "+row.Key, row.Number, numbers[len(numbers)-1])
	}
	equal(t, "keys", slices.Sorted(slices.Values(keys)), slices.Sorted(slices.Values(numbered("k", tableKeys))))
}

// Two workers write a table, and are killed in turn while rows are on their way. Then one is stopped at a
// savepoint, and the application goes on from a local disk with other partitions.
func TestTableThroughKillsAnOverwriteAndARestore(t *testing.T) {
	t.Parallel()
	const rounds = 24
	path := filepath.Join(t.TempDir(), "table")
	module := harness.Module(t, harness.Endpoint(serveTableWriter(t)), `kind: io.statefun.table.v1/egress
spec: {id: e2e/table, path: "`+path+`", columns: {key: string, day: string, number: int}, key: key, partitionBy: [day], buckets: 4, commitInterval: 1ms}
`)
	members := startMembers(t, 2, module, append(harness.Redis.Start(t), "--lease", shortLease.String())...)
	var numbers []int
	for round := range rounds {
		numbers = append(numbers, round)
		sendTableRound(t, members[0], round)
		if round == 0 || round == rounds-5 {
			victim := members[round%2]
			victim.Kill()
			victim.Start()
		}
	}
	members[0].Send(tableWriter, "careless", harness.JSON("e2e/Row", map[string]string{"key": "k1", "number": "seven"}))
	members[0].AwaitCounts(harness.Status{DeadLetters: 1})
	letter := members[1].DeadLetters()[0]
	equal(t, "origin", letter.Origin, tableWriter+"/careless")
	mentions(t, letter.Reason, "column number", "seven")
	awaitTable(t, path, numbers)

	files, err := filepath.Glob(filepath.Join(path, "*", "*.parquet"))
	ids := map[string]bool{}
	for _, file := range files {
		id, _, _ := strings.Cut(strings.TrimPrefix(file, path), "_")
		ids[id] = true
	}
	if err != nil || len(ids) != 2*4 {
		t.Fatalf("the file ids are %q (%v), want one for each day and bucket", slices.Sorted(maps.Keys(ids)), err)
	}

	overwrite := func(partition string) harness.Request {
		return harness.Request{Method: http.MethodPost, Path: "/v1/tables/e2e/table/overwrite?partition=" + partition}
	}
	mentions(t, members[0].Problem(http.StatusBadRequest, overwrite("month%3D1")), "day=VALUE")
	output, code := harness.Statefun(t, "table", "overwrite", "e2e/table", "day=d1", "--yes", "--url", members[1].URL)
	equal(t, "exit code after "+output, code, 0)
	sendTableRound(t, members[0], rounds+1)

	file := filepath.Join(t.TempDir(), "savepoint")
	output, code = harness.Statefun(t, "savepoint", file, "--stop", "--url", members[0].URL)
	equal(t, "exit code after "+output, code, 0)
	for _, m := range members {
		equal(t, "a stopped worker's exit code", m.Wait(), 0)
	}
	restored := harness.NewWorker(t, module)
	output, code = harness.Statefun(t, "restore", file, "--data-dir", restored.DataDir, "--partitions", "3")
	equal(t, "exit code after "+output, code, 0)
	restored.Start()
	restored.SendAll(tableLines(rounds + 2))
	awaitTable(t, path, append(slices.DeleteFunc(numbers, func(number int) bool { return number%2 == 1 }), rounds+1, rounds+2))
}

// sendTableRound outlasts a takeover.
func sendTableRound(t *testing.T, m *member, round int) {
	t.Helper()
	lines := tableLines(round)
	for i := range lines {
		lines[i].IdempotencyKey = fmt.Sprint(round)
	}
	harness.Eventually(t, func() error {
		response, err := m.Try(t.Context(), harness.Bulk(lines))
		if err == nil && response.Status != http.StatusAccepted {
			err = fmt.Errorf("the answer is %d", response.Status)
		}
		return err
	})
}
