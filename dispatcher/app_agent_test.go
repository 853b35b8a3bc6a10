package dispatcher_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

var reviewType = protocol.TypeName{Namespace: "shop", Name: "review"}

func review(id string) protocol.Address    { return protocol.Address{Type: reviewType, ID: id} }
func action(name string) protocol.TypeName { return protocol.TypeName{Namespace: "act", Name: name} }

// agent is one with four actions. plan takes the inputs, and raises a question for each word of one. research
// takes the questions, gather the answers, and recover the failures once it is told to listen.
type agent struct {
	*routes.Agent
	*function

	mu   sync.Mutex
	code map[string]handler
}

func (a *app) addAgent() *agent {
	g := &agent{function: newFunction(), code: map[string]handler{"plan": plan, "research": remember, "gather": remember, "recover": remember}}
	g.Agent = routes.NewAgent(
		routes.Action{Function: action("plan"), ListensTo: []string{textType}},
		routes.Action{Function: action("research"), ListensTo: []string{"test/question"}},
		routes.Action{Function: action("gather"), ListensTo: []string{"test/answer"}, Serial: true},
	)
	g.deploy(func(x *exchange) error {
		g.mu.Lock()
		code := g.code[x.target.Type.Name]
		g.mu.Unlock()
		return code(x)
	}, spec(seen), spec("scratch"))
	g.join(a)
	return g
}

func (g *agent) join(a *app) {
	a.routes.Endpoints[action(routes.AnyName)] = g.Endpoint
	a.routes.Agents = map[protocol.TypeName]*routes.Agent{reviewType: g.Agent}
}

func (g *agent) on(name string, code handler) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.code[name] = code
}

func (g *agent) listenToFailures() {
	g.Actions = append(g.Actions, routes.Action{Function: action("recover"), ListensTo: []string{protocol.TaskFailedType}})
}

// ran returns the calls that reached an action's code with an event, or with any if that is empty.
func (g *agent) ran(name, event string) (calls []*exchange) {
	for _, x := range g.requests() {
		if x.ran && x.target.Type.Name == name && (event == "" || x.has(event)) {
			calls = append(calls, x)
		}
	}
	return calls
}

func plan(x *exchange) error {
	for word := range strings.FieldsSeq(x.messages[0]) {
		x.raise("test/question", word)
	}
	return nil
}

// raise sends an event to the action's own address.
func (x *exchange) raise(typename, body string) {
	x.result.OutgoingMessages = append(x.result.OutgoingMessages, &pb.FromFunction_Invocation{
		Target: rows.WireAddress(x.target), Argument: rows.WireValue(protocol.Value{Type: typename, Data: []byte(body)}),
	})
}

// report sends the event out, and touches no state.
func report(x *exchange) error {
	x.emit(outEgress, x.messages[0])
	return nil
}

// unless runs other code for one message.
func unless(body string, other, usual handler) handler {
	return func(x *exchange) error {
		if x.has(body) {
			return other(x)
		}
		return usual(x)
	}
}

func terminal(x *exchange) error {
	x.failForGood("no such product")
	return nil
}

func (a *app) run(address protocol.Address) dispatcher.Run {
	a.t.Helper()
	run, _, err := a.Run(a.t.Context(), address, "", 1000)
	a.must(err)
	return run
}

func (a *app) wantStatuses(address protocol.Address, want ...string) {
	a.t.Helper()
	var statuses []string
	for _, task := range a.run(address).Tasks {
		statuses = append(statuses, task.Status)
	}
	wantList(a.t, "tasks", statuses, want...)
}

// wantPruned checks that no action state and nothing of a journal is stored.
func (a *app) wantPruned() {
	a.t.Helper()
	pass(2 * materializeInterval)
	for _, table := range []string{rows.ActionState, rows.Journals, rows.CallSlots, rows.WakeIndex, rows.Parked} {
		want(a.t, "rows in table "+table, len(a.stored(table)), 0)
	}
}

// logBuffer keeps what an app logs.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (a *app) keepLog() *logBuffer {
	log := &logBuffer{}
	a.logger = slog.New(slog.NewTextHandler(log, nil))
	return log
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) wantCount(t *testing.T, part string, count int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	want(t, "log lines with "+part, strings.Count(l.text.String(), part), count)
}
