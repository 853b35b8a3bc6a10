package module

import (
	"strings"
	"testing"
)

const (
	egressSpec  = "id: a/b, address: c, "
	agentSpec   = "function: a/b, actions: [{function: shop/a, listensTo: a/B}], "
	tableFields = "id: a/b, columns: {a: int}, key: a, "
)

func TestAModuleThatWouldNotDoWhatItSaysIsRefused(t *testing.T) {
	const once = "exactly-once, transactionTimeout: 1min"
	https := replace("http:", "https:")
	for _, test := range []struct{ text, want string }{
		// Variables and tags.
		{component("table.v1/egress", tableFields+"path: '${UNSET}/x'"), "7: spec.path: the variable UNSET is not set"},
		{component("table.v1/egress", tableFields+"path: '${EMPTY:-${UNSET}}/x'"), "7: spec.path: the variable UNSET is not set"},
		{component("table.v1/egress", tableFields+"path: '${PORT-hunter2}/x'"), "7: spec.path: …not a variable"},
		{component("table.v1/egress", tableFields+"path: '${EMPTY}/x'"), "7: spec.path: the variable EMPTY is empty"},
		{component("table.v1/egress", tableFields+"path: $DATA/x"), `7: spec.path: "$DATA" is not replaced`},
		{component("table.v1/egress", tableFields+"path: a/$(DATA)"), `7: spec.path: "$(DATA)" is not replaced`},
		{component("table.v1/egress", tableFields+"path: '%DATA%/x'"), `7: spec.path: "%DATA%" is not replaced`},
		{component("table.v1/egress", tableFields+"path: '${DATA/x'"), `7: spec.path: "${DATA/" is not replaced`},
		{component("kafka.v1/ingress", strings.Replace(kafkaSpec, "consumerGroupId: d", "consumerGroupId: $GROUP", 1)), `7: …"$GROUP" is not replaced`},
		{replace("127.0.0.1", "${UNSET}"), "4: …UNSET is not set"},
		{minimal + "  headers:\n    A: ${UNSET}", "6: …UNSET is not set"},
		{minimal + "  headers:\n    A: !hunter2", "6: …YAML tag"},
		{minimal + "  headers:\n    A: &hunter2", "6: …quote a value that starts with &"},
		{ingressWith("security.protocol: ${EMPTY}"), "12: …it is empty"},

		// Any unknown field of what StateFun lacks.
		{component("agent.v1/agent", agentSpec+"paralel: false"), "7: spec.paralel: unknown field: did you mean parallel?"}, //nolint:misspell // On purpose.
		{component("agent.v1/agent", strings.Replace(agentSpec, "}", ", serial: true}", 1)), "7: spec.actions[0].serial: unknown field"},
		{component("agent.v1/agent", agentSpec) + "parallel: false", "8: parallel: unknown field"},
		{component("table.v1/egress", tableFields+"path: x, partitions: a"), "7: spec.partitions: unknown field"},
		{minimal + "  retry: {limit: 5}", "5: spec.retry.limit: unknown field"},

		// Near misses, in spelling or in place.
		{component("kafka.v1/egress", egressSpec+"deliverySemantics: {}"), "7: …did you mean deliverySemantic?"},
		{component("kafka.v1/egress", egressSpec+"delivery_semantic: {}"), "7: …did you mean deliverySemantic?"},
		{component("kafka.v1/egress", egressSpec) + "deliverySemantic: {}", "8: …did you mean deliverySemantic, under spec?"},
		{component("kafka.v1/egress", egressSpec+"deliverySemantic: "), "7: …it is empty: indent its type"},
		{component("kafka.v1/egress", egressSpec+"security.protocol: SSL"), "7: …under spec.properties?"},
		{component("kafka.v1/egress", egressSpec+"propertes: []"), "7: …did you mean properties?"},
		{component("kafka.v1/ingress", kafkaSpec+"startPosition: {}"), "7: …did you mean startupPosition?"},
		{component("kafka.v1/ingress", kafkaSpec+"keyEncoding: long"), "7: …under spec.topics[0]?"},
		{component("kafka.v1/ingress", kafkaSpec+"properties: [{client.id: b, security.protocol: SSL}]"), "7: …put a dash before this one"},
		{ingressWith("securty.protocol: SSL"), "12: …unknown property: did you mean security.protocol?"},
		{ingressWith("SECURITY_PROTOCOL: SSL"), "12: …did you mean security.protocol?"},
		{ingressWith("consumer.isolation.level: read_committed"), "12: …did you mean isolation.level?"},
		{egressWith("none", "ack: all"), "12: …did you mean acks?"},
		{https + "  transport: {trustCaCerts: ca.pem}", "5: …did you mean trust_cacerts?"},
		{https + "  client_cert: a.pem", "5: …under spec.transport?"},
		{minimal + "  histroy: {keep: 0}", "5: …did you mean history?"},
		{minimal + "  history: {kep: 0}", "5: …did you mean keep?"},
		{minimal + "  history: {}\n  keep: 0", "6: …under spec.history?"},
		{minimal + "  privat: true", "5: …did you mean private?"},
		{minimal + "  Private: true", "5: …did you mean private?"},
		{minimal + "  isPrivate: true", "5: …did you mean private?"},
		{minimal + "private: true", "5: …did you mean private, under spec?"},
		{minimal + "  transport: {private: true}", "5: …did you mean private, under spec?"},
		{minimal + "  private: ${EMPTY}", "5: spec.private: it is empty"},
		{minimal + "  private: admin", "5: spec.private: …not a boolean"},
		{minimal + "  header: {}", "5: …did you mean headers?"},
		{minimal + "  retry: {maxAttempts:5}", "5: …put a space after the colon"},
		{minimal + "\u00a0\u00a0retry: {}", "5: …no-break spaces"},
		{component("kinesis.v1/egress", "id: a/b, awsCredential: {}"), "7: …did you mean awsCredentials?"},
		{kinesisIngressWith("aws.regoin: eu-west-1"), "7: …did you mean aws.region?"},
		{kinesisIngressWith("aws.credentials.provider.basic.secretkey: hunter2"), "7: …set awsCredentials"},
		{kinesisIngressWith("flink.stream.initpos: TRIM_HORIZON"), "7: …set startupPosition"},

		// Settings that another contradicts or makes useless.
		{component("kafka.v1/ingress", strings.Replace(kafkaSpec, "[shop/g]", "[]", 1)), "7: …read and discarded"},
		{component("kafka.v1/ingress", strings.Replace(kafkaSpec, "}]", "}, {topic: e, valueType: f, targets: shop/h}]", 1)), "7: …already listed"},
		{component("kafka.v1/ingress", kafkaSpec+"autoOffsetResetPosition: latest, properties: [auto.offset.reset: earliest]"), "7: …contradicts autoOffsetResetPosition"},
		{component("kafka.v1/ingress", kafkaSpec+"properties: [group.id: other]"), "7: …contradicts consumerGroupId"},
		{component("kafka.v1/ingress", kafkaSpec+"startupPosition: {type: latest, offsets: [e/0: 1]}"), "7: …no effect with this type"},
		{component("kafka.v1/ingress", kafkaSpec+"startupPosition: {type: specific-offsets, offsets: [x/0: 1]}"), `7: …does not read the topic "x"`},
		{ingressWith("auto.offset.reset: none"), "12: …use one of earliest, latest"},
		{ingressWith("key.deserializer: org.apache.kafka.common.serialization.LongDeserializer"), "12: …keyEncoding: long"},
		{egressWith("at-least-once", "partitioner.class: shop.ByRegion"), "12: …Java's default chooses"},
		{ingressWith("bootstrap.servers: other"), "12: …contradicts address"},
		{ingressWith("security.protocol: SSL", "security.protocol: PLAINTEXT"), "13: …already set on line 12"},
		{ingressWith(plainLogin), "12: …no effect unless security.protocol is SASL_PLAINTEXT"},
		{ingressWith("ssl.key.password: hunter2"), "12: …no effect unless security.protocol is SSL"},
		{egressWith("at-least-once", "acks: 1"), "12: …contradicts at-least-once"},
		{egressWith("none", "acks: 1", "enable.idempotence: true"), "13: …idempotence needs every replica"},
		{egressWith("at-least-once", "transactional.id: a"), "12: …no effect unless deliverySemantic.type is exactly-once"},
		{egressWith("at-least-once, transactionTimeout: 1min", "acks: all"), "10: …no effect unless the type is exactly-once"},
		{egressWith(once, "transaction.timeout.ms: 1000"), "12: …contradicts deliverySemantic.transactionTimeout"},
		{minimal + "  functions: a/b", "5: spec.functions: it is already set on line 3"},
		{minimal + "  headers: {A: b, a: hunter2}", "5: …already set, in another case"},
		{minimal + "  transport: {call: 1s, timeouts: {}}", "5: …no effect beside a timeouts map"},
		{minimal + "  transport: {trust_cacerts: ca.pem}", "5: …no effect unless the URL starts with https"},
		{https + "  transport: {type: io.statefun.transports.v1/okhttp, client_cert: a.pem}", "5: …no effect with the okhttp transport"},
		{https + "  transport: {verify_hostname: false}", "5: …always checked"},
		{strings.Replace(https, "v2", "v1", 1) + "  transport: {trust_cacerts: ca.pem}", "5: …a v1 endpoint has no TLS options"},
		{component("kinesis.v1/egress", "id: a/b, awsCredentials: {type: default, secretAccessKey: hunter2}"), "7: …no effect with this type"},
		{component("kinesis.v1/egress", "id: a/b, awsRegion: {type: specific, id: x}, clientConfigProperties: [Region: y]"), "7: …contradicts awsRegion"},
	} {
		t.Run(test.want, func(t *testing.T) {
			_, err := loadText(test.text)
			wantLines(t, err, test.want)
		})
	}
}

