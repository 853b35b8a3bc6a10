package statefuntest

import "slices"

// Failure is one attempt at a message that ended in an error or a panic, and so had no effects. A step's failed
// attempt is one, and so is a replay that asked for other steps than are on record.
type Failure struct {
	Delivery
	// Reason is the error's text. That of a panic includes the stack.
	Reason string
}

// DeadLetter is a message or an egress record that the runtime has given up on.
type DeadLetter struct {
	Delivery
	// Egress says that Target.FunctionType names an egress.
	Egress bool
	// Signal is the name of the signal that it was, if any.
	Signal string
	// Reason says why the runtime gave up.
	Reason string
}

// Failures returns every failed attempt so far, oldest first. It needs [AllowFailures].
func (a *App) Failures() []Failure { return slices.Clone(a.failures) }

// DeadLetters returns every dead letter so far, oldest first. It needs [AllowFailures].
func (a *App) DeadLetters() []DeadLetter {
	a.t.Helper()
	a.checkIdle()
	letters, err := a.driver.deadLetters()
	a.check(err)
	return letters
}

// RetryDeadLetters sends every dead letter to its target again, as an operator does, and runs all that follows.
// Their steps run again, with the idempotency keys that they had. An agent's run goes on where it ended.
func (a *App) RetryDeadLetters() {
	a.t.Helper()
	a.checkIdle()
	a.check(a.driver.retryLetters())
	a.settle()
}

const allowFailuresHint = "If the test expects this, pass AllowFailures to New."

func (a *App) noteFailure(failed invocation) {
	a.t.Helper()
	target := failed.Target.ToProtocol()
	switch {
	case failed.Message.ToProtocol().Type == cueType:
		a.fatalf("cannot act as %q: %v", target, failed.failure)
	case !a.settings.allowFailures:
		a.fatalf("%q failed on %s: %v\n%s", target, failed.describe(), failed.failure, allowFailuresHint)
	}
	a.failures = append(a.failures, Failure{Delivery: failed.Delivery, Reason: failed.failure.Error()})
}

func (a *App) checkDeadLetters() {
	if a.settings.allowFailures || !a.driver.hasDeadLetters() {
		return
	}
	a.t.Helper()
	letter := a.DeadLetters()[0]
	target := letter.Target.ToProtocol()
	if letter.Egress {
		a.fatalf("%s became a dead letter: %s", letter.describe(), undeclaredEgress(target.Type))
	}
	a.fatalf("%s to %q became a dead letter: %s\n%s", letter.describe(), target, letter.Reason, allowFailuresHint)
}
