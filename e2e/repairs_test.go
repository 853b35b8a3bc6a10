package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// ledger is the function e2e/ledger, which adds each message to its "total" and replies. It fails on a negative
// one, and a zero waits until it is let go.
type ledger struct {
	url     string
	release atomic.Pointer[http.Handler]
	waiting atomic.Int64
	gate    chan struct{}
	letGo   func()
}

func startLedger(t *testing.T) *ledger {
	l := &ledger{gate: make(chan struct{})}
	l.letGo = sync.OnceFunc(func() { close(l.gate) })
	l.deploy(t, statefun.Int64Type)
	served := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*l.release.Load()).ServeHTTP(w, r) }))
	t.Cleanup(served.Close)
	t.Cleanup(l.letGo)
	l.url = served.URL
	return l
}

// deploy declares the value "limit" with a type.
func (l *ledger) deploy(t *testing.T, limitType statefun.SimpleType) {
	total, registry := statefun.ValueSpec{Name: "total", ValueType: statefun.Int64Type}, statefun.StatefulFunctionsBuilder()
	err := registry.WithSpec(statefun.StatefulFunctionSpec{
		FunctionType: statefun.TypeNameFrom("e2e/ledger"),
		States:       []statefun.ValueSpec{total, {Name: "limit", ValueType: limitType}},
		Function: statefun.StatefulFunctionPointer(func(ctx statefun.Context, message statefun.Message) error {
			var sum int64
			amount := message.AsInt64()
			if amount < 0 {
				return fmt.Errorf("cannot take %d", amount)
			} else if amount == 0 {
				l.waiting.Add(1)
				<-l.gate
				amount = 100
			}
			ctx.Storage().Get(total, &sum)
			ctx.Storage().Set(total, sum+amount)
			if caller := ctx.Caller(); caller != nil {
				ctx.Send(statefun.MessageBuilder{Target: *caller, Value: sum + amount})
			}
			return nil
		}),
	})
	if err != nil {
		t.Fatal(err)
	}
	l.release.Store(new(http.Handler(registry.AsHandler())))
}

func amount(value int) harness.Message { return harness.Builtin("long", fmt.Sprint(value)) }

func repair(path string) harness.Request { return harness.Request{Method: http.MethodPost, Path: path} }

func onlyIf(request harness.Request, header, tag string) harness.Request {
	request.Header = map[string]string{header: tag}
	return request
}

func putLong(path string, value int) harness.Request {
	return harness.Request{Method: http.MethodPut, Path: path, Body: fmt.Appendf(nil, `{"type": "io.statefun.types/long", "value": %d}`, value)}
}

// ledgerApp is an application of them: one worker, or on Redis two, so that requests are forwarded.
type ledgerApp struct {
	*ledger
	*harness.Worker
	t *testing.T
}

func startLedgerApp(t *testing.T, s stack) ledgerApp {
	l := startLedger(t)
	module, flags := harness.Module(t, harness.Endpoint(l.url, "maxNumBatchRequests: 1")), s.backend.Start(t)
	if s.backend == harness.Redis {
		members := startMembers(t, 2, module, flags...)
		awaitEven(t, members...)
		return ledgerApp{l, members[0].Worker, t}
	}
	return ledgerApp{l, harness.StartWorker(t, module, flags...), t}
}

func (l ledgerApp) wantTotal(id string, want int) {
	l.t.Helper()
	equal(l.t, "the total of "+id, l.Call("e2e/ledger", id, amount(1)).Text, fmt.Sprint(want+1))
}

func TestARepairHitsOnlyWhatItNames(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		l := startLedgerApp(t, s)
		l.Expect(204, repair("/v1/pause/e2e/ledger/a"))
		l.Send("e2e/ledger", "a", amount(-1))
		l.Send("e2e/ledger", "a", amount(5))
		shown := harness.Decode[struct{ Messages []struct{ ID string } }](t, l.Expect(200, harness.Get("/v1/mailbox/e2e/ledger/a")).Body)
		skip := onlyIf(repair("/v1/skip/e2e/ledger/a"), "If-Match", `"`+shown.Messages[0].ID+`"`)
		l.Expect(204, skip)
		l.Expect(412, skip)
		l.Expect(200, repair("/v1/retry/e2e/ledger/a"))
		l.Expect(204, repair("/v1/resume/e2e/ledger/a"))
		l.wantTotal("a", 5)

		const total = "/v1/state/e2e/ledger/a/total"
		etag := l.Expect(200, harness.Get(total)).Header.Get("ETag")
		l.wantTotal("a", 6)
		l.Expect(412, onlyIf(putLong(total, 0), "If-Match", etag))
		l.Expect(412, onlyIf(putLong(total, 0), "If-None-Match", "*"))
		l.wantTotal("a", 7)
	})
}

