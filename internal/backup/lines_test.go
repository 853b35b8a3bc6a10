package backup

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

var testNow = time.Date(2029, 1, 1, 0, 0, 0, 0, time.UTC)

func sampleLines(t testing.TB) string {
	text, err := os.ReadFile("testdata/shop.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func format(t rapid.TB, parsed parsedLine) []byte {
	var line bytes.Buffer
	w := lineWriter{out: bufio.NewWriter(&line)}
	if err := parsed.show(context.Background(), w); err != nil || w.out.Flush() != nil {
		t.Fatal(err)
	}
	return line.Bytes()
}

func checkRoundTrip(t rapid.TB, want parsedLine) {
	line := format(t, want)
	got, err := parseLine(line, testNow)
	if err != nil || bytes.Count(line, []byte("\n")) != 1 {
		t.Fatalf("%q: %v", line, err)
	}
	// No bytes are the same, whether nil or empty.
	for _, parsed := range []parsedLine{got, want} {
		var value *protocol.Value
		switch {
		case parsed.value != nil:
			value = &parsed.value.Value
		case parsed.timer != nil:
			value = &parsed.timer.Value
		case parsed.waiting != nil:
			value = &parsed.waiting.Value
		default:
			value = &parsed.letter.Value
		}
		value.Data = append([]byte{}, value.Data...)
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%q gave %q", line, format(t, got))
	}
}

func TestALineKeepsEveryByte(t *testing.T) {
	name := rapid.OneOf(rapid.SampledFrom([]string{"shop", "a/b", ""}), rapid.String())
	address := rapid.Custom(func(t *rapid.T) protocol.Address {
		return protocol.Address{Type: protocol.TypeName{Namespace: name.Draw(t, "namespace"), Name: name.Draw(t, "name")}, ID: name.Draw(t, "id")}
	})
	data := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.SampledFrom([]string{
		`{"a": 1}`, "{\n}", "{} ", "null", `"<\ud800>"`, "8\n", "\x08\x00", "\x0d\x01\x00\xc0\x7f", string(protocol.LongValue(1 << 60).Data),
	}), func(text string) []byte { return []byte(text) }))
	types := rapid.SampledFrom([]string{"shop/Order", "odd", protocol.BoolType, protocol.FloatType, protocol.LongType, protocol.StringType})
	rapid.Check(t, func(t *rapid.T) {
		value, at := protocol.Value{Type: types.Draw(t, "type"), Data: data.Draw(t, "data")}, rapid.Int64Range(0, lastMillis).Draw(t, "time")
		state := restore.StateValue{Address: address.Draw(t, "address"), Name: "<" + name.Draw(t, "state") + ">", Value: value, RefreshedAt: at}
		state.TTL = rapid.Int64Range(0, maxTTLMillis).Draw(t, "ttl")
		state.RefreshOnCall = state.TTL > 0 && rapid.Bool().Draw(t, "on call")
		checkRoundTrip(t, parsedLine{value: &state})

		addressOrSlot := rapid.OneOf(address, rapid.Just(rows.ReplyAddress("1")))
		message := restore.Message{Target: addressOrSlot.Draw(t, "target"), Caller: addressOrSlot.Draw(t, "caller"), Value: value}
		if rapid.Bool().Draw(t, "no type") {
			message.Value.Type = ""
		}
		for _, key := range rapid.SliceOf(name).Draw(t, "headers") {
			message.Headers = append(message.Headers, restore.Header{Key: key, Value: rapid.SampledFrom([][]byte{nil, {}, {0xff}}).Draw(t, "header")})
		}
		checkRoundTrip(t, parsedLine{timer: &restore.Timer{Message: message, Due: at, Token: name.Draw(t, "token")}})
		message.Occurrence = rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "occurrence")
		message.Signal = name.Draw(t, "signal")
		checkRoundTrip(t, parsedLine{letter: &restore.DeadLetter{
			Message: message, Time: at, Reason: name.Draw(t, "reason"), Source: name.Draw(t, "source"),
			Egress: message.Signal == "" && rapid.Bool().Draw(t, "egress"), Final: rapid.Bool().Draw(t, "final"),
		}})
		message.Target = state.Address
		checkRoundTrip(t, parsedLine{waiting: &message})
	})
}

