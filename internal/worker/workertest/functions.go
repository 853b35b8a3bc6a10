package workertest

import (
	"context"
	"io"
	"math"
	"net/http"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

// Functions serves the namespace "test". Every function counts its messages in the state value "count".
//
//	echo     replies with the message
//	whoami   replies with its id
//	held     is echo, but reports to Entered and then waits for Release
//	stray    sends the message to a function that no endpoint serves
//	publish  sends the message to the playground egress
//	announce publishes the message on its stream
//	postpone sends the message to itself after the longest delay that the protocol can hold
//	failing  always fails
//	doomed   always fails, and its endpoint gives up after one attempt
//
// Any other name only counts.
type Functions struct {
	Entered <-chan struct{}
	Release func()

	entered  chan<- struct{}
	released <-chan struct{}
}

func newFunctions() *Functions {
	entered := make(chan struct{}, 1)
	released, release := context.WithCancel(context.Background())
	return &Functions{Entered: entered, Release: release, entered: entered, released: released.Done()}
}

func (f *Functions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request pb.ToFunction
	body, err := io.ReadAll(r.Body)
	if err != nil || proto.Unmarshal(body, &request) != nil {
		http.Error(w, "not a ToFunction", http.StatusBadRequest)
		return
	}
	switch request.GetInvocation().GetTarget().GetType() {
	case "failing", "doomed":
		http.Error(w, "out of \x1b[31mluck", http.StatusInternalServerError)
		return
	case "held":
		if len(request.GetInvocation().GetState()) > 0 {
			f.hold(r.Context())
		}
	}
	reply, err := invoke(request.GetInvocation())
	if err == nil {
		body, err = proto.Marshal(reply)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(body) // It fails only if the worker has gone.
}

func (f *Functions) hold(ctx context.Context) {
	select {
	case f.entered <- struct{}{}:
	default:
	}
	select {
	case <-f.released:
	case <-ctx.Done():
	}
}

func invoke(batch *pb.ToFunction_InvocationBatchRequest) (*pb.FromFunction, error) {
	if len(batch.GetState()) == 0 {
		return &pb.FromFunction{Response: &pb.FromFunction_IncompleteInvocationContext_{
			IncompleteInvocationContext: &pb.FromFunction_IncompleteInvocationContext{
				MissingValues: []*pb.FromFunction_PersistedValueSpec{{StateName: "count", TypeTypename: protocol.LongType}},
			},
		}}, nil
	}
	count, err := protocol.Value{Type: protocol.LongType, Data: batch.GetState()[0].GetStateValue().GetValue()}.AsLong()
	if err != nil {
		return nil, err
	}
	result := &pb.FromFunction_InvocationResponse{StateMutations: []*pb.FromFunction_PersistedValueMutation{{
		MutationType: pb.FromFunction_PersistedValueMutation_MODIFY,
		StateName:    "count",
		StateValue:   typed(protocol.LongValue(count + int64(len(batch.GetInvocations())))),
	}}}
	send := func(target *pb.Address, value *pb.TypedValue) {
		if target != nil {
			result.OutgoingMessages = append(result.OutgoingMessages, &pb.FromFunction_Invocation{Target: target, Argument: value})
		}
	}
	for _, invocation := range batch.GetInvocations() {
		switch batch.GetTarget().GetType() {
		case "echo", "held":
			send(invocation.GetCaller(), invocation.GetArgument())
		case "whoami":
			send(invocation.GetCaller(), typed(protocol.StringValue(batch.GetTarget().GetId())))
		case "stray":
			send(&pb.Address{Namespace: "nowhere", Type: "f", Id: batch.GetTarget().GetId()}, invocation.GetArgument())
		case "postpone":
			result.DelayedInvocations = append(result.DelayedInvocations, &pb.FromFunction_DelayedInvocation{
				Target: batch.GetTarget(), Argument: invocation.GetArgument(), DelayInMs: math.MaxInt64,
			})
		case "announce":
			result.OutgoingEgresses = append(result.OutgoingEgresses, &pb.FromFunction_EgressMessage{
				EgressNamespace: protocol.StreamEgress.Namespace, EgressType: protocol.StreamEgress.Name, Argument: invocation.GetArgument(),
			})
		case "publish":
			result.OutgoingEgresses = append(result.OutgoingEgresses, &pb.FromFunction_EgressMessage{
				EgressNamespace: "io.statefun.playground", EgressType: "egress", Argument: invocation.GetArgument(),
			})
		}
	}
	return &pb.FromFunction{Response: &pb.FromFunction_InvocationResult{InvocationResult: result}}, nil
}

func typed(value protocol.Value) *pb.TypedValue {
	return &pb.TypedValue{Typename: value.Type, HasValue: true, Value: value.Data}
}
