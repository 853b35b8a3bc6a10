package statefun

import (
	"fmt"
	"io"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/protocol"
)

// Type is a [SimpleType] for the Go type T, so that the compiler checks what is sent, read and stored. Use a
// built-in one such as [String], or make one with [JSON], [Protobuf] or [TypeOf].
type Type[T any] struct{ simple SimpleType }

// The built-in types.
var (
	Bool    = TypeOf[bool](BoolType)
	Int32   = TypeOf[int32](Int32Type)
	Int64   = TypeOf[int64](Int64Type)
	Float32 = TypeOf[float32](Float32Type)
	Float64 = TypeOf[float64](Float64Type)
	String  = TypeOf[string](StringType)
)

// JSON returns the type that encodes T with encoding/json. It panics if typename is not "namespace/name".
func JSON[T any](typename string) Type[T] {
	return TypeOf[T](jsonType{name: TypeNameFrom(typename), byPointer: true})
}

// Protobuf returns the type of a generated message, such as *shoppb.Order, named as by [MakeProtobufType].
func Protobuf[T proto.Message]() Type[T] {
	var message T
	return TypeOf[T](MakeProtobufType(message))
}

// TypeOf ties any SimpleType to T. Its Serialize gets a T. Its Deserialize gets a *T or, if T is itself a
// pointer, a T that points to a new value.
func TypeOf[T any](simple SimpleType) Type[T] { return Type[T]{simple} }

// To describes a message, for [Context.Send] and its delayed forms.
func (t Type[T]) To(target Address, value T) MessageBuilder {
	return MessageBuilder{Target: target, Value: value, ValueType: t.simple}
}

// ToEgress describes a record, for [Context.SendEgress].
func (t Type[T]) ToEgress(egress TypeName, value T) GenericEgressBuilder {
	return GenericEgressBuilder{Target: egress, Value: value, ValueType: t.simple}
}

// Read decodes a message, which must have t's typename.
func (t Type[T]) Read(message Message) (T, error) { return t.Decode(message.ToProtocol()) }

// Encode returns a value in the form that a client sends.
func (t Type[T]) Encode(value T) (protocol.Value, error) { return encode(t.simple, value) }

// Decode is the inverse of [Type.Encode]. The value must have t's typename.
func (t Type[T]) Decode(value protocol.Value) (T, error) {
	var zero T
	typename, err := typenameOf(t.simple)
	if err != nil {
		return zero, err
	}
	if migrating, ok := t.simple.(migratingType); ok {
		if value, err = migrating.migrate(value, typename); err != nil {
			return zero, fmt.Errorf("migrate from %.100q: %w", value.Type, err)
		}
	}
	if value.Type != typename {
		return zero, mismatchError(value.Type, typename)
	}
	decoded, receiver := newReceiver[T]()
	if err := decode(t.simple, value.Data, receiver); err != nil {
		return zero, fmt.Errorf("decode %s: %w", typename, err)
	}
	return *decoded, nil
}

// GetTypeName implements [SimpleType].
func (t Type[T]) GetTypeName() TypeName {
	if t.simple == nil {
		return nil
	}
	return t.simple.GetTypeName()
}

// Serialize implements [SimpleType].
func (t Type[T]) Serialize(writer io.Writer, data any) error { return t.simple.Serialize(writer, data) }

// Deserialize implements [SimpleType].
func (t Type[T]) Deserialize(r io.Reader, receiver any) error {
	return t.simple.Deserialize(r, receiver)
}

func (t Type[T]) foreign(data []byte, receiver any) bool { return isForeign(t.simple, data, receiver) }

// newReceiver returns a new T, and the pointer through which a SimpleType fills it.
func newReceiver[T any]() (value *T, receiver any) {
	value = new(T)
	if goType := reflect.TypeFor[T](); goType.Kind() == reflect.Pointer {
		reflect.ValueOf(value).Elem().Set(reflect.New(goType.Elem()))
		return value, *value
	}
	return value, value
}

// Reply sends a value to the caller. Nothing happens if the message has none.
func Reply[T any](ctx Context, t Type[T], value T) {
	if caller := ctx.Caller(); caller != nil {
		ctx.Send(t.To(*caller, value))
	}
}

// State is a value of type T that a function keeps for each id. It holds only the declaration, so it suits a
// package-level variable. Its methods panic where those of [AddressScopedStorage] do.
type State[T any] struct{ spec ValueSpec }

// NewState declares a value that never expires. List its [State.Spec] in the function's States.
func NewState[T any](name string, t Type[T]) State[T] {
	return State[T]{ValueSpec{Name: name, ValueType: t.simple}}
}

// WithExpiration returns the same declaration with an expiration.
func (s State[T]) WithExpiration(expiration Expiration) State[T] {
	s.spec.Expiration = expiration
	return s
}

// Spec returns the declaration, for [StatefulFunctionSpec].
func (s State[T]) Spec() ValueSpec { return s.spec }

// Get returns a copy of the value, or T's zero value and false if it is not set.
func (s State[T]) Get(ctx Context) (T, bool) {
	value, receiver := newReceiver[T]()
	if !ctx.Storage().Get(s.spec, receiver) {
		var zero T
		return zero, false
	}
	return *value, true
}

// Set stores a copy of the value.
func (s State[T]) Set(ctx Context, value T) { ctx.Storage().Set(s.spec, value) }

// Remove deletes the value.
func (s State[T]) Remove(ctx Context) { ctx.Storage().Remove(s.spec) }