// These are the properties of Kafka's Java clients that the connectors do not read, less those about security
// and partitioner.class.
const otherJavaProperties = `auto.include.jmx.reporter batch.size buffer.memory check.crcs client.dns.lookup compression.gzip.level
	default.api.timeout.ms delivery.timeout.ms enable.auto.commit enable.metrics.push exclude.internal.topics group.instance.id
	group.protocol group.remote.assignor heartbeat.interval.ms interceptor.classes key.deserializer key.serializer linger.ms
	max.block.ms max.in.flight.requests.per.connection max.poll.interval.ms metadata.max.idle.ms metadata.recovery.strategy
	metric.reporters metrics.num.samples partition.assignment.strategy partitioner.ignore.keys
	receive.buffer.bytes reconnect.backoff.max.ms reconnect.backoff.ms retries retry.backoff.ms send.buffer.bytes
	session.timeout.ms transaction.timeout.ms value.deserializer value.serializer`

func TestWhatStateFunIgnoresOrPassesOnHarmlesslyStillLoads(t *testing.T) {
	for name := range strings.FieldsSeq(otherJavaProperties) {
		equal(t, len(mustLoad(t, ingressWith(name+": 1")).Warnings), 1)
		equal(t, len(mustLoad(t, egressWith("at-least-once", name+": 1")).Warnings), 1)
	}
	for _, text := range []string{
		minimal + "  description: carts\n  transport: {timeouts: {call: 1min, connect: 10s, read: 10s, write: 10s}}\nmetadata: {name: shop}",
		component("kafka.v1/ingress", strings.Replace(kafkaSpec, "consumerGroupId: d", "consumerGroupId: $Default", 1)),
		egressWith("at-least-once", "partitioner.class: org.apache.kafka.clients.producer.internals.DefaultPartitioner"),
		component("kafka.v1/egress", egressSpec+"consumerGroupId: g, startupPosition: {type: earliest}, properties: "),
		component("kafka.v1/ingress", kafkaSpec+"autoOffsetResetPosition: EARLIEST, properties: [auto.offset.reset: earliest, group.id: d, group.id: d]"),
		egressWith("exactly-once, transactionTimeout: 1min", "transaction.timeout.ms: 60000", "bootstrap.servers: broker:9092"),
	} {
		mustLoad(t, text)
	}
	equal(t, mustLoad(t, ingressWith("max.poll.records: 1", "max.poll.records: 2")).KafkaIngresses[0].Consumer.BatchRecords, 2)
	wantLines(t, Errors(mustLoad(t, ingressWith("{client.id: b, linger.ms: 1}")).Warnings), "12: …put a dash before it")
}

