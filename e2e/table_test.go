package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/iceberg/icebergtest"
	"github.com/statefun-go/statefun/internal/objects/s3test"
	"github.com/statefun-go/statefun/sdk/statefun"
)

const (
	tableWriter = "e2e/writer"
	tableKeys   = 20
)

type tableRow struct {
	Key      string `json:"key"`
	Day      string `json:"day"`
	Number   int    `json:"number"`
	Sequence int    `json:"_seq,omitempty"`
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
		lines = append(lines, harness.NewLine(tableWriter, key, harness.JSON("e2e/Row", tableRow{key, fmt.Sprint("d", round%2), round, 0})))
	}
	return lines
}

// atEachTablePlace gives a test a module with a table, and that table's path.
func atEachTablePlace(t *testing.T, test func(t *testing.T, module, path string)) {
	t.Parallel()
	for name, place := range map[string]func(*testing.T) string{
		"directory": func(t *testing.T) string { return filepath.Join(t.TempDir(), "table") },
		"S3":        func(t *testing.T) string { return s3test.NewBucket(t).URL("table") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := place(t)
			test(t, harness.Module(t, harness.Endpoint(serveTableWriter(t)), `kind: io.statefun.table.v1/egress
spec: {id: e2e/table, path: "`+path+`", columns: {key: string, day: string, number: int}, key: key, partitionBy: [day], buckets: 4, commitInterval: 1ms}
`), path)
		})
	}
}

// numbersByKey returns each key's numbers in the order of _seq.
func numbersByKey(rows []tableRow) map[string][]int {
	numbers := map[string][]int{}
	for _, row := range slices.SortedFunc(slices.Values(rows), func(a, b tableRow) int { return a.Sequence - b.Sequence }) {
		numbers[row.Key] = append(numbers[row.Key], row.Number)
	}
	return numbers
}

func readTable(t *testing.T, path string, flags ...string) (rows []tableRow) {
	t.Helper()
	for line := range strings.Lines(succeeds(t, append([]string{"table", "read", path}, flags...)...)) {
		rows = append(rows, harness.Decode[tableRow](t, line))
	}
	return rows
}

// wantTable checks that pyiceberg and "table read --all" find each key's rows once and in order, and "table read" the last of them.
func wantTable(t *testing.T, path string, numbers []int) {
	t.Helper()
	all, latest := map[string][]int{}, map[string][]int{}
	for _, key := range numbered("k", tableKeys) {
		all[key], latest[key] = numbers, numbers[len(numbers)-1:]
	}
	equal(t, "what pyiceberg reads", numbersByKey(icebergtest.Scan[tableRow](t, path, "true").Rows), all)
	equal(t, "what table read --all prints", numbersByKey(readTable(t, path, "--all")), all)
	equal(t, "what table read prints", numbersByKey(readTable(t, path)), latest)
}

// wantExactSnapshots checks that in every snapshot each key has the rounds up to some number, each once, but for the odd ones up to
// the last overwrite. From one snapshot to the next, an append only adds rows, a merge changes none, and an overwrite only removes.
func wantExactSnapshots(t *testing.T, path string, overwrittenAfter []int) {
	t.Helper()
	var before map[string][]int
	rowsBefore, overwritten, operations := 0, -1, map[string]int{}
	for i, snapshot := range icebergtest.Snapshots[tableRow](t, path) {
		if operations[snapshot.Operation]++; snapshot.Operation == "delete" {
			overwritten = overwrittenAfter[operations["delete"]-1]
		}
		found := numbersByKey(snapshot.Rows)
		for key, numbers := range found {
			var want []int
			for number := range slices.Max(numbers) + 1 {
				if number%2 == 0 || number > overwritten {
					want = append(want, number)
				}
			}
			equal(t, fmt.Sprintf("the rounds of %s in snapshot %d, of the kind %s", key, i, snapshot.Operation), numbers, want)
		}
		if snapshot.Operation == "replace" {
			equal(t, fmt.Sprint("the rows after the merge in snapshot ", i), found, before)
		} else if (snapshot.Operation == "delete") != (len(snapshot.Rows) < rowsBefore) {
			t.Errorf("snapshot %d, of the kind %s, has %d rows after %d", i, snapshot.Operation, len(snapshot.Rows), rowsBefore)
		}
		before, rowsBefore = found, len(snapshot.Rows)
	}
	if operations["replace"] == 0 || operations["delete"] != len(overwrittenAfter) {
		t.Errorf("the snapshots are %v, want merges and each overwrite", operations)
	}
}

