// Package statefuntest runs functions on the worker's own runtime, inside a test.
//
// An [App] keeps its storage in memory, opens no port, leaves no goroutine and never sleeps. Each method
// returns once nothing more can happen without time passing, and time passes only in [App.Advance]:
//
//	app := statefuntest.New(t, functions)
//	app.Send(statefun.String.To(cart, "socks"))
//	app.Advance(24 * time.Hour)
//	if _, found := statefuntest.Get(app, cart, items); found {
//		t.Error("the cart has not expired")
//	}
//
// A function's error or panic fails the test with its cause, and so does a dead letter, unless the App has
// [AllowFailures].
//
// [App.Signal], [App.Cancel] and [App.Advance] end a function's waits. [WithModule] declares the agents and egresses
// of a module.yaml, and [WithAgent] one agent. [StubStep] replaces a step's call to the outside, and [EveryCrash] runs a
// scenario with a crash at each point in turn. [App.Published] and [App.Progress] return what a client of a stream would see.
//
// Functions run one at a time, in the same order on every run. A worker runs different addresses
// concurrently, so rely only on the order of the messages from one sender to one address.
package statefuntest
