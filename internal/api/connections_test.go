package api

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

const testConnections = 32

// limitedPort has the limits of a port, in front of a handler that answers after ?wait= and reads no body.
type limitedPort struct {
	t        *testing.T
	listener pipeListener
}

func withLimitedPort(t *testing.T, test func(*testing.T, limitedPort)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := NewServer(NewSenders(testConnections - 4).LimitAPI(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			wait, _ := readDuration(r, "wait", 0)
			select {
			case <-time.After(wait):
			case <-r.Context().Done():
			}
		})))
		p := limitedPort{t, make(pipeListener, 4*testConnections)}
		listener := NewConnections(testConnections).Limit(server, p.listener)
		go func() { _ = server.Serve(listener) }()
		test(t, p)
		_ = server.Close()
		for unaccepted := range p.listener {
			_ = unaccepted.Close()
		}
		time.Sleep(time.Second) // net/http lingers before it closes a connection with an unread body.
	})
}

// connect writes text on a new connection. The channel gets the status of the answer, or 0 if none comes.
func (p limitedPort) connect(text string) (net.Conn, <-chan int) {
	near, far := net.Pipe()
	p.listener <- far
	status := make(chan int, 1)
	go fmt.Fprint(near, text)
	go func() {
		defer close(status)
		if response, err := http.ReadResponse(bufio.NewReader(near), nil); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			status <- response.StatusCode
			_ = response.Body.Close()
		}
	}()
	synctest.Wait()
	return near, status
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n" }

func (p limitedPort) wantHealthyAfter(want time.Duration) {
	p.t.Helper()
	start := time.Now()
	if _, status := p.connect(get(alivePath)); <-status != 200 || time.Since(start) != want {
		p.t.Errorf("the health check ended after %v, want a 200 after %v", time.Since(start), want)
	}
}

func isClosed(connection net.Conn) bool {
	return errors.Is(connection.SetDeadline(time.Time{}), io.ErrClosedPipe)
}

func TestNoKindOfClientLocksOutAHealthCheck(t *testing.T) {
	for name, test := range map[string]struct {
		sends string
		delay time.Duration
	}{
		"keep-alive":                {get("/v1/status"), 0},
		"waiting callers":           {get("/v1/call/a/f/1?wait=1h"), 0},
		"waiting for replies":       {get("/v1/replies/1?wait=1h"), 0},
		"slow sends":                {get("/v1/send?wait=1h"), 0},
		"silent":                    {"", unusedGrace},
		"half a header":             {"GET / HTTP/1.1\r\n", unusedGrace},
		"stalled in a body, unread": {head("", 100) + "x", idleGrace},
	} {
		t.Run(name, func(t *testing.T) {
			withLimitedPort(t, func(_ *testing.T, p limitedPort) {
				for range testConnections + testConnections/2 {
					p.connect(test.sends)
				}
				p.wantHealthyAfter(test.delay)
			})
		})
	}
}

func TestTheLongestIdleConnectionMakesRoomAndABusyOneNever(t *testing.T) {
	withLimitedPort(t, func(t *testing.T, p limitedPort) {
		_, busy := p.connect(get("/v1/savepoint?wait=1m"))
		older, _ := p.connect(get("/"))
		newer, _ := p.connect(get("/"))
		for range testConnections - 3 {
			p.connect(get("/v1/savepoint?wait=1m"))
		}
		time.Sleep(time.Second)
		if isClosed(older) {
			t.Error("a connection was closed while nobody needed its place")
		}
		if p.connect(get("/v1/savepoint?wait=1m")); !isClosed(older) || isClosed(newer) {
			t.Errorf("closed the older: %v, the newer: %v", isClosed(older), isClosed(newer))
		}
		p.connect(get("/v1/savepoint?wait=1m"))
		p.wantHealthyAfter(time.Minute - time.Second)
		if status := <-busy; status != 200 {
			t.Errorf("a request under way got %d", status)
		}
	})
}

func TestAnUnusedConnectionStaysWhileOthersEnd(t *testing.T) {
	withLimitedPort(t, func(t *testing.T, p limitedPort) {
		late, _ := p.connect("")
		for range testConnections - 2 {
			p.connect(get("/v1/savepoint?wait=1m"))
		}
		for range 10 {
			p.connect(get("/?wait=500ms"))
		}
		if p.wantHealthyAfter(5 * time.Second); isClosed(late) {
			t.Error("a client that was slow to begin lost its connection")
		}
	})
}

func TestUnusedConnectionsStayWhileABurstBringsItsRequests(t *testing.T) {
	withLimitedPort(t, func(t *testing.T, p limitedPort) {
		var burst []net.Conn
		for range testConnections + 1 {
			connection, _ := p.connect("")
			burst = append(burst, connection)
		}
		for i, connection := range burst[:testConnections] {
			time.Sleep(headerTimeout / 2 / testConnections)
			if _, err := fmt.Fprint(connection, get("/v1/savepoint?wait=1m")); err != nil {
				t.Fatalf("client %d lost its connection: %v", i, err)
			}
		}
	})
}

func TestSendersOverTheLimitAreRefusedAtOnce(t *testing.T) {
	withLimitedPort(t, func(t *testing.T, p limitedPort) {
		for range testConnections - 4 {
			p.connect(get("/v1/send?wait=1m"))
		}
		for _, path := range []string{"/v1/send", "/v1/signal/a/b/c/d", "/v1/query/a/b/c", "/v1/webhooks/a/b"} {
			if _, status := p.connect(get(path)); <-status != 429 {
				t.Errorf("%s was not refused over the limit", path)
			}
		}
		time.Sleep(time.Minute + time.Second)
		if _, status := p.connect(get("/v1/send")); <-status != 200 {
			t.Error("senders that have ended are still counted")
		}
	})
}
