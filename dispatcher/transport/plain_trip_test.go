//go:build unix

package transport

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/protocol"
)

const (
	typed     = "Content-Type: application/octet-stream\r\n"
	sized     = typed + "Content-Length: 3\r\n\r\n" + emptyResult
	okay      = "HTTP/1.1 200 OK\r\n" + sized
	timedOut  = "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"
	hugeBytes = 32 << 20 // more than any socket buffers
)

// scripted answers the first request on each connection with these bytes, and hands the test the open connection.
func scripted(t *testing.T, secure bool, response string, adjust ...func(*Config)) (*testServer, *Client, <-chan net.Conn) {
	answered := make(chan net.Conn, 8)
	server := newServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < hugeBytes {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		connection, _, _ := http.NewResponseController(w).Hijack()
		context.AfterFunc(t.Context(), func() { _ = connection.Close() })
		_, _ = io.WriteString(connection, response)
		answered <- connection
	})
	return server, start(t, server, secure, adjust...), answered
}

func start(t *testing.T, server *testServer, secure bool, adjust ...func(*Config)) *Client {
	via := plainHTTP
	if secure {
		via = overTLS
	}
	return newClient(t, server.start(via).URL, adjust...)
}

func withAndWithoutTLS(t *testing.T, test func(t *testing.T, secure bool)) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("TLS=", secure), func(t *testing.T) { test(t, secure) })
	}
}

func wantClosed(t *testing.T, connection net.Conn) {
	t.Helper()
	_ = connection.SetReadDeadline(time.Now().Add(30 * time.Second))
	if n, err := io.Copy(io.Discard, connection); n > 0 || err != nil && !strings.Contains(err.Error(), "reset") {
		t.Fatalf("the client sent %d more bytes (%v), and should have closed the connection", n, err)
	}
}

func TestConnectionIsReused(t *testing.T) {
	eachProtocol(t, func(t *testing.T, via string) {
		server := serveVia(t, via, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Content-Type", octetStream)
			w.WriteHeader(http.StatusEarlyHints)
			_, _ = w.Write(body)
		})
		client := newClient(t, server.URL, func(c *Config) { c.ReadTimeout, c.WriteTimeout = time.Minute, time.Minute })
		client.writerGrace = time.Minute // A busy machine can keep a finished writer from saying so.
		for _, size := range []int{0, 1, 5000, smallRequestBytes, smallRequestBytes + 1, 1 << 20, 1} {
			request := bytes.Repeat([]byte("abcdefg"), size)[:size]
			if reply, err := client.Call(t.Context(), protocol.TypeName{Name: "f"}, request); err != nil || !bytes.Equal(reply, request) {
				t.Fatalf("sent %d bytes, and got %d back: %v", size, len(reply), err)
			}
		}
		wantCount(t, "connections", &server.connections, 1)
	})
}

func TestIdleConnectionOutlivesItsCall(t *testing.T) {
	server := serve(t, succeed)
	client := newClient(t, server.URL)
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := client.Call(ctx, protocol.TypeName{Name: "f"}, nil); err != nil {
		t.Fatal(err)
	}
	cancel()
	idle := client.pool.groups[groupKey{client, origin{"http", server.Listener.Addr().String()}}].free[0]
	_ = idle.plain.socket.SetDeadline(time.Unix(1, 0)) // as if the call's timeout had passed since
	wantReply(t, client, "f", emptyResult)
	wantCount(t, "connections", &server.connections, 1)
}

func TestConnectionThatCannotBeReused(t *testing.T) {
	for name, response := range map[string]string{
		"Connection: close": "HTTP/1.1 200 OK\r\nConnection: close\r\n" + sized,
		"HTTP 1.0":          "HTTP/1.0 200 OK\r\n" + sized,
		"surplus bytes":     okay + timedOut,
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutTLS(t, func(t *testing.T, secure bool) {
				_, client, answered := scripted(t, secure, response, func(c *Config) { c.CallTimeout = 10 * time.Second })
				wantReply(t, client, "f", emptyResult)
				first := <-answered
				if secure {
					// net/http finds surplus bytes on a goroutine of its own. A call that outruns it gets the 408, and is retried.
					wantClosed(t, first)
				}
				wantReply(t, client, "f", emptyResult)
				wantClosed(t, first)
			})
		})
	}
}

