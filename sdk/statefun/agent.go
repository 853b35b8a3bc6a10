package statefun

import "github.com/statefun-go/statefun/protocol"

// Emit raises an event in the run that an action is part of. Every action that listens to t's typename is
// called with it. In a function that is no action, it is a message to the function's own address.
func Emit[T any](ctx Context, t Type[T], event T) { ctx.Send(t.To(ctx.Self(), event)) }

// TaskFailed is the type of the event that an agent raises when a task has failed for good. If no action listens
// to it, the run ends as a dead letter.
var TaskFailed = JSON[protocol.TaskFailed](protocol.TaskFailedType)

// FailedEvent returns the event that a failed task was called with, to be read like any message.
func FailedEvent(failed protocol.TaskFailed) Message {
	return MessageFromProtocol(protocol.Value{Type: failed.EventType, Data: failed.Event})
}
