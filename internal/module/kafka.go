package module

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/protocol"
)

// KafkaIngress sends the records of topics to functions.
type KafkaIngress struct {
	ID              protocol.TypeName
	Client          KafkaClient
	Consumer        KafkaConsumer
	ConsumerGroupID string
	Topics          []Source
	// ForwardHeaders says, by topic, whether functions get a record's headers.
	ForwardHeaders map[string]bool
	// KeyEncodings has one for each topic.
	KeyEncodings    map[string]KeyEncoding
	StartupPosition StartupPosition
	// AutoOffsetReset is StartAtEarliest or StartAtLatest.
	AutoOffsetReset StartType
	Location        Location
}

// KeyEncoding says how a record's key becomes a function's id.
type KeyEncoding string

const (
	// TextKeys are UTF-8, and are the id as they are.
	TextKeys KeyEncoding = "text"
	// HexKeys are any bytes, and the id has them in lower-case hexadecimal.
	HexKeys KeyEncoding = "hex"
	// LongKeys are as Java's LongSerializer writes them, and the id is the number in decimal.
	LongKeys KeyEncoding = "long"
)

// KafkaEgress writes records to the topics that they name.
type KafkaEgress struct {
	ID       protocol.TypeName
	Client   KafkaClient
	Producer KafkaProducer
	Delivery Delivery
	// TransactionTimeout is set for DeliverExactlyOnce.
	TransactionTimeout time.Duration
	Location           Location
}

// TopicPartition is one partition of a Kafka topic.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Delivery is what a Kafka egress promises for each record.
type Delivery string

// The values of deliverySemantic.type.
const (
	DeliverWithoutGuarantee Delivery = "none"
	DeliverAtLeastOnce      Delivery = "at-least-once"
	DeliverExactlyOnce      Delivery = "exactly-once"
)

var kafkaTopicName = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)

// CheckKafkaTopic refuses a name that no Kafka topic can have.
func CheckKafkaTopic(name string) error {
	if len(name) > 249 || !kafkaTopicName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%.100q is not a Kafka topic's name: use 1 to 249 letters, digits, dots, underscores and hyphens", name)
	}
	return nil
}

func (l *loader) kafkaIngress(spec *section, at Location) {
	properties := kafkaProperties(spec)
	ingress := KafkaIngress{
		ID:              l.id(spec, "ingress", at),
		Client:          kafkaClient(spec, properties),
		Consumer:        kafkaConsumer(properties),
		AutoOffsetReset: StartAtLatest,
		Location:        at,
	}
	l.kafkaTopics(spec, &ingress)
	textKeys := slices.Contains(slices.Collect(maps.Values(ingress.KeyEncodings)), TextKeys)
	if textKeys && strings.HasSuffix(properties.fields["key.deserializer"].written(), ".LongDeserializer") {
		properties.field("key.deserializer").fail("it has no effect, and the keys would be read as text: give each topic keyEncoding: long, or remove it")
	}
	fieldOrProperty(spec, "consumerGroupId", properties, "group.id", &ingress.ConsumerGroupID, anyText)
	spec.field("consumerGroupId").refuseLostVariable()
	properties.field("group.id").refuseLostVariable()
	startupPosition(spec, ingress.Topics, &ingress.StartupPosition, StartAtGroupOffsets, StartAtEarliest, StartAtLatest, StartAtOffsets, StartAtDate)
	reset := oneOf(StartAtEarliest, StartAtLatest)
	if optional(spec, "autoOffsetResetPosition", &ingress.AutoOffsetReset, reset) {
		agree(properties, "auto.offset.reset", ingress.AutoOffsetReset, reset, "autoOffsetResetPosition")
	} else {
		optional(properties, "auto.offset.reset", &ingress.AutoOffsetReset, reset)
	}
	l.module.KafkaIngresses = append(l.module.KafkaIngresses, ingress)
}

