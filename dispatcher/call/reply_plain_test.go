package call

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

var counter = Request{
	Target:   protocol.Address{Type: protocol.TypeName{Namespace: "n", Name: "f"}, ID: "1"},
	Declared: Declarations{{Name: "count", Type: protocol.LongType}},
	Messages: make([]rows.Message, 2),
}

func usualReply() []byte {
	send := func(id string) *pb.FromFunction_Invocation {
		return &pb.FromFunction_Invocation{
			Target: &pb.Address{Namespace: "n", Type: "g", Id: id}, Argument: rows.WireValue(protocol.StringValue(id)),
		}
	}
	return rows.Encode(&pb.FromFunction{Bundles: true, Response: &pb.FromFunction_InvocationResult{InvocationResult: &pb.FromFunction_InvocationResponse{
		StateMutations: []*pb.FromFunction_PersistedValueMutation{
			{StateName: "count"},
			{MutationType: pb.FromFunction_PersistedValueMutation_MODIFY, StateName: "count", StateValue: rows.WireValue(protocol.LongValue(7))},
		},
		OutgoingMessages: []*pb.FromFunction_Invocation{send(""), send("a\x00ü"), {}},
	}}})
}

func TestTheUsualReplyIsReadInPlace(t *testing.T) {
	t.Parallel()
	reader := counter.newReader(nil)
	if !reader.readPlain(usualReply()) || len(reader.Mutations) != 2 || len(reader.Sends) != 3 {
		t.Fatalf("reply = %+v", reader.Reply)
	}
}

func FuzzPlainReplyAgreesWithGeneratedCode(f *testing.F) {
	f.Add(usualReply())
	f.Add(slices.Concat(usualReply(), usualReply()))
	f.Fuzz(func(t *testing.T, body []byte) {
		got := counter.newReader(nil)
		if !got.readPlain(body) {
			return
		}
		want, err := counter.readAnyReply(body, nil)
		if err != nil || want.Failure != nil || len(want.Missing)+len(want.Timers)+len(want.Rejected) > 0 {
			t.Fatalf("generated code reads %+v, %v", want, err)
		}
		sameMutation := func(a, b Mutation) bool {
			return reflect.DeepEqual(a.Declaration, b.Declaration) && a.Delete == b.Delete && bytes.Equal(a.Data, b.Data)
		}
		if !slices.EqualFunc(got.Mutations, want.Mutations, sameMutation) || !slices.EqualFunc(got.Sends, want.Sends, sameSend) {
			t.Fatalf("got %+v, want %+v", got.Reply, want)
		}
	})
}

func sameSend(a, b Send) bool {
	_, first := a.Envelope.Open()
	_, second := b.Envelope.Open()
	return a.Hash == b.Hash && a.Envelope.Target() == b.Envelope.Target() &&
		proto.Equal(rows.Decode(first, &pb.ToFunction_Invocation{}), rows.Decode(second, &pb.ToFunction_Invocation{}))
}
