package worker

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/connector"
)

const twoEndpoints = `kind: io.statefun.endpoints.v2/http
spec: {functions: a/*, urlPathTemplate: "http://127.0.0.1:1"}
---
kind: io.statefun.endpoints.v2/http
spec: {functions: b/*, urlPathTemplate: "http://127.0.0.1:1"}
`

// unwatched is a worker that looks at its files only when the test says so. Nothing is sent to it.
type unwatched struct {
	*worker
	t   *testing.T
	log string
}

func startUnwatched(t *testing.T, path string) *unwatched {
	t.Helper()
	u := &unwatched{worker: &worker{Config: DefaultConfig()}, t: t, log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(u.log)
	if err != nil {
		t.Fatal(err)
	}
	u.Modules, u.DataDir, u.Listen, u.Partitions = []string{path}, t.TempDir(), "127.0.0.1:0", 1
	u.Environment, u.Stdout, u.Logger = nil, io.Discard, slog.New(slog.NewTextHandler(log, nil))
	t.Cleanup(func() {
		if err := u.stop(context.Background()); err != nil {
			t.Error(err)
		}
		_ = log.Close()
	})
	if err := u.start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return u
}

func writeModule(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (u *unwatched) looks(count int, recheck bool) {
	for range count {
		u.look(u.t.Context(), recheck)
	}
}

func (u *unwatched) wantLines(part string, want int) {
	u.t.Helper()
	log, err := os.ReadFile(u.log)
	if got := strings.Count(string(log), part); err != nil || got != want {
		u.t.Errorf("got %q %d times (%v), want %d:\n%s", part, got, err, want, log)
	}
}

func TestAFileThatIsBeingWrittenIsNotLoaded(t *testing.T) {
	t.Parallel()
	path := writeModule(t, filepath.Join(t.TempDir(), "module.yaml"), twoEndpoints)
	u := startUnwatched(t, path)
	edited := twoEndpoints + "---\n" + strings.NewReplacer("a/*", "c/*", "b/*", "d/*").Replace(twoEndpoints)
	// The third is a valid module.
	for _, length := range []int{0, 10, strings.Index(edited, "---"), len(edited)} {
		writeModule(t, path, edited[:length])
		u.looks(1, true)
	}
	u.wantLines("module", 0)
	u.looks(1, false)
	u.wantLines(`changes="added endpoint c/*, added endpoint d/*"`, 1)
}

func TestARefusalIsLoggedOnceAndEndsWithItsCause(t *testing.T) {
	t.Parallel()
	path := writeModule(t, filepath.Join(t.TempDir(), "module.yaml"), twoEndpoints)
	u, other := startUnwatched(t, path), startUnwatched(t, path)
	taken, err := other.ports.bind(t.Context(), 0, other.ports.frontOfAPI)
	if err != nil {
		t.Fatal(err)
	}
	writeModule(t, path, fmt.Sprintf("%s---\nkind: io.statefun.playground.v1/ingress\nspec: {port: %d}\n", twoEndpoints, taken.bound.Port))
	u.looks(5, true)
	u.wantLines("refused the edited module", 1)

	other.ports.close(t.Context(), []*port{taken})
	// A process that another test is starting may hold the port a little longer.
	for deadline := time.Now().Add(time.Minute); u.Module().ReloadError != "" && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		u.looks(1, true)
	}
	u.looks(5, true)
	u.wantLines("added playground ingress", 1)
	u.wantLines("unchanged", 0)
	if reason := u.Module().ReloadError; reason != "" {
		t.Errorf("still refused: %s", reason)
	}
}

func TestAModuleFromAPipeIsReadOnce(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	fmt.Fprint(writer, twoEndpoints)
	_ = writer.Close()
	u := startUnwatched(t, fmt.Sprint("/dev/fd/", reader.Fd()))
	u.looks(3, true)
	u.wantLines("module", 0)
}

const everyConnector = `kind: io.statefun.kafka.v1/ingress
spec: {id: a/topic, address: "127.0.0.1:1", consumerGroupId: g, topics: [{topic: t, valueType: a/T, targets: [a/f]}]}
---
kind: io.statefun.kafka.v1/egress
spec: {id: a/topic, address: "127.0.0.1:1"}
---
kind: io.statefun.kinesis.v1/ingress
spec: {id: a/stream, streams: [{stream: s, valueType: a/T, targets: [a/f]}]}
---
kind: io.statefun.kinesis.v1/egress
spec: {id: a/stream}
---
`

func tableAt(id, path, more string) string {
	return fmt.Sprintf("kind: io.statefun.table.v1/egress\nspec: {id: %s, path: %q, columns: {k: string}, key: k, %s}\n---\n", id, path, more)
}

func TestMovingComponentsInTheirFileChangesNone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	text := everyConnector + tableAt("a/table", filepath.Join(dir, "table"), "") + twoEndpoints
	none := func(string) (string, bool) { return "", false }
	before, err := Check([]string{writeModule(t, filepath.Join(dir, "before.yaml"), text)}, none)
	after, afterErr := Check([]string{writeModule(t, filepath.Join(dir, "after.yaml"), "# a line\n"+text)}, none)
	if err != nil || afterErr != nil {
		t.Fatal(err, afterErr)
	}
	if got := changes(before, after); got != nil || len(components(after)) != 7 {
		t.Errorf("got the changes %q among %d components", got, len(components(after)))
	}
}

// lingering does not end with its context, but when it is let go.
type lingering struct {
	connector.Source
	cancelled, letGo chan struct{}
}

func (l lingering) RunBackground(ctx context.Context, _ connector.Status) {
	<-ctx.Done()
	close(l.cancelled)
	<-l.letGo
}

func TestAChangedConnectorEndsBeforeItsSuccessorAndOthersRunOn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	text := func(interval string) string {
		return tableAt("a/steady", filepath.Join(dir, "steady"), "") + tableAt("a/edited", filepath.Join(dir, "edited"), "commitInterval: "+interval) + twoEndpoints
	}
	path := writeModule(t, filepath.Join(dir, "module.yaml"), text("1s"))
	u := startUnwatched(t, path)
	before := u.routes.Load().connectors
	stopConnectors(t.Context(), before[1:])
	slow := lingering{before[1].Connector.(connector.Source), make(chan struct{}), make(chan struct{})}
	before[1].Connector = slow
	u.startConnector(t.Context(), before[1])

	writeModule(t, path, text("2s"))
	reloaded := make(chan struct{})
	go func() {
		defer close(reloaded)
		u.looks(2, false)
	}()
	<-slow.cancelled
	if _, err := u.dispatcher.Status(t.Context()); err != nil || !slices.Equal(u.routes.Load().connectors, before) {
		t.Errorf("the successor came before the old connector had ended, or the worker stood still: %v", err)
	}
	close(slow.letGo)
	<-reloaded
	after := u.routes.Load().connectors
	if after[0] != before[0] || after[1] == before[1] {
		t.Error("want the edited table replaced, and the other kept")
	}
	for _, r := range after {
		select {
		case <-r.done:
			t.Errorf("%s has stopped", r.Name)
		default:
		}
	}
	u.wantLines(`changes="changed table a/edited"`, 1)
}

// awaitInForce looks more than once, since a process that another test is starting may hold a file open a little longer.
func (u *unwatched) awaitInForce() {
	for deadline := time.Now().Add(time.Minute); u.Module().ReloadError != "" && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		u.looks(1, false)
	}
}
