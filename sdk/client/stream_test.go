package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

func TestAStreamAndAWatchGoOnThroughARestart(t *testing.T) {
	t.Parallel()
	app, a := workertest.Prepare(t), address("announce", "a")
	var current atomic.Pointer[workertest.Worker]
	current.Store(app.Start(t))
	// The proxy keeps one URL for the two workers, and answers 502 in between.
	front := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: strings.TrimPrefix(current.Load().URL, "http://")})
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	defer front.Close()
	c := connect(t, front.URL)
	nextEvent, stopStream := iter.Pull2(c.Stream(t.Context(), a, ""))
	defer stopStream()
	nextState, stopWatch := iter.Pull2(c.Watch(t.Context(), a))
	defer stopWatch()

	for count := int64(1); count <= 2; count++ {
		w := current.Load()
		w.Do(t, "POST /v1/send/test/announce/a", fmt.Sprint("event ", count)).Want(202)
		event, err, _ := nextEvent()
		if text, _ := event.Value.AsString(); err != nil || event.Kind != client.EventPublished || text != fmt.Sprint("event ", count) {
			t.Fatalf("got %+v, %v, want event %d", event, err, count)
		}
		state, err, _ := nextState()
		if got, _ := state.Values["count"].AsLong(); err != nil || got != count {
			t.Fatalf("got %+v, %v, want the count %d", state, err, count)
		}
		if err := w.Stop(); err != nil {
			t.Fatal(err)
		}
		current.Store(app.Start(t))
	}
}

// scriptedStream answers each request in turn with a status or, for a text, with those events. It notes their Last-Event-ID.
func scriptedStream(t *testing.T, answers ...any) (_ *client.Client, lastIDs <-chan string) {
	t.Helper()
	ids, asked := make(chan string, len(answers)), atomic.Int32{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn := int(asked.Add(1)) - 1
		if turn >= len(answers) {
			http.Error(w, "one request too many", http.StatusTeapot)
			return
		}
		ids <- r.Header.Get("Last-Event-ID")
		if status, isStatus := answers[turn].(int); isStatus {
			w.WriteHeader(status)
			fmt.Fprint(w, `{"detail":"refused"}`)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, answers[turn])
	}))
	t.Cleanup(server.Close)
	return connect(t, server.URL), ids
}

const hello = `data: {"type":"io.statefun.types/string","value":"hello"}` + "\n"

func TestAStreamResumesAfterTheLastWholeEvent(t *testing.T) {
	t.Parallel()
	c, lastIDs := scriptedStream(t,
		":\n\nid: 1\n"+hello+"\nevent: progress\nid: 1-5-1\n"+hello+"\nid: 2\n"+hello, 503, 429,
		"event: retry\nid: 1\ndata: {}\n\nevent: novel\nid: 2\ndata: ?\n\nid: 3\n\n", 410)
	var seen []string
	var last error
	for event, err := range c.Stream(t.Context(), address("f", "a"), "0", client.OnConnection(func(lost error) { seen = append(seen, fmt.Sprint(lost == nil)) })) {
		if last = err; err == nil {
			seen = append(seen, event.Kind+" "+event.ID)
		}
	}
	refusal(t, last, http.StatusGone)
	if want := []string{"true", "message 1", "progress 1-5-1", "false", "true", "retry 1", "false"}; !slices.Equal(seen, want) {
		t.Errorf("saw %q, want %q", seen, want)
	}
	for _, want := range []string{"0", "1-5-1", "1-5-1", "1-5-1", "3"} {
		if got := <-lastIDs; got != want {
			t.Errorf("resumed after %q, want %q", got, want)
		}
	}
}

func TestAStreamEndsAtWhatNoReconnectionMends(t *testing.T) {
	t.Parallel()
	for want, answers := range map[string][]any{
		"HTTP 503":          {503},
		"HTTP 401":          {":\n\n", 401},
		"not a stream of":   {":\n\n", 200},
		"no proxy changes":  {"id: \x01\n\n"},
		"is not a worker's": {"data: {\n\n" + hello + "\n"},
	} {
		c, _ := scriptedStream(t, answers...)
		var outcomes []error
		for _, err := range c.Stream(t.Context(), address("f", "a"), "") {
			outcomes = append(outcomes, err)
		}
		if len(outcomes) != 1 || !strings.Contains(fmt.Sprint(outcomes[0]), want) {
			t.Errorf("got %v, want %s", outcomes, want)
		}
	}
}

func TestAStreamEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var outcomes []error
	for _, err := range connect(t, workerURL).Stream(ctx, address("announce", "quiet"), "", client.OnConnection(func(lost error) {
		outcomes = append(outcomes, lost)
		cancel()
	})) {
		outcomes = append(outcomes, err)
	}
	if len(outcomes) != 2 || outcomes[0] != nil || !errors.Is(outcomes[1], context.Canceled) {
		t.Errorf("got %v, want a connection and then the context's error", outcomes)
	}
}

func TestASearchHasThePlaceOfAMistake(t *testing.T) {
	t.Parallel()
	var last error
	for _, last = range connect(t, workerURL).Search(t.Context(), protocol.TypeName{Namespace: "test", Name: "echo"}, client.Search{Where: "true &&\n a = 1"}) {
		break
	}
	if refused := refusal(t, last, http.StatusBadRequest); refused.Line != 2 || refused.Column != 4 {
		t.Errorf("got %+v", refused)
	}
}
