package client_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

// script is a transport that gives its answers in turn, and then the last one again and again.
type script struct {
	answers []*scripted
	keys    []string
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	next := s.answers[min(len(s.keys), len(s.answers)-1)]
	received := http.Header{}
	for name, values := range r.Header {
		received.Set(name, values[0])
	}
	s.keys = append(s.keys, received.Get("Idempotency-Key")+" "+received.Get("Statefun-Key-Retention"))
	if next == nil {
		return nil, io.ErrUnexpectedEOF
	}
	return &http.Response{StatusCode: next.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(next.body))}, nil
}

type scripted struct {
	status int
	body   string
}

func answer(status int, body string) *scripted { return &scripted{status, body} }

var (
	broken    *scripted
	accepted  = answer(202, `{"accepted": 1}`)
	refused   = answer(503, `{"detail": "starting"}`)
	uncertain = answer(503, `{"detail": "not known", "uncertain": true}`)
	held      = answer(503, `{"detail": "held", "holdId": "h"}`)
	full      = answer(429, `{"detail": "full"}`)
)

func TestWhenAMessageIsSentAgain(t *testing.T) {
	t.Parallel()
	const untilTheWindowEnds = 34
	for name, c := range map[string]struct {
		answers        []*scripted
		attempts       int
		fails, inDoubt bool
	}{
		"a broken connection":       {[]*scripted{broken, accepted}, 2, false, false},
		"a proxy's own answer":      {[]*scripted{answer(504, "<html>"), accepted}, 2, false, false},
		"refusals after a doubt":    {[]*scripted{uncertain, refused, refused, full, accepted}, 5, false, false},
		"a worker that is starting": {[]*scripted{refused}, 3, true, false},
		"a full backlog":            {[]*scripted{full}, 1, true, false},
		"a hold":                    {[]*scripted{held}, 1, true, false},
		"a hold after a doubt":      {[]*scripted{broken, held}, 2, true, true},
		"a 404 after a doubt":       {[]*scripted{broken, answer(404, `{"detail": "none"}`)}, 2, true, true},
		"an outcome after a doubt":  {[]*scripted{broken, answer(504, `{"detail": "late", "replyId": "r"}`)}, 2, true, false},
		"a doubt that lasts":        {[]*scripted{uncertain, refused}, untilTheWindowEnds, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport := &script{answers: c.answers}
				worker := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: transport}))
				err := worker.Send(t.Context(), address("echo", "a"), protocol.StringValue("x"))
				doubt, inDoubt := errors.AsType[*client.UncertainError](err)
				if len(transport.keys) != c.attempts || (err != nil) != c.fails || inDoubt != c.inDoubt {
					t.Fatalf("%d attempts ended in %v", len(transport.keys), err)
				}
				key, brief := strings.CutSuffix(transport.keys[0], " brief")
				if !brief || len(key) < 20 || len(slices.Compact(transport.keys)) != 1 || (inDoubt && doubt.IdempotencyKey != key) {
					t.Errorf("the keys are %q, and the error is %#v", transport.keys, err)
				}
				if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Uncertain != c.inDoubt {
					t.Errorf("the refusal is %+v", refusal)
				}
			})
		})
	}
}

func TestWhichKeyAMessageGets(t *testing.T) {
	t.Parallel()
	transport := &script{answers: []*scripted{accepted}}
	through := client.WithHTTPClient(&http.Client{Transport: transport})
	send := func(worker *client.Client, options ...client.RequestOption) error {
		return worker.Send(t.Context(), address("echo", "a"), protocol.StringValue("x"), options...)
	}
	worker := connect(t, "http://127.0.0.1:1", through)
	err := errors.Join(send(worker), send(worker), send(worker, client.WithIdempotencyKey("mine")),
		send(connect(t, "http://127.0.0.1:1", through, client.WithoutRetries())))
	if keys := transport.keys; err != nil || keys[0] == keys[1] || keys[2] != "mine " || keys[3] != " " {
		t.Errorf("the keys are %q: %v", keys, err)
	}
}

func TestTheUncertainLinesAreThoseOfEveryAttempt(t *testing.T) {
	t.Parallel()
	lines := func(numbers string) *scripted {
		return answer(503, `{"detail": "not known", "uncertain": true, "uncertainLines": [`+numbers+`]}`)
	}
	for _, c := range []struct {
		answers []*scripted
		want    []int
	}{{[]*scripted{lines("1, 3"), lines("2, 3"), held}, []int{1, 2, 3}}, {[]*scripted{broken, lines("2")}, nil}} {
		synctest.Test(t, func(t *testing.T) {
			worker := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: &script{answers: c.answers}}))
			_, err := worker.SendLines(t.Context(), strings.NewReader(""))
			if got := refusal(t, err, 503); !got.Uncertain || !slices.Equal(got.UncertainLines, c.want) {
				t.Errorf("got %+v, want the lines %v", got, c.want)
			}
		})
	}
}

