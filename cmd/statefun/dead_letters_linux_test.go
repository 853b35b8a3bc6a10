package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestDeadLettersThatCameAfterTheQuestionStay(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	w.Do(t, "POST /v1/call/test/doomed/shown", "").Want(502)
	// The list goes by milliseconds.
	time.Sleep(2 * time.Millisecond)
	late := through(t, w, func(answer http.ResponseWriter, r *http.Request, worker http.Handler) {
		w.Do(t, "POST /v1/call/test/doomed/late", "")
		worker.ServeHTTP(answer, r)
	})
	late.answering("y\n", "dead-letters delete --function test/echo", 0)
	late.answering("y\n", "dead-letters delete --all", 0)
	wantLines(t, shellFor(t, w).run("dead-letters", 0, "test/doomed/late"), 2)
	w.Do(t, "DELETE /v1/dead-letters?all=true&through=", "").Want(400, "id")
}
