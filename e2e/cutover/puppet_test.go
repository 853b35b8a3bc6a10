//go:build rehearsal

package cutover

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

const textType = namespace + "/Text"

// puppet serves functions that do what the test has planned for each message's text. It speaks the protocol itself,
// since the SDKs refuse a state name with a dot, which the runtime takes.
type puppet struct {
	t   *testing.T
	url string

	mutex sync.Mutex
	plans map[string]plan
	seen  map[string]bool
}

// plan is what a function does with a message.
type plan struct {
	set    map[string]string
	send   []outgoing
	cancel string
	// publish is written to the egress.
	publish string
	// hold keeps the call in flight.
	hold bool
}

// outgoing is a message to a function, and a timer if it has a delay.
type outgoing struct {
	function, id, text, token string
	delay                     time.Duration
}

// declared has the state of each function.
var declared = map[string][]*pb.FromFunction_PersistedValueSpec{
	"cart": {
		{StateName: "visits", TypeTypename: textType},
		{StateName: "note", TypeTypename: textType},
		{StateName: "session", TypeTypename: textType, ExpirationSpec: expiring(pb.FromFunction_ExpirationSpec_AFTER_WRITE)},
		{StateName: "seen", TypeTypename: textType, ExpirationSpec: expiring(pb.FromFunction_ExpirationSpec_AFTER_INVOKE)},
	},
	"slow":    {{StateName: "done", TypeTypename: textType}},
	"profile": {{StateName: "address.city", TypeTypename: textType}},
}

func expiring(mode pb.FromFunction_ExpirationSpec_ExpireMode) *pb.FromFunction_ExpirationSpec {
	return &pb.FromFunction_ExpirationSpec{Mode: mode, ExpireAfterMillis: time.Hour.Milliseconds()}
}

func startPuppet(t *testing.T) *puppet {
	t.Helper()
	p := &puppet{t: t, plans: map[string]plan{}, seen: map[string]bool{}}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *puppet) expect(text string, planned plan) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.plans[text] = planned
}

// await waits until a function has been called with a message.
func (p *puppet) await(text string) {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if !p.seen[text] {
			return fmt.Errorf("no function has been called with %q", text)
		}
		return nil
	})
}

func (p *puppet) see(text string) plan {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.seen[text] = true
	return p.plans[text]
}

func (p *puppet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request pb.ToFunction
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = proto.Unmarshal(body, &request)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	answer, held := p.answer(request.GetInvocation())
	if held {
		<-r.Context().Done()
		return
	}
	_, _ = w.Write(p.encode(answer)) // Flink calls again if this fails.
}

func (p *puppet) answer(batch *harness.Batch) (answer *pb.FromFunction, held bool) {
	missing := slices.DeleteFunc(slices.Clone(declared[batch.GetTarget().GetType()]), func(spec *pb.FromFunction_PersistedValueSpec) bool {
		return slices.ContainsFunc(batch.GetState(), func(value *pb.ToFunction_PersistedValue) bool { return value.GetStateName() == spec.GetStateName() })
	})
	if len(missing) > 0 {
		incomplete := &pb.FromFunction_IncompleteInvocationContext{MissingValues: missing}
		return &pb.FromFunction{Response: &pb.FromFunction_IncompleteInvocationContext_{IncompleteInvocationContext: incomplete}}, false
	}
	result := &pb.FromFunction_InvocationResponse{}
	for _, invocation := range batch.GetInvocations() {
		planned := p.see(string(invocation.GetArgument().GetValue()))
		if planned.hold {
			return nil, true
		}
		p.carryOut(planned, result)
	}
	return &pb.FromFunction{Response: &pb.FromFunction_InvocationResult{InvocationResult: result}}, false
}

func (p *puppet) carryOut(planned plan, result *pb.FromFunction_InvocationResponse) {
	for name, value := range planned.set {
		result.StateMutations = append(result.StateMutations, &pb.FromFunction_PersistedValueMutation{
			MutationType: pb.FromFunction_PersistedValueMutation_MODIFY, StateName: name, StateValue: textValue(value),
		})
	}
	for _, message := range planned.send {
		target := &pb.Address{Namespace: namespace, Type: message.function, Id: message.id}
		if message.delay == 0 {
			result.OutgoingMessages = append(result.OutgoingMessages, &pb.FromFunction_Invocation{Target: target, Argument: textValue(message.text)})
			continue
		}
		result.DelayedInvocations = append(result.DelayedInvocations, &pb.FromFunction_DelayedInvocation{
			Target: target, Argument: textValue(message.text), DelayInMs: message.delay.Milliseconds(), CancellationToken: message.token,
		})
	}
	if planned.cancel != "" {
		result.DelayedInvocations = append(result.DelayedInvocations, &pb.FromFunction_DelayedInvocation{IsCancellationRequest: true, CancellationToken: planned.cancel})
	}
	if planned.publish != "" {
		published := p.encode(&pb.KafkaProducerRecord{Topic: receiptsTopic, Key: "receipt", ValueBytes: []byte(planned.publish)})
		result.OutgoingEgresses = append(result.OutgoingEgresses, &pb.FromFunction_EgressMessage{
			EgressNamespace: namespace, EgressType: "receipts", Argument: &pb.TypedValue{Typename: protocol.KafkaRecordType, HasValue: true, Value: published},
		})
	}
}

func (p *puppet) encode(message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
	if err != nil {
		p.t.Error(err)
	}
	return encoded
}

func textValue(text string) *pb.TypedValue {
	return &pb.TypedValue{Typename: textType, HasValue: true, Value: []byte(text)}
}