func TestVariablesThatHoldCredentialsAreKnown(t *testing.T) {
	text := replace("http://127.0.0.1:8000/statefun", "http://${USER:-u}@127.0.0.1:${PORT}/${STAGE:-a}?code=${CODE:-c}") +
		"  headers:\n    Host: ${HOST:-h}\n    X-Key: ${KEY:-${TOKEN}}\n" + `---
kind: io.statefun.kafka.v1/egress
spec:
  id: a/b
  address: ${BROKER:-b}
  properties:
    - client.id: ${NAME:-n}
    - security.protocol: SASL_PLAINTEXT
    - sasl.mechanism: PLAIN
    - sasl.jaas.config: a.PlainLoginModule required username="u" password="${KAFKA:-p}";
    - basic.auth.user.info: ${REGISTRY}
---
kind: io.statefun.kinesis.v1/egress
spec:
  id: a/c
  awsRegion: {type: specific, id: "${REGION:-r}"}
  awsCredentials: {type: basic, accessKeyId: "${AWS_ID:-i}", secretAccessKey: "${AWS_KEY:-k}"}
  clientConfigProperties: [ProxyHost: "${PROXY_HOST:-h}", ProxyPassword: "${PROXY:-p}"]
`
	equal(t, mustLoad(t, text).SecretVariables, strings.Fields("AWS_ID AWS_KEY CODE KAFKA KEY PROXY REGISTRY TOKEN USER"))
}
