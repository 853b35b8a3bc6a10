package peer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
)

// listenTLS returns an address with [TLSPrefix].
func listenTLS(t *testing.T, handler http.Handler) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func startTLSServer(t *testing.T, serve func(context.Context, []byte) []byte) string {
	server := NewServer(knownSecret, serve)
	server.timing = patient
	address := listenTLS(t, server)
	t.Cleanup(server.Close)
	return address
}

func TestRequestsOverTLS(t *testing.T) {
	address, client := startTLSServer(t, echo), startClient(t, patient)
	wantEcho(t, start(t.Context(), client, address, strings.Repeat("private ", 1<<16)))
	_, err := client.Do(t.Context(), address, "swordfish", nil)
	wantNotSent(t, err, "lacks their secret")
}

func TestAPortWithoutTLSStillCarriesNothingReadable(t *testing.T) {
	var mu sync.Mutex
	var seen []byte
	tapped := startRelay(t, startServer(t, patient, echo).address, func(read []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, read...)
		return true
	})
	request := strings.Repeat("private ", 1000)
	wantEcho(t, start(t.Context(), startClient(t, patient), tapped, request))
	mu.Lock()
	defer mu.Unlock()
	if len(seen) < 2*len(request) || bytes.Contains(seen, []byte("private")) || bytes.Contains(seen, []byte(secret)) {
		t.Fatalf("the network saw %d bytes: %.600q", len(seen), seen)
	}
}

// upgraded has got as far as anyone can who has seen another connection's token.
func upgraded(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if err := upgrade(conn, address, secret); err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestAServerWithoutTheSecretGetsNoRequestAndNothingToReuse(t *testing.T) {
	proofs, afterwards := make(chan []byte, 1), make(chan []byte, 1)
	stranger := listen(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, switching)
		secure, proof := tls.Server(conn, serverTLS()), make([]byte, sha256.Size)
		if _, err := io.ReadFull(secure, proof); err != nil {
			t.Error(err)
		}
		proofs <- proof
		_, _ = secure.Write(proof)
		rest, _ := io.ReadAll(secure)
		afterwards <- rest
	})
	wantNotSent(t, await(t, start(t.Context(), startClient(t, patient), stranger, "private")), "does not know the application's secret")
	if rest := <-afterwards; len(rest) > 0 {
		t.Errorf("the stranger was sent %q", rest)
	}

	worker := startServer(t, patient, func(context.Context, []byte) []byte {
		t.Error("a request was served")
		return nil
	})
	request := frame{kind: kindRequest, id: 1}.appendTo(nil)
	secure := tls.Client(upgraded(t, worker.address), clientTLS())
	_, _ = secure.Write(append(<-proofs, request...))
	if answer, _ := io.ReadAll(secure); len(answer) > 0 {
		t.Errorf("the proof of another session got %q", answer)
	}
	plain := upgraded(t, worker.address)
	_, _ = plain.Write(request)
	_, _ = io.Copy(io.Discard, plain) // It ends when the worker hangs up.
}

func TestAProxyThatEndsTLSCannotJoinTwoWorkers(t *testing.T) {
	worker, err := url.Parse(startTLSServer(t, echo))
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(worker)
	proxy.Transport = &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	wantNotSent(t, await(t, start(t.Context(), startClient(t, patient), listenTLS(t, proxy), "private")), "nothing ends TLS")
}
