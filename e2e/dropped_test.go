package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

func TestMessagesWaitForAFunctionOrEgressThatTheModuleDropped(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, s stack) {
		endpoint := harness.Endpoint(harness.StartFunctions(t, s.sdk).URL)
		const receiver = "agents/receiver"
		agent := fmt.Sprintf("kind: io.statefun.agent.v1/agent\nspec:\n  function: %s\n  actions: [{function: %s, listensTo: [%s]}]\n",
			receiver, functions.Actor, functions.ScriptType)
		store, workers := s.backend.Start(t), 1
		if s.backend == harness.Redis {
			workers = 2
		}
		var members []*member
		var modules, whole []string
		var egress *harness.Client
		for range workers {
			port := testport.Free(t)
			module := harness.Module(t, endpoint, agent, fmt.Sprintf(playgroundComponents, testport.Free(t), port))
			members, modules, whole = append(members, newMember(t, module, store...)), append(modules, module), append(whole, string(readFile(t, module)))
			egress = harness.NewClient(t, "http://"+harness.Loopback(port))
		}
		startTogether(t, members...)
		worker, ids := members[0].Worker, idsEverywhere("receiver")
		restart := func() {
			for _, m := range members {
				m.Kill()
			}
			startTogether(t, members...)
		}
		sendRound := func(note string) {
			steps := []functions.Step{publish("greetings", note)}
			for _, id := range ids {
				steps = append(steps, functions.Step{Send: &functions.Send{Function: receiver, ID: id, Script: functions.Script{Note: note}}})
			}
			perform(worker, "sender", steps...)
		}

		sendRound("served")
		worker.AwaitCounts(harness.Status{})
		for i, m := range members {
			// The playground's ports change only at a restart.
			writeFile(t, modules[i], []byte(strings.Replace(whole[i], agent+"---\n", "", 1)))
			m.HangUp()
			m.AwaitOutput("reloaded")
			m.Problem(http.StatusNotFound, harness.Post("send", receiver, "ada", script("refused")))
			writeFile(t, modules[i], []byte(endpoint))
		}
		sendRound("reloaded")
		restart()
		sendRound("restarted")
		timer, stray := later(short, "", ids[0], "timer"), tell("ada", "stray")
		timer.Send.Function, stray.Send.Function = receiver, "agents/misspelt"
		perform(worker, "sender", timer, stray)
		worker.AwaitCounts(harness.Status{Backlog: 2*len(ids) + 1, DeadLetters: 1})
		worker.AwaitOutput("stored messages cannot be applied")

		for i := range members {
			writeFile(t, modules[i], []byte(whole[i]))
		}
		restart()
		sendRound("back")
		want := strings.Fields("served reloaded restarted back")
		for _, note := range want {
			equal(t, "the next record", awaitGreeting(t, egress), note)
		}
		worker.AwaitCounts(harness.Status{DeadLetters: 1})
		for i, id := range ids {
			notes := want
			if i == 0 {
				notes = strings.Fields("served reloaded restarted timer back")
			}
			equal(t, "the messages for "+id, notesOf(harness.Decode[[]functions.Entry](t, worker.State(receiver, id)["journal"].JSON)), notes)
		}
	})
}
