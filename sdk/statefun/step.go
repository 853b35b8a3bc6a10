package statefun

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/protocol"
)

// ErrStepGaveUp is wrapped by the error of a step that ran out of attempts or time. Unlike a step's own
// [Terminal] error, it leaves open whether one of the attempts took effect.
var ErrStepGaveUp = errors.New("gave up")

// Step calls something outside the application and records the outcome, so that it is not called again when
// the invocation is retried or the worker crashes.
//
// The invocation stops twice for each step: the runtime records that the step has begun, and after run has returned
// it records the outcome. Each time the function is invoked again from its start, with the same message and state,
// and a Step that has an outcome returns it at once. So the code before a step runs several times, and must ask for
// the same steps with the same args each time: read clocks and random numbers inside a step. State changes and
// sends count only when the function returns.
//
// Step returns run's result, or an error for which [IsTerminal] holds: the text of run's [Terminal] error, or
// [ErrStepGaveUp]. After any other error or a panic the runtime backs off and tries again, and Step does not
// return. It stops the invocation as [runtime.Goexit] does: deferred calls run, and recover sees nothing.
//
// A crash between running and recording runs the step again. idempotencyKey, 32 hex digits, is the same on every
// attempt, so pass it to the service. It depends on the address, the message, name and how often the invocation
// has used that name, but not on args.
//
// args, which may be nil, stands for what run depends on. If name or args differ from the record, or the function
// returns before it has asked for every recorded step, no step runs and the message waits: until the function is
// as it was, or an operator drops the record with "statefun rerun". args and the result are encoded with
// encoding/json, or as protobuf if they are messages, and what Step returns is always decoded from the record.
//
// Call Step on the goroutine that the function was invoked on, and not within another step. run must not
// change state or send, since a replay skips it. An invocation that breaks these rules fails, as it does under
// a runtime that has no steps. With a Context that a test has implemented, Step just calls run once and returns
// whatever error it gives.
func Step[T any](ctx Context, name string, args any,
	run func(ctx context.Context, idempotencyKey string) (T, error), options ...StepOption,
) (T, error) {
	var zero T
	call := &stepCall{
		name: name, args: args, encodeResult: encodeResultOf[T],
		run: func(ctx context.Context, key string) (any, error) { return run(ctx, key) },
	}
	call.invalid = call.prepare(options)
	v := invocationOf(ctx)
	if v == nil {
		return mockStep[T](ctx, call)
	}
	recorded, err := v.step(ctx, call)
	if err != nil {
		return zero, err
	}
	result, err := decodeStepResult[T](recorded)
	if err != nil {
		number := v.journal.taken
		v.halt(diverge(number-1, nil, "the recorded result of step %d, %.100q, does not decode as %v (%.200q)", number, name, reflect.TypeFor[T](), err))
	}
	return result, nil
}

// stepCall is one call of Step, without its type.
type stepCall struct {
	name   string
	args   any
	digest []byte
	limits stepLimits
	// invalid says why the step cannot be taken.
	invalid error

	run          func(ctx context.Context, key string) (any, error)
	encodeResult func(result any) ([]byte, error)
}

func (c *stepCall) prepare(options []StepOption) error {
	if c.name == "" || len(c.name) > protocol.MaxNameBytes || !utf8.ValidString(c.name) {
		return fmt.Errorf("step %.100q: a name must be UTF-8 text of 1 byte to 4 KiB", c.name)
	}
	for _, option := range options {
		if option.apply == nil {
			continue
		}
		if err := option.apply(&c.limits); err != nil {
			return fmt.Errorf("step %q: %w", c.name, err)
		}
	}
	encoded, err := encodeArgs(c.args)
	if err != nil {
		return fmt.Errorf("step %q: its args cannot be encoded (%w): pass plain data", c.name, err)
	}
	digest := sha256.Sum256(encoded)
	c.digest = digest[:digestBytes]
	return nil
}

func mockStep[T any](ctx Context, call *stepCall) (T, error) {
	var zero T
	if onInvocationGoroutine() {
		// Running it unrecorded would pass for working until the first crash.
		panic(fmt.Errorf("step %q: the Context does not lead to its invocation: a wrapper must pass on Storage or Value", call.name))
	}
	if call.invalid != nil {
		return zero, call.invalid
	}
	result, err := call.run(ctx, idempotencyKey(ctx.Self(), nil, protocol.Value{Data: call.digest}, call.name, 0))
	if err != nil {
		return zero, err
	}
	recorded, err := call.encodeResult(result)
	if err != nil {
		return zero, fmt.Errorf("step %q: encode its result: %w", call.name, err)
	}
	return decodeStepResult[T](recorded)
}

func encodeArgs(args any) ([]byte, error) {
	if message, ok := args.(proto.Message); ok {
		return proto.MarshalOptions{Deterministic: true}.Marshal(message)
	}
	return json.Marshal(addressable(args))
}

// encodeResultOf goes by T and not by the value, as decoding must.
func encodeResultOf[T any](result any) ([]byte, error) {
	typed, ok := result.(T)
	if !ok && result != nil {
		return nil, fmt.Errorf("its stub returned %T, not %v", result, reflect.TypeFor[T]())
	}
	if isProtobuf[T]() {
		return proto.Marshal(any(typed).(proto.Message)) //nolint:forcetypeassert // isProtobuf has checked.
	}
	encoded, err := json.Marshal(&typed)
	if err != nil {
		return nil, err
	}
	return encoded, checkResult(typed, encoded)
}

func decodeStepResult[T any](recorded []byte) (T, error) {
	if isProtobuf[T]() {
		result, receiver := newReceiver[T]()
		err := proto.Unmarshal(recorded, receiver.(proto.Message)) //nolint:forcetypeassert // isProtobuf has checked.
		return *result, err
	}
	var result T
	err := json.Unmarshal(recorded, &result)
	return result, err
}

func isProtobuf[T any]() bool {
	var zero T
	_, ok := any(zero).(proto.Message)
	return ok && reflect.TypeFor[T]().Kind() == reflect.Pointer
}
