package flink

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/protocol"
)

// The savepoints in testdata were written by Apache StateFun. Those named by a version are from `make rehearse ARGS=-record`,
// and have a want.jsonl with what their jobs were seen to do.
var readable = []string{"3.0-heap", "3.0-rocksdb", "3.2-rocksdb", "3.3-heap", "3.3-running"}

func describe(m restore.Message) string {
	return fmt.Sprintf("%s %s %q from %s", m.Target, m.Value.Type, m.Value.Data, m.Caller)
}

// wanted is a line of want.jsonl.
type wanted struct {
	Function, ID, State, Type, Token        string
	Base64                                  []byte
	Waiting                                 bool
	Caller                                  struct{ Function, ID string }
	Ingress, Topic, Stream, Shard, Sequence string
	Partition, Next, Subsequence            int
}

func address(function, id string) protocol.Address {
	name, _ := protocol.ParseTypeName(function)
	return protocol.Address{Type: name, ID: id}
}

func TestRecordedSavepointsHoldWhatTheirJobsDid(t *testing.T) {
	for _, name := range readable {
		t.Run(name, func(t *testing.T) {
			lines, err := os.ReadFile(filepath.Join("testdata", name, "want.jsonl"))
			equal(t, err, nil)
			var want, got, wantWaiting, gotWaiting []string
			ingresses := map[string]protocol.TypeName{}
			for line := range strings.Lines(string(lines)) {
				var w wanted
				equal(t, json.Unmarshal([]byte(line), &w), nil)
				m := restore.Message{Target: address(w.Function, w.ID), Caller: address(w.Caller.Function, w.Caller.ID), Value: protocol.Value{Type: w.Type, Data: w.Base64}}
				switch ingresses[cmp.Or(w.Topic, w.Stream)] = address(w.Ingress, "").Type; {
				case w.Topic != "":
					want = append(want, fmt.Sprintln(w.Topic, w.Partition, w.Next, true))
				case w.Stream != "":
					want = append(want, fmt.Sprintln(w.Stream, w.Shard, w.Sequence, max(w.Subsequence, 0)+1, true))
				case w.Waiting:
					wantWaiting = append(wantWaiting, describe(m))
				case w.State != "":
					want = append(want, fmt.Sprintln(describe(m), w.State, w.State == "session" || w.State == "seen"))
				default:
					want = append(want, fmt.Sprintln(describe(m), w.Token))
				}
			}

			c := recorded(t, name).mustRead(t)
			for _, value := range c.values {
				got = append(got, fmt.Sprintln(describe(restore.Message{Target: value.Address, Value: value.Value}), value.Name, value.RefreshedAt != NoTTL))
			}
			for _, timer := range c.timers {
				got = append(got, fmt.Sprintln(describe(timer.Message), timer.Token))
			}
			for _, message := range c.waiting {
				gotWaiting = append(gotWaiting, describe(message))
			}
			for _, ingress := range c.Kafka {
				for _, at := range ingress.Items {
					got = append(got, fmt.Sprintln(at.Topic, at.Partition, at.Next, ingress.Is(ingresses[at.Topic])))
				}
			}
			for _, ingress := range c.Kinesis {
				for _, at := range ingress.Items {
					got = append(got, fmt.Sprintln(at.Stream, at.Shard, at.Sequence, at.Taken, ingress.Is(ingresses[at.Stream])))
				}
			}
			equal(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
			equal(t, gotWaiting, wantWaiting)
			equal(t, c.OtherState, nil)

			equal(t, len(c.Uncommitted), 1)
			equal(t, c.Uncommitted[0].Is(address("com.example.shop/receipts", "").Type), true)
			equal(t, c.Uncommitted[0].Is(address("com.example.shop/orders", "").Type), false)
		})
	}
}

func TestOnlyTheTransactionsFromBeforeTheSavepointAreUncommitted(t *testing.T) {
	// Flink 1.12 and 1.16 lay them out differently. Each subtask also has one for later output, such as number 4 and number 1.
	for name, want := range map[string]string{"3.0-heap": "0: 36 2, 9: 44 2", "3.3-running": "0: 17 3, 3: 15 3"} {
		var got []string
		for _, open := range recorded(t, name).mustRead(t).Uncommitted[0].Items {
			got = append(got, fmt.Sprintf("%s: %d %d", open.ID[strings.LastIndexByte(open.ID, '-')+1:], open.ProducerID, open.Epoch))
		}
		equal(t, strings.Join(got, ", "), want)
	}
}

// This is 3.3-running, with its Kafka source's list replaced by one that Flink 1.18.1 wrote with compression on.
func TestCompressedPositions(t *testing.T) {
	equal(t, recorded(t, "1.18-compressed").mustRead(t).Kafka[0].Items, []KafkaPosition{{"orders", 0, 101}, {"orders", 1, 102}, {"orders", 2, 103}})
}

func TestQuiet(t *testing.T) {
	c := recorded(t, "quiet").mustRead(t)
	stamp := func(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }
	var got []string
	for _, value := range c.values {
		if got = append(got, fmt.Sprintf("%s %s %s %q", value.Address, value.Name, value.Value.Type, value.Value.Data)); value.RefreshedAt != NoTTL {
			got[len(got)-1] += " " + stamp(value.RefreshedAt)
		}
	}
	slices.Sort(got)
	for _, message := range c.waiting {
		got = append(got, describe(message))
	}
	for _, timer := range c.timers {
		got = append(got, strings.TrimSpace(describe(timer.Message)+" "+stamp(timer.Due)+" "+timer.Token))
	}
	none := protocol.Address{}.String()
	equal(t, strings.Split(strings.ReplaceAll(strings.Join(got, "\n"), "com.example.shop/", ""), "\n"), []string{
		`cart/Zoë 東京 🙂 visits t/Text "2"`,
		`cart/ada note t/Text "tea, milk, and ☕"`,
		`cart/ada seen t/Text "yes" 2026-12-30T05:54:01.02Z`,
		`cart/ada session t/Text "s-1" 2026-12-30T05:53:59.83Z`,
		`cart/ada visits t/Text "3"`,
		`cart/bob note t/Text ""`,
		`cart/bob visits t/Text "1"`,
		`slow/s done t/Text "zeroth"`,
		`slow/s t/Text "first" from ` + none,
		`slow/s t/Text "second" from cart/ada`,
		`slow/s t/Text "third" from cart/ada`,
		`slow/s t/Text "fourth" from ` + none,
		`mail/bob t/Text "soon" from cart/ada 2026-12-30T06:53:59.944Z`,
		`cart/ada t/Text "far" from cart/ada 2076-12-17T05:53:59.927Z`,
		`cart/ada t/Text "far too" from cart/ada 2076-12-17T05:53:59.942Z`,
		`mail/bob t/Text "with a token" from cart/ada 2076-12-17T06:53:59.943Z keep`,
	})
}

// In busy, each of 200 messages counts its hops among 500 counters.
func TestBusy(t *testing.T) {
	c := recorded(t, "busy").mustRead(t)
	counted, hopped, tokens := 0, 0, map[string]bool{}
	for _, value := range c.values {
		n, _ := strconv.Atoi(string(value.Value.Data))
		counted += n
	}
	for _, message := range c.waiting {
		token, hops, _ := strings.Cut(string(message.Value.Data), ":")
		n, _ := strconv.Atoi(hops)
		hopped, tokens[token] = hopped+n, true
	}
	equal(t, []int{len(c.values), counted, len(c.waiting), len(tokens), hopped}, []int{500, 12_417, 200, 200, 12_417})
}

func TestWhatIsNoSavepointOfRemoteFunctionsIsRefused(t *testing.T) {
	for name, phrases := range map[string][]string{
		"native":            {"native format", "--type canonical"},
		"3.3-heap-native":   {"native format", "--type canonical"},
		"3.3-checkpoint":    {"a checkpoint, not a savepoint", "--withSavepoint"},
		"3.2-checkpoint":    {"a checkpoint, not a savepoint"},
		"3.0-checkpoint":    {"a checkpoint, not a savepoint"},
		"3.3-embedded":      {`"com.example.java.counter.count" belongs to an embedded Java function`, "over HTTP"},
		"3.3-embedded-pojo": {`"com.example.java.profile.customer" has the unknown serializer`, "over HTTP"},
	} {
		_, err := recorded(t, name).read()
		refused(t, err, phrases...)
	}
}
