package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/internal/storage"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/savepoint"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTarget(t *testing.T, partitions int) storage.Config {
	return storage.Config{DataDir: filepath.Join(t.TempDir(), "new", "data"), App: "shop", Partitions: partitions}
}

// save returns a savepoint of a store that no worker has run on.
func save(t *testing.T, config storage.Config) []byte {
	backend, err := storage.Open(t.Context(), config)
	must(t, err)
	defer func() { must(t, backend.Close()) }()
	var file bytes.Buffer
	w := savepoint.NewWriter(&file, savepoint.Header{App: config.App, Partitions: backend.Storage.Partitions, RowFormat: rows.FormatVersion})
	for partition := range backend.Storage.Partitions {
		keys, err := backend.Storage.Store.Read(t.Context(), partition, state.Query{Ranges: []state.Range{{To: "\xff", Limit: math.MaxInt}}})
		must(t, err)
		values, err := backend.Storage.Store.Read(t.Context(), partition, state.Query{Keys: keys.Pages[0]})
		must(t, err)
		for i, key := range keys.Pages[0] {
			must(t, w.Write(partition, state.AppendChange(nil, state.Change{Key: key, Value: values.Rows[i].Value})))
		}
	}
	must(t, w.Finish(savepoint.Trailer{}))
	return file.Bytes()
}

func imported(t *testing.T, lines string, partitions int) []byte {
	target := newTarget(t, partitions)
	_, err := Import(t.Context(), strings.NewReader(lines), target, Options{})
	must(t, err)
	return save(t, target)
}

func exported(t *testing.T, file []byte) string {
	var lines strings.Builder
	options := Options{TempDir: t.TempDir()}
	_, err := Export(t.Context(), bytes.NewReader(file), &lines, options)
	must(t, err)
	wantOnly(t, options.TempDir)
	return lines.String()
}

func wantOnly(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	if !slices.EqualFunc(entries, want, func(entry os.DirEntry, name string) bool { return entry.Name() == name }) {
		t.Errorf("%s holds %v, want %q", dir, entries, want)
	}
}

func root(target storage.Config) string { return filepath.Dir(filepath.Dir(target.DataDir)) }

func TestLinesSurviveImportRestoreAndExport(t *testing.T) {
	lines := []string{sampleLines(t)}
	// Enough to be written in several parts, between which each address gets its second value.
	for _, name := range []string{"first", "second"} {
		for id := range 6 {
			lines = append(lines, fmt.Sprintf(`{"function":"a/b","id":"%d","state":%q,"type":"a/T","json":%q,"refreshedAt":"2030-01-01T00:00:00Z"}`+"\n",
				id, name, strings.Repeat(name, 150_000)))
		}
	}
	want := strings.Join(lines, "")
	file := imported(t, "\ufeff\r\n"+strings.TrimSpace(strings.ReplaceAll(want, "\n", "\r\n \n")), 3)
	for asked, partitions := range map[int]int{0: 3, 7: 7} {
		target, written := newTarget(t, asked), 0
		summary, err := Restore(t.Context(), bytes.NewReader(file), target, Options{Progress: func(rows int) { written += rows }})
		if err != nil || summary.Partitions != partitions || summary.Savepoint.App != "shop" || written == 0 {
			t.Fatalf("restored %+v in %d rows: %v", summary, written, err)
		}
		wantOnly(t, root(target), "new")
		if got := exported(t, save(t, target)); !slices.Equal(slices.Sorted(strings.Lines(got)), slices.Sorted(strings.Lines(want))) {
			t.Errorf("exported %.2000s", got)
		}
	}
}

func TestTimersThatAreDueTogetherKeepTheirOrder(t *testing.T) {
	var want strings.Builder
	for _, n := range []int{3, 1, 1, 2} {
		fmt.Fprintf(&want, `{"function":"a/b","id":"c","due":"2030-01-01T00:00:00Z","type":"a/T","json":%d}`+"\n", n)
	}
	if got := exported(t, imported(t, want.String(), 2)); got != want.String() {
		t.Errorf("exported %s", got)
	}
}

