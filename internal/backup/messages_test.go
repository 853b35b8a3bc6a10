package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/savepoint"
)

func messageLines(t testing.TB) string {
	text, err := os.ReadFile("testdata/messages.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestWaitingMessagesAndDeadLettersSurviveImportAndExport(t *testing.T) {
	want := messageLines(t)
	if got := exported(t, imported(t, want, 3)); !slices.Equal(slices.Sorted(strings.Lines(got)), slices.Sorted(strings.Lines(want))) {
		t.Errorf("exported %s", got)
	}
}

func TestWaitingMessagesKeepTheOrderOfTheirLines(t *testing.T) {
	var want strings.Builder
	// Enough for several chunks.
	for n := range 3000 {
		fmt.Fprintf(&want, `{"function":"a/b","id":"c","waiting":true,"type":"a/T","json":%d,"occurrence":"AAEC"}`+"\n", n*7%1000)
	}
	if got := exported(t, imported(t, want.String(), 2)); got != want.String() {
		t.Errorf("exported %.2000s", got)
	}
}

func TestImportedMessagesGetOccurrencesOfTheirOwn(t *testing.T) {
	lines := slices.Collect(strings.Lines(exported(t, imported(t, strings.Repeat(`{"function":"a/b","id":"c","waiting":true,"type":"a/T","json":1}`+"\n", 2), 1))))
	if len(lines) != 2 || lines[0] == lines[1] {
		t.Errorf("exported %q", lines)
	}
}

// savepointOf returns a savepoint of two partitions, whose first has some rows.
func savepointOf(t *testing.T, stored map[string][]byte) []byte {
	var file bytes.Buffer
	w := savepoint.NewWriter(&file, savepoint.Header{Partitions: 2, RowFormat: rows.FormatVersion})
	for key, value := range stored {
		must(t, w.Write(0, state.AppendChange(nil, state.Change{Key: key, Value: value})))
	}
	must(t, w.Finish(savepoint.Trailer{}))
	return file.Bytes()
}

var cartAddress = protocol.Address{Type: protocol.TypeName{Namespace: "shop", Name: "cart"}, ID: "ada"}

func envelopeTo(target protocol.Address, number int) rows.Envelope {
	return new(rows.Sender).Envelope(target, rows.WireValue(protocol.Value{Type: "a/T", Data: fmt.Append(nil, number)}))
}

func withMailbox(owner protocol.Address, head *rows.Queue, message rows.Message) map[string][]byte {
	head.Count, head.NextChunk = 1, 1
	key := rows.KeyOf(owner)
	return map[string][]byte{key.In(rows.Mailboxes): rows.Encode(head), rows.MailboxChunks(key).Key(0): rows.NewChunk([]rows.Message{message})}
}

func withOutbox(stored map[string][]byte, envelopes ...rows.Envelope) map[string][]byte {
	stored[rows.PeerKey(rows.Outboxes, 1)] = rows.Encode(&rows.Queue{Count: int64(len(envelopes)), NextChunk: 1})
	stored[rows.OutboxChunks(1).Key(0)] = rows.NewChunk(envelopes)
	return stored
}

func TestMessagesOnTheirWayAreExportedBehindThoseInTheMailbox(t *testing.T) {
	_, first := envelopeTo(cartAddress, 1).Open()
	stored := withOutbox(withMailbox(cartAddress, &rows.Queue{}, first), envelopeTo(cartAddress, 2), envelopeTo(rows.ReplyAddress("slot"), 0), envelopeTo(cartAddress, 3))
	var got []string
	for line := range strings.Lines(exported(t, savepointOf(t, stored))) {
		parsed, err := parseLine([]byte(line), testNow)
		must(t, err)
		got = append(got, string(parsed.waiting.Value.Data))
	}
	if !slices.Equal(got, []string{"1", "2", "3"}) {
		t.Errorf("exported %q", got)
	}
}

func TestAnExportRefusesToLoseOutputOrRepeatWork(t *testing.T) {
	queue, unrouted := rows.PlacedQueue(3, "kafka-egress shop/out"), protocol.Address{Type: rows.UnroutedType(cartAddress.Type)}
	_, message := envelopeTo(cartAddress, 1).Open()
	retried := message.WithProgress(&rows.Progress{Steps: [][]byte{{}}})
	for name, c := range map[string]struct {
		stored map[string][]byte
		want   string
		lines  int
	}{
		"a queued record":       {withMailbox(queue, &rows.Queue{}, message), `"kafka-egress shop/out"`, 0},
		"a record on its way":   {withOutbox(map[string][]byte{}, envelopeTo(queue, 1)), `"kafka-egress shop/out"`, 0},
		"an unrouted record":    {withMailbox(unrouted, &rows.Queue{}, message), "egress shop/cart", 0},
		"steps":                 {withMailbox(cartAddress, &rows.Queue{Journal: &rows.Journal{Steps: 1}}, message), `half done (1, as at "shop/cart/ada")`, 1},
		"a run":                 {withMailbox(cartAddress, &rows.Queue{Run: &rows.Run{Tasks: 2}}, message), "half done", 1},
		"a retried dead letter": {withMailbox(cartAddress, &rows.Queue{}, retried), "half done", 1},
		"a dead letter with steps": {map[string][]byte{
			rows.DeadLetterKey(1, 0, 1, cartAddress.Type): rows.Encode(&rows.DeadLetter{Envelope: rows.Readdress(rows.KeyOf(cartAddress), retried)}),
		}, "half done", 1},
	} {
		var lines strings.Builder
		file := savepointOf(t, c.stored)
		if _, err := Export(t.Context(), bytes.NewReader(file), &lines, Options{}); !strings.Contains(fmt.Sprint(err), c.want) || lines.Len() > 0 {
			t.Errorf("%s: got %v after %q, want %q", name, err, &lines, c.want)
		}
		summary, err := Export(t.Context(), bytes.NewReader(file), &lines, Options{Incomplete: true})
		if err != nil || strings.Count(lines.String(), "\n") != c.lines || summary.LeftOut.EgressRecords+summary.LeftOut.HalfDone != 1 {
			t.Errorf("%s: an incomplete export gave %q, and left out %+v: %v", name, &lines, summary.LeftOut, err)
		}
	}
}

// declaring is an endpoint whose functions name their state, one value for each request. It knows no others.
type declaring map[string][]string

func (d declaring) Call(_ context.Context, function protocol.TypeName, body []byte) ([]byte, error) {
	var request pb.ToFunction
	names, known := d[function.Name]
	if err := proto.Unmarshal(body, &request); err != nil || !known || len(request.GetInvocation().GetInvocations()) > 0 {
		return nil, errors.New("answered 500")
	}
	for _, name := range names {
		if !slices.ContainsFunc(request.GetInvocation().GetState(), func(v *pb.ToFunction_PersistedValue) bool { return v.GetStateName() == name }) {
			return proto.Marshal(&pb.FromFunction{Response: &pb.FromFunction_IncompleteInvocationContext_{
				IncompleteInvocationContext: &pb.FromFunction_IncompleteInvocationContext{
					MissingValues: []*pb.FromFunction_PersistedValueSpec{{StateName: name, TypeTypename: "a/T"}},
				},
			}})
		}
	}
	return nil, nil
}

func TestAnImportHoldsNamesToTheModuleAndItsFunctions(t *testing.T) {
	name := func(namespace, name string) protocol.TypeName {
		return protocol.TypeName{Namespace: namespace, Name: name}
	}
	table := &routes.Table{
		Endpoints: map[protocol.TypeName]*routes.Endpoint{
			name("shop", routes.AnyName): routes.NewEndpoint(declaring{"cart": {"items", "visits"}, "stock": {"left"}, "mute": nil}),
			name("down", "f"):            routes.NewEndpoint(declaring{}),
		},
		Agents: map[protocol.TypeName]*routes.Agent{
			name("team", "agent"): routes.NewAgent(routes.Action{Function: name("shop", "cart")}, routes.Action{Function: name("shop", "stock")}),
		},
	}
	line := func(function, fields string) string {
		return fmt.Sprintf(`{"function":%q,"id":"1",%s,"json":1}`+"\n", function, fields)
	}
	value := func(function, name string) string {
		return line(function, fmt.Sprintf(`"state":%q,"type":"a/T"`, name))
	}
	good := value("shop/cart", "visits")
	for bad, want := range map[string]string{
		value("shpo/cart", "visits"):                                   `line 2: no endpoint serves the function "shpo/cart"`,
		line("shpo/cart", `"waiting":true,"type":"a/T"`):               "line 2: no endpoint serves",
		line("shpo/cart", `"due":"2030-01-01T00:00:00Z","type":"a/T"`): "line 2: no endpoint serves",
		value("shop/cart", "vists"):                                    `line 2: the function "shop/cart" declares no state "vists": it has items, visits`,
		value("team/agent", "right"):                                   "it has items, left, visits",
		line("shop/cart", `"state":"items","type":"a/Other"`):          `as a "a/T", and the value is a "a/Other"`,
		value("shop/crat", "visits"):                                   `"shop/crat" does not answer`,
	} {
		target := newTarget(t, 0)
		_, err := Import(t.Context(), strings.NewReader(good+bad), target, Options{Routes: table})
		if !errors.As(err, new(NameError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", bad, err, want)
		}
		wantOnly(t, root(target))
	}

	lines := good + value("team/agent", "left") + value("down/f", "any") + value("shop/mute", "any") + line("gone/f", `"deadLetter":"why","type":"a/T"`)
	summary, err := Import(t.Context(), strings.NewReader(lines), newTarget(t, 0), Options{Routes: table})
	if want := []string{"down/f: answered 500", "shop/mute: it named no state"}; err != nil || !slices.Equal(summary.Unchecked, want) {
		t.Errorf("not checked: %q, want %q: %v", summary.Unchecked, want, err)
	}
}

func TestSignalsAndCallsBetweenFunctionsSurviveImportAndExport(t *testing.T) {
	const slot = `"function":"io.statefun.runtime/journal","id":"0123456789abcdef0"`
	want := []string{
		`{"function":"a/b","id":"c","deadLetter":"why","time":"2030-01-01T00:00:00Z","type":"a/T","json":1,"signal":"paid","occurrence":"AAEC"}` + "\n",
		`{"function":"a/b","id":"c","waiting":true,"type":"a/T","json":2,"signal":"a/b \n","occurrence":"AAED"}` + "\n",
		`{"function":"a/b","id":"c","waiting":true,"type":"a/T","json":3,"caller":{` + slot + `},"occurrence":"AAEE"}` + "\n",
		`{` + slot + `,"due":"2030-01-01T00:00:00Z","type":"a/T","json":4,"caller":{"function":"a/b","id":"c"}}` + "\n",
	}
	if got := exported(t, imported(t, strings.Join(want, ""), 3)); !slices.Equal(slices.Sorted(strings.Lines(got)), want) {
		t.Errorf("exported %s", got)
	}
}

func TestNoLinePassesForAnEventOrABadSignal(t *testing.T) {
	const journal, function, due = `"function":"io.statefun.runtime/journal",`, `"function":"a/b",`, `"due":"2030-01-01T00:00:00Z"`
	for fields, want := range map[string]string{
		journal + due: `keep the "caller"`,
		journal + due + `,"caller":{"function":["",""],"id":""}`:       `keep the "caller"`,
		journal + `"deadLetter":"why"`:                                 `keep the "caller"`,
		journal + `"waiting":true`:                                     `keep the "caller"`,
		journal + `"waiting":true,"caller":{"function":"a/b","id":""}`: "reserved",
		function + `"waiting":true,"signal":""`:                        `"signal" is empty`,
		function + `"waiting":true,"signal":true`:                      `"signal"`,
		function + due + `,"signal":"paid"`:                            `a timer has no field "signal"`,
		function + `"deadLetter":"why","egress":true,"signal":"paid"`:  "an egress takes no signal",
	} {
		if _, err := parseLine([]byte(`{"id":"1","type":"a/T","json":1,`+fields+"}"), testNow); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
