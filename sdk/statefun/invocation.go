package statefun

import (
	"context"
	"fmt"
	"log/slog"
	"time"
)

// invocation is the Context and the storage of one message. It is never reused, so a goroutine that outlives
// it cannot act in the name of the next message.
type invocation struct {
	batch   *batch
	caller  Address
	message content
	journal *journal

	// Guarded by batch.mu.
	returned, inStep bool
	stopped          *stop
	scope            context.Context
	cancel           context.CancelFunc
}

// run invokes the function. Unless that returns nil, it undoes the effects and stops the batch.
//
//go:noinline
func (v *invocation) run() {
	b, err := v.batch, errGoexit
	sent := len(b.outbox)
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
		// A function that is cut short may blame the message, but another attempt could succeed.
		terminal := err != nil && IsTerminal(err) && b.ctx.Err() == nil
		if b.stopped = v.finish(); b.stopped == nil && (err == nil || terminal) {
			b.stopped = v.leftOut()
		}
		if b.stopped == nil && err != nil {
			b.stopped = &stop{err: err, terminal: terminal}
		}
		if b.stopped != nil {
			b.undo(v, sent)
		}
	}()
	err = b.function.code.Invoke(v, Message{&v.message})
}

// finish returns the reason that a step has stopped the invocation for, if any.
func (v *invocation) finish() *stop {
	v.batch.mu.Lock()
	defer v.batch.mu.Unlock()
	v.returned = true
	if v.cancel != nil {
		v.cancel()
	}
	return v.stopped
}

// context makes the cancellable context on first use, since most invocations never need one.
func (v *invocation) context() context.Context {
	v.batch.mu.Lock()
	defer v.batch.mu.Unlock()
	if v.scope == nil {
		v.scope, v.cancel = context.WithCancel(v.batch.ctx)
		if v.returned {
			v.cancel()
		}
	}
	return v.scope
}

func (v *invocation) Deadline() (time.Time, bool) { return v.batch.ctx.Deadline() }
func (v *invocation) Done() <-chan struct{}       { return v.context().Done() }
func (v *invocation) Err() error                  { return v.context().Err() }

func (v *invocation) Value(key any) any {
	if key == (invocationKey{}) {
		return v
	}
	return v.context().Value(key)
}

func (v *invocation) Self() Address                 { return v.batch.self }
func (v *invocation) Storage() AddressScopedStorage { return (*storage)(v) }

func (v *invocation) Caller() *Address {
	if v.caller.FunctionType == nil {
		return nil
	}
	return &v.caller
}

func (v *invocation) Send(builder MessageBuilder) {
	message := must(builder.build())
	v.record("Send", func() { v.batch.outbox.send(message) })
}

func (v *invocation) SendAfter(delay time.Duration, builder MessageBuilder) {
	message := must(builder.build())
	v.record("SendAfter", func() { v.batch.outbox.sendAfter(delay, "", message) })
}

func (v *invocation) SendAfterWithCancellationToken(delay time.Duration, token CancellationToken, builder MessageBuilder) {
	text, message := must(textOf(token)), must(builder.build())
	v.record("SendAfterWithCancellationToken", func() { v.batch.outbox.sendAfter(delay, text, message) })
}

func (v *invocation) CancelDelayedMessage(token CancellationToken) {
	text := must(textOf(token))
	v.record("CancelDelayedMessage", func() { v.batch.outbox.cancel(text) })
}

func (v *invocation) SendEgress(builder EgressBuilder) {
	egress, record, err := buildEgress(builder)
	if err != nil {
		panic(err)
	}
	v.record("SendEgress", func() { v.batch.outbox.sendEgress(egress, record) })
}

// record applies an effect under the batch's lock, unless the invocation has returned. That is logged and
// not a panic, because nothing would recover the panic of a stray goroutine.
func (v *invocation) record(method string, effect func()) {
	v.batch.mu.Lock()
	late, inStep := v.returned, v.inStep
	if !late {
		effect()
	}
	v.batch.mu.Unlock()
	if late {
		slog.Error("statefun: dropped an effect that came after its invocation returned: wait for goroutines before returning",
			"method", method, "address", v.batch.self)
	} else if inStep && onInvocationGoroutine() {
		v.abort(fmt.Errorf("%s was called within a step, where a replay would skip it: return a result, and act on it after the step", method))
	}
}
