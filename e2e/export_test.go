package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

func TestAnExportLeavesNothingAcknowledgedBehind(t *testing.T) {
	t.Parallel()
	port := testport.Free(t)
	module := harness.Module(t,
		harness.Endpoint(harness.StartFunctions(t, harness.Go).URL), fmt.Sprintf(playgroundComponents, testport.Free(t), port))
	source, ids := startMembers(t, 1, module, harness.Redis.Start(t)...)[0], idsEverywhere("waiter")
	stray := tell("ada", "stray")
	stray.Send.Function = "unknown/function"
	steps := []functions.Step{publish("greetings", "record"), stray}
	for _, id := range ids {
		operate(source.Worker, "pause/"+functions.Actor+"/"+id)
		source.SendAll(noteLines(id, "first", "second"))
		steps = append(steps, tell(id, "third"))
	}
	source.Expect(http.StatusGatewayTimeout, harness.Post("call", functions.Actor, ids[0], script("called", functions.Step{Answer: "late"})).With("timeout", "1ms"))
	perform(source.Worker, "ada", steps...)

	lines := filepath.Join(t.TempDir(), "lines")
	mentions(t, fails(t, "export", takeSavepoint(t, source), "--output", lines), "playground/greetings", "--stop", "--incomplete")
	if _, err := os.Stat(lines); err == nil {
		t.Error("the export that failed left a file")
	}
	equal(t, "the record", awaitGreeting(t, harness.NewClient(t, "http://"+harness.Loopback(port))), "record")
	file := takeSavepoint(t, source, "--stop")
	equal(t, "the exit code", source.Wait(), 0)
	mentions(t, succeeds(t, "export", file, "--output", lines), "49 waiting messages and 1 dead letter", "16 pauses")

	target := newMember(t, module)
	succeeds(t, "import", lines, "--module", module, "--data-dir", target.DataDir, "--partitions", "3")
	target.Start()
	target.AwaitCounts(harness.Status{DeadLetters: 1})
	equal(t, "the dead letter's origin", target.DeadLetters()[0].Origin, "e2e/actor/ada")
	awaitNotes(t, target.Worker, ids[0], "first", "second", "called", "third")
	for _, id := range ids[1:] {
		equal(t, "the caller", awaitNotes(t, target.Worker, id, "first", "second", "third")[2].Caller, "e2e/actor/ada")
	}
}

func TestAnImportRefusesMisspeltNamesAndCountsTheRest(t *testing.T) {
	onStacks(t, harness.SDKs, []harness.Backend{harness.Embedded}, func(t *testing.T, s stack) {
		served := harness.StartFunctions(t, s.sdk)
		module, folder := harness.Module(t, harness.Endpoint(served.URL)), t.TempDir()
		const count = `{"function": "e2e/counter", "id": "ada", "state": "count", "type": "io.statefun.types/int", "value": 41}` + "\n"
		importing := func(lines string, flags ...string) []string {
			path := filepath.Join(folder, "lines")
			writeFile(t, path, []byte(lines))
			return append([]string{"import", path, "--data-dir", filepath.Join(t.TempDir(), "data")}, flags...)
		}
		mentions(t, fails(t, importing(strings.Replace(count, `"count"`, `""`, 1))...), "is empty", "nothing was imported")
		for _, c := range []struct{ right, wrong, told string }{
			{`"count"`, `"cuont"`, `declares no state "cuont": it has count`},
			{"types/int", "types/long", "io.statefun.types/int"},
			{"e2e/", "e2f/", "no endpoint serves"},
			{"counter", "cuonter", `"e2e/cuonter" does not answer`},
			{`"state"`, `"stat"`, `"stat"`},
		} {
			mentions(t, fails(t, importing(count+strings.Replace(count, c.right, c.wrong, 1), "--module", module)...), c.told, "nothing was imported")
		}

		misspelt := count + strings.Replace(count, "ada", "bob", 1) + strings.Replace(count, `"count"`, `"cuont"`, 1)
		words := func(output string) string { return strings.Join(strings.Fields(output), " ") }
		mentions(t, words(succeeds(t, importing(misspelt, "--module", module, "--unchecked")...)), "e2e/counter 2 state value count", "e2e/counter 1 state value cuont")
		mentions(t, succeeds(t, importing(misspelt)...), "no name was checked")
		if output := succeeds(t, importing(count, "--module", module)...); strings.Contains(output, "checked") {
			t.Errorf("the names were not checked: %s", output)
		}
		served.Kill()
		mentions(t, succeeds(t, importing(misspelt, "--module", module)...), "not checked for e2e/counter")
	})
}
