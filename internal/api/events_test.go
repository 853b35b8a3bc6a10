package api

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/admit"
	"github.com/statefun-go/statefun/dispatcher/ops"
)

// followOverPipe serves the events of next on a worker's kind of server, in a bubble of synctest, and returns the body.
func followOverPipe(t *testing.T, major int, s *server, next source) *bufio.Reader {
	t.Helper()
	var protocols http.Protocols
	protocols.SetHTTP1(major == 1)
	protocols.SetUnencryptedHTTP2(major == 2)
	server := NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.serveEvents(w, r, next); err != nil {
			t.Error(err)
		}
	}))
	server.Protocols = &protocols
	near, far := net.Pipe()
	listener := make(pipeListener, 1)
	listener <- far
	limited := NewConnections(8).Limit(server, listener)
	go func() { _ = server.Serve(limited) }()
	transport := &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil }}
	response, err := transport.RoundTrip(must(http.NewRequest(http.MethodGet, "http://localhost/", nil)))
	if err != nil || response.ProtoMajor != major {
		t.Fatalf("got %v, %v", response, err)
	}
	t.Cleanup(func() {
		_, _, _ = response.Body.Close(), server.Close(), near.Close()
		time.Sleep(time.Minute) // The handler ends.
	})
	return bufio.NewReader(response.Body)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newEventServer() *server {
	return &server{Config: Config{Callers: admit.NewCallers(8), OpenStreams: new(atomic.Int64)}, eventRoom: semaphore.NewWeighted(eventRoomBytes)}
}

func overBothProtocols(t *testing.T, test func(t *testing.T, major int)) {
	for name, major := range map[string]int{"HTTP1": 1, "HTTP2": 2} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, major) }) })
	}
}

// offer gives a text if there is room for it, and otherwise asks for that.
func offer(n *news, room int, text string) {
	if room < len(text) {
		n.needs = len(text)
	} else {
		appendEvent(&n.frames, "", text)
	}
}

func TestAStreamOutlivesTheServersTimeouts(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, major int) {
		end := time.Now().Add(3 * max(requestTimeout, exchangeTimeout))
		body := followOverPipe(t, major, newEventServer(), func(_ context.Context, n *news, _ int) error {
			// A partition that is slow to answer makes the gap longer than the patience for a reader.
			if time.Sleep(ops.FollowSlice + eventPatience); time.Now().After(end) {
				appendEvent(&n.frames, "", "last")
				return dispatcher.ErrDraining
			}
			return nil
		})
		if all, err := io.ReadAll(body); err != nil || !strings.HasSuffix(string(all), ":\n\ndata: \"last\"\n\n") {
			t.Errorf("got %q, %v", all, err)
		}
	})
}

func TestAReaderThatStallsIsDroppedAndGivesItsRoomBack(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, major int) {
		s := newEventServer()
		followOverPipe(t, major, s, func(_ context.Context, n *news, room int) error {
			offer(n, room, strings.Repeat("x", 1<<20))
			return nil
		})
		if time.Sleep(eventPatience - time.Second); s.OpenStreams.Load() != 1 {
			t.Error("it was dropped early")
		}
		if time.Sleep(2 * time.Second); s.OpenStreams.Load() != 0 || !s.eventRoom.TryAcquire(eventRoomBytes) {
			t.Error("it still has its room")
		}
	})
}

func TestAStreamWaitsForItsPartitionAndForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newEventServer()
		s.eventRoom.TryAcquire(eventRoomBytes)
		time.AfterFunc(ops.FollowSlice+time.Second, func() { s.eventRoom.Release(eventRoomBytes) })
		failures := []error{nil, dispatcher.ErrUnavailable, nil, nil, errors.New("damage")}
		body := followOverPipe(t, 1, s, func(_ context.Context, n *news, room int) (err error) {
			if err, failures = failures[0], failures[1:]; err == nil {
				offer(n, room, "large")
			}
			return err
		})
		if all, err := io.ReadAll(body); err != nil || string(all) != strings.Repeat(":\n\n", 4)+"data: \"large\"\n\n:\n\n" {
			t.Errorf("got %q, %v, want four heartbeats and then the event, once", all, err)
		}
	})
}

func TestStreamsAndWatchesLeaveOperatorsTheirConnections(t *testing.T) {
	full := NewSenders(0).LimitAPI(http.NotFoundHandler())
	for path, want := range map[string]int{"/v1/stream/a/b/c": 429, "/v1/state/a/b/c?watch=true": 429, "/v1/state/a/b/c": 404, "/v1/history/a/b/c": 404} {
		response := httptest.NewRecorder()
		if full.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil)); response.Code != want {
			t.Errorf("%s: got %d, want %d", path, response.Code, want)
		}
	}
}

func FuzzEventID(f *testing.F) {
	for _, id := range []string{"", "0", "1767225601000000", "0-1767225600000-1", "1--2-3", "1-2", "+1", "1 ", "0x1", "18446744073709551616"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		cursor, err := parseEventID(id)
		if err == nil && (cursor.Live || strings.Trim(id, "0123456789-") != "" || (id != "" && eventID(cursor) != id)) {
			t.Errorf("%q is taken as %+v", id, cursor)
		}
	})
}
