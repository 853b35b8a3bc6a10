package transport

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/protocol/pb"
)

// heard is a [call.Listener] with room for any reply.
type heard struct{ words []string }

func (*heard) Reserve(int, int) error { return nil }

func (h *heard) Progress(reports []call.Progress) {
	for _, report := range reports {
		h.words = append(h.words, fmt.Sprintf("%d~%s", report.Batch, report.Value.Data))
	}
}

func progressOf(number int, text string) string {
	value, _ := proto.Marshal(&pb.TypedValue{Value: []byte(text)})
	return frameOf(number, http.StatusProcessing, string(value))
}

func TestProgressComesBeforeTheAnswerOfItsBatch(t *testing.T) {
	t.Parallel()
	var h heard
	stream := progressOf(2, "a") + frameOf(1, 200, "one") + progressOf(2, "b") + frameOf(2, 200, "two")
	err := readFrames(call.WithRoom(t.Context(), &h), iotest.OneByteReader(strings.NewReader(stream)), 2, 100, nil,
		func(f frame) call.Answer { return call.Answer{Reply: f.body} },
		func(answers []call.Answer) { h.words = append(h.words, string(answers[0].Reply)) })
	if got := strings.Join(h.words, " "); err != nil || got != "1~a one 1~b two" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestALoneCallMayBeAnsweredWithProgress(t *testing.T) {
	t.Parallel()
	first := "\x00" + progressOf(1, "a")
	for name, test := range map[string]struct {
		body string
		then func(*http.Request)
		// reason is empty for a reply.
		kind   call.Kind
		reason string
	}{
		"reply":            {body: first + frameOf(1, 200, "reply"), then: thenEnd},
		"error":            {first + frameOf(1, 500, "it broke"), thenEnd, call.Failed, "it broke"},
		"no reply":         {first, thenEnd, call.Failed, "ends without a reply"},
		"too much at once": {first + progressOf(1, strings.Repeat("x", 33<<10)), thenEnd, call.Failed, "malformed"},
		"no value":         {first + frameOf(1, http.StatusProcessing, "\xff"), thenEnd, call.Failed, "malformed"},
		"crash":            {first, thenReset, call.Interrupted, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(streaming(http.StatusOK, bundleType, test.body, test.then))
			defer server.Close()
			client, err := New(NewConfig(server.URL), NewPool(10))
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			var h heard
			reply, err := client.Call(call.WithRoom(t.Context(), &h), bundledFunction, []byte("request"))
			cause, _ := errors.AsType[*call.Error](err)
			if !slices.Equal(h.words, []string{"0~a"}) || (name == "reply") != (string(reply) == "reply" && err == nil) ||
				(err != nil && (cause.Kind != test.kind || !strings.Contains(cause.Reason, test.reason))) {
				t.Errorf("got %q, then %q, %v", h.words, reply, err)
			}
		})
	}
}
