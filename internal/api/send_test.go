package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/protocol"
)

const long = "Statefun-Type: io.statefun.types/long"

func counted(n int) string {
	etag := `"` + dispatcher.ValueTag(protocol.LongValue(int64(n))) + `"`
	return fmt.Sprintf(`{"values":{"count":{"type":"io.statefun.types/long","value":%d}},"etags":{"count":%q}}`+"\n", n, etag)
}

func TestIDsAreOpaque(t *testing.T) {
	w := workertest.Start(t)
	for written, id := range map[string]string{
		"": "", "a%2Fb": "a/b", "a%252Fb": "a%2Fb", "a_b": "a_b", "%25": "%", "%2525": "%25", ".": ".", "..": "..", "{x}": "{x}",
		"{x}%2Fy": "{x}/y", "%C3%A9": "é", "ü": "ü", "%00%0A%1B": "\x00\n\x1b", "a+b": "a+b", "a%20b": "a b", "%2F": "/", "*": "*",
	} {
		w.Do(t, "POST /v1/call/test/whoami/"+written, "").WantBody(id)
		canonical := protocol.Address{Type: protocol.TypeName{Namespace: "test", Name: "whoami"}, ID: id}.Path()
		w.Do(t, "GET /v1/state/"+canonical, "").WantBody(counted(1))
	}
}

func TestValuesInBodies(t *testing.T) {
	w := workertest.Start(t)
	const text, binary = "text/plain; charset=utf-8", "application/octet-stream"
	five := string(protocol.LongValue(5).Data)
	for _, test := range []struct {
		body                         string
		headers                      []string
		reply, typename, contentType string
	}{
		{"<html>", []string{"Content-Type: application/x-www-form-urlencoded"}, "<html>", protocol.StringType, text},
		{"", nil, "", protocol.StringType, text},
		{"5\n", []string{long}, "5", protocol.LongType, text},
		{"true", []string{"Content-Type: application/vnd.io.statefun.types/bool"}, "true", protocol.BoolType, text},
		{five, []string{long, "Content-Type: " + binary}, "5", protocol.LongType, text},
		{"5", []string{long, "Accept: " + binary}, five, protocol.LongType, binary},
		{"5", []string{long, "Content-Type: " + binary}, "5", protocol.LongType, binary},
		{`{"a": 1}`, []string{"Content-Type: application/vnd.shop/Order; charset=utf-8"}, `{"a": 1}`, "shop/Order", "application/json"},
		{"<html>", []string{"Statefun-Type: text/html", "Content-Type: application/vnd.a/B"}, "<html>", "text/html", binary},
	} {
		w.Do(t, "POST /v1/call/test/echo/a", test.body, test.headers...).WantBody(test.reply).
			WantHeader("Statefun-Type", test.typename).WantHeader("Content-Type", test.contentType).
			WantHeader("X-Content-Type-Options", "nosniff")
	}
}

