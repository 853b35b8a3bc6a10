package client

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/protocol"
)

// silentTransport answers each request with one event, and then says nothing more.
type silentTransport struct{}

func (silentTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	body, writer := io.Pipe()
	go func() {
		_, _ = io.WriteString(writer, "event: retry\ndata: {}\n\n")
		<-r.Context().Done()
		writer.CloseWithError(r.Context().Err())
	}()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body}, nil
}

func TestASilentConnectionIsReplacedButASlowLoopIsNoSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := New("http://localhost", WithHTTPClient(&http.Client{Transport: silentTransport{}}))
		if err != nil {
			t.Fatal(err)
		}
		start, events := time.Now(), 0
		var cause error
		for _, err := range c.Stream(t.Context(), protocol.Address{}, "", OnConnection(func(lost error) { cause = errors.Join(cause, lost) })) {
			if events++; err != nil || events == 2 {
				break
			}
			time.Sleep(time.Hour)
		}
		if quiet := time.Since(start) - time.Hour; quiet < maxSilence || quiet > maxSilence+time.Second || !errors.Is(cause, errSilence) {
			t.Errorf("reconnected after %v, because of %v", quiet, cause)
		}
	})
}

func readAll(text string) (frames []frame, lastID string) {
	var s subscription
	_ = s.read(bufio.NewReader(strings.NewReader(text)), func() {}, func(f frame) bool {
		frames = append(frames, f)
		return true
	})
	return frames, s.lastID
}

// Wherever a connection breaks, the reader has had whole events only, and an id that it can send back.
func FuzzEvents(f *testing.F) {
	const sample = ":\n\nid: 1\ndata: a\ndata: b\n\nevent: progress\r\nid:1-2-3\r\ndata\r\n\r\nid: 4\n\nid: \x00\n\n"
	for cut := range uint(len(sample)) {
		f.Add(sample, cut)
	}
	f.Fuzz(func(t *testing.T, text string, cut uint) {
		whole, _ := readAll(text)
		part, lastID := readAll(text[:cut%uint(len(text)+1)])
		if len(part) > len(whole) || (len(part) > 0 && !reflect.DeepEqual(part, whole[:len(part)])) {
			t.Errorf("a part gives %q, and the whole %q", part, whole)
		}
		if err := (&request{header: http.Header{"Last-Event-Id": {lastID}}}).checkHeader(); err != nil {
			t.Error(err)
		}
	})
}
