package transport

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
)

type roomFunc func(batch, bytes int) error

func (f roomFunc) Reserve(batch, bytes int) error { return f(batch, bytes) }

// replying answers with a body, whose length is known only in the format "sized".
func replying(format string, body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", octetStream)
		switch format {
		case "sized":
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		case "gzip":
			w.Header().Set("Content-Encoding", format)
		}
		_ = http.NewResponseController(w).Flush()
		_, _ = w.Write(compress(format, body))
	}
}

func patterned(size int) []byte { return bytes.Repeat([]byte("abcdefg"), size/7+1)[:size] }

func TestAReplyStaysWithinWhatWasReserved(t *testing.T) {
	eachProtocol(t, func(t *testing.T, via string) {
		const limit = 1 << 20
		for _, format := range []string{"sized", "chunked", "gzip"} {
			for _, size := range []int{1, call.SmallReplyBytes, call.SmallReplyBytes + 1, 300_000, limit} {
				t.Run(fmt.Sprint(format, size), func(t *testing.T) {
					steps := []int{call.SmallReplyBytes}
					ctx := call.WithRoom(t.Context(), roomFunc(func(batch, bytes int) error {
						if batch != 0 || bytes <= slices.Max(steps) || bytes > min(size+size/2, limit) {
							t.Errorf("batch %d asked for %d bytes, after %v", batch, bytes, steps)
						}
						steps = append(steps, bytes)
						return nil
					}))
					client := newClient(t, serveVia(t, via, replying(format, patterned(size))).URL, func(c *Config) { c.MaxReplyBytes = limit })
					reply, err := client.Call(ctx, bundledFunction, nil)
					if err != nil || !bytes.Equal(reply, patterned(size)) || cap(reply) > slices.Max(steps) {
						t.Fatalf("got %d bytes in a buffer of %d, having reserved %v: %v", len(reply), cap(reply), steps, err)
					}
					if format == "sized" && size > call.SmallReplyBytes && !slices.Equal(steps[1:], []int{size}) {
						t.Errorf("reserved %v, want the length once", steps[1:])
					}
				})
			}
		}
	})
}

func TestARefusedReservationCountsAgainstNoBatch(t *testing.T) {
	ctx := call.WithRoom(t.Context(), roomFunc(func(int, int) error { return context.Canceled }))
	for _, format := range []string{"sized", "chunked", "gzip"} {
		_, err := newClient(t, serve(t, replying(format, patterned(1<<20))).URL).Call(ctx, bundledFunction, nil)
		wantError(t, err, call.Unavailable, "cancelled")
	}
	server := serve(t, streaming(http.StatusOK, bundleType, "\x00"+frameOf(1, 200, string(patterned(1<<20))), thenEnd))
	err := newClient(t, server.URL).CallBundle(ctx, bundledFunction, nil, 1, func([]call.Answer) { t.Error("an answer was read") })
	wantError(t, err, call.Unavailable, "cancelled")
}

func TestEarlierAnswersArePassedOnBeforeAFrameWaits(t *testing.T) {
	stream := frameOf(3, 200, "c") + frameOf(2, 200, string(patterned(40_000))) + frameOf(1, 500, string(patterned(40_000)))
	var events []string
	err := readFrames(context.Background(), strings.NewReader(stream), 3, 1<<20, func(batch, bytes int) error {
		events = append(events, fmt.Sprint("reserve ", batch, bytes))
		return nil
	}, func(f frame) call.Answer { return call.Answer{Index: f.index} }, func(answers []call.Answer) {
		for _, answer := range answers {
			events = append(events, fmt.Sprint("answer ", answer.Index))
		}
	})
	if want := []string{"answer 2", "reserve 1 40000", "answer 1", "answer 0"}; err != nil || !slices.Equal(events, want) {
		t.Fatalf("got %q, %v; want %q", events, err, want)
	}
}

func TestWaitingForMemoryCountsAgainstNoTimeout(t *testing.T) {
	t.Parallel()
	var calls sync.WaitGroup
	defer calls.Wait()
	for _, via := range protocols {
		const timeout = 2 * time.Second
		large := patterned(1 << 20)
		for name, test := range map[string]struct {
			handler     http.HandlerFunc
			bundle      bool
			readTimeout time.Duration
		}{
			"call timeout":              {handler: replying("sized", large)},
			"read timeout":              {handler: replying("chunked", large), readTimeout: timeout},
			"frame":                     {handler: streaming(http.StatusOK, bundleType, "\x00"+frameOf(1, 200, string(large)), thenEnd), bundle: true},
			"a stock reply to a bundle": {handler: replying("sized", large), bundle: true},
		} {
			calls.Go(func() { // Not parallel subtests, of which few would wait at once.
				wait := streamPatience + brief
				ctx := call.WithRoom(t.Context(), roomFunc(func(int, int) error {
					time.Sleep(wait)
					wait = 0
					return nil
				}))
				client := newClient(t, serveVia(t, via, test.handler).URL, func(c *Config) { c.CallTimeout, c.ReadTimeout = timeout, test.readTimeout })
				var reply []byte
				var err error
				if test.bundle {
					err = client.CallBundle(ctx, bundledFunction, nil, 1, func(answers []call.Answer) { reply = answers[0].Reply })
				} else {
					reply, err = client.Call(ctx, bundledFunction, nil)
				}
				if !bytes.Equal(reply, large) || wait > 0 {
					t.Errorf("%s, %s: got %d bytes, with a wait of %v left: %v", via, name, len(reply), wait, err)
				}
			})
		}
	}
}

func TestTheCallTimeoutRunsAgainAfterAWaitForMemory(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, via string) {
		t.Parallel()
		server := serveVia(t, via, streaming(http.StatusOK, octetStream, string(patterned(40_000)), thenHang))
		ctx := call.WithRoom(t.Context(), roomFunc(func(int, int) error { return nil }))
		_, err := newClient(t, server.URL, func(c *Config) { c.CallTimeout = time.Second }).Call(ctx, bundledFunction, nil)
		wantError(t, err, call.Failed, "raise the call timeout")
	})
}
