package statefun

import (
	"errors"
	"reflect"
	"runtime"

	"github.com/statefun-go/statefun/protocol/pb"
)

// This file ends an invocation from within. It ends the goroutine, since a panic would reach users' calls of
// recover, which take it for a failure and may act on that.

var errGoexit = errors.New("the function ended its goroutine instead of returning")

// stop is why an invocation ends its batch. It has an error, a suspension or both.
type stop struct {
	err error
	// commits says that it is a wait. Any other stop leaves no effects.
	terminal, commits bool
	suspension        *pb.FromFunction_Suspension
}

// noteStop decides how the invocation ends, whatever it goes on to do. The first reason counts, but a later
// suspension keeps the record of a step that did run.
func (v *invocation) noteStop(reason *stop) {
	v.batch.mu.Lock()
	defer v.batch.mu.Unlock()
	switch {
	case v.returned:
	case v.stopped == nil:
		v.stopped = reason
	case v.stopped.suspension == nil && !reason.commits:
		v.stopped.suspension = reason.suspension
	}
}

// halt does not return. It must be called on the invocation's goroutine.
func (v *invocation) halt(reason *stop) {
	if v.noteStop(reason); !v.batch.steps {
		panic(reason.err) // The goroutine is the host's.
	}
	runtime.Goexit()
}

// abort halts with a failure that is retried.
func (v *invocation) abort(err error) { v.halt(&stop{err: err}) }

// onInvocationGoroutine reports whether the caller runs below [invocation.run].
func onInvocationGoroutine() bool { return runsBelow((*invocation).run) }

// runsBelow reports whether a function, which must not be inlined, is on the caller's stack.
func runsBelow(function any) bool {
	entry := reflect.ValueOf(function).Pointer()
	var callers [32]uintptr
	for skip := 0; ; skip += len(callers) {
		count := runtime.Callers(skip, callers[:])
		for _, returnAddress := range callers[:count] {
			if caller := runtime.FuncForPC(returnAddress - 1); caller != nil && caller.Entry() == entry {
				return true
			}
		}
		if count < len(callers) {
			return false
		}
	}
}

type invocationKey struct{}

// invocationOf sees through wrappers of a Context. It returns nil for a mock.
func invocationOf(ctx Context) *invocation {
	if own, ok := ctx.Storage().(*storage); ok {
		return (*invocation)(own)
	}
	v, _ := ctx.Value(invocationKey{}).(*invocation)
	return v
}
