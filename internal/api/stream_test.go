package api_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/api"
	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

// listener reads server-sent events as they are on the wire.
type listener struct {
	t      *testing.T
	header http.Header
	body   *bufio.Reader
	close  func()
}

type event struct{ kind, id, data string }

func listen(t *testing.T, w *workertest.Worker, path string, headers ...string) listener {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.URL+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // The end of the context closes it.
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: got %v, %v", path, response, err)
	}
	return listener{t, response.Header, bufio.NewReader(response.Body), cancel}
}

// read returns the next event that has data. It refuses any line that a worker should not write.
func (l listener) read() (e event, _ error) {
	for {
		line, err := l.body.ReadString('\n')
		if err != nil {
			return e, err
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		switch field := map[string]*string{"event": &e.kind, "id": &e.id, "data": &e.data}[name]; {
		case line == "\n" && e.data != "":
			return e, nil
		case line == "\n" || line == ":\n":
			e = event{}
		case field == nil || *field != "" || strings.ContainsAny(value, "\r\x00\u2028\u2029<>"):
			l.t.Fatalf("the stream has the line %.200q", line)
		default:
			*field = value
		}
	}
}

// want checks the next event's kind, and that its data has a part.
func (l listener) want(kind, part string) event {
	l.t.Helper()
	e, err := l.read()
	if err != nil || e.kind != kind || !strings.Contains(e.data, part) {
		l.t.Fatalf("got %.200q, %v, want %q with %s", e, err, kind, part)
	}
	return e
}

func announce(t *testing.T, w *workertest.Worker, id string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		w.Do(t, "POST /v1/send/test/announce/"+id, text, asAdmin).Want(202)
	}
}

func TestAStreamGivesWhatIsKeptAndThenWhatComes(t *testing.T) {
	t.Parallel()
	const path = "/v1/stream/test/announce/a"
	w := workertest.Start(t)
	announce(t, w, "a", "one", "two")
	announce(t, w, "%2E%2E", "other")
	stream := listen(t, w, path)
	if got := fmt.Sprint(stream.header["Content-Type"], stream.header["Cache-Control"]); got != "[text/event-stream] [no-store]" {
		t.Errorf("the headers are %s", got)
	}
	one, two := stream.want("", `{"type":"io.statefun.types/string","value":"one"}`), stream.want("", "two")
	announce(t, w, "a", "three")
	stream.want("", "three")

	listen(t, w, path+"?after="+one.id).want("", "two")
	listen(t, w, path, "Last-Event-ID: "+one.id).want("", "two")
	listen(t, w, path+"?after="+one.id, "Last-Event-ID: "+two.id).want("", "three")
	listen(t, w, "/v1/stream/test/announce/?id=..").want("", "other")
	if metrics := w.Do(t, "GET /metrics", "").Want(200, "\nstatefun_stream_bytes ").Body; strings.Contains(metrics, "\nstatefun_stream_bytes 0\n") {
		t.Error("the events take no room")
	}
}

func TestProgressIsTakenBackWhenItsStepRunsAgain(t *testing.T) {
	t.Parallel()
	app, chat := workertest.Prepare(t).WithChat(t)
	w := app.Start(t)
	for _, address := range []string{"chat/room/a", "chat/agent/a"} {
		stream := listen(t, w, "/v1/stream/"+address)
		w.Do(t, "POST /v1/send/"+address, "tea\n\ndata: <b>").Want(202)
		const text = `"value":"tea\n\ndata: \u003cb\u003e"`
		first := stream.want("progress", text)
		listen(t, w, "/v1/stream/"+address).want("progress", text)
		resumed := listen(t, w, "/v1/stream/"+address+"?after="+first.id)
		chat.Fail()
		resumed.want("retry", "{}")
		stream.want("retry", "{}")
		stream.want("progress", text)
		chat.Succeed()
		stream.want("", text)
		listen(t, w, "/v1/stream/"+address).want("", text)
	}
}

