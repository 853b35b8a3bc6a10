//go:build rehearsal

package cutover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/e2e/harness"
)

// namespace has dots, as most do, which makes the names of Flink's states ambiguous.
const namespace = "com.example.shop"

// connector is an ingress or an egress. Its spec is lines of YAML.
type connector struct {
	system, id string
	spec       []string
}

// module is an application with one endpoint, which serves the namespace.
type module struct {
	functionsURL        string
	ingresses, egresses []connector
}

// write returns the path of a module.yaml in the format of a version of StateFun.
func (m module) write(t *testing.T, version string) string {
	t.Helper()
	// The timeouts let a call be held in flight.
	endpoint := []string{"functions: " + namespace + "/*", "urlPathTemplate: " + m.functionsURL}
	if version == "3.0" {
		return harness.Module(t, m.inOldFormat(append(endpoint, "timeouts: {call: 5min, read: 5min}")))
	}
	endpoint = append(endpoint, "transport: {type: io.statefun.transports.v1/async, timeouts: {call: 5min}}")
	documents := []string{"kind: io.statefun.endpoints.v2/http\nspec:\n" + indent(2, endpoint)}
	add := func(direction string, connectors []connector) {
		for _, c := range connectors {
			documents = append(documents, fmt.Sprintf("kind: io.statefun.%s.v1/%s\nspec:\n  id: %s\n%s", c.system, direction, c.id, indent(2, c.spec)))
		}
	}
	add("ingress", m.ingresses)
	add("egress", m.egresses)
	return harness.Module(t, documents...)
}

func (m module) inOldFormat(endpoint []string) string {
	var text strings.Builder
	text.WriteString("version: \"3.0\"\nmodule:\n  meta: {type: remote}\n  spec:\n    endpoints:\n")
	item := func(kind, meta string, spec []string) {
		fmt.Fprintf(&text, "      - %s:\n          meta: {%s}\n          spec:\n%s", kind, meta, indent(12, spec))
	}
	item("endpoint", "kind: http", endpoint)
	add := func(direction string, connectors []connector) {
		if len(connectors) > 0 {
			fmt.Fprintf(&text, "    %ses:\n", direction)
		}
		for _, c := range connectors {
			item(direction, fmt.Sprintf("type: io.statefun.%s/%s, id: %s", c.system, direction, c.id), c.spec)
		}
	}
	add("ingress", m.ingresses)
	add("egress", m.egresses)
	return text.String()
}

func indent(spaces int, lines []string) string {
	margin := strings.Repeat(" ", spaces)
	return margin + strings.Join(lines, "\n"+margin) + "\n"
}

// route is an item of an ingress's topics or streams.
func route(kind, name, valueType string, targets ...string) string {
	return fmt.Sprintf("  - {%s: %s, valueType: %s, targets: [%s]}", kind, name, valueType, strings.Join(targets, ", "))
}

func exactlyOnce(version string) string {
	if version == "3.0" {
		return "deliverySemantic: {type: exactly-once, transactionTimeoutMillis: 300000}"
	}
	return "deliverySemantic: {type: exactly-once, transactionTimeout: 5min}"
}
