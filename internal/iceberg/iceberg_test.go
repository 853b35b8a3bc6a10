package iceberg

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	format "github.com/apache/iceberg-go"

	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTable(t testing.TB) Table {
	table := Table{Files: objects.Dir{Root: t.TempDir(), Mode: objects.SharedMode}, Retention: time.Hour}
	must(t, table.Create(t.Context(), []Column{{Name: "name", Type: "string"}, {Name: "number", Type: "long"}}, []string{"name", "number"}, nil))
	return table
}

func load(t testing.TB, table Table) *Metadata {
	t.Helper()
	m, err := table.Load(t.Context())
	must(t, err)
	return m
}

func commit(t testing.TB, table Table, change Change) {
	t.Helper()
	must(t, table.Commit(t.Context(), load(t, table), change))
}

func names(t testing.TB, table Table) (found []string) {
	must(t, table.Scan(t.Context(), load(t, table), 0, nil, func(entry Entry) error {
		found = append(found, entry.Name)
		return nil
	}))
	slices.Sort(found)
	return found
}

func TestSnapshotsListWhatWasAddedAndNotRemoved(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	anyPartition := func() []Value {
		names, numbers := []any{nil, "", "a", "abcd", "bcda", "é"}, []any{nil, int64(-256), int64(-1), int64(1), int64(256)}
		return []Value{valueOf(names[random.IntN(len(names))]), valueOf(numbers[random.IntN(len(numbers))])}
	}
	table, want := newTable(t), map[string][]Value{}
	for step := range 120 {
		var change Change
		if random.IntN(4) == 0 {
			cleared := anyPartition()
			change.Near = [][]Value{cleared}
			change.Remove = func(entry Entry) (bool, error) { return reflect.DeepEqual(entry.Partition, cleared), nil }
			maps.DeleteFunc(want, func(_ string, partition []Value) bool { return reflect.DeepEqual(partition, cleared) })
		}
		for i := range random.IntN(4) {
			file := File{Name: fmt.Sprint(step, "-", i), Rows: 1, Partition: anyPartition()}
			change.Add, want[file.Name] = append(change.Add, file), file.Partition
		}
		commit(t, table, change)
		if got := names(t, table); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
			t.Fatalf("after step %d the files are %q, want %q", step, got, slices.Sorted(maps.Keys(want)))
		}
	}
}

func TestOnlyOneCommitToABaseSucceeds(t *testing.T) {
	t.Parallel()
	table := newTable(t)
	base := load(t, table)
	must(t, table.Commit(t.Context(), base, Change{}))
	if err := table.Commit(t.Context(), base, Change{Add: []File{{Name: "late", Partition: []Value{nil, nil}}}}); !errors.Is(err, ErrConflict) {
		t.Errorf("the second gives %v", err)
	}
}

func TestASlowWriterIsRefusedAndOneThatIsFarTooLateIsSeenByNobody(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		table, late := newTable(t), Change{Add: []File{{Name: "late", Partition: []Value{nil, nil}}}}
		base := load(t, table)
		for range keptVersions + 3 {
			commit(t, table, Change{})
		}
		if err := table.Commit(t.Context(), base, late); !errors.Is(err, ErrConflict) {
			t.Errorf("a commit within the grace gives %v", err)
		}
		time.Sleep(2 * versionGrace)
		commit(t, table, Change{})
		must(t, table.Announce(t.Context(), load(t, table)))
		must(t, table.Commit(t.Context(), base, late))
		if found := names(t, table); len(found) > 0 {
			t.Errorf("the table has %q", found)
		}
	})
}

func TestFilesThatAnotherEngineHasDeletedRowsFromAreNotReplaced(t *testing.T) {
	t.Parallel()
	table, partition := newTable(t), []Value{nil, nil}
	commit(t, table, Change{Add: []File{{Name: "edited", Partition: partition}}})
	m := load(t, table)
	current := m.snapshot(m.CurrentSnapshotID)
	manifests, err := table.readList(t.Context(), m, current)
	must(t, err)
	deletes := format.NewManifestFile(formatVersion, m.Location+"/metadata/deletes.avro", 1, 0, current.ID).Content(format.ManifestContentDeletes).AddedFiles(1).Build()
	var list bytes.Buffer
	must(t, format.WriteManifestList(formatVersion, &list, current.ID, nil, &current.SequenceNumber, 0, append(manifests, deletes)))
	must(t, os.WriteFile(plainPlace(current.ManifestList), list.Bytes(), 0o600))

	commit(t, table, Change{Add: []File{{Name: "later", Partition: partition}}})
	for name, want := range map[string]error{"edited": ErrOutdated, "later": nil} {
		err := table.Commit(t.Context(), load(t, table), Change{Replaces: 1, Remove: func(entry Entry) (bool, error) { return entry.Name == name && !entry.Edited, nil }})
		if !errors.Is(err, want) {
			t.Errorf("replacing %s gives %v, want %v", name, err, want)
		}
	}
}

