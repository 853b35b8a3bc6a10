package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// script is the code of a function on the SDK. What it returns is added to the address's messages seen.
type script func(ctx statefun.Context, body string) (string, error)

var rawText = statefun.TypeOf[string](rawType{})

type rawType struct{}

func (rawType) GetTypeName() statefun.TypeName { return statefun.TypeNameFrom(textType) }

func (rawType) Serialize(w io.Writer, text any) error {
	_, err := fmt.Fprint(w, text)
	return err
}

func (rawType) Deserialize(r io.Reader, text any) error {
	data, err := io.ReadAll(r)
	*text.(*string) = string(data)
	return err
}

var rawSeen = statefun.NewState(seen, rawText)

func (s script) invoke(ctx statefun.Context, message statefun.Message) error {
	result, err := s(ctx, bodyOf(message))
	before, _ := rawSeen.Get(ctx)
	rawSeen.Set(ctx, before+" "+result)
	return err
}

func (s script) handler() handler { return onSDK(s.invoke, rawSeen.Spec()) }

func callTo(ctx statefun.Context, target protocol.Address, body string) statefun.Future[string] {
	return statefun.Call(ctx, rawText.To(statefun.AddressFromProtocol(target), body), rawText)
}

func awaitGo(ctx statefun.Context, _ string) (string, error) {
	return statefun.Signal(ctx, "go", rawText).Await(ctx)
}

func stepOf(result string, takes time.Duration) func(context.Context, string) (string, error) {
	return func(ctx context.Context, _ string) (string, error) {
		select {
		case <-time.After(takes):
			return result, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func (a *app) signal(target protocol.Address, name, body string) {
	a.t.Helper()
	a.must(a.Send(a.t.Context(), dispatcher.Submission{Target: target, Value: text(body), Signal: name}))
	a.flush()
}

func (a *app) waiting(function protocol.TypeName) (lines []string) {
	a.t.Helper()
	for after := ""; ; {
		page, err := a.Waiting(a.t.Context(), function, after, 2)
		a.must(err)
		for _, invocation := range page.Items {
			lines = append(lines, fmt.Sprint(invocation.Address.ID, " ", invocation.Action.Name, ": ", invocation.Info))
		}
		if after = page.Next; after == "" {
			return lines
		}
	}
}

func TestWaitingInvocationsAreNoBacklogAndOutliveACrash(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.MaxBacklog = 20
		a.carts.run(script(awaitGo).handler())
		a.open()
		ids := numbered(100)
		for _, id := range ids {
			a.send(cart(id), "wait")
			a.flush()
		}
		a.send(cart(ids[7]), "behind")
		pass(2 * materializeInterval)
		want(t, "mailboxes in the ready index", len(a.stored(rows.Mailboxes)), 0)
		calls := len(a.carts.requests())
		a.crash()
		a.open()
		pass(time.Hour)
		want(t, "calls while all wait", len(a.carts.requests()), calls)
		want(t, "backlog and parked", fmt.Sprint(a.status().Backlog, a.status().Parked), "1 100")
		mailbox, err := a.Mailbox(t.Context(), cart(ids[7]), 1)
		a.must(err)
		want(t, "what it waits for", mailbox.WaitingFor, `the signal "go"`)
		for _, id := range append(ids, ids[7]) {
			a.signal(cart(id), "go", id)
		}
		a.wantApplied(cart(ids[7]), ids[7], ids[7])
		a.wantIdle()
		a.wantPruned()
	})
}

func TestARepeatedSignalIsOne(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(script(awaitGo).handler())
		a.open()
		signal := keyed(cart("1"), "once", "key")
		signal.Signal = "go"
		a.sendAll(signal, signal, message(cart("1"), "a"), message(cart("1"), "b"))
		a.must(a.Send(t.Context(), signal))
		a.wantApplied(cart("1"), "once")
		signal.Signal = "other"
		wantText(t, "refusal", a.Send(t.Context(), signal).Error(), cart("1").String())
	})
}

func TestTheListSaysWhatEachInvocationWaitsFor(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a, began := p.near, time.Now()
		code := script(func(ctx statefun.Context, body string) (string, error) {
			if body == "step" {
				return statefun.Step(ctx, "charge", nil, stepOf("", time.Minute))
			}
			_, err := statefun.Select(ctx, callTo(ctx, stock("1"), ""), statefun.After(ctx, time.Hour), statefun.Signal(ctx, "go", rawText))
			return "", err
		})
		p.near.carts.run(code.handler())
		p.open()
		a.sendAll(message(cart("a"), "step"), message(cart("b"), "step"), message(cart(farID()), "select"))
		wantList(t, "waiting", sorted(a.waiting(cartType)), sorted([]string{
			`a : the step "charge"`, `b : the step "charge"`, fmt.Sprintf(`%s : the reply from %q, or a timer that is due at %s, or the signal "go"`,
				farID(), stock("1").Path(), began.Add(time.Hour).UTC().Format(time.RFC3339)),
		})...)
		wantList(t, "waiting stocks", a.waiting(stockType))
		pass(2 * time.Hour)
		wantList(t, "waiting at the end", a.waiting(protocol.TypeName{}))
	})
}