func TestAPauseIsNotReportedWhileACallCanCommit(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		l := startLedgerApp(t, s)
		ids := idsEverywhere("slow")
		for _, id := range ids {
			l.Send("e2e/ledger", id, amount(0))
		}
		harness.Eventually(t, func() error {
			if waiting := l.waiting.Load(); waiting < int64(len(ids)) {
				return fmt.Errorf("%d calls are in flight", waiting)
			}
			return nil
		})
		command := harness.StartStatefun(t, "pause", "e2e/ledger", "--url", l.URL)
		answer := harness.Decode[struct{ InFlight int }](t, l.Expect(202, repair("/v1/pause/e2e/ledger")).Body)
		equal(t, "calls in flight", answer.InFlight, len(ids))
		command.AwaitOutput(`Waiting for \d+ calls in flight`)

		l.Expect(204, putLong("/v1/state/e2e/ledger/"+ids[0]+"/total", 7))
		l.letGo()
		equal(t, "the command's exit code", command.Wait(), 0)
		equal(t, "messages that wait", l.Status().Backlog, 1)
		l.Expect(204, repair("/v1/resume/e2e/ledger"))
		l.wantTotal(ids[0], 107)
		l.wantTotal(ids[1], 100)
	})
}

func TestAStateEditGoesByTheDeployedType(t *testing.T) {
	t.Parallel()
	l := startLedgerApp(t, defaultStack)
	o := operator{t, l.URL}
	l.wantTotal("a", 0)
	l.deploy(t, statefun.StringType)
	o.run(0, "state set e2e/ledger/a limit none --type string --yes")
	l.Crash()
	o.run(1, "state set e2e/ledger/b limit 5 --type long --yes")
	l.wantTotal("a", 1)
	l.wantTotal("b", 0)
}

func TestDeadLettersAreNotAllDeletedUnasked(t *testing.T) {
	t.Parallel()
	l := startLedgerApp(t, defaultStack)
	l.Send("e2e/ledger", "a", amount(-1))
	o := operator{t, l.URL}
	o.await("failing", "cannot take")
	o.run(0, "skip e2e/ledger/a")
	for _, query := range []string{"", "?all=false", "?all=", "?all=true&function=e2e/other"} {
		l.Expect(400, harness.Request{Method: http.MethodDelete, Path: "/v1/dead-letters" + query})
	}
	equal(t, "dead letters", len(l.DeadLetters()), 1)
}

func TestATableIsNotOverwrittenUnasked(t *testing.T) {
	t.Parallel()
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the command asked for %s %s", r.Method, r.URL)
		w.WriteHeader(http.StatusNoContent)
	}))
	defer worker.Close()
	mentions(t, operator{t, worker.URL}.run(2, "table overwrite e2e/table day=d1"), "--yes")
}

func TestACommandWhoseAnswerIsLostAppliesItsMessageOnce(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		l := startLedgerApp(t, s)
		target, err := url.Parse(l.URL)
		if err != nil {
			t.Fatal(err)
		}
		var requests atomic.Int64
		worker := httputil.NewSingleHostReverseProxy(target)
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1)%2 == 1 {
				worker.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
			worker.ServeHTTP(w, r)
		}))
		defer front.Close()
		var lines strings.Builder
		ids, file := idsEverywhere("once"), filepath.Join(t.TempDir(), "amounts.jsonl")
		for _, id := range ids {
			fmt.Fprintf(&lines, `{"function": "e2e/ledger", "id": %q, "type": "io.statefun.types/long", "value": 1}`+"\n", id)
		}
		if err := os.WriteFile(file, []byte(lines.String()), 0o600); err != nil {
			t.Fatal(err)
		}
		o := operator{t, front.URL}
		o.run(0, "send --file "+file)
		for _, id := range ids[:4] {
			o.run(0, "send e2e/ledger/"+id+" 10 --type long")
			equal(t, "the reply", o.run(0, "call e2e/ledger/"+id+" 100 --type long"), "111\n")
		}
		for _, id := range ids[4:] {
			l.wantTotal(id, 1)
		}
	})
}

func TestAKeyIsKeptForTheRetentionThatIsSet(t *testing.T) {
	t.Parallel()
	worker := harness.StartWorker(t, harness.Module(t, harness.Endpoint(startLedger(t).url)), "--idempotency-retention", "1s")
	request := harness.Post("call", "e2e/ledger", "a", amount(1)).WithKey("again")
	worker.Expect(200, request)
	harness.Eventually(t, func() error {
		if total := worker.Expect(200, request).Body; total == "1" {
			return fmt.Errorf("the key still gets the first reply, %s", total)
		}
		return nil
	})
}
