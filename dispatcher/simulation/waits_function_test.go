package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// The application that waits is on the real SDK. A job is a list of acts that follows from its name, and each leaves a line
// in its address's history. Calls go among a few addresses, so that they often form cycles.

var (
	waiterType  = protocol.TypeName{Namespace: "wait", Name: "function"}
	waitingTeam = protocol.TypeName{Namespace: "wait", Name: "agent"}
	waiterIDs   = []string{"", "a\x00", "ü"}

	sdkText    = statefun.TypeOf[string](rawText{})
	sdkHistory = statefun.NewState(historyState, sdkText)
)

type rawText struct{}

func (rawText) GetTypeName() statefun.TypeName { return statefun.TypeNameFrom(textType) }

func (rawText) Serialize(w io.Writer, text any) error {
	_, err := fmt.Fprint(w, text)
	return err
}

func (rawText) Deserialize(r io.Reader, text any) error {
	data, err := io.ReadAll(r)
	*text.(*string) = string(data)
	return err
}

type actKind int

const (
	calls actKind = iota
	callsTwo
	takesSignal
	signalsItself
	sleeps
	takesStep
	takesTwoSteps
	actKinds
)

type waitAct struct {
	kind   actKind
	name   string
	callee protocol.Address
}

func randomWaiter(random *rand.Rand) protocol.Address {
	return protocol.Address{Type: pick(random, waiterType, waiterType, waitingTeam), ID: pick(random, waiterIDs...)}
}

func (j job) acts() (acts []waitAct) {
	random, depth := rand.New(rand.NewPCG(xxhash.Sum64String(string(j)), 1)), strings.Count(string(j), ".")
	for i := range random.IntN(6 - 2*depth) {
		a := waitAct{kind: actKind(random.IntN(int(actKinds))), name: fmt.Sprintf("%s.%d", j, i), callee: randomWaiter(random)}
		// Only a root has a client to send its signals.
		if (a.kind <= callsTwo && depth == 2) || (a.kind == takesSignal && depth > 0) {
			a.kind = sleeps
		}
		acts = append(acts, a)
	}
	return acts
}

// children returns the jobs of an act's calls.
func (a waitAct) children() []job {
	return map[actKind][]job{calls: {job(a.name)}, callsTwo: {job(a.name + "x"), job(a.name + "y")}}[a.kind]
}

// waiter is one invocation.
type waiter struct {
	*world
	ctx statefun.Context
	job job
	// length is that of the history as the invocation has left it.
	length int
}

// note adds a line of a subject and a word.
func (x *waiter) note(subject any, word string) {
	history, _ := sdkHistory.Get(x.ctx)
	if x.length > 0 && len(history) != x.length {
		x.failf("%s left a history of %d bytes, and finds %d", x.job, x.length, len(history))
	}
	history += fmt.Sprintln(x.job, subject, word)
	x.length = len(history)
	sdkHistory.Set(x.ctx, history)
	statefun.Publish(x.ctx, sdkText, fmt.Sprintln(x.job, subject, word))
}

func wordFor(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, statefun.ErrCancelled):
		return "cancelled"
	case errors.Is(err, statefun.ErrDeadlock):
		return "deadlock"
	}
	return strconv.Quote(err.Error())
}

func (w *world) invokeWaiter(ctx statefun.Context, text string) error {
	if history, _ := sdkHistory.Get(ctx); text == "" {
		statefun.Reply(ctx, sdkText, history)
		return nil
	}
	x := &waiter{world: w, ctx: ctx, job: job(strings.Fields(text)[0])}
	x.note("begins", "ok")
	if cancelled := slices.ContainsFunc(x.job.acts(), x.do); cancelled {
		// Nothing else is cancelled, so that it can compensate.
		_, err := statefun.Step(ctx, "undo", nil, x.work(string(x.job)))
		x.note("compensates", wordFor(errors.Join(err, statefun.Sleep(ctx, time.Millisecond))))
		return nil
	}
	x.note("ends", "ok")
	statefun.Reply(ctx, sdkText, string(x.job))
	return nil
}

// work is a step's code, which often fails while there are faults.
func (x *waiter) work(name string) func(context.Context, string) (string, error) {
	return func(_ context.Context, key string) (string, error) {
		if earlier, ran := x.stepResults[name]; ran && earlier != key {
			x.failf("step %s has two keys", name)
		}
		x.reported = append(x.reported, name+" begins", name+" goes on")
		if x.stepResults[name] = key; x.faulty && x.oneIn(4) {
			return "", errors.New("busy")
		}
		return name, nil
	}
}

// do reports whether the invocation has been cancelled.
func (x *waiter) do(a waitAct) (cancelled bool) {
	ctx := x.ctx
	var futures []statefun.Future[string]
	subjects := []job{job(a.name)}
	switch a.kind {
	case calls, callsTwo:
		subjects = a.children()
		for _, child := range subjects {
			// A replay that saw another history would differ in this message.
			futures = append(futures, statefun.Call(ctx, sdkText.To(statefun.AddressFromProtocol(a.callee), fmt.Sprint(child, " ", x.length)), sdkText))
		}
	case signalsItself:
		statefun.SendSignal(ctx, a.name, sdkText.To(ctx.Self(), a.name))
		x.note(a.name, "sent")
		fallthrough
	case takesSignal:
		futures = append(futures, statefun.Signal(ctx, a.name, sdkText))
	case takesTwoSteps:
		subjects = []job{job(a.name + "x"), job(a.name + "y")}
		for _, name := range subjects {
			futures = append(futures, statefun.StartStep(ctx, string(name), x.length, x.work(string(name))))
		}
	case takesStep:
		_, err := statefun.Step(ctx, a.name, x.length, x.work(a.name))
		x.note(a.name, wordFor(err))
		return err != nil
	default:
		first, err := statefun.Select(ctx, statefun.Signal(ctx, "never", sdkText), statefun.After(ctx, time.Duration(len(a.name))*5*time.Millisecond))
		if first == 0 {
			x.failf("%s got a signal that nobody sent", a.name)
		}
		x.note(a.name, wordFor(err))
		return err != nil
	}
	return x.collect(a, subjects, futures)
}

