package table

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/iceberg/icebergtest"
	"github.com/statefun-go/statefun/internal/module"
)

const repository = "../../.."

// duckdb runs a query where the table is warehouse/orders, and returns its rows as JSON Lines.
func (a *app) duckdb(query string) string {
	a.t.Helper()
	installed, err := filepath.Abs(filepath.Join(repository, ".tools", "bin", "duckdb"))
	must(a.t, err)
	program, err := exec.LookPath(installed)
	if err != nil {
		program, err = exec.LookPath("duckdb")
	}
	if err != nil {
		a.t.Fatal("DuckDB is missing: run make test, which installs it")
	}
	command := exec.Command(program, "-init", os.DevNull, "-batch", "-jsonlines", "-c", "SET autoinstall_known_extensions = false; "+query)
	var complaints strings.Builder
	command.Dir, command.Stderr = filepath.Dir(filepath.Dir(a.spec.Path)), &complaints
	output, err := command.Output()
	if err != nil {
		a.t.Fatalf("duckdb: %v\n%s", err, &complaints)
	}
	return string(output)
}

// documentedQuery returns the query for the latest row per key, from the page that users copy it from. DuckDB would have to
// download its reader of Iceberg, so it is given a snapshot's files.
func (a *app) documentedQuery() string {
	a.t.Helper()
	page, err := os.ReadFile(filepath.Join(repository, "docs", "tables.md"))
	must(a.t, err)
	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if a.spec.Format == module.JSONLines {
		return blocks[1][1] + blocks[0][1]
	}
	return a.snapshotView("orders") + blocks[0][1]
}

func (a *app) snapshotView(name string) string {
	return "CREATE VIEW " + name + " AS FROM read_parquet(['warehouse/orders/" + strings.Join(a.dataFiles(), "', 'warehouse/orders/") + "'], hive_partitioning = false);"
}

func (a *app) wantLatest(want []order) {
	a.t.Helper()
	wantRows(a.t, a.latest(), want)
	wantRows(a.t, decodeLines[order](a.t, a.duckdb(a.documentedQuery())), want)
}

func TestDocumentedQueryGivesTheLatestRowPerKey(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.start()
		var sent []order
		for round := range minMergeFiles + 1 {
			rows := orders("a", 12-round, "2026-01-01", float64(round)+0.25)
			sent = append(sent, rows...)
			a.send(rows...)
		}
		// One key moves to another day.
		kept := append(orders("b", 5, "2026-01-02", 1), order{"a0", "2026-01-02", 7})
		a.send(kept...)
		sent = append(sent, kept...)
		a.wantFiles(sent...)
		a.wantLatest(latestOf(sent))
		if files := a.dataFiles(); len(files) > 6 && a.spec.Format == module.Parquet {
			t.Errorf("the files were not merged: %q", files)
		}

		must(t, a.egress.Overwrite(t.Context(), a.asApp(), "day=2026-01-01"))
		a.wantFiles(kept...)
		kept = append(kept, order{"a1", "2026-01-01", 8})
		a.send(kept[len(kept)-1])
		a.wantLatest(kept)
	})
}

func TestOddPartitionValuesStayInsideAndReadBack(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.start()
		long := strings.Repeat("é/", 5000)
		var sent []order
		for i, day := range []string{
			"../x", "..", ".", "/etc", "", ".hidden", "_x", "null", nullName, "a=b", "%2F", "a b+c", "*[?]", `C:\x`, "\x00\n\"'", "007", "x-g9-",
			long + "1", long + "2",
		} {
			sent = append(sent, order{fmt.Sprint(i), day, 1})
		}
		a.enqueueJSON(`{"order_id": "none", "day": null}`)
		a.send(sent...)
		a.wantHealthy()
		a.wantLatest(append(sent, order{ID: "none"}))
		wantText(t, a.duckdb(a.documentedQuery()+"SELECT list(order_id) AS ids FROM orders WHERE day IS NULL"), `["none"]`)
		if a.spec.Format == module.Parquet {
			wantRows(t, icebergtest.Scan[order](t, a.place(), "true").Rows, append(sent, order{ID: "none"}))
		}

		inside, dirs := regexp.MustCompile(`^orders/(_table\.json|metadata/[^/]+|(day=[^/]{0,200})/[^/]+)$`), map[string]bool{}
		for path := range tree(t, filepath.Dir(a.spec.Path)) {
			parts := inside.FindStringSubmatch(path)
			if parts == nil {
				t.Fatalf("%q is out of place", path)
			}
			dirs[parts[2]] = true
		}
		if delete(dirs, ""); len(dirs) != len(sent)+1 {
			t.Errorf("%d values have the directories %v", len(sent)+1, dirs)
		}
		for _, partition := range []string{"day=..%2Fx", "day=" + nullName, "day=" + strings.ReplaceAll(long, "/", "%2f") + "2"} {
			must(t, a.egress.Overwrite(t.Context(), a.asApp(), partition))
		}
		a.wantLatest(sent[1 : len(sent)-1])
	})
}

func everyType(spec module.Table) module.Table {
	spec.Columns = nil
	for kind := range strings.FieldsSeq("string long date boolean int float double timestamp json") {
		spec.Columns = append(spec.Columns, module.Column{Name: "a_" + kind, Type: module.ColumnType(kind)})
	}
	spec.Key, spec.PartitionBy = []string{"a_string", "a_long"}, []string{"a_date", "a_boolean"}
	return spec
}

