package e2e

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

const kafkaComponents = `kind: io.statefun.kafka.v1/ingress
spec:
  id: e2e/orders
  address: %[1]s
  consumerGroupId: e2e
  topics:
    - {topic: orders, valueType: e2e/Script, targets: [e2e/actor]}
---
kind: io.statefun.kafka.v1/egress
spec:
  id: e2e/invoices
  address: %[1]s
`

// idleEndpoint is an endpoint whose functions are never started. It has four lines, and one per option.
func idleEndpoint(t *testing.T, options ...string) string {
	t.Helper()
	return harness.Endpoint("http://"+harness.Loopback(testport.Free(t)), options...)
}

// refusedModule returns what "run" says about a module, which must be before it creates anything.
func refusedModule(t *testing.T, module string) string {
	t.Helper()
	worker := harness.NewWorker(t, module)
	output := worker.Refusal()
	if _, err := os.Stat(worker.DataDir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a refused module left a data directory: %v", err)
	}
	return output
}

func TestInvalidModuleNamesFileLineAndRemedy(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, idleEndpoint(t, "transport:", "  call: soon"))
	want := []string{module + ":6", "soon", "duration"}
	mentions(t, refusedModule(t, module), want...)
	output, code := harness.Statefun(t, "validate", module)
	equal(t, "exit code", code, 1)
	mentions(t, output, want...)

	mentions(t, refusedModule(t, module+".missing"), module+".missing")
}

func TestMisspeltFieldIsAWarning(t *testing.T) {
	t.Parallel()
	module := harness.Module(t, idleEndpoint(t, "maxNumBatchRequest: 5"))
	output, code := harness.Statefun(t, "validate", module)
	equal(t, "exit code", code, 0)
	mentions(t, output, module+":5", "maxNumBatchRequests")
	_, code = harness.Statefun(t, "validate", "--strict", module)
	equal(t, "exit code with --strict", code, 1)
	mentions(t, harness.StartWorker(t, module).Output(), module+":5", "maxNumBatchRequests")
}

func TestKafkaModuleRunsWithItsBrokerDown(t *testing.T) {
	t.Parallel()
	broker := harness.Loopback(testport.Free(t))
	module := harness.Module(t, idleEndpoint(t), fmt.Sprintf(kafkaComponents, broker))
	_, code := harness.Statefun(t, "validate", "--strict", module)
	equal(t, "exit code", code, 0)
	harness.StartWorker(t, module).AwaitOutput("will retry.*e2e/orders.*" + regexp.QuoteMeta(broker))
}

func TestAModuleThatWouldNotDoWhatItSaysIsRefused(t *testing.T) {
	t.Parallel()
	kafka := fmt.Sprintf(kafkaComponents, harness.Loopback(testport.Free(t)))
	for remedy, document := range map[string]string{
		"did you mean deliverySemantic?":  kafka + "  deliverySemantics: {type: exactly-once, transactionTimeout: 1min}\n",
		"did you mean security.protocol?": kafka + "  properties: [securty.protocol: SSL]\n",
		"add a function":                  strings.Replace(kafka, "[e2e/actor]", "[]", 1),
		"did you mean parallel?": "kind: io.statefun.agent.v1/agent\n" +
			"spec: {function: a/b, paralel: false, actions: [{function: e2e/actor, listensTo: a/B}]}\n", //nolint:misspell // On purpose.
		"STATEFUN_UNSET is not set": "kind: io.statefun.table.v1/egress\n" +
			"spec: {id: a/b, path: '${STATEFUN_UNSET}/x', columns: {a: int}, key: a}\n",
	} {
		module := harness.Module(t, idleEndpoint(t), document)
		output, code := harness.Statefun(t, "validate", module)
		equal(t, "the exit code for "+remedy, code, 1)
		mentions(t, output, remedy)
		mentions(t, refusedModule(t, module), remedy)
	}
}

func TestACertificateForAnotherHostGetsNoToken(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Content-Type", "application/octet-stream")
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	equal(t, "writing the CA", os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600), nil)
	send := func(option string) *harness.Worker {
		// The server's certificate names 127.0.0.1, and not localhost.
		worker := harness.StartWorker(t, harness.Module(t, harness.Endpoint(strings.Replace(server.URL, "127.0.0.1", "localhost", 1),
			"headers: {Authorization: Bearer hunter2}", "transport: {trust_cacerts: "+authority+", "+option+"}")))
		worker.Send(functions.Counter, "ada", text(""))
		return worker
	}
	send("").AwaitOutput("not localhost.*verify_hostname")
	equal(t, "requests", requests.Load(), 0)
	send("verify_hostname: false").AwaitCounts(harness.Status{})
}
