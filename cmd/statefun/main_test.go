package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

type shell struct {
	t           *testing.T
	environment []string
	stdin       string
}

func shellFor(t *testing.T, w *workertest.Worker) shell {
	return shell{t: t, environment: []string{"STATEFUN_URL=" + w.URL}}
}

func (s shell) piping(stdin string) shell {
	s.stdin = stdin
	return s
}

// run checks the exit code and that the output has each part. It returns standard output on success, and
// otherwise standard error.
func (s shell) run(line string, code int, parts ...string) string {
	s.t.Helper()
	var stdout, stderr workertest.Output
	got := execute(s.t.Context(), append([]string{}, strings.Fields(line)...), process{strings.NewReader(s.stdin), &stdout, &stderr, s.environment})
	output := stdout.String()
	if code != 0 {
		output = stderr.String()
	}
	if got != code {
		s.t.Fatalf("statefun %s: exit code %d, want %d\n%s%s", line, got, code, &stdout, &stderr)
	}
	for _, part := range parts {
		if !strings.Contains(output, part) {
			s.t.Errorf("statefun %s: %q lacks %q", line, output, part)
		}
	}
	return output
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSendCallAndState(t *testing.T) {
	w := workertest.Start(t)
	sh := shellFor(t, w)
	sh.run("send test/echo/a%2Fb hello --idempotency-key k", 0, "Accepted 1 message.")
	sh.run("send test/echo/a%2Fb hello --idempotency-key k --json", 0, `{"accepted":1}`)
	sh.run("send test/echo/a%2Fb other --idempotency-key k", exitFailure, "422")
	sh.run("send test/echo/later hello --delay 1h", 0)
	sh.run("call test/echo/a%2Fb --type long -- -5", 0, "-5\n")
	sh.run("state test/echo/a%2Fb", 0, "count  io.statefun.types/long  2\n")
	sh.run("state test/echo/a%2Fb --json", 0, `{"values":{"count":{"type":"io.statefun.types/long","value":2}},"etags":{"count":"\"`)
	sh.run("state test/echo", 0, "test/echo/a%2Fb\n")
	sh.run("state test/echo --json", 0, `{"items":["a/b"]}`)
	sh.run("status", 0, "partitions 0-3", "Timers        1")
	sh.run("status --json", 0, `"timers":1`)
	sh.run("call test/echo/c --json -t shop/Order -f "+writeFile(t, `{"a": "<"}`), 0, `{"type":"shop/Order","json":{"a":"<"}}`)
	if got := sh.piping("\x00\xff").run("call test/echo/c -t t/Blob", 0); got != "\x00\xff" {
		t.Errorf("a pipe got %q", got)
	}
}

func TestBulkSend(t *testing.T) {
	w := workertest.Start(t)
	const line = `{"function":"test/echo","id":"a","type":"t/T","json":1}` + "\n"
	sh := shellFor(t, w)
	sh.piping(line+"\n"+line).run("send", 0, "Accepted 2 messages.")
	sh.run("send --json --file "+writeFile(t, line), 0, `{"accepted":1}`)
	sh.piping(line+"\n{\n").run("send", exitFailure, "line 3")
	sh.piping(line).run("send --delay 1s", exitUsage, "ADDRESS")
	w.Await(t, "/v1/state/test/echo/a", `"value":3`)
}

func TestFailuresHaveExitCodesAndCannotDriveTheTerminal(t *testing.T) {
	w := workertest.Start(t)
	sh := shellFor(t, w)
	output := sh.piping("\x1b[2J\u009b\u202e").run("call test/doomed/%1B", exitDeadLetter, "dead-letters")
	sh.run("send test/doomed/b x", 0)
	w.Await(t, "/v1/status", `"deadLetters":2`)
	output += sh.run("dead-letters --function test/doomed", 0, "test/doomed/%1B", "outside", `\u009b\u202e`)
	listed := sh.run("dead-letters --json --limit 1", 0)
	var list struct{ Items []json.RawMessage }
	if err := json.Unmarshal([]byte(listed), &list); err != nil || len(list.Items) != 1 {
		t.Errorf("listed %s, %v", listed, err)
	}
	output += sh.run("dead-letters --json", 0)
	sh.run("send test/failing/a x", 0)
	w.Await(t, "/v1/status", `"failing":1`)
	output += sh.run("status", 0, "test/failing/a", "500")
	if strings.ContainsAny(output, "\x1b\u009b\u202e") {
		t.Errorf("printed %q", output)
	}

	_, advice, _ := strings.Cut(sh.run("call test/held/a late --timeout 1ms", exitNoReply), "To go on waiting: statefun ")
	w.Release()
	sh.run(advice, 0, "late\n")

	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	sh.run("status --url "+hangsUp.URL, exitTryAgain, "--url")
}

func TestMistakesInTheCommandLine(t *testing.T) {
	sh := shellFor(t, workertest.Start(t))
	for line, want := range map[string]string{
		"statu":                           "status",
		"status --nope":                   "statefun status --help",
		"status --url /worker":            "http://",
		"call":                            "ADDRESS",
		"call a/f x":                      "namespace/name/id",
		"call a/f/x 5 --type integer":     "--type",
		"send a/f/x v --file f":           "keep one",
		"send a/f/x five --type long":     "whole number",
		"send a/f/x two words":            "quote",
		"send a/f/x v --delay 1d":         "such as 500ms, 30s or 48h",
		"call a/f/x v --timeout 2h":       "1h",
		"query a/f/x v --timeout 2h":      "1h",
		"signal a/f/x":                    "ADDRESS NAME",
		"signal a/f paid v":               "namespace/name/id",
		"waiting --function cart":         "namespace/name",
		"mailbox a/f/x --limit 1001":      "1000",
		"savepoint":                       "statefun savepoint FILE",
		"history a/f":                     "namespace/name/id",
		"history a/f/x --since 2d":        "such as 90m or 48h",
		"history a/f/x --since -1h":       "such as 90m or 48h",
		"watch a/f/x --state --after 1":   "leave out --after",
		"state a/f/x --where true":        "whole function",
		"state a/f/ --values":             "no slash at the end",
		"state a/f --where=":              "--where is empty",
		"run --history-size 1KiB":         "history: {keep: 0}",
		"completion bsah":                 "bash",
		"completion":                      "bash",
		"help statu":                      "statu",
		"help state sett":                 "sett",
		"run module.yaml":                 "--module",
		"run --memory-budget 1,5GiB":      "256MiB",
		"run --app a:b":                   "letters",
		"run --redis localhost:6379":      "redis://",
		"restore f --app a:b":             "letters",
		"import f --redis localhost:6379": "redis://",
		"import f --partitions 1025":      "1024",
		"run --partitions 0":              "--partitions",
		"dead-letters --function cart":    "namespace/name",
	} {
		sh.run(line, exitUsage, want)
	}
	for variable, want := range map[string]string{
		"STATEFUN_PARTITIONS=many": "STATEFUN_PARTITIONS is not a valid --partitions: write a whole number",
		"STATEFUN_PARTITIONS=0":    "--partitions is 0",
		"STATEFUN_INSECURE=yes":    "write true or false",
	} {
		shell{t: t, environment: []string{variable}}.run("run", exitUsage, want)
	}
}

func TestValidate(t *testing.T) {
	const endpoint = "kind: io.statefun.endpoints.v2/http\nspec:\n  functions: a/*\n  urlPathTemplate: http://127.0.0.1:8000/\n"
	sh := shell{t: t}
	sh.run("validate --strict ../../module.yaml.example", 0, "valid")
	misspelt := writeFile(t, endpoint+"  maxBaclog: 5\n")
	sh.run("validate "+misspelt, 0, "valid")
	sh.run("validate --strict "+misspelt, exitFailure, "input.yaml:5", "maxBacklog")
	shell{t: t, environment: []string{"STATEFUN_MODULE=missing?:" + misspelt}}.run("validate --strict", exitFailure, "input.yaml:5")
	sh.run("validate "+writeFile(t, endpoint+"  maxBacklog: many\n"), exitFailure, "input.yaml:5")
}

func TestVersionAndCompletion(t *testing.T) {
	shell{t: t}.run("version", 0, "statefun ", "go1.")
	shell{t: t}.run("completion bash", 0, "__start_statefun")
	shell{t: t}.run("help state set", 0, "statefun state set ADDRESS")
	shell{t: t}.run("help", 0, "Repair:")
}

func TestRunTakesVariablesAndFlagsWin(t *testing.T) {
	config := workertest.Prepare(t).Config
	variables := append([]string{
		"STATEFUN_MODULE=" + config.Modules[0], "STATEFUN_DATA_DIR=" + config.DataDir, "STATEFUN_LISTEN=127.0.0.1:0\r\n", "STATEFUN_PARTITIONS=7",
	}, config.Environment...)
	var output workertest.Output
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	code := make(chan int, 1)
	go func() {
		code <- execute(ctx, []string{"run", "--partitions", "2"}, process{nil, &output, &output, variables})
	}()
	workertest.Eventually(t, "the greeting", func() bool { return strings.Contains(output.String(), "curl") || len(code) > 0 })
	url := regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(output.String())
	if url == nil {
		t.Fatalf("no URL in %s", &output)
	}
	shell{t: t}.run("status --url "+url[1], 0, "partitions 0-1\n")
	if stop(); <-code != 0 {
		t.Errorf("did not stop cleanly:\n%s", &output)
	}

	sh := shell{t: t, environment: variables}
	sh.run("run -- false", exitFailure, `"false" ended by itself (exit status 1)`)
	sh.run("run -- no-such-program", exitFailure, "cannot start the functions")
}
