//go:build unix

package api_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

// startWithFewFiles starts a worker that believes it may open 128 files: it takes 64 connections and 48 callers.
func startWithFewFiles(t *testing.T) *workertest.Worker {
	t.Helper()
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 128, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before) }()
	return workertest.Start(t)
}

const oneFunctionsShare = 36

func TestCallersPastTheirShareAreRefusedAndOthersServed(t *testing.T) {
	w := startWithFewFiles(t)
	w.Do(t, "POST /v1/pause/test/echo", "").Want(204)
	var answers []func() workertest.Response
	for id := range oneFunctionsShare {
		answers = append(answers, workertest.Begin(t, w.URL, fmt.Sprint("POST /v1/call/test/echo/", id), "waited"))
	}
	w.Await(t, "/v1/status", fmt.Sprintf(`"backlog":%d,`, oneFunctionsShare))

	w.Do(t, "POST /v1/call/test/echo/late", "").Want(429, "36 callers wait", "test/echo", "not accepted")
	refused, err := http.Post(w.URL+"/v1/call/test/echo/late", "text/plain", nil)
	if err != nil {
		t.Fatal(err)
	}
	if _ = refused.Body.Close(); !refused.Close {
		t.Error("a refused caller keeps its connection")
	}
	w.Do(t, "POST /v1/call/test/whoami/bystander", "").WantBody("bystander")
	w.Do(t, "POST /v1/send/test/echo/0", "").Want(202)

	w.Do(t, "POST /v1/resume/test/echo", "").Want(204)
	for _, answer := range answers {
		answer().WantBody("waited")
	}
	w.Do(t, "POST /v1/call/test/echo/late", "").Want(200)
	w.Do(t, "GET /v1/state/test/echo/late", "").WantBody(counted(1))
}

func TestAReplyThatHasComeIsGivenPastTheShare(t *testing.T) {
	w := startWithFewFiles(t)
	missed := func(id string) string {
		w.Do(t, "POST /v1/pause/test/echo/"+id, "").Want(204)
		return "GET " + w.Do(t, "POST /v1/call/test/echo/"+id+"?timeout=0s", id).Want(504).Header.Get("Location")
	}
	slow, quick := missed("slow"), missed("quick")
	var waiting []func() workertest.Response
	workertest.Eventually(t, "the share to be taken", func() bool {
		waiting = append(waiting, workertest.Begin(t, w.URL, slow+"?timeout=1h", ""))
		return w.Do(t, quick+"?timeout=0s", "").Status == 429
	})
	w.Do(t, quick, "").Want(429, "will be kept")

	w.Do(t, "POST /v1/resume/test/echo/quick", "").Want(204)
	w.Await(t, "/v1/status", `"backlog":1,`)
	w.Do(t, quick, "").WantBody("quick")
	w.Do(t, "POST /v1/resume/test/echo/slow", "").Want(204)
	waiting[0]().WantBody("slow")
	for _, answer := range waiting[1:] {
		answer()
	}
}

func TestAWaitingCallerHoldsNeitherItsBodyNorItsRoom(t *testing.T) {
	const callers, size = 12, 8 << 20 // Together they are more than the room for large bodies.
	app := workertest.Prepare(t)
	app.Config.MemoryBudget = 16 << 20
	w := app.Start(t)
	w.Do(t, "POST /v1/pause/test/quiet", "").Want(204)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	var answers []func() workertest.Response
	for id := range callers {
		answers = append(answers, workertest.Begin(t, w.URL, fmt.Sprintf("POST /v1/call/test/quiet/%d?timeout=1h", id), strings.Repeat("x", size)))
	}
	w.Await(t, "/v1/status", fmt.Sprintf(`"backlog":%d,`, callers))
	workertest.Eventually(t, "the bodies to be collected", func() bool { return heap()-before < callers*size/2 })
	for id, answer := range answers {
		w.Do(t, fmt.Sprint("POST /v1/purge/test/quiet/", id), "").Want(204)
		answer().Want(502)
	}
}

func TestStreamsPastTheirShareAreRefusedAndCallersServed(t *testing.T) {
	const share = 42
	w := startWithFewFiles(t)
	watch := listen(t, w, "/v1/state/test/echo/a?watch=true")
	for range share - 1 {
		listen(t, w, "/v1/stream/test/announce/a")
	}
	w.Do(t, "GET /v1/stream/test/announce/a", "").Want(429, "42 streams are open", "add a worker").WantHeader("Retry-After", "1")
	w.Do(t, "GET /v1/state/test/echo/a?watch=true", "").Want(429)
	w.Do(t, "GET /metrics", "").Want(200, "\nstatefun_open_streams 42\n")
	w.Do(t, "POST /v1/call/test/echo/a", "served").WantBody("served")

	watch.close()
	w.Await(t, "/metrics", "\nstatefun_open_streams 41\n")
	listen(t, w, "/v1/stream/test/announce/a")
}