func TestNoValueCanForgeAnEvent(t *testing.T) {
	t.Parallel()
	const forged = "\n\nevent: retry\nid: 7\ndata: {}\n\n"
	w := workertest.Start(t)
	stream := listen(t, w, "/v1/stream/test/announce/a")
	c, err := client.New(w.URL)
	if err != nil {
		t.Fatal(err)
	}
	for _, value := range []protocol.Value{
		protocol.StringValue(forged), protocol.StringValue(strings.ReplaceAll(forged, "\n", "\r")), protocol.StringValue("\u2028\u2029\x00</script><!--"),
		{Type: "t/Text", Data: []byte(forged)}, {Type: "t/Blob", Data: []byte("\xff\xfe" + forged)}, {Type: "t/Empty"},
		{Type: protocol.StringType, Data: []byte("\n\x03\xff\n\n")}, {Type: "t/T" + forged + "\r\u2028<", Data: []byte("1")},
	} {
		target := protocol.Address{Type: protocol.TypeName{Namespace: "test", Name: "announce"}, ID: "a"}
		if err := c.SendAll(t.Context(), []protocol.Message{{Target: target, Value: value}}); err != nil {
			t.Fatal(err)
		}
		var got protocol.Value
		if err := json.Unmarshal([]byte(stream.want("", "").data), &got); err != nil || got.Type != value.Type || string(got.Data) != string(value.Data) {
			t.Errorf("got %q, %v, want %q", got, err, value)
		}
	}
	w.Do(t, "POST /v1/send/test/announce/a", "{\r\n\n\"a\":\n\"</script>\u2028\"}", "Statefun-Type: t/T").Want(202)
	stream.want("", `"json":{"a":"\u003c/script\u003e\u2028"}`)
}

func TestAStreamRefusesAnIDThatIsWrongOrTooOld(t *testing.T) {
	t.Parallel()
	const line = "GET /v1/stream/test/announce/a"
	app := workertest.Prepare(t)
	app.Config.HistorySize = 1 << 20
	w := app.Start(t)
	for _, id := range []string{"x", "-1", "1-2", "1-2-3-4", "01", "1.5", "99999999999999999999"} {
		w.Do(t, line+"?after="+id, "").Want(400, "not the id of an event")
		w.Do(t, line, "", "Last-Event-ID: "+id).Want(400, "not the id of an event")
	}
	w.Do(t, "GET /v1/stream/test/announce", "").Want(400, "namespace/name/id")
	w.Do(t, "GET /v1/stream/tset/announce/a", "").Want(404, "tset/announce")

	announce(t, w, "a", "old")
	announce(t, w, "b", "purged")
	old, purged := listen(t, w, "/v1/stream/test/announce/a").want("", "old"), listen(t, w, "/v1/stream/test/announce/b").want("", "purged")
	announce(t, w, "b", "missed")
	w.Do(t, "POST /v1/purge/test/announce/b", "").Want(204)
	w.Do(t, "GET /v1/stream/test/announce/b?after="+purged.id, "").Want(410, "follow again without the id")

	large := strings.Repeat("x", 600<<10)
	announce(t, w, "a", large, large, large)
	workertest.Eventually(t, "the oldest events to make room", func() bool {
		response, err := http.Get(w.URL + "/v1/stream/test/announce/a?after=" + old.id)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusGone
	})
}

func TestWhoMayFollowAPrivateFunctionOrWatchState(t *testing.T) {
	t.Parallel()
	const asReader = "Authorization: Bearer secret-read"
	w := startWaitsWith(t, threeTokens...)
	for _, path := range []string{"/v1/stream/wait/vault/a", "/v1/stream/wait/guard/a", "/v1/stream/wait/vault/?id=a", "/v1/state/wait/order/a?watch=true"} {
		w.Do(t, "GET "+path, "").Want(401)
		w.Do(t, "GET "+path, "", asSender).Want(403, "STATEFUN_ADMIN_TOKEN")
		listen(t, w, path, asReader)
		listen(t, w, path, asAdmin)
	}
	listen(t, w, "/v1/stream/wait/order/a", asSender)
	listen(t, w, "/v1/stream/wait/team/a", asSender)

	// A function that has left the module may have been private.
	w.Do(t, "GET /v1/stream/gone/f/a", "", asSender).Want(404)
	listen(t, w, "/v1/stream/gone/f/a", asReader)
	listen(t, w, "/v1/stream/gone/f/a", asAdmin)

	startWaitsWith(t).Do(t, "GET /v1/stream/wait/vault/a", "").Want(403, "start the worker with STATEFUN_ADMIN_TOKEN")
}

