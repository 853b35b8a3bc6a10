package api

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/statefun-go/statefun/internal/api/problem"
)

// Senders limits the requests that bring messages or ask for replies, on all of a worker's ports. They may be slow
// to arrive or wait for storage, and must not take the connections that an operator needs.
type Senders struct {
	limit int
	room  *semaphore.Weighted
}

// NewSenders returns a limit that no port uses yet.
func NewSenders(limit int) *Senders {
	return &Senders{limit: limit, room: semaphore.NewWeighted(int64(limit))}
}

var senderPaths = []string{"/v1/send", "/v1/call/", "/v1/signal/", "/v1/query/", "/v1/replies/", "/v1/webhooks/", "/v1/stream/"}

func isCounted(r *http.Request) bool {
	under := func(start string) bool { return strings.HasPrefix(r.URL.Path, start) }
	return slices.ContainsFunc(senderPaths, under) || (under("/v1/state/") && r.URL.Query().Get("watch") == "true")
}

// LimitAPI counts the sends, calls, signals, queries, webhooks, streams, watches and requests for replies on their way to next.
func (s *Senders) LimitAPI(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isCounted(r) {
			next.ServeHTTP(w, r)
		} else if !s.serve(w, r, next) {
			s.refuse(w)
		}
	})
}

// LimitPlayground counts every request on its way to next.
func (s *Senders) LimitPlayground(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.serve(w, r, next) {
			// The playground's clients look for the outcome here.
			w.Header().Set("Status", strconv.Itoa(http.StatusTooManyRequests))
			s.refuse(w)
		}
	})
}

func (s *Senders) serve(w http.ResponseWriter, r *http.Request, next http.Handler) (served bool) {
	if !s.room.TryAcquire(1) {
		return false
	}
	defer afterResponse(r, func() { s.room.Release(1) })
	next.ServeHTTP(w, r)
	return true
}

func (s *Senders) refuse(w http.ResponseWriter) {
	problem.Write(w, problem.New(http.StatusTooManyRequests,
		"this worker is serving %d sends and calls, which is its limit, and this request had no effect: repeat it shortly. %s", s.limit, moreClients))
}

const moreClients = "To serve more at once, add a worker, or raise --memory-budget and `ulimit -n`"
