package flink

import (
	"bytes"
	"context"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/internal/flink/flinktest"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/protocol"
)

// files is a savepoint in memory.
type files map[string][]byte

type memoryStore struct {
	objects.Store
	files
}

func (memoryStore) URL() string { return "memory" }

func (m memoryStore) Open(_ context.Context, name string, _ int64) (*objects.File, error) {
	data, found := m.files[name]
	if !found {
		return nil, fs.ErrNotExist
	}
	return &objects.File{ReaderAt: bytes.NewReader(data), Closer: http.NoBody, Size: int64(len(data))}, nil
}

type failer interface {
	Helper()
	Fatal(...any)
	Fatalf(string, ...any)
}

func load(t failer, dir string) files {
	t.Helper()
	entries, err := os.ReadDir(dir)
	loaded := files{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == "" && err == nil {
			loaded[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func recorded(t failer, name string) files { return load(t, filepath.Join("testdata", name)) }

func written(t *testing.T, savepoint flinktest.Savepoint) files {
	t.Helper()
	dir := t.TempDir()
	savepoint.Parallelism, savepoint.KeyGroups = max(savepoint.Parallelism, 1), max(savepoint.KeyGroups, 1)
	if err := savepoint.Write(dir); err != nil {
		t.Fatal(err)
	}
	return load(t, dir)
}

// contents is all that a savepoint holds.
type contents struct {
	*Savepoint
	restore.Visitor
	values  []restore.StateValue
	timers  []restore.Timer
	waiting []restore.Message
}

func (c *contents) StateValue(_ context.Context, value restore.StateValue) error {
	c.values = append(c.values, value)
	return nil
}

func (c *contents) Timer(_ context.Context, timer restore.Timer) error {
	c.timers = append(c.timers, timer)
	return nil
}

func (c *contents) Waiting(_ context.Context, message restore.Message) error {
	c.waiting = append(c.waiting, message)
	return nil
}

// read takes the namespaces that the module serves, or those of the recorded savepoints.
func (f files) read(namespaces ...string) (c *contents, err error) {
	if namespaces == nil {
		namespaces = []string{"com.example.shop", "t"}
	}
	c = &contents{}
	if c.Savepoint, err = Open(context.Background(), memoryStore{files: f}); err != nil {
		return c, err
	}
	return c, c.Visit(context.Background(), Reading{Visitor: c, Serves: func(function protocol.TypeName) bool {
		return function.Name != "" && strings.Contains(" "+strings.Join(namespaces, " ")+" ", " "+function.Namespace+" ")
	}})
}

func (f files) mustRead(t failer) *contents {
	t.Helper()
	c, err := f.read()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t failer, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func refused(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
}
