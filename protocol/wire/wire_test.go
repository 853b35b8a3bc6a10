package wire_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/protocol/wire"
)

func TestNoFieldIsForgotten(t *testing.T) {
	for _, known := range []struct {
		message proto.Message
		fields  int
	}{
		{&pb.Address{}, 3},
		{&pb.TypedValue{}, 4},
		{&pb.Header{}, 3},
		{&pb.ToFunction{}, 4},
		{&pb.ToFunction_Features{}, 5},
		{&pb.ToFunction_InvocationBatchRequest{}, 7},
		{&pb.ToFunction_PersistedValue{}, 2},
		{&pb.ToFunction_Invocation{}, 4},
		{&pb.FromFunction{}, 6},
		{&pb.FromFunction_InvocationResponse{}, 4},
		{&pb.FromFunction_PersistedValueMutation{}, 3},
		{&pb.FromFunction_Invocation{}, 4},
		{&pb.FromFunction_DelayedInvocation{}, 5},
		{&pb.FromFunction_EgressMessage{}, 3},
	} {
		message := known.message.ProtoReflect().Descriptor()
		if got := message.Fields().Len(); got != known.fields {
			t.Errorf("%s has %d fields, and the code that reads and writes it by hand knows %d: update the users of package wire, "+
				"in dispatcher/call, dispatcher/rows and sdk/statefun, and then this number", message.FullName(), got, known.fields)
		}
	}
}

func TestWritingGivesTheBytesOfGeneratedCode(t *testing.T) {
	for _, size := range []int{0, 1, 127, 128, 20_000} {
		text := strings.Repeat("x", size)
		address := protocol.Address{Type: protocol.TypeName{Namespace: "n", Name: "f"}, ID: text}
		value := protocol.Value{Type: "n/t", Data: []byte(text)}
		delayed := &pb.FromFunction_DelayedInvocation{
			DelayInMs: int64(size), Target: &pb.Address{Namespace: "n", Type: "f", Id: text},
			Argument: &pb.TypedValue{Typename: "n/t", HasValue: true, Value: value.Data}, CancellationToken: text,
		}
		want, err := proto.Marshal(&pb.FromFunction_InvocationResponse{DelayedInvocations: []*pb.FromFunction_DelayedInvocation{delayed}})

		b, start := wire.Begin(nil, 3)
		b = wire.AppendValue(wire.AppendAddress(wire.AppendNumbers(b, 1, uint64(size)), 2, address), 3, value)
		if got := wire.End(wire.AppendScalar(b, 11, text), start); err != nil || !bytes.Equal(got, want) {
			t.Errorf("with %d bytes: got %.100x, want %.100x (%v)", size, got, want, err)
		}
		got := wire.NumbersSize(uint64(size)) + wire.NestedSize(wire.AddressSize(address)) + wire.NestedSize(wire.ValueSize(value)) + wire.ScalarSize(text)
		if got != proto.Size(delayed) {
			t.Errorf("with %d bytes: the size is %d, want %d", size, got, proto.Size(delayed))
		}
	}
}

func FuzzReadAgreesWithGeneratedCode(f *testing.F) {
	const occurrence, traceparent, unknown = "\xc2\x3e\x01o", "\xca\x3e\x01t", "\x28\x07"
	argument := string(wire.AppendValue(nil, 2, protocol.Value{Type: "n/t", Data: make([]byte, 200)}))
	for _, seed := range []string{
		"", argument + occurrence + traceparent, traceparent + argument, argument + unknown + occurrence, argument + argument,
		"\xca\x3e\x01\xff", argument[:50], "\x12\x01\x10",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var got *pb.ToFunction_Invocation
		err := wire.Read[pb.ToFunction_Invocation](slices.Clone(data), func(r wire.Reader) bool {
			got = &pb.ToFunction_Invocation{}
			complete := true
			if caller := wire.Reader(r.Bytes(1)); caller != nil {
				got.Caller = &pb.Address{Namespace: caller.Text(1), Type: caller.Text(2), Id: caller.Text(3)}
				complete = caller.Done()
			}
			if value := wire.Reader(r.Bytes(2)); value != nil {
				got.Argument = &pb.TypedValue{Typename: value.Text(1), HasValue: value.Number(2) != 0, Value: value.Bytes(3)}
				for header := wire.Reader(value.Bytes(4)); header != nil; header = value.Bytes(4) {
					got.Argument.Headers = append(got.Argument.Headers, &pb.Header{Key: header.Text(1), Value: header.Bytes(2), HasValue: header.Number(3) != 0})
					complete = complete && header.Done()
				}
				complete = complete && value.Done()
			}
			got.Occurrence, got.Traceparent = r.Bytes(1000), r.Text(1001)
			return complete && r.Done()
		})
		want := &pb.ToFunction_Invocation{}
		wantErr := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
		}
	})
}
