package e2e

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
)

// stateNames returns the states that each batch to an id listed.
func stateNames(tap *harness.Tap, id string) [][]string {
	var lists [][]string
	for _, batch := range tap.Batches(id) {
		var names []string
		for _, state := range batch.GetState() {
			names = append(names, state.GetStateName())
		}
		slices.Sort(names)
		lists = append(lists, names)
	}
	return lists
}

// builtinState returns an address's values as "typename value".
func builtinState(worker *harness.Worker, function, id string) map[string]string {
	state := map[string]string{}
	for name, value := range worker.State(function, id) {
		state[name] = value.Type + " " + string(value.Value)
	}
	return state
}

func TestStateIsDiscoveredOncePerFunction(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		app := s.start(t)
		equal(t, "first reply", app.Call(functions.Counter, "ada", text("")), integer(1))
		equal(t, "second reply", app.Call(functions.Counter, "ada", text("")), integer(2))
		equal(t, "another id's reply", app.Call(functions.Counter, "bob", text("")), integer(1))
		equal(t, "states sent to the first id", stateNames(app.tap, "ada"), [][]string{nil, {"count"}, {"count"}})
		equal(t, "states sent to the second id", stateNames(app.tap, "bob"), [][]string{{"count"}})

		app.Crash()
		equal(t, "reply after a crash", app.Call(functions.Counter, "ada", text("")), integer(3))
		equal(t, "state of an unknown id", len(app.State(functions.Counter, "nobody")), 0)
	})
}

func TestRedeployAddsState(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		served := harness.StartFunctions(t, s.sdk)
		app := s.startOn(t, served.URL)
		equal(t, "reply of the old release", app.Call(functions.Counter, "ada", text("one")), integer(1))

		served.Kill()
		app.Send(functions.Counter, "ada", text("two"))
		served.Start("upgraded")
		equal(t, "reply of the new release", app.Call(functions.Counter, "ada", text("three")), integer(3))
		equal(t, "state", builtinState(app.Worker, functions.Counter, "ada"), map[string]string{
			"count": "io.statefun.types/int 3",
			"last":  `io.statefun.types/string "three"`,
		})

		served.Kill()
		served.Start()
		equal(t, "reply after a rollback", app.Call(functions.Counter, "ada", text("four")), integer(4))
		equal(t, "the state that is no longer declared", string(app.State(functions.Counter, "ada")["last"].Value), `"three"`)
	})
}

// These values are zero bytes on the wire, and yet are not the same as no value.
func TestEmptyValuesAreValues(t *testing.T) {
	empty := map[string]string{"bool": "false", "int": "0", "float": "0", "string": ""}
	full := map[string]string{"bool": "true", "int": "-7", "float": "1.5", "string": "é"}
	onEveryStack(t, func(t *testing.T, s stack) {
		app := s.start(t)
		swap := func(name, value string) harness.Message {
			return app.Call(functions.Swap, "ada", harness.Builtin(name, value))
		}
		for name := range empty {
			equal(t, "type of an unset "+name, swap(name, empty[name]).Type, functions.UnsetType)
		}
		want := map[string]string{
			"bool":   "io.statefun.types/bool false",
			"int":    "io.statefun.types/int 0",
			"float":  "io.statefun.types/float 0",
			"string": `io.statefun.types/string ""`,
		}
		equal(t, "state", builtinState(app.Worker, functions.Swap, "ada"), want)

		app.Crash()
		equal(t, "state replayed from the changelog", builtinState(app.Worker, functions.Swap, "ada"), want)
		app.Stop()
		app.Start()
		for name := range empty {
			equal(t, "materialized "+name, swap(name, full[name]), harness.Builtin(name, empty[name]))
			equal(t, "replaced "+name, swap(name, empty[name]), harness.Builtin(name, full[name]))
		}

		app.Call(functions.Swap, "ada", harness.JSON(functions.UnsetType, struct{}{}))
		app.Crash()
		equal(t, "cleared state", len(app.State(functions.Swap, "ada")), 0)
	})
}

// span brackets a moment that only the worker saw, so that no check depends on how fast the machine is.
type span struct{ earliest, latest time.Time }

// checkExpiry holds a state to its TTL, as far as the spans can tell.
func checkExpiry(t *testing.T, state string, present bool, refreshed, read span) {
	t.Helper()
	const rounding = 2 * time.Millisecond
	if age := read.earliest.Sub(refreshed.latest); present && age > functions.TTL+rounding {
		t.Fatalf("%s is still there at least %v after its refresh", state, age)
	}
	if age := read.latest.Sub(refreshed.earliest); !present && age < functions.TTL-rounding {
		t.Fatalf("%s is gone at most %v after its refresh", state, age)
	}
}

func TestStateExpires(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		app := s.start(t)
		call := func(message string) (functions.Presence, span) {
			start := time.Now()
			reply := app.Call(functions.Expiring, "ada", text(message))
			return harness.Decode[functions.Presence](t, reply.Text), span{start, time.Now()}
		}

		var called span
		harness.Eventually(t, func() error {
			presence, written := call("write")
			for called = written; presence.AfterWrite && presence.AfterCall; {
				time.Sleep(functions.TTL / 10)
				previous := called
				presence, called = call("read")
				checkExpiry(t, "after_write", presence.AfterWrite, written, called)
				checkExpiry(t, "after_call", presence.AfterCall, previous, called)
			}
			if !presence.AfterCall {
				return errors.New("the machine keeps stalling for a whole TTL between two calls")
			}
			return nil
		})

		// Reading state over HTTP refreshes nothing, however often it is done.
		harness.Eventually(t, func() error {
			start := time.Now()
			_, present := app.State(functions.Expiring, "ada")["after_call"]
			checkExpiry(t, "after_call", present, called, span{start, time.Now()})
			if present {
				return errors.New("after_call has not expired")
			}
			return nil
		})

		app.Crash()
		equal(t, "states after a crash", slices.Collect(maps.Keys(app.State(functions.Expiring, "ada"))), []string{"forever"})
		presence, _ := call("read")
		equal(t, "what the function sees", presence, functions.Presence{Forever: true})
	})
}

func TestIDsAreOpaque(t *testing.T) {
	ids := []string{
		"a", "A", "a ", "a/b", "a%2Fb", "a_b", "a:b", "a/", "/a", ".", "..", "a?b#c", "a+b", "a b", "*",
		"{x}", "{}", "x", "{function.name}", "\u00e9", "e\u0301", "日本語", "🙂",
		"a\x00", "a\x00b", "\x00", "\x01", "a\r\nb", "\x1b[31m", "\x7f",
	}
	onEveryStack(t, func(t *testing.T, s stack) {
		app := s.start(t)
		// Each id is written in three ways: in a path, in a bulk line and in a function's reply.
		var lines []harness.Line
		for _, id := range ids {
			app.Send(functions.Actor, id, script("path "+id))
			lines = append(lines, harness.NewLine(functions.Actor, id, script("line "+id, tell(id, "self "+id))))
		}
		app.SendAll(lines)
		check := func() {
			for _, id := range ids {
				entries := awaitNotes(t, app.Worker, id, "path "+id, "line "+id, "self "+id)
				equal(t, "own address", entries[0].Self, functions.Actor+"/"+id)
				equal(t, "caller", entries[2].Caller, functions.Actor+"/"+id)
			}
			equal(t, "ids", slices.Sorted(slices.Values(app.IDs(functions.Actor))), slices.Sorted(slices.Values(ids)))
		}
		check()

		// A clean stop moves everything into the store, where ids become keys.
		app.Stop()
		app.Start()
		check()
	})
}