func TestRefusalsHaveNoEffect(t *testing.T) {
	w := workertest.Start(t)
	tooLong := strings.Repeat("x", protocol.MaxNameBytes+1)
	for _, test := range []struct {
		line, body, header string
		status             int
		detail             string
	}{
		{"POST /v1/send/test/echo", "", "", 400, "namespace/name/id"},
		{"POST /v1/send/test/echo/a/b", "", "", 400, "%2F"},
		{"POST /v1/send/test/echo/%FF", "", "", 400, "UTF-8"},
		{"POST /v1/send/test/echo/" + tooLong, "", "", 400, "4 KiB"},
		{"POST /v1/send/io.statefun.runtime/reply/a", "", "", 400, "reserved"},
		{"POST /v1/send/nowhere/f/a", "", "", 404, "nowhere/f"},
		{"POST /v1/send/test/echo/a?delay=5", "", "", 400, "5s"},
		{"POST /v1/send/test/echo/a?delay=-5s", "", "", 400, "zero or more"},
		{"POST /v1/send/test/echo/a?dealy=5s", "", "", 400, "takes delay"},
		{"POST /v1/send/test/echo/a?delay=1s&delay=2s", "", "", 400, "twice"},
		{"POST /v1/call/test/echo/a?timeout=61m", "", "", 400, "1h"},
		{"POST /v1/send/test/echo/a", "{}", "Content-Type: application/json; charset=utf-8", 400, "Statefun-Type"},
		{"POST /v1/send/test/echo/a", "{}", "Statefun-Type: Order", 400, "namespace/name"},
		{"POST /v1/send/test/echo/a", "five", long, 400, "whole number"},
		{"POST /v1/send/test/echo/a", "\xff", "", 400, "UTF-8"},
		{"POST /v1/send/test/echo/a", "", "Idempotency-Key: " + tooLong, 400, "4 KiB"},
		{"POST /v1/send/test/echo/a", "x", "Content-Encoding: gzip", 415, "uncompressed"},
		{"POST /v1/send/test/echo/a", "", "Content-Length: 16777217", 413, "16 MiB"},
		{"POST /v1/send", "", "Content-Length: 67108865", 413, "64 MiB"},
		{"POST /v1/send", "", "Statefun-Key-Retention: brief", 400, "needs an Idempotency-Key"},
		{"GET /v1/replies/unknown", "", "", 404, "reply"},
		{"GET /v1/failing?limit=0", "", "", 400, "1 to 1000"},
		{"GET /v1/dead-letters?after=%21", "", "", 400, "cursor"},
		{"GET /v1/dead-letters?function=f", "", "", 400, "namespace/name"},
		{"GET /v1/../v1/status", "", "", 404, "no route"},
		{"GET /console/none.js", "", "", 404, "no such file"},
		{"POST /", "", "", 405, "GET or HEAD"},
		{"BREW /v1/status", "", "", 405, "GET"},
	} {
		t.Run(fmt.Sprintf("%.50s", test.line), func(t *testing.T) {
			headers := strings.FieldsFunc(test.header, func(r rune) bool { return r == '\n' })
			w.Do(t, test.line, test.body, headers...).Want(test.status, test.detail)
		})
	}
	w.Do(t, "GET /v1/send/test/echo/a", "").Want(405).WantHeader("Allow", "POST")
	w.Do(t, "GET /v1/status", "").Want(200, `"backlog":0,"timers":0,"failing":0,"paused":0,"deadLetters":0`)
	w.Do(t, "GET /v1/state/test/echo", "").WantBody(`{"items":[],"next":""}` + "\n")
}

func TestLargestMessage(t *testing.T) {
	largest := strings.Repeat("x", protocol.MaxMessageBytes)
	workertest.Start(t).Do(t, "POST /v1/call/test/echo/a", largest, "Statefun-Type: t/Blob").WantBody(largest)
}

func TestDelay(t *testing.T) {
	w := workertest.Start(t)
	w.Do(t, "POST /v1/send/test/echo/later?delay=1h", "").Want(202)
	w.Do(t, "POST /v1/send/test/echo/soon?delay=1ms", "").Want(202)
	w.Await(t, "/v1/state/test/echo/soon", counted(1))
	w.Do(t, "GET /v1/state/test/echo/later", "").WantBody(`{"values":{}}` + "\n")
	w.Do(t, "GET /v1/status", "").Want(200, `"timers":1,`)
}

func TestIdempotencyKey(t *testing.T) {
	w := workertest.Start(t)
	for range 2 {
		w.Do(t, "POST /v1/send/test/echo/a", "one", "Idempotency-Key: send").Want(202)
		w.Do(t, "POST /v1/call/test/echo/a", "two", "Idempotency-Key: call").WantBody("two")
	}
	w.Do(t, "POST /v1/send/test/echo/a", "other", "Idempotency-Key: send").Want(422)
	w.Do(t, "GET /v1/state/test/echo/a", "").WantBody(counted(2))
}

func TestMissedReply(t *testing.T) {
	w := workertest.Start(t)
	location := w.Do(t, "POST /v1/call/test/held/a?timeout=10ms", "late").Want(504, `"replyId"`).Header.Get("Location")
	w.Do(t, "GET "+location+"?timeout=0s", "").Want(504).WantHeader("Location", location)
	w.Release()
	w.Do(t, "GET "+location, "").WantBody("late").WantHeader("Statefun-Type", protocol.StringType)
}

func TestFullBacklog(t *testing.T) {
	w := workertest.Start(t)
	var response workertest.Response
	workertest.Eventually(t, "a refusal", func() bool {
		response = w.Do(t, "POST /v1/send/test/held/a", "")
		return response.Status != 202
	})
	response.Want(429).WantHeader("Retry-After", "1")
	w.Do(t, "POST /v1/send", line("echo", "a")+"\n"+line("held", "a")).Want(429).WantHeader("Retry-After", "1")
	w.Do(t, "POST /v1/call/test/echo/a", "").Want(200)
	w.Do(t, "GET /v1/state/test/echo/a", "").WantBody(counted(1))
}