func TestWhatThisPackageDoesNotKnowIsPassedOn(t *testing.T) {
	t.Parallel()
	table := newTable(t)
	m := load(t, table)
	m.others["statistics"], m.Properties = json.RawMessage(`[{"snapshot-id":9007199254740993}]`), map[string]string{"theirs": "kept"}
	must(t, table.writeVersion(t.Context(), 2, m))
	commit(t, table, Change{Properties: map[string]string{"ours": "set"}})
	for _, part := range []string{`"statistics":[{"snapshot-id":9007199254740993}]`, `"theirs":"kept"`, `"sort-orders":[`} {
		if text := load(t, table).encoded(); !bytes.Contains(text, []byte(part)) {
			t.Errorf("%s lacks %s", text, part)
		}
	}
}

func TestTheCatalogGetsItsLoginAndNoErrorRepeatsThat(t *testing.T) {
	t.Parallel()
	var logins atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/api/v1/oauth/tokens" && r.FormValue("client_secret") == "right-secret" && r.FormValue("scope") == "catalog" && r.Header.Get("X-Realm") == "shop":
			_, _ = fmt.Fprintf(w, `{"access_token": "token-%d", "expires_in": 3600}`, logins.Add(1))
		case r.Header.Get("Authorization") != "Bearer token-2" || r.Header.Get("X-Realm") != "shop":
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = fmt.Fprintf(w, `{"error": {"message": "%s %s"}}`, r.FormValue("client_secret"), r.Header.Get("Authorization"))
		case r.URL.Path == "/api/v1/config" && r.FormValue("warehouse") == "a&b":
			_, _ = io.WriteString(w, `{"defaults": {"prefix": "p"}}`)
		case r.URL.EscapedPath() == "/api/v1/p/namespaces/a%2F%1Fb/tables/c%3F":
			w.WriteHeader(http.StatusNotFound)
		default:
			t.Errorf("the catalog is asked for %s", r.URL)
		}
	}))
	defer server.Close()
	catalogWith := func(token, secret string) *Catalog {
		return NewCatalog(module.Catalog{
			URI: server.URL + "/api/", Warehouse: "a&b", Table: "a/.b.c?", Headers: map[string]string{"X-Realm": "shop"}, Token: token, ClientID: "id", ClientSecret: secret,
		})
	}
	// Its first token has been revoked.
	renewing := catalogWith("", "right-secret")
	for i, c := range []struct {
		*Catalog
		want string
	}{
		{catalogWith("", "wrong-secret"), "login answers 401"}, {catalogWith("token-0", ""), "answers 401: check its token"}, {renewing, "answers 401"},
		{renewing, ErrNoTable.Error()}, {renewing, ErrNoTable.Error()}, {catalogWith("token-2", ""), ErrNoTable.Error()},
	} {
		_, _, err := c.load(t.Context())
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "-secret") || strings.Contains(text, "token-") {
			t.Errorf("%d: got %v, want %q", i, err, c.want)
		}
	}
}

func FuzzMetadata(f *testing.F) {
	table := newTable(f)
	commit(f, table, Change{})
	commit(f, table, Change{Tag: OwnTag("a"), Columns: []Column{{Name: "day", Type: "date"}}})
	f.Add(load(f, table).encoded())
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseMetadata(data)
		if err != nil {
			return
		}
		columns := m.Columns()
		m.PartitionBy()
		m.MappedIDs()
		next, err := parseMetadata(m.applied(table.expiry(m, math.MaxInt64/2, nil, 0)).encoded())
		if err != nil || !slices.Equal(next.Columns(), columns) {
			t.Fatalf("what was written does not read back: %v", err)
		}
	})
}
