package worker

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/module"
)

const everySafeguard = `kind: io.statefun.endpoints.v2/http
spec:
  functions: a/*
  urlPathTemplate: https://127.0.0.1:1/statefun
  maxConcurency: 5
  headers:
    Authorization: Bearer hunter2
  private: true
  maxBacklog: 1000
---
kind: io.statefun.agent.v1/agent
spec:
  function: a/agent
  actions:
    - function: a/f
      listensTo: [a/Event]
      parallel: false
---
kind: io.statefun.webhook.v1/ingress
spec:
  id: a/hook
  valueType: a/T
  targets: [a/hooked]
  key: /key
  verify: {scheme: github, secret: opensesame}
---
kind: io.statefun.http.v1/egress
spec:
  id: a/post
  url: https://127.0.0.1:3/hook
  secret: c2VjcmV0
---
kind: io.statefun.cron.v1/ingress
spec:
  id: a/cron
  schedule: "@daily"
  targets: [a/f/x]
  missed: all
---
kind: io.statefun.kafka.v1/ingress
spec:
  id: a/in
  address: 127.0.0.1:1
  consumerGroupId: g
  topics:
    - topic: one
      valueType: a/T
      targets:
        - a/f
        - a/g
      keyEncoding: long
    - topic: two
      valueType: a/T
      targets: [a/f]
---
kind: io.statefun.kafka.v1/egress
spec:
  id: a/out
  address: 127.0.0.1:1
  deliverySemantic: {type: at-least-once}
  properties:
    - compression.type: zstd
    - security.protocol: SSL
    - max.request.size: 5000000
`

// editedInPlace returns what a worker says of a file that changes where it stands.
func editedInPlace(t *testing.T, before, after string) (changed []string, refusal error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "module.yaml")
	earlier, err := module.Load([]string{writeModule(t, path, before)}, os.LookupEnv)
	if err != nil {
		t.Fatal(err)
	}
	files := origins{}
	defer files.close()
	files.trust(earlier.Stamps)
	later, err := module.Load([]string{writeModule(t, path, after)}, os.LookupEnv)
	if err != nil {
		return nil, err
	}
	files.follow([]string{path})
	return changes(earlier, later), checkWhole(earlier, later, files.doubts())
}

func TestNoFirstPartOfAFileChangesItsModule(t *testing.T) {
	t.Parallel()
	valid := 0
	for length := range len(everySafeguard) {
		changed, refusal := editedInPlace(t, everySafeguard, everySafeguard[:length])
		if changed != nil {
			valid++
		}
		if changed != nil && refusal == nil {
			t.Errorf("%q is applied with this much written:\n%s", changed, everySafeguard[:length])
		}
	}
	if valid < 50 {
		t.Errorf("only %d of the parts were valid modules", valid)
	}
}