func TestAWatchGivesTheValuesNowAndAfterEachChange(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	w.Do(t, "GET /v1/state/test/echo/a?watch=yes", "").Want(400, "watch=true")
	w.Do(t, "GET /v1/state/test/echo?watch=true", "").Want(400, "watch")
	w.Do(t, "GET /v1/state/test/echo/a/count?watch=true", "").Want(400, "watch")
	watch := listen(t, w, "/v1/state/test/echo/a?watch=true")
	watch.want("", `{"values":{}}`)
	for count := 1; count <= 2; count++ {
		w.Do(t, "POST /v1/call/test/echo/a", "").Want(200)
		watch.want("", strings.TrimSpace(counted(count)))
	}
	w.Do(t, "GET /v1/state/test/echo/a?watch=false", "").WantBody(counted(2))
	w.Do(t, "POST /v1/purge/test/echo/a", "").Want(204)
	watch.want("", `{"values":{}}`)
}

func TestStreamsEndWhileTheWorkerStillWaitsForItsCalls(t *testing.T) {
	t.Parallel()
	app := workertest.Prepare(t)
	app.Config.ShutdownTimeout = time.Hour
	w := app.Start(t)
	w.Do(t, "POST /v1/send/test/held/a", "").Want(202)
	<-w.Entered
	stream, watch := listen(t, w, "/v1/stream/test/echo/a"), listen(t, w, "/v1/state/test/echo/a?watch=true")
	watch.want("", "values")
	w.Interrupt()
	for _, l := range []listener{stream, watch} {
		if e, err := l.read(); !errors.Is(err, io.EOF) {
			t.Errorf("got %q, %v, want a clean end", e, err)
		}
	}
	w.Do(t, "GET /v1/stream/test/echo/a", "").Want(503)
}

// numbered is an event that a few of fill the buffers of a socket.
func numbered(number int) string { return fmt.Sprintf("#%d#%s", number, strings.Repeat("x", 512<<10)) }

func TestAReaderThatStallsDelaysNobodyElse(t *testing.T) {
	api.SetEventPatience(t, time.Hour)
	w := workertest.Start(t)
	stalled, other := listen(t, w, "/v1/stream/test/announce/a"), listen(t, w, "/v1/stream/test/announce/a")
	defer stalled.close()
	for number := range 20 {
		announce(t, w, "a", numbered(number))
		other.want("", fmt.Sprintf("#%d#", number))
	}
	w.Do(t, "GET /metrics", "").Want(200, "\nstatefun_open_streams 2\n")
}

func TestAReaderThatIsDroppedResumesWithoutLoss(t *testing.T) {
	api.SetEventPatience(t, 200*time.Millisecond)
	w := workertest.Start(t)
	stream, sent := listen(t, w, "/v1/stream/test/announce/a"), 0
	workertest.Eventually(t, "the reader to be dropped", func() bool {
		announce(t, w, "a", numbered(sent))
		sent++
		time.Sleep(20 * time.Millisecond)
		return strings.Contains(w.Do(t, "GET /metrics", "").Body, "\nstatefun_open_streams 0\n")
	})
	// This one cannot have been on its way.
	announce(t, w, "a", numbered(sent))
	for number, lastID := 0, ""; number <= sent; {
		e, err := stream.read()
		if err != nil {
			stream = listen(t, w, "/v1/stream/test/announce/a?after="+lastID)
			continue
		}
		if !strings.Contains(e.data, numbered(number)) {
			t.Fatalf("got %.80s, want event %d", e.data, number)
		}
		number, lastID = number+1, e.id
	}
}
