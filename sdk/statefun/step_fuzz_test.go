package statefun_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// FuzzExtensions holds the handler's reading of occurrences, traceparents, headers and journals to the generated
// code's, through a function that describes its message and takes one step.
func FuzzExtensions(f *testing.F) {
	known := prototext.Format(&pb.Step{Name: "a", Arguments: noArgs})
	const message = `invocations {occurrence: "0123456789abc" traceparent: "00-1-2-01"
		argument {headers {key: "k" value: "v" has_value: true} headers {key: "null" value: "ignored"} headers {has_value: true}}}`
	for _, batch := range []string{
		message, message + `durable: true`, message + message + `durable: true steps {` + known + ` result: "1"}`,
		message + `durable: true steps {name: "b"} steps {name: "c"}`, message + `steps {` + known + ` terminal_error: "no"}`,
		`invocations {occurrence: "` + strings.Repeat("o", 200) + `"} durable: true steps {` + known + ` failed_attempts: 2}`,
	} {
		f.Add(append(request(batch), encodeText(offerSteps)...))
	}
	f.Add(reporting(message))
	f.Add(append(request(message), "\xa2\x06\x06\x1a\x04\xca\x3e\x01\xff"...))             // A traceparent that is not UTF-8.
	f.Add(append(request(message), "\xa2\x06\x09\x1a\x07\x12\x05\x22\x03\x0a\x01\xff"...)) // Such a header key.
	f.Add(append(request(message), "\xa2\x06\x04\xc2\x3e\x01\x0a"...))                     // A step that is cut short.

	f.Fuzz(func(t *testing.T, payload []byte) {
		var seen []string
		runs := 0
		handler := serve(t, func(ctx statefun.Context, message statefun.Message) error {
			seen = append(seen, fmt.Sprintf("%s %q %#v", message.OccurrenceID(), message.Traceparent(), message.KafkaHeaders()))
			_, _ = statefun.Step(ctx, "a", nil, yields(&runs, 1, nil))
			return nil
		})
		encoded, err := handler.Invoke(context.Background(), payload)

		var call pb.ToFunction
		malformed := proto.Unmarshal(payload, &call) != nil
		batch := call.GetInvocation()
		if malformed && len(call.GetBundled()) > 0 {
			return // A bundled batch is checked only when it runs.
		}
		if malformed || batch.GetTarget().GetNamespace() != "test" || batch.GetTarget().GetType() != "f" {
			if err == nil || len(seen) > 0 {
				t.Fatalf("error = %v after %d invocations, want a refusal", err, len(seen))
			}
			return
		}
		// No runtime offers steps without failure reports.
		if offered := call.GetFeatures(); len(call.GetBundled()) >= 4096 || !hasOnlySteps(batch) || (offered.GetSteps() && !offered.GetFailureReports()) {
			return
		}
		if len(batch.GetInvocations()) > 0 && len(seen) == 0 {
			t.Fatalf("nothing ran: %v", err)
		}
		for i, got := range seen {
			if want := describe(batch.GetInvocations()[i]); got != want {
				t.Fatalf("message %d = %s, want %s", i, got, want)
			}
		}
		// Only the first message has a journal, and its step may run only if that has begun it.
		journal, suspension := batch.GetSteps(), decodeResponse(t, encoded).GetSuspension()
		steps := len(seen) > 0 && call.GetFeatures().GetSteps()
		same := len(journal) > 0 && journal[0].GetName() == "a" && bytes.Equal(journal[0].GetArguments(), noArgs)
		if (runs == 1) != (steps && same && journal[0].GetOutcome() == nil && batch.GetDurable()) || runs > 1 {
			t.Fatalf("%d runs for %v", runs, &call)
		}
		differs := len(journal) > 0 && !same && (journal[0].GetName() != "a" || len(journal[0].GetArguments()) > 0)
		replayed := same && journal[0].GetOutcome() != nil
		differs = differs || (replayed && len(journal) > 1 && len(journal[1].GetArguments()) > 0)
		if replayed {
			_, isResult := journal[0].GetOutcome().(*pb.Step_Result)
			differs = differs || (isResult && json.Unmarshal(journal[0].GetResult(), new(int)) != nil)
		}
		if (suspension.GetDivergence() != "") != (steps && differs) || (suspension != nil) != (steps && (differs || !replayed || len(seen) > 1)) {
			t.Fatalf("suspension = %v after %d runs for %v", suspension, runs, &call)
		}
	})
}

// hasOnlySteps reports whether a journal is whole, and has plain steps and then any outline of them. FuzzWaits has the rest.
func hasOnlySteps(batch *pb.ToFunction_InvocationBatchRequest) bool {
	outlined := false
	for _, step := range batch.GetSteps() {
		if step.GetKind() != pb.Step_STEP || (outlined && len(step.GetArguments()) > 0) {
			return false
		}
		outlined = len(step.GetArguments()) == 0
	}
	return len(batch.GetResume()) == 0 && batch.GetAttempt() == 0
}

func describe(invocation *pb.ToFunction_Invocation) string {
	var headers []statefun.KafkaHeader
	for _, header := range invocation.GetArgument().GetHeaders() {
		var value []byte
		if header.GetHasValue() {
			value = append([]byte{}, header.GetValue()...)
		}
		headers = append(headers, statefun.KafkaHeader{Key: header.GetKey(), Value: value})
	}
	return fmt.Sprintf("%x %q %#v", invocation.GetOccurrence(), invocation.GetTraceparent(), headers)
}
