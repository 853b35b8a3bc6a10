package table

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
)

// writeData writes lines as the data file of a table, with no worker.
func writeData(t *testing.T, spec module.Table, lines ...string) (s *schema, path string, data []byte) {
	s, err := newSchema(layoutOf(spec))
	must(t, err)
	var written bytes.Buffer
	must(t, s.format.write(&written, s, func(visit func(row) error) error {
		for i, line := range lines {
			r, err := s.parseStored([]byte(line))
			must(t, err)
			r.setSequence(int64(i + 1))
			must(t, visit(r))
		}
		return nil
	}))
	path = filepath.Join(spec.Path, dataFile{id: fileID("", "", 0, 0), format: spec.Format}.name())
	must(t, os.MkdirAll(spec.Path, 0o700))
	must(t, os.WriteFile(path, written.Bytes(), fileMode))
	return s, path, written.Bytes()
}

func readData(s *schema, path string) (text []byte, err error) {
	err = s.readFile(context.Background(), objects.Dir{Root: "/"}, path, func(r row) error {
		text = s.appendLine(text, r)
		return nil
	})
	return text, err
}

func parquetSpec(t *testing.T) module.Table {
	return ordersSpec(filepath.Join(t.TempDir(), "warehouse", "orders"), module.Parquet)
}

func TestALargeValueIsNotCopiedIntoItsPageHeader(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	_, _, data := writeData(t, parquetSpec(t), `{"order_id": "a", "day": "`+strings.Repeat("x", size)+`"}`)
	// The footer has it twice, as the column's bounds.
	if len(data) > 2*size+size/10 {
		t.Errorf("a value of %d bytes makes a file of %d", size, len(data))
	}
}

func TestDuckDBReadsWhatIsWrittenOverManyPagesAndRowGroups(t *testing.T) {
	t.Parallel()
	a, random := newApp(t, everyType(parquetSpec(t))), rand.New(rand.NewPCG(1, 2))
	lines := make([]string, 3000)
	for i := range lines {
		text := strings.Repeat("é", random.IntN(3)*20) + strings.Repeat("x", random.IntN(2)*i)
		if i == len(lines)/2 {
			text = strings.Repeat("y", maxRowGroupBytes)
		}
		lines[i] = fmt.Sprintf(`{"a_string": %q, "a_long": %d`, text, random.Int64())
		for _, field := range []string{`"a_boolean": ` + fmt.Sprint(i%3 == 0), `"a_int": ` + fmt.Sprint(-i), `"a_json": [` + fmt.Sprint(i) + "]"} {
			if random.IntN(3) > 0 {
				lines[i] += ", " + field
			}
		}
		lines[i] += "}"
	}
	s, path, _ := writeData(t, a.spec, lines...)
	a.spec.Format = module.JSONLines
	_, twin, want := writeData(t, a.spec, lines...)
	if got, err := readData(s, path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the rows do not read back: %v", err)
	}
	wantText(t, a.duckdb(fmt.Sprintf(`
		SELECT count(DISTINCT row_group_id) AS groups, count(*) FILTER (encodings LIKE '%%DELTA%%') AS delta FROM parquet_metadata('%[1]s');
		SELECT count(*) AS same FROM (SELECT a_string, a_long, a_boolean, a_int, a_json::VARCHAR, _seq FROM '%[1]s' INTERSECT
			FROM read_json('%[2]s', maximum_object_size = 20000000,
				columns = {a_string: 'VARCHAR', a_long: 'BIGINT', a_boolean: 'BOOLEAN', a_int: 'INTEGER', a_json: 'VARCHAR', _seq: 'BIGINT'}));
		SELECT (SELECT count(*) FROM '%[1]s' WHERE a_string = '') - (SELECT count(*) FROM '%[1]s' WHERE length(a_string) = 0) AS missed`, path, twin)),
		`{"groups":2,"delta":0}`, `{"same":3000}`, `{"missed":0}`)
}

func TestDamageThatNoChecksumCoversMakesUpNoRow(t *testing.T) {
	t.Parallel()
	s, path, data := writeData(t, parquetSpec(t), `{"order_id": "a", "total": 1}`, `{"order_id": "b", "total": 2}`, `{"order_id": "c", "total": 3}`)
	want, err := readData(s, path)
	must(t, err)
	damaged := [][]byte{bytes.ReplaceAll(data, []byte("order_id"), []byte("order_ie")), bytes.ReplaceAll(data, []byte("_seq"), []byte("_ser"))}
	const firstHeaderEnd = 32
	for at := range firstHeaderEnd {
		damaged = append(damaged, bytes.Clone(data))
		damaged[len(damaged)-1][at] ^= 2
	}
	for i, data := range damaged {
		must(t, os.WriteFile(path, data, fileMode))
		if got, err := readData(s, path); err == nil && !bytes.Equal(got, want) {
			t.Errorf("damage %d is read as\n%s", i, got)
		}
	}
}