// collect notes each future's outcome, in the order in which they finish.
func (x *waiter) collect(a waitAct, subjects []job, futures []statefun.Future[string]) (cancelled bool) {
	for len(futures) > 0 {
		var awaited []statefun.Awaitable
		for _, future := range futures {
			awaited = append(awaited, future)
		}
		first, err := statefun.Select(x.ctx, append(awaited, statefun.After(x.ctx, 10_000*time.Hour))...)
		switch {
		case err != nil && cancelled:
			x.failf("%s was cancelled twice", x.job)
		case err != nil && (a.kind == takesSignal || a.kind == signalsItself):
			x.note(a.name, wordFor(err))
			return true
		case err != nil:
			cancelled = true
			continue
		}
		value, err := futures[first].Await(x.ctx)
		if err == nil && value != string(subjects[first]) {
			x.failf("%s got the outcome of %s", subjects[first], value)
		}
		x.note(subjects[first], wordFor(err))
		subjects, futures = slices.Delete(subjects, first, first+1), slices.Delete(futures, first, first+1)
	}
	return cancelled
}

// invokeSibling is the agent's second action. It has no state, so it waits beside the first.
func (w *world) invokeSibling(ctx statefun.Context, text string) error {
	step := statefun.StartStep(ctx, "sibling", nil, (&waiter{world: w}).work("sibling of "+strings.Fields(text)[0]))
	if err := statefun.Sleep(ctx, 20*time.Millisecond); err != nil {
		return err
	}
	_, err := step.Await(ctx)
	return err
}

// waiters is their endpoint. It keeps invocations as the SDK does over HTTP, but by the simulation's own clock and chance.
type waiters struct {
	*world
	handler statefun.RequestReplyHandler
	// kept has, by token, the journal as its invocation knows it.
	kept map[string][]*pb.Step
}

func (w *world) addWaiters(table *routes.Table, like routes.Endpoint) {
	first, second := protocol.TypeName{Namespace: "wait", Name: "first"}, protocol.TypeName{Namespace: "wait", Name: "second"}
	spec := func(name protocol.TypeName, code func(statefun.Context, string) error, states ...statefun.ValueSpec) statefun.StatefulFunctionSpec {
		return statefun.Spec(statefun.TypeNameFrom(name.String()), statefun.Router(statefun.On(sdkText, code)), states...)
	}
	functions, err := statefun.Register(spec(waiterType, w.invokeWaiter, sdkHistory.Spec()), spec(first, w.invokeWaiter, sdkHistory.Spec()), spec(second, w.invokeSibling))
	if err != nil {
		w.fatalf("%v", err)
	}
	like.Caller = waiters{w, functions.AsHandler(), map[string][]*pb.Step{}}
	agent := routes.NewAgent(routes.Action{Function: first, ListensTo: []string{textType}}, routes.Action{Function: second, ListensTo: []string{textType}})
	agent.MaxInFlight = pick(w.random, 1, 100)
	table.Endpoints[protocol.TypeName{Namespace: "wait", Name: routes.AnyName}], table.Agents = &like, map[protocol.TypeName]*routes.Agent{waitingTeam: agent}
}

func (f waiters) Call(ctx context.Context, _ protocol.TypeName, body []byte) ([]byte, error) {
	request := rows.Decode(body, &pb.ToFunction{})
	batch := request.GetInvocation()
	if len(batch.GetResume()) > 0 && !f.resume(batch) {
		f.tally["replays after a miss"]++
		return proto.Marshal(&pb.FromFunction{ReplayNeeded: true})
	}
	// A failure of the simulation within the function comes back as the function's own.
	body, err := f.handler.Invoke(ctx, rows.Encode(request))
	reply := rows.Decode(body, &pb.FromFunction{})
	if text := reply.GetFailure().GetMessage(); err != nil || (text != "" && !strings.Contains(text, "busy") && !strings.Contains(text, "cancelled")) {
		f.failf("%q fails: %v %s", batch.GetTarget(), err, text)
	}
	if s := reply.GetSuspension(); s != nil && s.GetIndex() == 0 && reply.GetFailure() == nil && batch.GetAttempt() == 0 && !f.oneIn(5) {
		s.Resume, s.KeepMillis = fmt.Append(nil, f.random.Uint64()), 200
		f.kept[string(s.GetResume())] = slices.Concat(batch.GetSteps()[:s.GetKept()], s.GetSteps())
	}
	return f.reply(reply)
}

// resume gives a request the journal that its invocation would have in memory, if it still is.
func (f waiters) resume(batch *pb.ToFunction_InvocationBatchRequest) bool {
	journal, news := slices.Clone(f.kept[string(batch.GetResume())]), batch.GetSteps()
	switch {
	case journal == nil || f.oneIn(10):
		return false
	case batch.GetAttempt() != 0:
		journal[batch.GetAttempt()-1] = news[0]
	case len(news) > 0:
		journal[len(journal)-1], journal[news[0].GetNumber()] = news[0], news[1]
	}
	if batch.GetAttempt() == 0 {
		f.kept[string(batch.GetResume())] = nil
	}
	f.tally["resumed invocations"]++
	batch.Resume, batch.Steps = nil, journal
	return true
}