func TestLinesWrittenByHand(t *testing.T) {
	const who, what = `{"function":"a/b","id":"c",`, `"type":"a/T","json":1`
	for written, want := range map[string]string{
		`"state":"s",` + what:                                                   `"state":"s",` + what + `,"refreshedAt":"2029-01-01T00:00:00Z"`,
		`"ttl":"1h","state":"s",` + what:                                        `"state":"s",` + what + `,"refreshedAt":"2029-01-01T00:00:00Z","ttl":"1h0m0s","expireAfter":"write"`,
		`"due":"2030-01-01 02:00:00.0001+02:00",` + what:                        `"due":"2030-01-01T00:00:00.001Z",` + what,
		`"due":"2030-01-01T05:30:00.000+0530",` + what:                          `"due":"2030-01-01T00:00:00Z",` + what,
		`"due":"2029-12-31 22:00:00-02",` + what:                                `"due":"2030-01-01T00:00:00Z",` + what,
		`"waiting":false,"state":"s",` + what:                                   `"state":"s",` + what + `,"refreshedAt":"2029-01-01T00:00:00Z"`,
		`"due":"2030-01-01T00:00:00Z","state":null,"value":null,` + what:        `"due":"2030-01-01T00:00:00Z",` + what,
		`"due":"2030-01-01T00:00:00Z","type":"a/T","json":null,"base64":"AA=="`: `"due":"2030-01-01T00:00:00Z","type":"a/T","base64":"AA=="`,
	} {
		parsed, err := parseLine([]byte(who+written+"}"), testNow)
		if err != nil {
			t.Errorf("%s: %v", written, err)
		} else if got := string(format(t, parsed)); got != who+want+"}\n" {
			t.Errorf("%s was read as %s", written, got)
		}
	}
}

func TestBadLinesNameTheirCause(t *testing.T) {
	const state = `{"function":"a/b","id":"c","state":"s","type":"a/T","json":1`
	const timer = `{"function":"a/b","id":"c","due":"2030-01-01T00:00:00Z","type":"a/T","json":1`
	const waiting = `{"function":"a/b","id":"c","waiting":true,"type":"a/T","json":1`
	with := func(line, old, replacement string) string { return strings.Replace(line, old, replacement, 1) + "}" }
	for line, want := range map[string]string{
		`[]`:                                     "not a JSON object",
		state:                                    "not JSON",
		state + `,"due":"2030-01-01T00:00:00Z"}`: `either "state"`,
		state + `,"id":"d"}`:                     `"id" is given twice`,
		state + `,"TTL":"1h"}`:                   `no field "TTL"`,
		state + `,"token":"t"}`:                  `a state value has no field "token"`,
		state + `,"ttl":"7d"}`:                   "not a duration",
		state + `,"ttl":"0s"}`:                   "1ms or more",
		state + `,"expireAfter":"call"}`:         `"ttl" is missing`,
		state + `,"ttl":"1h","expireAfter":"read"}`:        `"write" or "call"`,
		state + `,"refreshedAt":1700000000}`:               "not a JSON string",
		state + `,"base64":""}`:                            "exactly one",
		timer + `,"caller":"a/b/c"}`:                       `in "caller"`,
		timer + `,"caller":{"function":"a/b"}}`:            `"id" is missing`,
		with(state, `"json":1`, `"value":null`):            "the value is null",
		with(state, `"s"`, `""`):                           `the "state" "" is empty`,
		with(state, `"s"`, `"s "`):                         "space around it",
		with(state, `"state"`, `"State"`):                  `the fields ["function" "id" "State"`,
		with(waiting, "true", `"true"`):                    "write true, with no quotes",
		with(waiting, "true", "false"):                     `either "state"`,
		with(waiting, "a/b", rows.ReplyType.String()):      "reserved",
		waiting + `,"token":"t"}`:                          `a waiting message has no field "token"`,
		waiting + `,"occurrence":"?"}`:                     "not base64",
		waiting + `,"headers":{"a":"b"}}`:                  "write a list",
		waiting + `,"headers":[{"key":"a","base64":[1]}]}`: "not a string in base64",
		with(timer, "00Z", "00"):                           "with a zone",
		with(timer, "2030", "0001"):                        "before 1970",
		with(state, `"c"`, "42"):                           "holds 42, which is not a JSON string",
		with(state, `"c"`, `"\ud800"`):                     "surrogate",
		with(state, `"c"`, "\"\xe9\""):                     "UTF-8",
		with(state, "a/b", "cart"):                         "no slash",
		with(state, "a/T", "Order"):                        "no slash",
		with(state, "a/b", rows.ReplyType.String()):        "reserved",
		with(timer, "a/b", rows.QueueType.String()):        "reserved",
		with(state, "a/b", strings.Repeat("a", 5e3)):       "4 KiB",
	} {
		if _, err := parseLine([]byte(line), testNow); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s: got %v, want %q", line, err, want)
		}
	}
	heavy := waiting + `,"headers":[{"key":"` + strings.Repeat("a", protocol.MaxMessageBytes) + `"}]}`
	if _, err := parseLine([]byte(heavy), testNow); err == nil || !strings.Contains(err.Error(), "16 MiB") {
		t.Errorf("a message with huge headers: got %v", err)
	}
}

func FuzzParseLine(f *testing.F) {
	for line := range strings.Lines(sampleLines(f) + messageLines(f)) {
		f.Add([]byte(line))
	}
	f.Add([]byte(`{"function":["a","b/c"],"id":"\u00e9","state":"s","type":"a/T","json":null}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if parsed, err := parseLine(line, testNow); err == nil {
			checkRoundTrip(t, parsed)
		}
	})
}