// Two workers write a table, and are killed in turn while rows are on their way. Then one is stopped at a
// savepoint, and the application goes on from a local disk with other partitions.
func TestTableThroughKillsMergesOverwritesAndAMove(t *testing.T) {
	atEachTablePlace(t, func(t *testing.T, module, path string) {
		const rounds = 24
		members := startMembers(t, 2, module, append(harness.Redis.Start(t), "--lease", shortLease.String())...)
		kills, overwrites := map[int]int{0: 0, 9: 1, 14: 0, 21: 1}, []int{5, 20}
		var numbers []int
		for round := range rounds {
			numbers = append(numbers, round)
			sendTableRound(t, members[0], round)
			if victim, due := kills[round]; due {
				members[victim].Kill()
				members[victim].Start()
			}
			// Each round is in files of its own, so that there are enough to merge.
			awaitPublished(t, members[0].Worker)
			if slices.Contains(overwrites, round) {
				harness.Eventually(t, func() error {
					if output, code := harness.Statefun(t, "table", "overwrite", "e2e/table", "day=d1", "--yes", "--url", members[1].URL); code != 0 {
						return errors.New(output)
					}
					return nil
				})
				numbers = slices.DeleteFunc(numbers, func(number int) bool { return number%2 == 1 })
			}
		}
		members[0].Send(tableWriter, "careless", harness.JSON("e2e/Row", map[string]string{"key": "k1", "number": "seven"}))
		members[0].AwaitCounts(harness.Status{DeadLetters: 1})
		letter := members[1].DeadLetters()[0]
		equal(t, "origin", letter.Origin, tableWriter+"/careless")
		mentions(t, letter.Reason, "column number", "seven")
		mentions(t, members[0].Problem(http.StatusBadRequest, harness.Request{Method: http.MethodPost, Path: "/v1/tables/e2e/table/overwrite?partition=month%3D1"}), "day=VALUE")

		sendTableRound(t, members[0], rounds)
		file := filepath.Join(t.TempDir(), "savepoint")
		succeeds(t, "savepoint", file, "--stop", "--url", members[0].URL)
		for _, m := range members {
			equal(t, "a stopped worker's exit code", m.Wait(), 0)
		}
		restored := harness.NewWorker(t, module)
		succeeds(t, "restore", file, "--data-dir", restored.DataDir, "--partitions", "3")
		restored.Start()
		restored.SendAll(tableLines(rounds + 1))
		awaitPublished(t, restored)
		wantTable(t, path, append(numbers, rounds, rounds+1))
		wantExactSnapshots(t, path, overwrites)
	})
}

// The application is lost after it has written more rows, merged them with earlier ones and overwritten a partition.
func TestTableIsRewoundToTheNewestBackupOnS3(t *testing.T) {
	atEachTablePlace(t, func(t *testing.T, module, path string) {
		bucket := s3test.NewBucket(t)
		flags := []string{"--backup-to", bucket.URL("shop"), "--backup-every", "200ms"}
		lost := startMembers(t, 1, module, slices.Concat(harness.Redis.Start(t), flags)...)[0]
		send := func(w *harness.Worker, from, to int) (numbers []int) {
			for round := from; round < to; round++ {
				numbers = append(numbers, round)
				w.SendAll(tableLines(round))
				awaitPublished(t, w)
			}
			return numbers
		}
		numbers := send(lost.Worker, 0, 6)
		awaitBackupAfter(t, time.Now(), lost)
		// No backup that has a later row gets through.
		bucket.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
		})
		send(lost.Worker, 100, 114)
		succeeds(t, "table", "overwrite", "e2e/table", "day=d1", "--yes", "--url", lost.URL)
		lost.SendAll(tableLines(115))
		lost.Kill()
		bucket.Intercept(nil)

		restored := harness.NewWorker(t, module, flags...)
		succeeds(t, "restore", bucket.URL("shop"), "--data-dir", restored.DataDir, "--partitions", "3")
		restored.Start()
		release := func(kind, choice string) {
			var id string
			harness.Eventually(t, func() error {
				holds := harness.Decode[struct{ Items []struct{ ID, Kind string } }](t, restored.Expect(http.StatusOK, harness.Get("/v1/holds")).Body).Items
				if len(holds) != 1 || holds[0].Kind != kind {
					return fmt.Errorf("the holds are %+v, want one of the kind %s", holds, kind)
				}
				id = holds[0].ID
				return nil
			})
			succeeds(t, "release", id, choice, "--yes", "--url", restored.URL)
		}
		release("restored", "go-live")
		restored.SendAll(tableLines(6))
		release("sink", "rewind")
		wantTable(t, path, slices.Concat(numbers, []int{6}, send(restored, 7, 9)))
		awaitBackupAfter(t, time.Now(), &member{Worker: restored})
	})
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

// awaitPublished waits until no message or row waits. It looks twice, since one count can miss what is moving between partitions.
func awaitPublished(t *testing.T, w *harness.Worker) {
	t.Helper()
	type counts struct{ Backlog, EgressBacklog int }
	harness.Eventually(t, func() error {
		for range 2 {
			response, err := w.Try(t.Context(), harness.Get("/v1/status"))
			if err != nil || response.Status != http.StatusOK || harness.Decode[counts](t, response.Body) != (counts{}) {
				return fmt.Errorf("the status is %v, %w", response, err)
			}
		}
		return nil
	})
}

func TestTheSDKLinksNothingOfTablesOrS3(t *testing.T) {
	t.Parallel()
	for line := range strings.Lines(outputOf(t, "go", "list", "-C", harness.Root(t), "-deps", "./sdk/...")) {
		if regexp.MustCompile(`aws|iceberg|arrow|parquet|avro`).MatchString(line) {
			t.Errorf("it imports %s", line)
		}
	}
}
