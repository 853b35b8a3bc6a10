package module

import (
	"cmp"
	"errors"
	"math"
	"net"
	"strconv"
	"strings"
	"time"
)

// KafkaClient is how an ingress or egress reaches its brokers. A zero duration leaves the client's default.
type KafkaClient struct {
	Brokers  []string
	ClientID string
	// TLS and SASL are nil unless security.protocol asks for them.
	TLS                                         *KafkaTLS
	SASL                                        *KafkaSASL
	ConnectTimeout, RequestTimeout, IdleTimeout time.Duration
	MetadataMaxAge                              time.Duration
}

// KafkaConsumer has the properties of an ingress.
type KafkaConsumer struct {
	ReadCommitted, CreateTopics                     bool
	Rack                                            string
	FetchMinBytes, FetchMaxBytes, PartitionMaxBytes int
	FetchMaxWait                                    time.Duration
	// BatchRecords is the most records of one partition that are stored in one write.
	BatchRecords                      int
	CommitInterval, DiscoveryInterval time.Duration
}

// KafkaProducer has the properties of an egress.
type KafkaProducer struct {
	// Acks is 0, 1 or AllReplicas.
	Acks       int
	Idempotent bool
	// Compression is none, gzip, snappy, lz4 or zstd.
	Compression    string
	MaxRecordBytes int
	// TransactionalPrefix starts every transactional id, if it is not empty.
	TransactionalPrefix string
}

// AllReplicas is acks=all.
const AllReplicas = -1

const maxKafkaBytes = 1 << 29

// kafkaProperties reads a list of Java properties as a section.
func kafkaProperties(spec *section) *section {
	field := spec.field("properties")
	spec.properties = &section{value: field, present: true, fields: map[string]value{}}
	for _, property := range field.propertyEntries() {
		spec.properties.keys, spec.properties.fields[property.key] = append(spec.properties.keys, property.key), property.value
	}
	return spec.properties
}

func kafkaClient(spec, properties *section) KafkaClient {
	var client KafkaClient
	fieldOrProperty(spec, "address", properties, "bootstrap.servers", &client.Brokers, brokers)
	optional(properties, "client.id", &client.ClientID, shortText)
	optional(properties, "socket.connection.setup.timeout.ms", &client.ConnectTimeout, positiveDuration)
	optional(properties, "request.timeout.ms", &client.RequestTimeout, clamped(time.Second, 15*time.Minute))
	optional(properties, "connections.max.idle.ms", &client.IdleTimeout, clamped(time.Second, 15*time.Minute))
	optional(properties, "metadata.max.age.ms", &client.MetadataMaxAge, clamped(time.Second, time.Hour))
	client.TLS, client.SASL = kafkaSecurity(properties)
	return client
}

func kafkaConsumer(properties *section) KafkaConsumer {
	consumer := KafkaConsumer{
		CreateTopics: true, FetchMinBytes: 1, FetchMaxBytes: 8 << 20, PartitionMaxBytes: 256 << 10, FetchMaxWait: 500 * time.Millisecond,
		BatchRecords: 2000, CommitInterval: 5 * time.Second, DiscoveryInterval: 5 * time.Second,
	}
	isolation := "read_committed"
	optional(properties, "isolation.level", &isolation, javaWord("read_committed", "read_uncommitted"))
	consumer.ReadCommitted = isolation == "read_committed"
	optional(properties, "allow.auto.create.topics", &consumer.CreateTopics, boolean)
	optional(properties, "client.rack", &consumer.Rack, shortText)
	optional(properties, "fetch.min.bytes", &consumer.FetchMinBytes, integer(0, math.MaxInt32))
	optional(properties, "fetch.max.bytes", &consumer.FetchMaxBytes, kafkaBytes)
	optional(properties, "max.partition.fetch.bytes", &consumer.PartitionMaxBytes, kafkaBytes)
	optional(properties, "fetch.max.wait.ms", &consumer.FetchMaxWait, clamped(10*time.Millisecond, time.Minute))
	optional(properties, "max.poll.records", &consumer.BatchRecords, count)
	optional(properties, "auto.commit.interval.ms", &consumer.CommitInterval, clamped(10*time.Millisecond, time.Hour))
	for _, key := range []string{"flink.partition-discovery.interval-millis", "partition.discovery.interval.ms"} {
		optional(properties, key, &consumer.DiscoveryInterval, clamped(10*time.Millisecond, time.Hour))
	}
	return consumer
}