func TestARequestThatFoundNoWorkerIsNotInDoubt(t *testing.T) {
	t.Parallel()
	dials := 0
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		dials++
		return nil, errors.New("connection refused")
	}}
	worker := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: transport}))
	for _, err := range []error{worker.Send(t.Context(), address("echo", "a"), protocol.StringValue("x")), worker.Skip(t.Context(), address("echo", "a"))} {
		if _, inDoubt := errors.AsType[*client.UncertainError](err); err == nil || inDoubt || dials != 2 {
			t.Errorf("after %d dials: %v", dials, err)
		}
	}
}

func TestARepairThatIsInDoubtIsNotRepeated(t *testing.T) {
	t.Parallel()
	for _, first := range []*scripted{broken, uncertain} {
		transport := &script{answers: []*scripted{first}}
		err := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: transport})).Skip(t.Context(), address("echo", "a"))
		if _, inDoubt := errors.AsType[*client.UncertainError](err); !inDoubt || len(transport.keys) != 1 {
			t.Errorf("%d attempts ended in %v", len(transport.keys), err)
		}
	}
}

func TestRetriesEndWithTheirContext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		worker := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: &script{answers: []*scripted{uncertain}}}))
		_, err := worker.Call(ctx, address("echo", "a"), protocol.StringValue("x"))
		if _, inDoubt := errors.AsType[*client.UncertainError](err); !inDoubt || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAPauseWaitsForTheCallsInFlight(t *testing.T) {
	t.Parallel()
	transport := &script{answers: []*scripted{answer(202, `{"inFlight": 2}`), answer(202, `{"inFlight": 1}`), answer(204, "")}}
	var reports []int64
	err := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: transport})).
		Pause(t.Context(), address("echo", "a"), client.OnInFlight(func(calls int64) { reports = append(reports, calls) }))
	if err != nil || !slices.Equal(reports, []int64{2, 1}) {
		t.Errorf("reported %v, and returned %v", reports, err)
	}
}

func TestAKeyThatTheWorkerMayHaveForgottenIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for body, life := range map[string]time.Duration{"small": 4 * time.Minute, strings.Repeat("large", 10_000): 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			transport := &script{answers: []*scripted{uncertain}}
			worker := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: transport}))
			repeatBy := time.Now().Add(life)
			send := func(key string) (sameKey string, attempts int) {
				transport.keys = nil
				err := worker.Send(t.Context(), address("echo", "a"), protocol.StringValue(body), client.WithIdempotencyKey(key))
				doubt, inDoubt := errors.AsType[*client.UncertainError](err)
				if !inDoubt || !doubt.RepeatBy.Equal(repeatBy) {
					t.Fatalf("got %#v, want it to be repeated by %v", err, repeatBy)
				}
				return doubt.IdempotencyKey, len(transport.keys)
			}
			key, _ := send("")
			time.Sleep(time.Until(repeatBy) - 5*time.Second)
			if _, attempts := send(key); attempts == 0 || transport.keys[0] != key+" brief" || time.Now().After(repeatBy) {
				t.Errorf("a repeat in time went with %q until %v", transport.keys, time.Now())
			}
			time.Sleep(6 * time.Second)
			if _, attempts := send(key); attempts > 0 {
				t.Errorf("a late repeat was sent %d times", attempts)
			}
		})
	}
}

// Under an Idempotency-Key, net/http repeats a request whose connection was a reused one, however long it has waited.
func TestOnlyTheClientRepeatsAKeyOfItsOwn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int64
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				defer func() { _ = far.Close() }()
				for reader := bufio.NewReader(far); ; {
					request, err := http.ReadRequest(reader)
					if err != nil {
						return
					}
					if _, err := io.Copy(io.Discard, request.Body); err != nil || requests.Add(1) == 2 {
						time.Sleep(10 * time.Minute)
						return
					}
					fmt.Fprint(far, "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
				}
			}()
			return near, nil
		}}
		defer transport.CloseIdleConnections()
		worker := connect(t, "http://127.0.0.1:1", client.WithHTTPClient(&http.Client{Transport: transport}))
		if err := worker.Send(t.Context(), address("echo", "a"), protocol.StringValue("opens the connection")); err != nil {
			t.Fatal(err)
		}
		err := worker.Send(t.Context(), address("echo", "a"), protocol.StringValue("gets no answer"))
		if _, inDoubt := errors.AsType[*client.UncertainError](err); !inDoubt || requests.Load() != 2 {
			t.Errorf("%d requests ended in %v", requests.Load(), err)
		}
	})
}
