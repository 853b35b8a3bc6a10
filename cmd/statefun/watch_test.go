package main

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

// background runs a command until the returned function interrupts it, which expects the exit code 0.
func (s shell) background(line string, stdout, stderr io.Writer) (interrupt func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	code := make(chan int, 1)
	go func() { code <- execute(ctx, strings.Fields(line), process{nil, stdout, stderr, s.environment}) }()
	interrupt = sync.OnceFunc(func() {
		if cancel(); <-code != 0 {
			s.t.Errorf("statefun %s did not end cleanly: %v", line, stderr)
		}
	})
	s.t.Cleanup(interrupt)
	return interrupt
}

func awaitText(t *testing.T, output *workertest.Output, part string) {
	t.Helper()
	workertest.Eventually(t, part, func() bool { return strings.Contains(output.String(), part) })
}

func TestWatchGivesAPipeOnlyWhatIsPublished(t *testing.T) {
	t.Parallel()
	app, chat := workertest.Prepare(t).WithChat(t)
	sh := shellFor(t, app.Start(t))
	var stdout, stderr, lines, resumed workertest.Output
	interrupt := sh.background("watch chat/room/a", &stdout, &stderr)
	sh.background("watch chat/room/a --json", &lines, io.Discard)
	const escaped = `tea\n\x1b[2J\u009b`
	sh.piping("tea\n\x1b[2J\u009b").run("send chat/room/a", 0)
	awaitText(t, &stderr, "Following chat/room/a.\nprogress: "+escaped+"\n")
	awaitText(t, &lines, `"kind":"progress","value":{"type":"io.statefun.types/string","value":"tea\n\u001b[2J\u009b"}}`+"\n")
	chat.Fail()
	awaitText(t, &stderr, "is void\nprogress: "+escaped+"\n")
	awaitText(t, &lines, `"kind":"retry"}`+"\n")
	chat.Succeed()
	awaitText(t, &stdout, "\n")
	awaitText(t, &lines, `"kind":"message"`)
	if interrupt(); stdout.String() != escaped+"\n" {
		t.Errorf("printed %q", &stdout)
	}

	chat.Succeed()
	sh.run("call chat/room/a next", 0)
	_, advice, _ := strings.Cut(stderr.String(), "To go on from here: statefun ")
	sh.background(advice, &resumed, io.Discard)
	if awaitText(t, &resumed, "next\n"); resumed.String() != "next\n" {
		t.Errorf("%s printed %q", advice, &resumed)
	}
	sh.run("watch chat/room/a --after 1", exitMovedOn, "follow again without the id")
	sh.run("watch chat/room/a --after x", exitFailure, "not the id of an event")
}

func TestWatchStatePrintsWhatChangesAndSaysWhenItIsCutOff(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	sh := shellFor(t, w)
	var stdout, stderr, lines workertest.Output
	sh.background("watch test/echo/a --state", &stdout, &stderr)
	awaitText(t, &stderr, "No state.")
	for _, step := range [][2]string{
		{"call test/echo/a x", "Z  set count = 1\n"},
		{"state set test/echo/a note \u009b --type string --yes", `Z  set note = "\u009b"` + "\n"},
		{"state delete test/echo/a note --yes", "Z  delete note\n"},
	} {
		sh.run(step[0], 0)
		awaitText(t, &stdout, step[1])
	}
	wantLines(t, stdout.String(), 3)
	interrupt := sh.background("watch test/echo/a --state --json", &lines, io.Discard)
	awaitText(t, &lines, sh.run("state test/echo/a --json", 0))
	interrupt()
	w.Interrupt()
	awaitText(t, &stderr, "Reconnecting: the worker has ended the stream\n")
}

func TestWatchChoosesATokenThatReachesWhatItFollows(t *testing.T) {
	t.Parallel()
	api, read, admin := "STATEFUN_API_TOKEN=secret-api", "STATEFUN_READ_TOKEN=secret-read", "STATEFUN_ADMIN_TOKEN=secret-admin"
	app := workertest.Prepare(t).WithWaits(t)
	app.Config.Environment = append(app.Config.Environment, api, read, admin)
	url := "STATEFUN_URL=" + app.Start(t).URL
	for line, variables := range map[string][]string{
		"watch wait/order/a": {api}, "watch wait/vault/a": {api, read}, "watch wait/vault/b": {api, admin}, "watch wait/order/a --state": {api, read},
	} {
		var stderr workertest.Output
		shell{t: t, environment: append(variables, url)}.background(line, io.Discard, &stderr)
		awaitText(t, &stderr, "Following")
	}
	var stderr workertest.Output
	shell{t: t, environment: []string{read, url}}.background("watch wiat/order/a", io.Discard, &stderr)
	awaitText(t, &stderr, "The module has no function wiat/order")
	onlyAPI := shell{t: t, environment: []string{api, url}}
	onlyAPI.run("watch wait/vault/a", exitDenied, "private")
	onlyAPI.run("watch wait/order/a --state", exitDenied, "STATEFUN_READ_TOKEN")
}
