package transport

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/protocol"
)

var bundledFunction = protocol.TypeName{Namespace: "shop", Name: "cart"}

func frameOf(number, status int, body string) string {
	var head []byte
	for _, value := range []int{number, status, len(body)} {
		head = binary.AppendUvarint(head, uint64(value))
	}
	return string(head) + body
}

// streaming answers with a body, and then does what a test says.
func streaming(status int, contentType, body string, then func(*http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		_ = http.NewResponseController(w).Flush()
		then(r)
	}
}

func thenEnd(*http.Request)    {}
func thenReset(*http.Request)  { panic(http.ErrAbortHandler) }
func thenHang(r *http.Request) { <-r.Context().Done() }

// callBundle posts two batches, and describes each answer and then the error.
func callBundle(t *testing.T, client *Client) (outcome []string) {
	describe := func(err error) string {
		if cause, ok := errors.AsType[*call.Error](err); ok {
			_, reason, _ := strings.Cut(cause.Reason, ": ")
			return map[call.Kind]string{call.Failed: "failed: ", call.Unavailable: "unavailable: "}[cause.Kind] + reason
		}
		if errors.Is(err, call.ErrUnbundle) {
			return "unbundle"
		}
		return ""
	}
	err := client.CallBundle(t.Context(), bundledFunction, []byte("request"), 2, func(answers []call.Answer) {
		for _, answer := range answers {
			outcome = append(outcome, fmt.Sprintf("%d %s%s", answer.Index, answer.Reply, describe(answer.Err)))
		}
	})
	if err != nil {
		outcome = append(outcome, describe(err))
	}
	return outcome
}

func TestWhomABundlesEndCountsAgainst(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, via string) {
		t.Parallel()
		a, b := frameOf(1, 200, "a"), frameOf(2, 200, "b")
		stream := func(frames string, then func(*http.Request)) http.HandlerFunc {
			return streaming(http.StatusOK, bundleType, "\x00"+frames, then)
		}
		for name, test := range map[string]struct {
			handler http.HandlerFunc
			want    []string
		}{
			"any order":          {stream(b+a, thenEnd), []string{"1 b", "0 a"}},
			"an error":           {stream(frameOf(1, 500, "no\x1b")+b, thenEnd), []string{"0 failed: answered 500 Internal Server Error (no)", "1 b"}},
			"too large":          {stream(frameOf(1, 200, strings.Repeat("x", 101))+b, thenEnd), []string{"0 failed: the reply is over", "1 b"}},
			"a timeout":          {stream(b, thenHang), []string{"1 b", "failed: no reply within"}},
			"a reset":            {stream(a+b[:3], thenReset), []string{"0 a", "unbundle"}},
			"an early end":       {stream(a, thenEnd), []string{"0 a", "unbundle"}},
			"a repeat":           {stream(a+a, thenEnd), []string{"0 a", "unbundle"}},
			"an unknown batch":   {stream(frameOf(3, 200, "c")+a, thenEnd), []string{"unbundle"}},
			"no first byte":      {streaming(http.StatusOK, bundleType, a+b, thenEnd), []string{"unbundle"}},
			"a relabeled stream": {streaming(http.StatusOK, octetStream, "\x00"+a+b, thenEnd), []string{"unbundle"}},
			"a stock reply":      {succeed, []string{"0 " + emptyResult, "unbundle"}},
			"a slow stock SDK":   {streaming(http.StatusOK, octetStream, "", thenHang), []string{"unbundle"}},
			"413":                {streaming(http.StatusRequestEntityTooLarge, "", "", thenEnd), []string{"unbundle"}},
			"500":                {streaming(http.StatusInternalServerError, "", "", thenEnd), []string{"unbundle"}},
			"502":                {streaming(http.StatusBadGateway, "", "", thenEnd), []string{"unbundle"}},
			"503":                {streaming(http.StatusServiceUnavailable, "", "", thenEnd), []string{"unavailable: answered 503"}},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				client := newClient(t, serveVia(t, via, test.handler).URL, func(config *Config) {
					if config.MaxReplyBytes = 100; name == "a timeout" {
						config.CallTimeout = 2 * time.Second
					}
				})
				if got := callBundle(t, client); !slices.EqualFunc(got, test.want, strings.HasPrefix) {
					t.Fatalf("got %q, want %q", got, test.want)
				}
			})
		}
	})
}

