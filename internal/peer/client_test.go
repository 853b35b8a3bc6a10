package peer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestRequestsRunAtOnceOnOneConnection(t *testing.T) {
	const count = 500
	h := newHolder()
	server, client := startServer(t, patient, h.serve), startClient(t, patient)
	var outcomes []<-chan error
	for i := range count {
		outcomes = append(outcomes, start(t.Context(), client, server.address, fmt.Sprint("hold ", i)))
	}
	for range count {
		await(t, h.started)
	}
	wantEcho(t, start(t.Context(), client, server.address, "overtakes"))
	close(h.release)
	for _, outcome := range outcomes {
		wantEcho(t, outcome)
	}
	if opened := server.opened.Load(); opened != 1 {
		t.Fatalf("%d connections were opened, want 1", opened)
	}
}

func TestSizes(t *testing.T) {
	server, client := startServer(t, patient, echo), startClient(t, patient)
	var outcomes []<-chan error
	for _, size := range []int{0, 1, readBufferBytes, firstAllocation + 1, queueBytes - headerBytes, queueBytes, 2*queueBytes + 1} {
		outcomes = append(outcomes, start(t.Context(), client, server.address, strings.Repeat("0123456", size/7+1)[:size]))
	}
	for _, outcome := range outcomes {
		wantEcho(t, outcome)
	}
}

func TestTooLargeFailsThatRequestAlone(t *testing.T) {
	huge := make([]byte, maxPayload+1)
	server := startServer(t, patient, func(_ context.Context, request []byte) []byte {
		if len(request) == 0 {
			return huge
		}
		return request
	})
	client := startClient(t, patient)
	_, requestErr := client.Do(t.Context(), server.address, secret, huge)
	wantNotSent(t, requestErr, "256 MiB")
	_, answerErr := client.Do(t.Context(), server.address, secret, nil)
	wantUnknown(t, answerErr, "256 MiB")
	wantEcho(t, start(t.Context(), client, server.address, "small"))
	if !errors.Is(requestErr, ErrTooLarge) || !errors.Is(answerErr, ErrTooLarge) || server.opened.Load() != 1 {
		t.Fatalf("got %v and %v on %d connections, want ErrTooLarge on one", requestErr, answerErr, server.opened.Load())
	}
}

func TestGivingUpEndsOnlyThatRequest(t *testing.T) {
	h := newHolder()
	server, client := startServer(t, patient, h.serve), startClient(t, patient)
	ctx, cancel := context.WithCancel(t.Context())
	abandoned, kept := start(ctx, client, server.address, "hold abandoned"), start(t.Context(), client, server.address, "hold kept")
	await(t, h.started)
	await(t, h.started)
	cancel()
	wantUnknown(t, await(t, abandoned), "context canceled")
	if got := await(t, h.cancelled); got != "hold abandoned" {
		t.Fatalf("the server cancelled %q", got)
	}
	wantNotSent(t, await(t, start(ctx, client, server.address, "too late")), "context canceled")
	close(h.release)
	wantEcho(t, kept)
}

func TestClientClose(t *testing.T) {
	h := newHolder()
	server, client := startServer(t, patient, h.serve), startClient(t, patient)
	outcome := start(t.Context(), client, server.address, "hold")
	await(t, h.started)
	client.Close()
	wantUnknown(t, await(t, outcome), "closed its connections")
	await(t, h.cancelled)
	wantNotSent(t, await(t, start(t.Context(), client, server.address, "late")), "closed its connections")
}

func TestFullQueue(t *testing.T) {
	address, accepted := startRaw(t)
	client := startClient(t, patient)
	whole := start(t.Context(), client, address, "whole")
	peer := await(t, accepted)
	nextFrame(t, peer)
	// The peer reads no further, and no socket buffers this much.
	partial := start(t.Context(), client, address, strings.Repeat("x", 48<<20))
	if _, err := peer.reader.Peek(readBufferBytes); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	wantNotSent(t, await(t, start(ctx, client, address, "finds no room")), "deadline exceeded")
	peer.close(nil)
	wantUnknown(t, await(t, whole), "no answer came")
	wantNotSent(t, await(t, partial), address)
}

func TestGoodbyeSeparatesRequests(t *testing.T) {
	address, accepted := startRaw(t)
	client := startClient(t, patient)
	answered := start(t.Context(), client, address, "answered")
	peer := await(t, accepted)
	first := nextFrame(t, peer)
	unanswered := start(t.Context(), client, address, "unanswered")
	second := nextFrame(t, peer)
	ignored := start(t.Context(), client, address, "ignored")
	nextFrame(t, peer)

	writeFrame(t, peer, frame{kind: kindGoodbye, id: second.id})
	wantNotSent(t, await(t, ignored), "stopping")
	writeFrame(t, peer, frame{kind: kindAnswer, id: first.id, payload: first.payload})
	wantEcho(t, answered)
	peer.close(nil)
	wantUnknown(t, await(t, unanswered), "no answer came")
}

func TestOnlyIdleConnectionsClose(t *testing.T) {
	t.Parallel()
	hasty := patient
	hasty.idle = 200 * time.Millisecond
	h := newHolder()
	server, client := startServer(t, patient, h.serve), startClient(t, hasty)
	outcome := start(t.Context(), client, server.address, "hold")
	await(t, h.started)
	time.Sleep(3 * hasty.idle)
	close(h.release)
	wantEcho(t, outcome)
	eventually(t, func() bool {
		client.mu.Lock()
		defer client.mu.Unlock()
		return len(client.links) == 0 && server.closed.Load() == server.opened.Load()
	})
	wantEcho(t, start(t.Context(), client, server.address, "again"))
}

func TestSilentCut(t *testing.T) {
	t.Parallel()
	var cut atomic.Bool
	h := newHolder()
	server, client := startServer(t, watchful(), h.serve), startClient(t, watchful())
	address := startRelay(t, server.address, func([]byte) bool { return !cut.Load() })
	outcome := start(t.Context(), client, address, "hold")
	await(t, h.started)
	cut.Store(true)
	wantUnknown(t, await(t, outcome), "silent for 3s")
	await(t, h.cancelled)
	cut.Store(false)
	wantEcho(t, start(t.Context(), client, address, "mended"))
}

// Each way takes longer than the silence allowed. Meanwhile one side sends only pings, and the other none.
func TestSlowTransferIsNoSilence(t *testing.T) {
	t.Parallel()
	const size = 512 << 10
	quick := patient
	quick.ping, quick.silence = 50*time.Millisecond, 1500*time.Millisecond
	server := startServer(t, quick, echo)
	address := startRelay(t, server.address, func(read []byte) bool {
		time.Sleep(quick.silence * 5 / 4 / size * time.Duration(len(read)))
		return true
	})
	wantEcho(t, start(t.Context(), startClient(t, quick), address, strings.Repeat("x", size)))
}