func TestServerThatLeftWhileIdleIsAnOutage(t *testing.T) {
	for _, lastWords := range []string{"", timedOut} {
		withAndWithoutTLS(t, func(t *testing.T, secure bool) {
			server, client, answered := scripted(t, secure, okay)
			wantReply(t, client, "f", emptyResult)
			connection := <-answered
			_, _ = io.WriteString(connection, lastWords)
			_ = connection.Close()
			server.Close()
			time.Sleep(brief) // for the close to arrive
			wantFailure(t, client, "f", call.Unavailable, "cannot connect")
		})
	}
}

func TestBodyThatEndsWithTheConnection(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		hangUp(w, r, "HTTP/1.0 200 OK\r\n"+typed+"\r\n"+emptyResult)
	})
	wantReply(t, newClient(t, server.URL), "f", emptyResult)
}

func TestUnusableResponses(t *testing.T) {
	for _, test := range []struct {
		response string
		kind     call.Kind
		text     string
	}{
		{"HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", maxHeaderBytes) + "\r\n" + sized, call.Interrupted, "headers"},
		{strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", maxHeaderBytes/20) + okay, call.Interrupted, "headers"},
		{"SSH-2.0-OpenSSH\r\n", call.Interrupted, "malformed"},
		{"HTTP/1.1 101 Switching Protocols\r\n\r\n", call.Failed, "101"},
		{"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n", call.Failed, "101"},
		{"HTTP/1.1 500 Oops\r\nContent-Length: 99\r\n\r\nendless", call.Failed, "(endless)"},
		{"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n", call.Failed, "payload_max_bytes"},
		{"HTTP/1.1 307 Moved\r\nLocation: ftp://127.0.0.1/\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", call.Unavailable, "redirects"},
	} {
		withAndWithoutTLS(t, func(t *testing.T, secure bool) {
			if secure && strings.Contains(test.response, "ftp:") {
				test.kind, test.text = call.Failed, "307" // It would leave TLS.
			}
			_, client, answered := scripted(t, secure, test.response, func(c *Config) { c.FollowRedirects = true })
			wantFailure(t, client, "f", test.kind, test.text)
			wantClosed(t, <-answered)
		})
	}
}

func TestAnswerBeforeTheRequestIsRead(t *testing.T) {
	request := make([]byte, hugeBytes)
	withAndWithoutTLS(t, func(t *testing.T, secure bool) {
		server, stalling, _ := scripted(t, secure, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
		closing := start(t, newServer(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}), secure)
		for _, client := range []*Client{stalling, stalling, closing} {
			_, err := client.Call(t.Context(), protocol.TypeName{Name: "f"}, request)
			wantError(t, err, call.Failed, "413")
			request[0]++ // The race detector sees a writer that is still at work.
		}
		wantCount(t, "connections", &server.connections, 2)
	})
}

func TestLargeRequestTimeouts(t *testing.T) {
	request := make([]byte, hugeBytes)
	_, err := newClient(t, serve(t, hang).URL, func(c *Config) { c.ReadTimeout = brief }).Call(t.Context(), protocol.TypeName{Name: "f"}, request)
	wantError(t, err, call.Failed, "raise the read timeout")

	unread := newClient(t, "http://"+silentAddress(t), func(c *Config) { c.ReadTimeout, c.CallTimeout = brief, time.Second })
	_, err = unread.Call(t.Context(), protocol.TypeName{Name: "f"}, request)
	wantError(t, err, call.Failed, "raise the call timeout")
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	_, client, answered := scripted(t, false, okay, func(c *Config) { c.PoolTTL = brief })
	for range 2 {
		wantReply(t, client, "f", emptyResult)
		wantClosed(t, <-answered)
	}
	_, client, answered = scripted(t, false, okay)
	for range 2 { // The second call ends after Close.
		wantReply(t, client, "f", emptyResult)
		client.Close()
		wantClosed(t, <-answered)
	}
}

func TestCancellationTouchesNoOtherCall(t *testing.T) {
	eachProtocol(t, func(t *testing.T, via string) {
		client := newClient(t, serveVia(t, via, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Content-Type", octetStream)
			_, _ = w.Write(body)
		}).URL)
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 100 {
					patience := time.Minute
					if i%2 == 0 {
						patience = time.Duration(i) * 10 * time.Microsecond
					}
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					request := fmt.Append(nil, caller, i)
					reply, err := client.Call(ctx, protocol.TypeName{Name: "f"}, request)
					cancel()
					if err == nil && !bytes.Equal(reply, request) || err != nil && patience == time.Minute {
						t.Errorf("sent %q, got %q, %v", request, reply, err)
					}
				}
			})
		}
		callers.Wait()
	})
}
