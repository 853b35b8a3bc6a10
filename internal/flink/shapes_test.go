package flink

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/internal/flink/flinktest"
	"github.com/statefun-go/statefun/protocol"
)

func TestAnyShapeReadsBackInOrder(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		savepoint := flinktest.Savepoint{
			KeyGroups: rapid.SampledFrom([]int{1, 2, 127, 128, 129, 300}).Draw(t, "key groups"), Compressed: rapid.Bool().Draw(t, "compressed"),
			Feedback: map[int][][]byte{},
		}
		savepoint.Parallelism = rapid.IntRange(1, min(savepoint.KeyGroups, 3)).Draw(t, "parallelism")
		place := rapid.Permutation([]int{0, 1, 2, 3, 4}).Draw(t, "order of states")
		savepoint.States = make([]flinktest.State, len(place))
		for i, state := range []flinktest.State{
			flinktest.Remote("t.f.plain", "t/T", false), flinktest.Remote("t.f.né🙂", "t/T", true), flinktest.Calls, flinktest.BatchOf("t.f"), flinktest.Delayed,
		} {
			savepoint.States[place[i]] = state
		}

		entries, want := map[int][]flinktest.Entry{}, map[string][]string{}
		data := rapid.SliceOf(rapid.SampledFrom([]byte{0, ',', 0x80, 0xff, 'a'}))
		for _, id := range rapid.SliceOfNDistinct(rapid.String(), 0, 8, rapid.ID).Draw(t, "ids") {
			self, group := address("t/f", id), rapid.IntRange(0, savepoint.KeyGroups-1).Draw(t, "group")
			add := func(entry flinktest.Entry) { entries[group] = append(entries[group], entry) }
			messages := func(kind string) (drawn []restore.Message) {
				for _, bytes := range rapid.SliceOfN(data, 0, 3).Draw(t, "messages") {
					drawn = append(drawn, restore.Message{Target: self, Caller: self, Value: protocol.Value{Type: "t/M", Data: bytes}})
					want[kind+id] = append(want[kind+id], describe(drawn[len(drawn)-1]))
				}
				return drawn
			}
			plain, expiring, at := data.Draw(t, "plain"), data.Draw(t, "expiring"), rapid.Int64Min(0).Draw(t, "time")
			add(flinktest.Value(place[0], id, plain))
			add(flinktest.Expiring(place[1], id, expiring, at))
			want["plain "+id], want["né🙂 "+id] = []string{fmt.Sprint(string(plain), NoTTL)}, []string{fmt.Sprint(string(expiring), at)}
			if call := messages("waiting "); call != nil {
				add(flinktest.Call(place[2], call...))
			}
			if batch := messages("waiting "); batch != nil {
				add(flinktest.Batch(place[3], batch...))
			}
			for _, message := range messages("waiting ") {
				savepoint.Feedback[group] = append(savepoint.Feedback[group], flinktest.Envelope(message, ""))
			}
			var timers []restore.Timer
			for _, message := range messages(fmt.Sprint(at, " ")) {
				timers = append(timers, restore.Timer{Message: message, Due: at})
			}
			if timers != nil {
				add(flinktest.Timers(place[4], timers...))
			}
		}
		savepoint.Entries = func(group int) iter.Seq[flinktest.Entry] {
			return slices.Values(slices.SortedStableFunc(slices.Values(entries[group]), func(a, b flinktest.Entry) int { return a.State - b.State }))
		}

		c, got := written(outer, savepoint).mustRead(t), map[string][]string{}
		note := func(kind, id, text string) { got[kind+" "+id] = append(got[kind+" "+id], text) }
		for _, value := range c.values {
			note(value.Name, value.Address.ID, fmt.Sprint(string(value.Value.Data), value.RefreshedAt))
		}
		for _, message := range c.waiting {
			note("waiting", message.Target.ID, describe(message))
		}
		for _, timer := range c.timers {
			note(fmt.Sprint(timer.Due), timer.Target.ID, describe(timer.Message))
		}
		equal(t, got, want)
	})
}

