package e2e

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
)

// wiretap keeps all that is sent to an address through it.
type wiretap struct {
	address string
	mu      sync.Mutex
	seen    []byte
}

func (w *wiretap) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, data...)
	return len(data), nil
}

func (w *wiretap) count(part string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return bytes.Count(w.seen, []byte(part))
}

// startWiretap's connections end with the workers that have made them.
func startWiretap(t *testing.T, to string) *wiretap {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	equal(t, "listening", err, nil)
	t.Cleanup(func() { _ = listener.Close() })
	w := &wiretap{address: listener.Addr().String()}
	pass := func(to net.Conn, from io.Reader) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", to); err != nil {
				_ = near.Close()
			} else {
				go pass(far, io.TeeReader(near, w))
				go pass(near, far)
			}
		}
	}()
	return w
}

func TestWorkersWithNoCertificateSendEachOtherNothingReadable(t *testing.T) {
	t.Parallel()
	module, flags := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL)), harness.Redis.Start(t)
	first, second := newMember(t, module, flags...), newMember(t, module, flags...)
	tap := startWiretap(t, second.address)
	second.AddFlags("--advertise", tap.address)
	second.address = tap.address
	startTogether(t, first, second)
	for _, id := range idsEverywhere("ada") {
		equal(t, "reply", first.Call(functions.Counter, id, text("confidential")), integer(1))
	}
	equal(t, "whether the link went through the tap", tap.count("/v1/peer") > 0, true)
	equal(t, "readable messages", tap.count("confidential"), 0)
}
