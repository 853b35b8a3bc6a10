package call_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

var (
	twoMessages = call.Request{
		Target:   protocol.Address{Type: protocol.TypeName{Namespace: "n", Name: "f"}, ID: "1"},
		Declared: call.Declarations{{Name: "count", Type: "n/int"}, {Name: "untyped", Type: "io.statefun.types/unset"}},
		Messages: make([]rows.Message, 2),
	}
	egresses = call.Egresses{
		{Namespace: "n", Name: "out"}: func(_ protocol.Address, record protocol.Value) (protocol.Address, protocol.Value, error) {
			if len(record.Data) == 0 {
				return protocol.Address{}, record, errors.New("the record is empty")
			}
			return rows.QueueAddress(string(record.Data)), record, nil
		},
	}
)

func encodeReply(t testing.TB, text string) []byte {
	var reply pb.FromFunction
	if err := prototext.Unmarshal([]byte(text), &reply); err != nil {
		t.Fatal(err)
	}
	return rows.Encode(&reply)
}

const everyEffect = `invocation_result {
	state_mutations {mutation_type: MODIFY state_name: "count" state_value {typename: "n/int" value: "1"}}
	state_mutations {mutation_type: MODIFY state_name: "untyped"}
	state_mutations {state_name: "count"}
	outgoing_messages {target {namespace: "n" type: "g" id: "2"} argument {typename: "n/t" has_value: true value: "a"}}
	outgoing_messages {target {namespace: "io.statefun.runtime" type: "reply" id: "0123456789abcdefX"}}
	outgoing_messages {target {namespace: "io.statefun.runtime" type: "queue" id: "q"}}
	outgoing_messages {}
	delayed_invocations {delay_in_ms: -5 target {namespace: "n" type: "g"} cancellation_token: "t"}
	delayed_invocations {is_cancellation_request: true cancellation_token: "t"}
	outgoing_egresses {egress_namespace: "n" egress_type: "out" argument {value: "q"}}
	outgoing_egresses {egress_namespace: "n" egress_type: "out"}
	outgoing_egresses {egress_namespace: "n" egress_type: "unknown"}
}`

func TestDeclarationsAreReadAsStateFunReadsThem(t *testing.T) {
	t.Parallel()
	body := encodeReply(t, `incomplete_invocation_context {
		missing_values {state_name: "no type"}
		missing_values {state_name: "write" type_typename: "n/t" expiration_spec {mode: AFTER_WRITE expire_after_millis: 5}}
		missing_values {state_name: "call" type_typename: "n/t" expiration_spec {mode: AFTER_INVOKE expire_after_millis: 6}}
		missing_values {state_name: "none" type_typename: "n/t" expiration_spec {expire_after_millis: 7}}
		missing_values {state_name: "unknown" type_typename: "n/t" expiration_spec {mode: 9 expire_after_millis: 8}}
	}`)
	reply, err := twoMessages.Do(t.Context(), &fixedCaller{reply: body}, egresses)
	if err != nil {
		t.Fatal(err)
	}
	want := []call.Declaration{
		{Name: "no type", Type: "io.statefun.types/unset"},
		{Name: "write", Type: "n/t", TTL: 5},
		{Name: "call", Type: "n/t", TTL: 6, RefreshOnCall: true},
		{Name: "none", Type: "n/t"},
		{Name: "unknown", Type: "n/t"},
	}
	if !reflect.DeepEqual(reply.Missing, want) {
		t.Fatalf("missing = %+v, want %+v", reply.Missing, want)
	}
}

func TestEffectsAreSortedIntoAppliedAndRejected(t *testing.T) {
	t.Parallel()
	reply, err := twoMessages.Do(t.Context(), &fixedCaller{reply: encodeReply(t, everyEffect)}, egresses)
	if err != nil {
		t.Fatal(err)
	}
	got := []int{reply.Applied, len(reply.Mutations), len(reply.Sends), len(reply.Timers), len(reply.Rejected)}
	if want := []int{2, 3, 4, 2, 3}; !slices.Equal(got, want) {
		t.Fatalf("applied, mutations, sends, timers and rejected = %d, want %d", got, want)
	}
}

// FuzzReply checks what a partition relies on when it applies a reply that passed.
func FuzzReply(f *testing.F) {
	for _, text := range []string{
		"", everyEffect, everyEffect + "failure {index: 1 terminal: true}", everyEffect + "failure {}", "failure {index: 2}",
		`incomplete_invocation_context {missing_values {state_name: "new" expiration_spec {mode: AFTER_WRITE expire_after_millis: 1}}}`,
	} {
		f.Add(encodeReply(f, text))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		reply, err := twoMessages.Do(t.Context(), &fixedCaller{reply: body}, egresses)
		if err != nil {
			if reply != nil {
				t.Fatal("a refused reply has effects")
			}
			return
		}
		var wire pb.FromFunction
		if err := proto.Unmarshal(body, &wire); err != nil {
			t.Fatalf("a reply that does not parse passed: %v", err)
		}
		if len(reply.Missing) > 0 {
			if grown, err := twoMessages.Declared.With(reply.Missing); err == nil && len(grown) == len(twoMessages.Declared) {
				t.Fatal("discovery made no progress")
			}
		} else if whole := reply.Applied == len(twoMessages.Messages); whole != (reply.Failure == nil) || reply.Applied > len(twoMessages.Messages) {
			t.Fatalf("%d messages applied, with the failure %v", reply.Applied, reply.Failure)
		}

		result := wire.GetInvocationResult()
		if reply.Applied == 0 {
			result = nil
		}
		sent := len(result.GetOutgoingMessages()) + len(result.GetOutgoingEgresses())
		for _, delayed := range result.GetDelayedInvocations() {
			if !delayed.GetIsCancellationRequest() {
				sent++
			}
		}
		if kept := checkEnvelopes(t, reply); kept != sent || len(reply.Mutations) != len(result.GetStateMutations()) {
			t.Fatalf("%d of %d messages and %d mutations are kept of %v", kept, sent, len(reply.Mutations), &wire)
		}
	})
}

func checkEnvelopes(t *testing.T, reply *call.Reply) (count int) {
	var envelopes []rows.Envelope
	for _, send := range reply.Sends {
		if send.Hash != rows.Hash(send.Envelope.Target()) {
			t.Fatalf("the message to %q is placed by another hash", send.Envelope.Target())
		}
		envelopes = append(envelopes, send.Envelope)
	}
	for _, timer := range reply.Timers {
		if timer.Envelope != nil {
			envelopes = append(envelopes, timer.Envelope)
		}
	}
	for _, rejected := range reply.Rejected {
		envelopes = append(envelopes, rejected.Envelope)
	}
	for _, envelope := range envelopes {
		_, message := envelope.Open()
		if caller, _ := message.Read(); caller != twoMessages.Target {
			t.Fatalf("the message to %q has the caller %q", envelope.Target(), caller)
		}
	}
	return len(envelopes)
}