// holding is a savepoint with one key group.
func holding(states []flinktest.State, entries ...flinktest.Entry) flinktest.Savepoint {
	return flinktest.Savepoint{States: states, Entries: func(int) iter.Seq[flinktest.Entry] { return slices.Values(entries) }}
}

func TestAValueThatSpansSeveralFetchesIsWhole(t *testing.T) {
	large := []byte(strings.Repeat("0123456789a", windowBytes/5))
	savepoint := holding([]flinktest.State{flinktest.Remote("t.f.v", "t/T", false)}, flinktest.Value(0, "a", large), flinktest.Value(0, "b", []byte("next")))
	for _, savepoint.Compressed = range []bool{false, true} {
		values := written(t, savepoint).mustRead(t).values
		equal(t, slices.Equal(values[0].Value.Data, large), true)
		equal(t, string(values[1].Value.Data), "next")
	}
}

func TestAStateNameMustFitOneFunction(t *testing.T) {
	for _, test := range []struct {
		state, called, namespaces, want string
	}{
		{"com.shop.cart.items", "", "com.shop", "com.shop/cart items"},
		{"com.shop.cart.items", "", "com", "com/shop.cart items"},
		{"com.shop.cart.items", "com.shop", "com", "com/shop cart.items"},
		{"com.shop.cart.items", "com.shop com.shop.cart", "com", "com/shop.cart items"},
		{"com.shop.cart.items", "", "org", `"com.shop.cart.items" fits no function of the module`},
		{"items", "", "com", `"items" fits no function of the module`},
		{"com.shop.cart.items", "", "com com.shop", `fits several functions of the module, such as "com/shop.cart" and "com.shop/cart"`},
		{"a.b.c.d.e", "a.b a.b.c", "a", `fits several functions`},
	} {
		// A state with no values needs no function.
		states := []flinktest.State{flinktest.Remote(test.state, "t/T", false), flinktest.Remote("retired.function.name", "t/T", false)}
		for function := range strings.FieldsSeq(test.called) {
			states = append(states, flinktest.RequestsOf(function))
		}
		if c, err := written(t, holding(states, flinktest.Value(0, "a", nil))).read(strings.Fields(test.namespaces)...); err != nil {
			refused(t, err, test.want)
		} else {
			equal(t, c.values[0].Address.Type.String()+" "+c.values[0].Name, test.want)
		}
	}
}

func TestWhatCannotRunHereIsRefused(t *testing.T) {
	type states = []flinktest.State
	self, long := address("t/f", "a"), strings.Repeat("é", protocol.MaxNameBytes/2+1)
	timer := func(m restore.Message) flinktest.Entry { return flinktest.Timers(0, restore.Timer{Message: m}) }
	kryo := flinktest.State{Name: flinktest.Calls.Name, Serializer: flinktest.Composite("MapSerializerSnapshot", flinktest.Long, flinktest.Messages("WITH_KRYO_PAYLOADS"))}
	foreign := timer(restore.Message{Target: self})
	foreign.Value = []byte(strings.Replace(string(foreign.Value), "TypedValue", "OtherClass", 1))
	nested := flinktest.Long
	for range 100 {
		nested = flinktest.Composite("ListSerializerSnapshot", nested)
	}
	for want, savepoint := range map[string]flinktest.Savepoint{
		`unknown serializer "org.apache.flink.Avro"`: holding(states{{Name: "t.f.v", Serializer: flinktest.Serializer("Avro", 1)}}),
		`"t.f.deep" has the unknown serializer`:      holding(states{{Name: "t.f.deep", Serializer: nested}}),
		"version 2 of the serializer":                holding(states{{Name: "t.f.v", Serializer: flinktest.Serializer("RemoteValueSerializerSnapshot", 2)}}),
		"WITH_KRYO_PAYLOADS":                         holding(states{kryo}, flinktest.Call(0, restore.Message{Target: self})),
		"OtherClass\", which only an embedded":       holding(states{flinktest.Delayed}, foreign),
		"the id \"éé":                                holding(states{flinktest.Remote("t.f.v", "t/T", false)}, flinktest.Value(0, long, nil)),
		"id or token \"éé":                           holding(states{flinktest.Delayed}, timer(restore.Message{Target: address("t/f", long)})),
		"cannot run here":                            holding(states{flinktest.Delayed}, timer(restore.Message{Target: address("io.statefun.runtime/journal", "a")})),
		"over the limit of 16 MiB": holding(states{flinktest.BatchOf("t.f")},
			flinktest.Batch(0, restore.Message{Target: self, Value: protocol.Value{Data: make([]byte, protocol.MaxMessageBytes+1)}})),
	} {
		_, err := written(t, savepoint).read()
		refused(t, err, want)
	}
	// How messages are serialized does not matter where there is none.
	equal(t, len(written(t, holding(states{kryo, flinktest.Remote("t.f.v", "t/T", false)}, flinktest.Value(1, "a", nil))).mustRead(t).values), 1)
}