func TestEachImportedAddressIsSweptAtItsOwnFirstExpiry(t *testing.T) {
	var lines strings.Builder
	for name, value := range [][2]string{{"a", `"2s"`}, {"b", "null"}, {"c", `"9s"`}, {"a", `"1s"`}} {
		fmt.Fprintf(&lines, `{"function":"a/b","id":%q,"state":"s%d","type":"a/T","json":1,"refreshedAt":"1970-01-01T00:00:00Z","ttl":%s}`+"\n", value[0], name, value[1])
	}
	target := newTarget(t, 1)
	_, err := Import(t.Context(), strings.NewReader(lines.String()), target, Options{})
	must(t, err)
	backend, err := storage.Open(t.Context(), target)
	must(t, err)
	defer func() { must(t, backend.Close()) }()
	index, err := backend.Storage.Store.Read(t.Context(), 0, state.Query{Ranges: []state.Range{rows.Prefixed(rows.ExpiryIndex, 10)}})
	must(t, err)
	var got []string
	for _, key := range index.Pages[0] {
		at, row := rows.IndexEntry(key)
		got = append(got, fmt.Sprint(rows.AddressIn(row).Address().ID, at))
	}
	if !slices.Equal(got, []string{"a1000", "c9000"}) {
		t.Errorf("the sweeps are %q", got)
	}
}

func TestABadImportLeavesNothing(t *testing.T) {
	lines := slices.Collect(strings.Lines(sampleLines(t)))
	var crowded strings.Builder
	for name := range call.MaxDeclarations + 1 {
		fmt.Fprintf(&crowded, `{"function":"a/b","id":"c","state":"s%d","type":"a/T","json":1}`+"\n", name)
	}
	for input, want := range map[string]string{
		crowded.String():   `line 4097: "a/b/c" has more than 4096`,
		"\n":               "no lines",
		lines[0] + "\n{\n": "line 3: ",
		"[" + lines[0]:     "no array around it",
		"\xff\xfe{\x00":    "UTF-16",
		"\xfe\xff\x00{":    "UTF-16",
		strings.ReplaceAll(lines[0]+lines[1], "\n", "\r"):     "ended by LF or CRLF",
		lines[0] + "# a note\n":                               "line 2: this is not JSON",
		"statefun savepoint\n":                                "statefun restore",
		lines[0] + lines[3] + lines[0]:                        `line 3: "shop/cart/ada" has the state "visits" twice`,
		lines[2] + strings.Replace(lines[2], "ada", "bob", 1): `line 2: two timers of "shop/checkout/7" have the token "reminder"`,
	} {
		target := newTarget(t, 0)
		if _, err := Import(t.Context(), strings.NewReader(input), target, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q: got %v, want %q", input, err, want)
		}
		wantOnly(t, root(target))
	}
}

func TestABadSavepointLeavesNothing(t *testing.T) {
	file := imported(t, sampleLines(t), 2)
	var newer bytes.Buffer
	must(t, savepoint.NewWriter(&newer, savepoint.Header{Partitions: 1, RowFormat: 99}).Finish(savepoint.Trailer{}))
	for want, input := range map[string][]byte{
		"truncated": file[:len(file)-1], "damaged": append(bytes.Clone(file), 0), "row format 99": newer.Bytes(), "not a savepoint": []byte(sampleLines(t)),
	} {
		target := newTarget(t, 0)
		var lines bytes.Buffer
		_, restoreErr := Restore(t.Context(), bytes.NewReader(input), target, Options{})
		_, exportErr := Export(t.Context(), bytes.NewReader(input), &lines, Options{TempDir: root(target)})
		if !strings.Contains(fmt.Sprint(restoreErr), want) || !strings.Contains(fmt.Sprint(exportErr), want) || lines.Len() > 0 {
			t.Errorf("got %v and %v after %d bytes, want %q", restoreErr, exportErr, lines.Len(), want)
		}
		wantOnly(t, root(target))
	}
}

func TestAnInterruptedRestoreCanBeRepeatedButAFinishedOneCannot(t *testing.T) {
	file, target := imported(t, sampleLines(t), 2), newTarget(t, 0)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if _, err := Restore(ctx, bytes.NewReader(file), target, Options{Progress: func(int) { interrupt() }}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	_, err := Restore(t.Context(), bytes.NewReader(file), target, Options{})
	must(t, err)
	if _, err = Restore(t.Context(), bytes.NewReader(file), target, Options{}); !strings.Contains(fmt.Sprint(err), "not empty") {
		t.Errorf("a second restore gave %v", err)
	}
	wantOnly(t, filepath.Dir(target.DataDir), "data")
}