const (
	fullRow = `{"a_string": "\u00e9\ud83d\ude00\t\"", "a_long": "9007199254740993", "a_date": "1969-12-31", "a_boolean": true, "a_int": -2e3,
		"a_float": 0.1, "a_double": 1e-9, "a_timestamp": "2026-01-31T09:30:00.1234567+01:00", "a_json": {"b": [1, "}"]}}`
	fullRowRead = `{"a_string":"é😀\u0009\"","a_long":9007199254740993,"a_date":"1969-12-31","a_boolean":true,"a_int":-2000,` +
		`"a_float":0.1,"a_double":1e-09,"a_timestamp":"2026-01-31T08:30:00.123456Z","a_json":{"b":[1,"}"]},"_seq":`
	bareRow     = `{"a_string": "", "a_long": -1}`
	bareRowRead = `{"a_string":"","a_long":-1,"a_date":null,"a_boolean":null,"a_int":null,` +
		`"a_float":null,"a_double":null,"a_timestamp":null,"a_json":null,"_seq":`
)

func TestEveryTypeSurvivesAMerge(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.spec = everyType(a.spec)
		a.start()
		for range minMergeFiles {
			a.enqueueJSON(fullRow, bareRow)
			settle()
		}
		if files := a.dataFiles(); len(files) != 2 && a.spec.Format == module.Parquet || filepath.Dir(files[0]) != "a_date=1969-12-31/a_boolean=true" {
			t.Fatalf("the files are %q", files)
		}
		wantText(t, readText(t, a.spec.Path), fullRowRead, bareRowRead)
		if a.spec.Format == module.Parquet {
			wantText(t, a.duckdb(`SET TimeZone = 'UTC'; `+a.snapshotView("t")+`
				SELECT string_agg(column_type, ',') FROM (DESCRIBE t); SELECT DISTINCT COLUMNS('a_')::VARCHAR FROM t`),
				"VARCHAR,BIGINT,DATE,BOOLEAN,INTEGER,FLOAT,DOUBLE,TIMESTAMP WITH TIME ZONE,VARCHAR,BIGINT",
				`{"a_string":"é😀\t\"","a_long":"9007199254740993","a_date":"1969-12-31","a_boolean":"true","a_int":"-2000",`+
					`"a_float":"0.1","a_double":"1e-09","a_timestamp":"2026-01-31 08:30:00.123456+00","a_json":"{\"b\":[1,\"}\"]}"}`,
				`{"a_string":"","a_long":"-1","a_date":null,"a_boolean":null,"a_int":null,"a_float":null,`)
		}
	})
}

func TestPyicebergReadsEveryTypeAndSkipsFilesByIt(t *testing.T) {
	for _, partitionBy := range [][]string{nil, {"a_date", "a_boolean", "a_int", "a_long"}, {"a_timestamp", "a_string"}} {
		t.Run(fmt.Sprint(partitionBy), func(t *testing.T) {
			withApp(t, module.Parquet, func(t *testing.T, a *app) {
				a.spec = everyType(a.spec)
				a.spec.PartitionBy, a.spec.Buckets = partitionBy, 1
				a.start()
				const ancientRow = `{"a_string": "z", "a_long": 0, "a_date": "0001-01-01", "a_timestamp": "9999-12-31T23:59:59.999999Z", "a_boolean": false}`
				for range minMergeFiles {
					a.enqueueJSON(bareRow, ancientRow)
					settle()
				}
				a.enqueueJSON(fullRow)
				settle()
				a.wantHealthy()
				found := icebergtest.Scan[json.RawMessage](t, a.place(), "a_date == '1969-12-31' and a_boolean == true and a_int < -1999 and a_long > 9007199254740992 "+
					"and a_timestamp == '2026-01-31T08:30:00.123456+00:00' and a_string > 'z' and a_double > 0 and a_float < 1")
				wantText(t, fmt.Sprintf("%d %v %s", found.Files, found.Types, found.Rows),
					"1 map[_seq:long a_boolean:boolean a_date:date a_double:double a_float:float a_int:int a_json:string a_long:long a_string:string a_timestamp:timestamptz]",
					`[{"a_string": "\u00e9\ud83d\ude00\t\"", "a_long": 9007199254740993, "a_date": "1969-12-31", "a_boolean": true, "a_int": -2000, "a_float": 0.1000`,
					`"a_double": 1e-09, "a_timestamp": "2026-01-31 08:30:00.123456+00:00", "a_json": "{\"b\":[1,\"}\"]}", "_seq": 17}]`)
				for _, filter := range []string{
					"a_string == '' and a_date is null and a_boolean is null and a_timestamp is null",
					"a_date == '0001-01-01' and a_timestamp == '9999-12-31T23:59:59.999999+00:00' and a_boolean == false",
				} {
					if found := icebergtest.Scan[json.RawMessage](t, a.place(), filter); len(found.Rows) != minMergeFiles || found.Files != 1 {
						t.Errorf("%s: %d rows in %d files", filter, len(found.Rows), found.Files)
					}
				}
				for _, name := range a.dataFiles() {
					file, _ := parseFileName(name)
					if a.overwrite(file.partition); slices.Contains(a.dataFiles(), name) {
						t.Errorf("an overwrite has left %s", name)
					}
				}
			})
		})
	}
}
