package statefun_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// stepRequest has a batch for each id, in which the step "s" is to run.
func stepRequest(progress bool, ids ...string) []byte {
	var request pb.ToFunction
	must(0, proto.Unmarshal(append(bundleOf(ids...), encodeText(offerSteps)...), &request))
	for _, batch := range append(request.GetBundled(), request.GetInvocation()) {
		batch.Durable, batch.Steps = true, []*pb.Step{{Name: "s", Arguments: noArgs}}
	}
	request.Features.Progress = progress
	return must(proto.Marshal(&request))
}

func inStep(run func(ctx context.Context, id string)) body {
	return func(ctx statefun.Context, message statefun.Message) error {
		_, err := statefun.Step(ctx, "s", nil, func(ctx context.Context, _ string) (int, error) {
			run(ctx, message.AsString())
			return 1, nil
		})
		return err
	}
}

func TestProgressLeavesWhileItsStepRuns(t *testing.T) {
	t.Parallel()
	for _, ids := range [][]string{{"alone"}, {"a", "b", "c"}} {
		seen := make(chan struct{})
		stream := postForStream(t, serve(t, inStep(func(ctx context.Context, id string) {
			statefun.Progress(ctx, statefun.StringType, id)
			<-seen
		})), stepRequest(true, ids...))
		for number, got := range readFrames(t, stream, len(ids)) {
			var value pb.TypedValue
			must(0, proto.Unmarshal(got.body, &value))
			if want := protocol.StringValue(ids[number-1]); got.status != http.StatusProcessing || value.GetTypename() != want.Type || !bytes.Equal(value.GetValue(), want.Data) {
				t.Errorf("batch %d of %q began with %d %v", number, ids, got.status, &value)
			}
		}
		close(seen)
		for number, got := range readFrames(t, stream, len(ids)) {
			if steps := decodeResponse(t, got.body).GetSuspension().GetSteps(); got.status != http.StatusOK || string(steps[0].GetResult()) != "1" {
				t.Errorf("batch %d of %q ended with %d %v", number, ids, got.status, steps)
			}
		}
	}
}

func TestManyGoroutinesMayReportMoreThanABundleHolds(t *testing.T) {
	t.Parallel()
	const goroutines, each = 4, 50
	stream := postForStream(t, serve(t, inStep(func(ctx context.Context, _ string) {
		var reporting sync.WaitGroup
		for range goroutines {
			reporting.Go(func() {
				for range each {
					statefun.Progress(ctx, statefun.StringType, strings.Repeat("x", 30<<10))
				}
			})
		}
		reporting.Wait()
	})), stepRequest(true, "a", "b"))
	reports := map[int]int{}
	for answers := 0; answers < 2; {
		for number, got := range readFrames(t, stream, 1) {
			if got.status == http.StatusProcessing {
				reports[number]++
			} else if answers++; reports[number] != goroutines*each {
				t.Errorf("batch %d was answered after %d reports", number, reports[number])
			}
		}
	}
}

func TestProgressIsLeftOutWhereItCannotBeShown(t *testing.T) {
	t.Parallel()
	var ended context.Context
	handler := serve(t, inStep(func(ctx context.Context, _ string) {
		ended = ctx //nolint:fatcontext // It is used after its step.
		statefun.Progress(ctx, statefun.StringType, "word")
	}))
	unflushed := httptest.NewRecorder()
	handler.ServeHTTP(unflushable{unflushed}, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(stepRequest(true, "a"))))
	for name, reply := range map[string][]byte{
		"not offered": record(handler, stepRequest(false, "a")).Body.Bytes(), "no flushing": unflushed.Body.Bytes(),
		"no server": must(handler.Invoke(t.Context(), stepRequest(true, "a"))),
	} {
		if len(decodeResponse(t, reply).GetSuspension().GetSteps()) != 1 {
			t.Errorf("%s: the reply is %q", name, reply)
		}
	}
	response := record(handler, stepRequest(true, "a")).Body
	length := response.Len()
	if statefun.Progress(ended, statefun.StringType, "late"); response.Len() != length {
		t.Error("progress was written after its step had returned")
	}
}

func TestMisusedProgressFailsTheInvocation(t *testing.T) {
	t.Parallel()
	wantFailure(t, newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		statefun.Progress(ctx, statefun.StringType, "word")
		return nil
	}).call(), false, "needs the context that a step was given")
	wantFailure(t, newStepper(t, inStep(func(ctx context.Context, _ string) {
		statefun.Progress(ctx, statefun.StringType, strings.Repeat("x", protocol.MaxProgressBytes))
	})).call(), false, "over the limit of 32 KiB")
}