func (l *loader) kafkaTopics(spec *section, ingress *KafkaIngress) {
	var byDefault bool
	optional(spec, "forwardHeaders", &byDefault, boolean)
	earlier := len(spec.children)
	ingress.Topics = l.sources(spec, "topics", "topic", "topicPattern")
	ingress.ForwardHeaders, ingress.KeyEncodings = map[string]bool{}, map[string]KeyEncoding{}
	for i, item := range spec.children[earlier:] {
		name, forward, encoding := ingress.Topics[i].Name, byDefault, TextKeys
		optional(item, "forwardHeaders", &forward, boolean)
		optional(item, "keyEncoding", &encoding, oneOf(TextKeys, HexKeys, LongKeys))
		if err := CheckKafkaTopic(name); err != nil && name != "" && !ingress.Topics[i].Pattern {
			item.field("topic").fail("%v", err)
		}
		ingress.ForwardHeaders[name], ingress.KeyEncodings[name] = forward, encoding
	}
}

func (l *loader) kafkaEgress(spec *section, at Location) {
	properties := kafkaProperties(spec)
	egress := KafkaEgress{ID: l.id(spec, "egress", at), Client: kafkaClient(spec, properties), Delivery: DeliverAtLeastOnce, Location: at}
	semantic := variant(spec, "deliverySemantic", &egress.Delivery, DeliverWithoutGuarantee, DeliverAtLeastOnce, DeliverExactlyOnce)
	switch {
	case egress.Delivery != DeliverExactlyOnce:
		semantic.refuse("unless the type is exactly-once", "transactionTimeout", "transactionTimeoutMillis")
		properties.refuse("unless deliverySemantic.type is exactly-once", "transactional.id")
		properties.ignore("unless deliverySemantic.type is exactly-once", "transaction.timeout.ms")
	case semantic.has("transactionTimeoutMillis"):
		required(semantic, "transactionTimeoutMillis", &egress.TransactionTimeout, positiveDuration)
		agree(semantic, "transactionTimeout", egress.TransactionTimeout, positiveDuration, "transactionTimeoutMillis")
	default:
		required(semantic, "transactionTimeout", &egress.TransactionTimeout, withUnit(positiveDuration))
	}
	if class := properties.fields["partitioner.class"].written(); class != "" && !strings.HasSuffix(class, ".DefaultPartitioner") {
		properties.field("partitioner.class").fail("it is not supported, and records would go to the partitions that Java's default chooses: remove it if that will do")
	}
	egress.Producer = kafkaProducer(properties, egress.Delivery)
	if egress.Delivery == DeliverExactlyOnce {
		optional(properties, "transactional.id", &egress.Producer.TransactionalPrefix, shortText)
		agree(properties, "transaction.timeout.ms", egress.TransactionTimeout, positiveDuration, "deliverySemantic.transactionTimeout")
	}
	l.module.KafkaEgresses = append(l.module.KafkaEgresses, egress)
}

func kafkaOffsets(position *section, topics []Source) map[TopicPartition]int64 {
	entries := position.field("offsets").entries()
	if len(entries) == 0 {
		position.missing("offsets")
	}
	offsets := map[TopicPartition]int64{}
	for _, entry := range entries {
		topic, suffix, _ := strings.Cut(entry.key, "/")
		partition, err := strconv.ParseInt(suffix, 10, 32)
		var offset int64
		switch {
		case topic == "" || err != nil || partition < 0:
			entry.value.fail("it names no partition: write topic/partition: offset, such as orders/0: 100")
		case !slices.ContainsFunc(topics, func(source Source) bool { matches, err := source.Matcher(); return err != nil || matches(topic) }):
			entry.value.fail("the ingress does not read the topic %.100q: correct the name, or add it to topics", topic)
		case scanItem(entry.value, &offset, integer[int64](0, math.MaxInt64)):
			offsets[TopicPartition{topic, int32(partition)}] = offset
		}
	}
	return offsets
}