func TestAStreamFreesItsConnection(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, via string) {
		t.Parallel()
		for _, compressed := range []bool{false, true} {
			server := serveVia(t, via, func(w http.ResponseWriter, r *http.Request) {
				body := "\x00" + frameOf(1, 200, "a") + frameOf(2, 200, "b")
				if compressed {
					var packed strings.Builder
					packer := gzip.NewWriter(&packed)
					_, _ = io.WriteString(packer, body)
					_ = packer.Close()
					w.Header().Set("Content-Encoding", "gzip")
					body = packed.String()
				}
				streaming(http.StatusOK, bundleType, body, thenEnd)(w, r)
			})
			client := newClient(t, server.URL)
			for range 3 {
				if got, want := callBundle(t, client), []string{"0 a", "1 b"}; !slices.Equal(got, want) {
					t.Fatalf("got %q, want %q", got, want)
				}
			}
			if got := server.connections.Load(); got != 1 {
				t.Errorf("compressed = %v: %d connections, want 1", compressed, got)
			}
		}
	})
}

func TestOnlyAStreamThatBeginsInTimePassesAProbe(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, via string) {
		t.Parallel()
		streams := func(handler http.HandlerFunc, within time.Duration) bool {
			return newClient(t, serveVia(t, via, handler).URL).Streams(t.Context(), bundledFunction, []byte("probe"), within)
		}
		if !streams(streaming(http.StatusOK, bundleType, "\x00", thenHang), time.Minute) {
			t.Error("a stream did not pass")
		}
		if streams(streaming(http.StatusOK, bundleType, "", thenHang), 50*time.Millisecond) {
			t.Error("a header with no body passed")
		}
		if streams(succeed, time.Minute) {
			t.Error("a stock reply passed")
		}
	})
}

// FuzzFrames checks that no stream answers a batch twice or passes the limit, however it is cut into reads.
func FuzzFrames(f *testing.F) {
	const batches, limit = 3, 8
	f.Add([]byte(frameOf(2, 200, "b") + frameOf(1, 500, "error") + frameOf(3, 200, "over the limit")))
	f.Add([]byte(frameOf(1, 200, "") + frameOf(1, 200, "")))
	f.Add([]byte(progressOf(1, "a") + frameOf(1, 200, "") + progressOf(1, "late")))
	f.Add([]byte("\x01\xc8\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		read := func(from io.Reader) map[int]string {
			got := map[int]string{}
			judge := func(f frame) call.Answer {
				if f.status/100 == 2 && len(f.body) > limit || len(f.body) > maxPageBytes {
					t.Fatalf("kept %d bytes of a frame with status %d", len(f.body), f.status)
				}
				return call.Answer{Index: f.index, Reply: f.body}
			}
			err := readFrames(context.Background(), from, batches, limit, nil, judge, func(answers []call.Answer) {
				for _, answer := range answers {
					if _, repeated := got[answer.Index]; repeated || answer.Index < 0 || answer.Index >= batches {
						t.Fatalf("an answer for batch %d, after %v", answer.Index, got)
					}
					got[answer.Index] = string(answer.Reply)
				}
			})
			if (err == nil) != (len(got) == batches) {
				t.Fatalf("error = %v, with %d answers", err, len(got))
			}
			return got
		}
		whole, piecemeal := read(bytes.NewReader(stream)), read(iotest.OneByteReader(bytes.NewReader(stream)))
		if fmt.Sprint(whole) != fmt.Sprint(piecemeal) {
			t.Fatalf("at once: %v; byte by byte: %v", whole, piecemeal)
		}
	})
}