func kafkaProducer(properties *section, delivery Delivery) KafkaProducer {
	producer := KafkaProducer{Acks: AllReplicas, Idempotent: true, Compression: "none", MaxRecordBytes: 1 << 20}
	optional(properties, "compression.type", &producer.Compression, oneOf("none", "gzip", "snappy", "lz4", "zstd"))
	optional(properties, "max.request.size", &producer.MaxRecordBytes, kafkaBytes)
	if delivery == DeliverWithoutGuarantee {
		producer.Acks = 1
	}
	optional(properties, "acks", &producer.Acks, acks)
	askedFor := optional(properties, "enable.idempotence", &producer.Idempotent, boolean) && producer.Idempotent
	switch {
	case delivery == DeliverExactlyOnce && producer.Acks != AllReplicas:
		properties.field("acks").fail("exactly-once needs every replica's acknowledgement: set it to all, or remove it")
	case delivery == DeliverExactlyOnce && !producer.Idempotent:
		properties.field("enable.idempotence").fail("exactly-once needs idempotence: set it to true, or remove it")
	case delivery == DeliverAtLeastOnce && producer.Acks != AllReplicas:
		properties.field("acks").fail("it contradicts at-least-once, as a record can be lost when a broker fails: " +
			"set it to all, or set deliverySemantic.type to none")
	case askedFor && !properties.has("acks"):
		producer.Acks = AllReplicas
	case askedFor && producer.Acks != AllReplicas:
		properties.field("enable.idempotence").fail("idempotence needs every replica's acknowledgement: set acks to all, or remove one of the two")
	}
	producer.Idempotent = producer.Idempotent && producer.Acks == AllReplicas
	return producer
}

// fieldOrProperty reads a required setting that may be given either way.
func fieldOrProperty[T any](spec *section, key string, properties *section, property string, into *T, parse parser[T]) {
	if fallback := properties.field(property); !spec.has(key) && !fallback.absent() {
		spec.field(key)
		required(properties, property, into, parse)
	} else if required(spec, key, into, parse) {
		agree(properties, property, *into, parse, key)
	}
}

// brokers reads addresses with commas between them. As in Java, a listener's name may come before each.
func brokers(text string) ([]string, error) {
	var addresses []string
	for address := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		if _, rest, found := strings.Cut(address, "://"); found {
			address = rest
		}
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port, err = net.SplitHostPort(address + ":9092")
		}
		_, badPort := strconv.ParseUint(port, 10, 16)
		// The text is not repeated, since it could hold a password.
		if cmp.Or(err, badPort) != nil || host == "" || strings.ContainsAny(host, "@/") {
			return nil, errors.New("this is not a list of brokers: write host:port, with commas between several")
		}
		addresses = append(addresses, net.JoinHostPort(host, port))
	}
	if len(addresses) == 0 {
		return nil, errors.New("it names no broker: write host:port")
	}
	return addresses, nil
}

func acks(text string) (int, error) {
	word, err := oneOf("all", "-1", "0", "1")(text)
	if err != nil || word == "all" {
		return AllReplicas, err
	}
	return strconv.Atoi(word)
}

func shortText(text string) (string, error) {
	if len(text) > 200 {
		return "", errors.New("it is over the limit of 200 bytes: shorten it")
	}
	return text, nil
}

// kafkaBytes and clamped take any value that Java does, and bring it within what the client can work with.
func kafkaBytes(text string) (int, error) {
	size, err := byteSize(text)
	return min(max(size, 1<<10), maxKafkaBytes), err
}

func clamped(least, most time.Duration) parser[time.Duration] {
	return func(text string) (time.Duration, error) {
		if text == "-1" { // never
			return most, nil
		}
		parsed, err := duration(text)
		return min(max(parsed, least), most), err
	}
}