func TestSkipAndPurgeLeaveNothingOfAWaitAndTellItsCaller(t *testing.T) {
	t.Parallel()
	for reason, repair := range map[string]func(*app) error{
		"skipped": func(a *app) error { return a.Skip(a.t.Context(), stock("1")) },
		"purged":  func(a *app) error { return a.Purge(a.t.Context(), stock("1")) },
		"purged the address": func(a *app) error {
			purged, err := a.PurgeBacklog(a.t.Context(), stockType)
			want(a.t, "purged", purged, 1)
			return err
		},
	} {
		t.Run(reason, func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.carts.run(script(func(ctx statefun.Context, _ string) (string, error) {
					_, err := callTo(ctx, stock("1"), "").Await(ctx)
					return err.Error(), nil
				}).handler())
				a.stocks.run(script(func(ctx statefun.Context, _ string) (string, error) {
					callTo(ctx, cart("1"), "")
					return "", statefun.Sleep(ctx, time.Hour)
				}).handler())
				a.open()
				a.send(cart("1"), "a")
				a.signal(stock("1"), "early", "")
				a.signal(stock("1"), "early", "")
				a.must(a.Pause(t.Context(), cart("1")))
				a.must(repair(a))
				a.flush()
				a.must(a.PauseFunction(t.Context(), stockType))
				a.must(a.Resume(t.Context(), cart("1")))
				a.flush()
				wantText(t, "the caller's error", a.value(cart("1"), seen), reason)
				a.must(a.Purge(t.Context(), cart("1")))
				a.wantPruned()
				want(t, "whether signals are left", len(a.stored(rows.Signals)) > 0, reason != "purged")
			})
		})
	}
}

func TestARerunDropsAWaitThatDiffersAndItsReply(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		asking := func(body string) handler {
			return script(func(ctx statefun.Context, _ string) (string, error) {
				reply := callTo(ctx, stock("1"), body)
				_, _ = awaitGo(ctx, "")
				return reply.Await(ctx)
			}).handler()
		}
		a.carts.run(asking("old"))
		a.stocks.run(slowly(time.Minute, echo))
		a.open()
		a.send(cart("1"), "a")
		a.carts.run(asking("new"))
		a.signal(cart("1"), "go", "")
		wantText(t, "error", only(t, "failing", a.failing()).Error, "has other args than before")
		a.must(a.Rerun(t.Context(), cart("1")))
		a.signal(cart("1"), "go", "")
		pass(time.Hour)
		a.wantApplied(cart("1"), "re:new")
		a.wantPruned()
	})
}

// No reply may stop the worker, or leave rows that nothing removes.
func TestAnySuspensionIsSurvived(t *testing.T) {
	t.Parallel()
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			a := newApp(t, 1)
			var mu sync.Mutex
			random, replies := rand.New(rand.NewPCG(seed, 0)), 0
			code := func(x *exchange) error {
				mu.Lock()
				defer mu.Unlock()
				if replies++; replies > 60 {
					return errCrashing
				}
				suspendAnyhow(x, random)
				return nil
			}
			a.carts.run(code)
			a.addAgent().on("plan", code)
			a.open()
			for _, address := range []protocol.Address{cart("1"), review("1")} {
				a.send(address, "a", "b")
				a.signal(address, "go", "")
				for _, repair := range []func(context.Context, protocol.Address, ...dispatcher.Precondition) error{a.Rerun, a.Skip, a.Cancel} {
					pass(2 * time.Second)
					_ = repair(t.Context(), address)
					_, _ = a.RetryDeadLetters(t.Context(), protocol.TypeName{})
				}
				a.waiting(protocol.TypeName{})
			}
			pass(time.Hour)
			a.must(errors.Join(a.Purge(t.Context(), cart("1")), a.Purge(t.Context(), review("1"))))
			a.wantPruned()
		})
	}
}

func suspendAnyhow(x *exchange, random *rand.Rand) {
	length := len(x.batch.GetSteps())
	number := func() int64 { return random.Int64N(int64(length)+3) - random.Int64N(8)/7 }
	s := &pb.FromFunction_Suspension{Kept: uint32(length - random.IntN(4)/3*random.IntN(length+1))}
	for range 1 + random.IntN(3) {
		step := &pb.Step{Kind: pb.Step_Kind(random.IntN(8)), Name: "go", Arguments: make([]byte, random.IntN(4)), Awaited: []int64{number()}, Cause: pb.Step_Cause(random.IntN(2))}
		if random.IntN(3) == 0 {
			step.Outcome, step.FinishedAt = &pb.Step_Number{Number: number()}, random.Int64()
		}
		s.Steps = append(s.Steps, step)
	}
	switch random.IntN(8) {
	case 0:
		s.Divergence, s.Revised, s.Steps = "another version", s.GetSteps()[0], nil
	case 1:
		x.failure = &pb.FromFunction_InvocationFailure{Terminal: random.IntN(2) == 0}
	case 2, 3:
		s.Resume, s.KeepMillis = []byte("r"), 10
	}
	if attempt := x.batch.GetAttempt(); attempt != 0 && len(s.GetSteps()) > 0 {
		s.Kept, s.Steps = uint32(attempt-1), s.GetSteps()[:1]
	}
	x.send([]protocol.Address{stock("1"), rows.QueueAddress("out"), x.target}[random.IntN(3)], "call")
	x.suspension, x.result.OutgoingMessages[0].Call = s, &pb.FromFunction_Invocation_Call{Entry: number()}
}