func TestAnEmbeddedFunctionThatHasNoStateLeftIsNoObstacle(t *testing.T) {
	double := flinktest.Serializer("api.common.typeutils.base.DoubleSerializer$DoubleSerializerSnapshot", 3)
	states := append([]flinktest.State{{Name: "java.f.count", Serializer: flinktest.Long}, {Name: "java.f.mean", Serializer: double}}, oneValue...)
	equal(t, len(written(t, holding(states, flinktest.Value(2, "a", nil))).mustRead(t).values), 1)
	_, err := written(t, holding(states, flinktest.Value(1, "a", nil))).read()
	refused(t, err, `"java.f.mean" belongs to an embedded Java function`)
}

// StateFun 3.0 has the same tag for RocksDB's layout and the heap's, which then both begin with zeros.
func TestOneKeyGroupOfRocksDBIsNotTakenForTheHeaps(t *testing.T) {
	whole := written(t, holding(oneValue, flinktest.Value(0, "a", nil)))
	tagged := func(tag byte) string { return string(flinktest.Java{tag}.I32(0).I32(1)) }
	older := whole.with(MetadataFile, []byte(strings.Replace(string(whole[MetadataFile]), tagged(canonicalKeyGroups), tagged(plainKeyGroups), 1))).mustRead(t)
	equal(t, older.keyed[0].canonical, false)
	equal(t, len(older.values), 1)
}

func TestPositionsThatAreNoOffsets(t *testing.T) {
	const unset, earliest, latest, group = -915623761776, -915623761775, -915623761774, -915623761773
	var partitions [][]byte
	for partition, last := range []int64{-1, 41, unset, earliest, latest, group} {
		partitions = append(partitions, flinktest.Partition("orders", int32(partition), last))
	}
	lists := []flinktest.List{flinktest.KafkaIngress("shop-in", partitions...), {UID: "custom", Name: "cursor", Elements: [][]byte{{1}}}, {UID: "other", Name: "empty"}}
	c := written(t, flinktest.Savepoint{Lists: lists}).mustRead(t)
	var next []int64
	for _, at := range c.Kafka[0].Items {
		next = append(next, at.Next)
	}
	equal(t, next, []int64{0, 42, KafkaUndecided, KafkaEarliest, KafkaUndecided, KafkaUndecided})
	equal(t, c.OtherState, []string{"cursor"})

	flipped := flinktest.Partition("orders", 1, 5)
	flipped[len(flipped)-10] ^= 1
	for want, elements := range map[string][][]byte{
		"fails its checksum": {flipped}, "two things of": {partitions[1], flinktest.Partition("orders", 1, 5)}, "-7 for a Kafka offset": {flinktest.Partition("orders", 1, -7)},
	} {
		_, err := written(t, flinktest.Savepoint{Lists: []flinktest.List{flinktest.KafkaIngress("shop-in", elements...)}}).read()
		refused(t, err, want)
	}
}

func (f files) with(name string, data []byte) files {
	changed := maps.Clone(f)
	changed[name] = data
	return changed
}
