package dispatcher_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

var (
	sdkText = statefun.JSON[string](textType)
	sdkSeen = statefun.NewState(seen, sdkText)
)

// onSDK answers with a function on the Go SDK, under whatever name it is called.
func onSDK(code statefun.StatefulFunctionPointer, states ...statefun.ValueSpec) handler {
	return func(x *exchange) error {
		functions, err := statefun.Register(statefun.Spec(statefun.TypeNameFrom(x.target.Type.String()), code, states...))
		if err != nil {
			return err
		}
		x.body, err = functions.AsHandler().Invoke(x.ctx, rows.Encode(&pb.ToFunction{
			Request: &pb.ToFunction_Invocation_{Invocation: x.batch}, Features: allFeatures,
		}))
		if err == nil && x.ctx.Err() != nil {
			return x.ctx.Err()
		}
		return err
	}
}

// replica is a process that serves a function on the Go SDK over HTTP, and so keeps invocations in memory.
func (a *app) replica(function protocol.TypeName, code statefun.StatefulFunctionPointer, states ...statefun.ValueSpec) handler {
	functions, err := statefun.Register(statefun.Spec(statefun.TypeNameFrom(function.String()), code, states...))
	a.must(err)
	served := functions.AsHandler()
	a.t.Cleanup(func() { pass(time.Minute) }) // What it keeps ends by itself.
	return func(x *exchange) error {
		request := rows.Encode(&pb.ToFunction{Request: &pb.ToFunction_Invocation_{Invocation: x.batch}, Features: allFeatures})
		response := httptest.NewRecorder()
		served.ServeHTTP(response, httptest.NewRequestWithContext(x.ctx, http.MethodPost, "/", bytes.NewReader(request)))
		x.body = append([]byte{}, response.Body.Bytes()...)
		return x.ctx.Err()
	}
}

var allFeatures = &pb.ToFunction_Features{FailureReports: true, Steps: true, Waits: true}

func bodyOf(message statefun.Message) string { return string(message.ToProtocol().Data) }

// outside is the service that steps call.
type outside struct {
	mu    sync.Mutex
	calls []string
	keys  map[string]bool
	// errs has the steps that fail.
	errs map[string]error
}

func newOutside() *outside { return &outside{keys: map[string]bool{}, errs: map[string]error{}} }

func (o *outside) fail(name string, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.errs[name] = err
}

// step takes a second, and returns its args.
func (o *outside) step(ctx statefun.Context, name, args string, options ...statefun.StepOption) (string, error) {
	return statefun.Step(ctx, name, args, func(_ context.Context, key string) (string, error) {
		o.mu.Lock()
		o.calls, o.keys[key] = append(o.calls, name), true
		err := o.errs[name]
		o.mu.Unlock()
		time.Sleep(time.Second)
		return args, err
	}, options...)
}

// steps is a function that takes some steps, and returns the first error.
func (o *outside) steps(names string) handler {
	return onSDK(func(ctx statefun.Context, _ statefun.Message) error {
		for name := range strings.FieldsSeq(names) {
			if _, err := o.step(ctx, name, ""); err != nil {
				return err
			}
		}
		return nil
	})
}

// want checks the calls so far, of which repeats in a row count once, and how many keys they had.
func (o *outside) want(t *testing.T, calls string, keys int) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	want(t, "steps run", strings.Join(slices.Compact(slices.Clone(o.calls)), " "), calls)
	want(t, "idempotency keys", len(o.keys), keys)
}

func (o *outside) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.calls)
}