func TestAnEditInPlaceMayOnlyAddAndTune(t *testing.T) {
	t.Parallel()
	const once = "{type: exactly-once, transactionTimeout: 1min}"
	for _, test := range []struct{ old, with, refusal string }{
		{"1/statefun", "2/statefun", ""},
		{"hunter2", "swordfish", ""},
		{"maxConcurency", "maxConcurrency", ""},
		{"maxBacklog: 1000", "maxBacklog: 10\n  retry: {maxAttempts: 3}", ""},
		{"  topics:\n", "  topics:\n    - {topic: zero, valueType: a/T, targets: a/f}\n", ""},
		{"[a/f]", "[a/h, a/f]", ""},
		{"{type: at-least-once}", once, ""},
		{"https:", "http:", "since it gives up TLS in endpoint a/*: "},
		{"private: true", "private: false", "since it gives up privacy in endpoint a/*: "},
		{"    Authorization: Bearer hunter2\n", "", "since it removes spec.headers from endpoint a/*: "},
		{"        - a/g\n", "", "removes spec.topics[one].targets[a/g] from Kafka ingress a/in"},
		{"topic: two", "topic: three", "since it removes spec.topics[two] from Kafka ingress a/in: "},
		{"opensesame", "other, previousSecret: opensesame", ""},
		{"  verify: {scheme: github, secret: opensesame}\n", "", "since it removes spec.verify from webhook ingress a/hook: "},
		{"https://127.0.0.1:3", "http://127.0.0.1:3", "since it gives up TLS in HTTP egress a/post: "},
		{"  secret: c2VjcmV0\n", "", "since it removes spec.secret from HTTP egress a/post: "},
		{"@daily", "@hourly", ""},
		{"missed: all", "missed: latest", "since it gives up every missed tick in cron ingress a/cron: "},
		{"missed: all", "missed: none", "gives up the latest missed tick"},
		{"long", "hex", "gives up the long keys of one"},
		{"  consumerGroupId: g\n", "  consumerGroupId: g\n  properties: [isolation.level: read_uncommitted]\n", "gives up read_committed"},
		{"at-least-once", "none", "gives up at-least-once in Kafka egress a/out"},
		{"zstd\n", "zstd\n    - enable.idempotence: false\n", "gives up idempotence"},
		{"parallel: false", "parallel: true", "gives up running a/f in turn in agent a/agent"},
		{"parallel: false", "parallel: true\n  parallel: false", ""},
		{"SSL", "PLAINTEXT", "gives up TLS in Kafka egress a/out"},
		{"5000000\n", "6", "ends with no line break in Kafka egress a/out"},
	} {
		changed, refusal := editedInPlace(t, everySafeguard, strings.Replace(everySafeguard, test.old, test.with, 1))
		if changed == nil || (refusal == nil) != (test.refusal == "") || refusal != nil && !strings.Contains(refusal.Error(), test.refusal) {
			t.Errorf("%q for %q changes %q, and got %v, want %q", test.with, test.old, changed, refusal, test.refusal)
		}
	}
}

func TestARefusedEditIsAppliedOnceItIsKnownToBeWhole(t *testing.T) {
	t.Parallel()
	half, _, _ := strings.Cut(twoEndpoints, "---")
	rename := func(t *testing.T, path, text string) {
		if err := os.Rename(writeModule(t, path+".new", text), path); err != nil {
			t.Fatal(err)
		}
	}
	for name, confirm := range map[string]func(u *unwatched, path string){
		"asked":   func(u *unwatched, _ string) { u.reload(u.t.Context(), module.Digest(u.Modules), true) },
		"renamed": func(u *unwatched, path string) { rename(u.t, path, half) },
		// The second file would get the first one's inode number, if that were free.
		"renamed twice": func(u *unwatched, path string) { rename(u.t, path, ""); rename(u.t, path, half) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := writeModule(t, filepath.Join(t.TempDir(), "module.yaml"), twoEndpoints)
			u := startUnwatched(t, path)
			writeModule(t, path, half)
			u.looks(5, true)
			u.wantLines("removes endpoint b/*: if it is as you want it, send the worker SIGHUP", 1)
			u.wantLines("reloaded", 0)
			confirm(u, path)
			u.awaitInForce()
			u.wantLines(`changes="removed endpoint b/*"`, 1)
		})
	}
}

func TestANewFileIsNotWholeWhileItsWriterHasItOpen(t *testing.T) {
	t.Parallel()
	path := writeModule(t, filepath.Join(t.TempDir(), "module.yaml"), twoEndpoints)
	u := startUnwatched(t, path)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	writer, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file is open for writing")
	}
	first, second, _ := strings.Cut(twoEndpoints, "---")
	_, _ = writer.WriteString(first)
	u.looks(3, false)
	u.wantLines("removes endpoint b/*", 1)
	_, _ = writer.WriteString("---" + second + "---\n" + tableAt("a/table", t.TempDir(), ""))
	u.looks(3, false)
	u.wantLines("still open for writing at table a/table", 1)
	u.wantLines("reloaded", 0)
	_ = writer.Close()
	u.awaitInForce()
	u.wantLines(`changes="added table a/table"`, 1)
}
