// Package module reads module.yaml: the endpoints, ingresses and egresses of an application. It accepts
// the modules of Apache StateFun 3.3, but for those whose settings would not do what they say. It reports all
// problems at once, each with file and line.
package module

import (
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/transport"
	"github.com/statefun-go/statefun/protocol"
)

// Module is an application's components, gathered from all of its files.
type Module struct {
	Endpoints         []Endpoint
	Agents            []Agent
	PlaygroundIngress *PlaygroundIngress
	PlaygroundEgress  *PlaygroundEgress
	KafkaIngresses    []KafkaIngress
	KafkaEgresses     []KafkaEgress
	KinesisIngresses  []KinesisIngress
	KinesisEgresses   []KinesisEgress
	Tables            []Table
	WebhookIngresses  []WebhookIngress
	HTTPEgresses      []HTTPEgress
	CronIngresses     []CronIngress
	Warnings          []Problem
	// SecretVariables names the environment variables from which the files take credentials, in order.
	SecretVariables []string
	// Stamps has one for each file, by its path, and Outlines lists what each component sets. With them a reload can
	// tell what an edit has taken away.
	Stamps   map[string]Stamp
	Outlines map[Location][]string
}

// EgressIDs returns the name of everything that takes records.
func (m *Module) EgressIDs() (ids []protocol.TypeName) {
	if m.PlaygroundEgress != nil {
		ids = append(ids, protocol.TypeName{Namespace: "io.statefun.playground", Name: "egress"})
	}
	for _, egress := range m.KafkaEgresses {
		ids = append(ids, egress.ID)
	}
	for _, egress := range m.KinesisEgresses {
		ids = append(ids, egress.ID)
	}
	for _, egress := range m.HTTPEgresses {
		ids = append(ids, egress.ID)
	}
	for _, table := range m.Tables {
		ids = append(ids, table.ID)
	}
	return ids
}

// Endpoint says where a group of functions is served.
type Endpoint struct {
	// Functions has [routes.AnyName] as its name if the endpoint serves a whole namespace.
	Functions protocol.TypeName
	Transport transport.Config
	// Limits has every field set but Caller and Bundler.
	Limits routes.Endpoint
	// NoBundles keeps one address to an exchange, even if the function's SDK announces bundles.
	NoBundles bool
	Location  Location
}
