// Package statefun is for writing stateful functions in Go and serving them to a StateFun runtime.
//
// A function is invoked with one [Message] at a time for each id. Through its [Context] it reads and writes
// the state of that id and sends messages, now or later, to other functions and to egresses. The runtime
// commits those effects together. An invocation may run again after a failure, so whatever else it does must
// be safe to repeat, or go in a [Step], which records its outcome. An invocation can also wait, for a [Call], a
// [Signal] or a timer: see [Future].
//
// [Register] the functions, and serve their [RequestReplyHandler] with [ListenAndServe] or any HTTP server.
// [Type] and [State] let the compiler check messages and state.
//
// The package has the whole API of Apache StateFun's Go SDK and works under Apache's runtime too: a program
// moves by changing its import. Only steps, waits and agents need this runtime.
package statefun
