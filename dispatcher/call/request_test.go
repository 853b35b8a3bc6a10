package call_test

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

// fixedCaller keeps the request, and always gives the same reply.
type fixedCaller struct{ request, reply []byte }

func (c *fixedCaller) Call(_ context.Context, _ protocol.TypeName, request []byte) ([]byte, error) {
	c.request = request
	return c.reply, nil
}

var (
	anyAddress = rapid.Custom(func(t *rapid.T) *pb.Address {
		return &pb.Address{Namespace: rapid.String().Draw(t, "namespace"), Type: rapid.String().Draw(t, "name"), Id: rapid.String().Draw(t, "id")}
	})
	// The sizes lie around those at which a length takes another byte.
	anyData = rapid.Map(rapid.OneOf(rapid.IntRange(0, 140), rapid.IntRange(16_200, 16_400)), func(size int) []byte {
		return bytes.Repeat([]byte{0xff}, size)
	})
)

func TestARequestHasTheBytesThatGeneratedCodeWrites(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		batch := &pb.ToFunction_InvocationBatchRequest{Target: anyAddress.Draw(t, "target")}
		request := call.Request{Target: rows.PlainAddress(batch.GetTarget()), OlderTypes: map[string]string{}}
		for _, name := range rapid.SliceOfNDistinct(rapid.String(), 0, 4, rapid.ID).Draw(t, "names") {
			declaration, listed := call.Declaration{Name: name, Type: rapid.String().Draw(t, "type")}, &pb.ToFunction_PersistedValue{StateName: name}
			var data []byte
			if rapid.Bool().Draw(t, "set") {
				data = append([]byte{}, anyData.Draw(t, "value")...)
				listed.StateValue = &pb.TypedValue{Typename: declaration.Type, HasValue: true, Value: data}
			}
			if older := rapid.String().Draw(t, "older type"); data != nil && older != "" {
				request.OlderTypes[name], listed.StateValue.Typename = older, older
			}
			request.Values = append(request.Values, data)
			request.Declared, batch.State = append(request.Declared, declaration), append(batch.State, listed)
		}
		for range rapid.IntRange(1, 4).Draw(t, "messages") {
			invocation, sender := &pb.ToFunction_Invocation{Argument: &pb.TypedValue{
				Typename: rapid.String().Draw(t, "typename"), HasValue: rapid.Bool().Draw(t, "has value"), Value: anyData.Draw(t, "argument"),
			}}, rows.Sender{}
			if rapid.Bool().Draw(t, "has caller") {
				invocation.Caller = anyAddress.Filter(func(a *pb.Address) bool { return a.GetType() != "" }).Draw(t, "caller")
				sender.Caller = rows.PlainAddress(invocation.GetCaller())
			}
			sender.Origin, sender.Traceparent = rows.OriginAt("test", rapid.Uint64().Draw(t, "position")), rapid.String().Draw(t, "traceparent")
			invocation.Occurrence, invocation.Traceparent = slices.Concat(sender.Origin[:], []byte{0}), sender.Traceparent
			_, message := sender.Envelope(request.Target, invocation.GetArgument()).Open()
			request.Messages, batch.Invocations = append(request.Messages, message), append(batch.Invocations, invocation)
		}
		for _, name := range rapid.SliceOfN(rapid.String(), 0, 3).Draw(t, "steps") {
			step := &pb.Step{Name: name, Arguments: anyData.Draw(t, "arguments")}
			request.Steps, batch.Steps = append(request.Steps, rows.Encode(step)), append(batch.Steps, step)
		}
		request.Durable = rapid.Bool().Draw(t, "durable")
		request.Resume, request.Attempt = anyData.Draw(t, "resume"), rapid.Int64Min(0).Draw(t, "attempt")
		batch.Durable, batch.Resume, batch.Attempt = request.Durable, request.Resume, request.Attempt

		var caller fixedCaller
		if _, err := request.Do(t.Context(), &caller, nil); err != nil {
			t.Fatal(err)
		}
		// Generated code puts a oneof last, so the two fields are written apart.
		want, err := proto.Marshal(&pb.ToFunction{Request: &pb.ToFunction_Invocation_{Invocation: batch}})
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, rows.Encode(&pb.ToFunction{Features: &pb.ToFunction_Features{FailureReports: true, Steps: true, Waits: true, Progress: true}})...)
		if !bytes.Equal(caller.request, want) {
			t.Fatalf("request = %.200x, want %.200x", caller.request, want)
		}
	})
}
