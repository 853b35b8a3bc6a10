package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const (
	secret   = "open-sesame"
	patience = time.Minute
	// childVariable makes the test binary a server, which tests can stop and kill.
	childVariable = "PEER_TEST_CHILD"
)

// patient keeps a busy machine from ending the connections of tests that are about something else.
var patient = timing{ping: time.Second, silence: patience, dial: patience, idle: patience, farewell: patience}

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		fmt.Println(httptest.NewServer(NewServer(knownSecret, echo)).Listener.Addr())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	goleak.VerifyTestMain(m)
}

func knownSecret() string { return secret }

func echo(_ context.Context, request []byte) []byte { return request }

// A holder echoes, but keeps requests that start with "hold" until it is released or their context ends.
type holder struct {
	started, cancelled chan string
	release            chan struct{}
}

func newHolder() holder {
	return holder{make(chan string, 1000), make(chan string, 1000), make(chan struct{})}
}

func (h holder) serve(ctx context.Context, request []byte) []byte {
	if strings.HasPrefix(string(request), "hold") {
		h.started <- string(request)
		select {
		case <-h.release:
		case <-ctx.Done():
			h.cancelled <- string(request)
		}
	}
	return request
}

type testServer struct {
	*Server
	address string
	// opened and closed count connections.
	opened, closed atomic.Int32
}

func startServer(t *testing.T, timing timing, serve func(context.Context, []byte) []byte) *testServer {
	s := &testServer{Server: NewServer(knownSecret, serve)}
	s.timing = timing
	s.address = listen(t, func(w http.ResponseWriter, r *http.Request) {
		s.opened.Add(1)
		s.ServeHTTP(w, r)
		s.closed.Add(1)
	})
	t.Cleanup(s.Close)
	return s
}

func listen(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// startRaw upgrades one connection, and leaves its frames to the test.
func startRaw(t *testing.T) (address string, accepted <-chan *wire) {
	wires := make(chan *wire, 1)
	return listen(t, func(w http.ResponseWriter, _ *http.Request) {
		wire, err := accept(w, secret, patient)
		if err != nil {
			t.Error(err)
			return
		}
		t.Cleanup(func() { wire.close(nil) })
		wires <- wire
	}), wires
}

func nextFrame(t *testing.T, w *wire) frame {
	t.Helper()
	for {
		f, err := readFrame(w.reader)
		if err != nil {
			t.Fatal(err)
		}
		if f.kind != kindPing {
			return f
		}
	}
}

func writeFrame(t *testing.T, w *wire, f frame) {
	t.Helper()
	if _, err := w.conn.Write(f.appendTo(nil)); err != nil {
		t.Fatal(err)
	}
}

func startClient(t *testing.T, timing timing) *Client {
	c := NewClient()
	c.timing = timing
	t.Cleanup(c.Close)
	return c
}

// start sends a request that should come back as it is, and does not wait.
func start(ctx context.Context, c *Client, address, request string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		answer, err := c.Do(ctx, address, secret, []byte(request))
		if err == nil && string(answer) != request {
			err = fmt.Errorf("the request %.40q got the answer %.40q", request, answer)
		}
		outcome <- err
	}()
	return outcome
}

func await[T any](t *testing.T, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(patience):
		t.Fatalf("nothing came in %v", patience)
		panic("unreachable")
	}
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still false after %v", patience)
		}
	}
}

func wantEcho(t *testing.T, outcome <-chan error) {
	t.Helper()
	if err := await(t, outcome); err != nil {
		t.Fatal(err)
	}
}

func wantNotSent(t *testing.T, err error, phrase string) {
	t.Helper()
	if !errors.Is(err, ErrNotSent) || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want ErrNotSent with %q", err, phrase)
	}
}

func wantUnknown(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || errors.Is(err, ErrNotSent) || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want an unknown outcome with %q", err, phrase)
	}
}

// startRelay passes bytes to and from an address. It asks pass about each read, and drops it on false.
func startRelay(t *testing.T, address string, pass func(read []byte) bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	relay := func(from, to net.Conn) {
		t.Cleanup(func() { _ = from.Close() })
		buffer := make([]byte, 16<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if pass(buffer[:n]) {
				_, _ = to.Write(buffer[:n])
			}
		}
	}
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", address)
			if err != nil {
				t.Error(err)
				return
			}
			running.Go(func() { relay(near, far) })
			running.Go(func() { relay(far, near) })
		}
	})
	return listener.Addr().String()
}

// watchful notices silence as a worker does.
func watchful() timing {
	timing := defaultTiming
	timing.dial = patience
	return timing
}
