package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/objects/s3test"
)

func isCommit(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".metadata.json") || r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/tables/orders")
}

// intercept takes the requests of the server that decides a commit.
func (a *app) intercept(intercept s3test.Interceptor) {
	if a.catalog != nil {
		a.catalog.Intercept(intercept)
	} else {
		a.bucket.Intercept(intercept)
	}
}

func refusing(status int) s3test.Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { s3test.Refuse(w, status, "Refused") }
}

func TestACommitWhoseAnswerIsLostIsNeitherRepeatedNorDropped(t *testing.T) {
	atEach(t, []string{"S3", "catalog"}, func(_ *testing.T, a *app) {
		var commits atomic.Int64
		a.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !isCommit(r) {
				next.ServeHTTP(w, r)
				return
			}
			switch commits.Add(1) % 5 {
			case 0:
				s3test.LoseAnswer(w, r, next)
			case 2:
				next.ServeHTTP(httptest.NewRecorder(), r)
				fallthrough
			case 3:
				refusing(http.StatusForbidden)(w, r, next)
			default:
				next.ServeHTTP(w, r)
			}
		})
		a.spec.Buckets = 1
		a.start()
		a.sendRounds(2, "1")
		a.overwrite("day=1")
		a.wantScan(a.sendRounds(4, "1")...)
	})
}

// The request times out, or its worker dies, and yet the server takes it later: before the next attempt, or after.
func TestACommitThatArrivesLateIsNotMadeTwice(t *testing.T) {
	atEach(t, []string{"S3", "catalog"}, func(t *testing.T, a *app) {
		a.spec.Buckets = 1
		a.start()
		sent := a.sendRounds(1, "1")
		for commitsBefore := range 3 {
			var mu sync.Mutex
			var late func()
			seen := 0
			a.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				mu.Lock()
				defer mu.Unlock()
				if !isCommit(r) {
					next.ServeHTTP(w, r)
					return
				}
				if seen++; seen == 1 {
					body, _ := io.ReadAll(r.Body)
					kept := r.Clone(t.Context())
					kept.Body = io.NopCloser(bytes.NewReader(body))
					late = sync.OnceFunc(func() { next.ServeHTTP(httptest.NewRecorder(), kept) })
					refusing(http.StatusRequestTimeout)(w, r, next)
					return
				}
				if seen-2 == commitsBefore {
					late()
				}
				next.ServeHTTP(w, r)
			})
			sent = append(sent, a.sendRounds(1, fmt.Sprint(commitsBefore))...)
			mu.Lock()
			late()
			mu.Unlock()
			a.wantFiles(sent...)
		}
		a.wantScan(sent...)
	})
}

func TestRowsWaitWhileAServerIsDownOrRefuses(t *testing.T) {
	atEach(t, []string{"S3", "catalog"}, func(t *testing.T, a *app) {
		var sent []order
		for _, outage := range []struct {
			answer  s3test.Interceptor
			problem string
		}{
			{refusing(http.StatusForbidden), "answers 403"},
			{refusing(http.StatusServiceUnavailable), "answers 503"},
			{func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }, "check th"},
		} {
			if a.intercept(outage.answer); a.worker == nil {
				a.start()
			}
			rows := orders("a", 4, "1", float64(len(sent)))
			a.enqueue(rows...)
			a.awaitProblem(a.spec.Path, outage.problem)
			if a.isIdle() {
				t.Error("no row waits")
			}
			if len(sent) > 0 {
				if err := a.egress.Overwrite(t.Context(), a.asApp(), "day=1"); !errors.Is(err, connector.ErrUnavailable) {
					t.Errorf("an overwrite gives %v", err)
				}
			}
			a.intercept(nil)
			a.settle()
			sent = append(sent, rows...)
			a.wantFiles(sent...)
			a.await("the problem to end", func() bool { return a.runner.Report().Problem == "" })
		}
	})
}

func TestAServerWithoutConditionalWritesIsRefused(t *testing.T) {
	t.Parallel()
	a := appAt(t, "S3")
	a.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("If-None-Match") == "" {
			next.ServeHTTP(w, r)
		}
	})
	a.start()
	a.awaitProblem("ignores If-None-Match")
}
