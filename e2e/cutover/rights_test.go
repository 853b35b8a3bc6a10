//go:build rehearsal

package cutover

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/kafkaserver"
	"github.com/statefun-go/statefun/internal/redistest"
)

// Both runtimes log in as this user, since they have one module.
const (
	user     = "shop"
	password = "hunter2"
	group    = "shop"
)

func startSecuredKafka(t *testing.T) *kafka {
	t.Helper()
	certificates := redistest.NewCertificates(t)
	return startKafka(t, kafkaserver.Config{Security: &kafkaserver.Security{
		CAFile: certificates.CAFile, CertFile: certificates.CertFile, KeyFile: certificates.KeyFile, Users: []string{user}, Password: password,
	}})
}

// login returns the lines of a connector's spec that reach the broker as the user.
func (k *kafka) login() []string {
	return []string{
		"address: " + k.Addresses(kafkaserver.SASLPlaintext)[0],
		"properties:",
		"  - security.protocol: SASL_PLAINTEXT",
		"  - sasl.mechanism: PLAIN",
		fmt.Sprintf("  - sasl.jaas.config: org.apache.kafka.common.security.plain.PlainLoginModule required username=%q password=%q;", user, password),
	}
}

// grantForFlink gives the user what the job needs, which leaves it unable to commit offsets to its group. Its
// transactional ids start with the name of the sink's task, and the import needs that right too.
func (k *kafka) grantForFlink() {
	k.t.Helper()
	k.grant(
		named(kadm.OpRead).Topics(numbersTopic),
		named(kadm.OpDescribe).Groups(group),
		named(kadm.OpWrite).Topics(talliesTopic),
		prefixed(kadm.OpWrite).TransactionalIDs("feedback-union"),
	)
}

// grantForWorkers adds what docs/kafka-security.md lists under "Coming from Flink".
func (k *kafka) grantForWorkers() {
	k.t.Helper()
	k.grant(
		named(kadm.OpRead).Groups(group),
		named(kadm.OpRead).Topics(talliesTopic),
		prefixed(kadm.OpRead).Groups("statefun-"),
		prefixed(kadm.OpWrite).TransactionalIDs("statefun-"),
	)
}

func named(operation kadm.ACLOperation) *kadm.ACLBuilder {
	return kadm.NewACLs().Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:" + user).AllowHosts("*")
}

func prefixed(operation kadm.ACLOperation) *kadm.ACLBuilder {
	return named(operation).ResourcePatternType(kadm.ACLPatternPrefixed)
}

// grant returns once the broker applies the rights.
func (k *kafka) grant(rights ...*kadm.ACLBuilder) {
	k.t.Helper()
	for i, right := range rights {
		_, err := k.admin.CreateACLs(k.t.Context(), right)
		check(k.t, err)
		harness.Eventually(k.t, func() error {
			found, err := k.admin.DescribeACLs(k.t.Context(), right)
			if err == nil && len(found[0].Described) == 0 {
				err = fmt.Errorf("right %d has not been granted", i)
			}
			return err
		})
	}
}

var denial = regexp.MustCompile(`User:` + user + ` is Denied.*`)

// denials returns what the broker has refused the user so far.
func (k *kafka) denials() []string { return denial.FindAllString(k.Brokers[0].Output(), -1) }
