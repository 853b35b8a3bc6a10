package restore_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

func TestAnApplicationOutlivesAnyRestores(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, now: time.Unix(1e9, 0), sinkBroken: true, partitions: 1, durable: memstore.NewStore(1)}
		accepted, submitted := map[string]int{}, 0
		var calls []string
		for range 2 {
			restoreAndAudit(w)
			for _, step := range rapid.SliceOfN(rapid.IntRange(0, 9), 40, 80).Draw(t, "steps") {
				switch step {
				case 0:
					submitted++
					id := rapid.SampledFrom([]string{"a", "b", "c", ""}).Draw(t, "source")
					s := partition.Submission{Target: protocol.Address{Type: sourceType, ID: id}, IdempotencyKey: strconv.Itoa(submitted)}
					s.Delay = time.Duration(submitted%3) * time.Second
					entry := partition.NewSend(s, rows.Origin{})
					if submitted%2 == 0 {
						if submitted%4 == 0 {
							s.IdempotencyKey = ""
						}
						entry = partition.NewCall(s, strconv.Itoa(submitted))
					}
					w.submit(entry, func() {
						if accepted[id]++; entry.ReplyID != "" {
							calls = append(calls, entry.ReplyID)
						}
					})
				case 1:
					w.pass(time.Second)
				case 2, 3:
					w.commit()
				case 4, 5, 6:
					w.answerCall()
				default:
					w.load()
				}
			}
		}
		restoreAndAudit(w)
		w.sinkBroken = false
		w.pass(time.Minute)
		w.settle()
		checkReplies(w, calls)
		checkEgress(w, accepted)
		for range 2 {
			w.pass(48 * time.Hour)
			w.settle()
		}
		checkEnd(w, accepted)
	})
}

func restoreAndAudit(w *world) {
	before, sequence := kept(w.t, w.durable, w.partitions), uint64(0)
	for p := range w.partitions {
		sequence = max(sequence, rows.Decode([]byte(dump(w.t, w.durable, p)[rows.CountersKey]), &rows.Counters{}).GetSequence())
	}
	w.restart(rapid.IntRange(1, 5).Draw(w.t, "partitions"), rapid.IntRange(0, 3).Draw(w.t, "back end") == 3)
	if after := kept(w.t, w.base, w.partitions); !maps.Equal(before, after) {
		w.t.Fatalf("the rows were\n%q\nand are\n%q", slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
	for p := range w.partitions {
		audit(w.t, w.base, p, w.partitions, sequence)
	}
}

func checkReplies(w *world, ids []string) {
	for _, id := range ids {
		var got string
		w.owner(rows.ReplyAddress(id)).Await(id, &partition.Waiter{Deliver: func(v protocol.Value, _ error) { got = string(v.Data) }})
		if w.settle(); got != "first" {
			w.t.Fatalf("call %s has the reply %q", id, got)
		}
	}
}

// checkOrder wants each source's numbers from 1, once each.
func checkOrder(w *world, who string, heard []string, accepted map[string]int) {
	last := map[string]int{}
	for _, word := range heard {
		source, number, _ := strings.Cut(word, ":")
		if last[source]++; number != strconv.Itoa(last[source]) {
			w.t.Fatalf("%q heard %q", who, heard)
		}
	}
	if !maps.Equal(last, accepted) {
		w.t.Fatalf("%q heard %v of %v", who, last, accepted)
	}
}

func checkEgress(w *world, accepted map[string]int) {
	all := dump(w.t, w.durable, rows.PartitionOf(queue, w.partitions))
	checkOrder(w, "the egress", mailbox(all, rows.KeyOf(queue).In(rows.Mailboxes)), accepted)
}

// mailbox returns the texts of the messages under a head.
func mailbox(all map[string]string, key string) (texts []string) {
	head := rows.Decode([]byte(all[key]), &rows.Queue{})
	for number := head.GetFirstChunk(); number < head.GetNextChunk(); number++ {
		for item := range rows.Chunk(all[rows.MailboxChunks(rows.AddressIn(key)).Key(number)]).Items() {
			_, value := rows.Message(item).Read()
			texts = append(texts, string(value.Data))
		}
	}
	return texts[head.GetSkip():]
}

// contents is a Visitor that keeps everything.
type contents struct {
	values      []restore.StateValue
	timers      []restore.Timer
	deadLetters int64
}

func (c *contents) StateValue(_ context.Context, value restore.StateValue) error {
	c.values = append(c.values, value)
	return nil
}

func (c *contents) Waiting(_ context.Context, message restore.Message) error {
	return fmt.Errorf("a message for %s still waits", message.Target)
}

func (c *contents) DeadLetter(context.Context, restore.DeadLetter) error {
	c.deadLetters++
	return nil
}

func (c *contents) Timer(_ context.Context, timer restore.Timer) error {
	c.timers = append(c.timers, timer)
	return nil
}

func checkEnd(w *world, accepted map[string]int) {
	var left contents
	w.must(restore.Visit(context.Background(), w.durable, w.partitions, &left))
	logs := map[string][]string{}
	for _, value := range left.values {
		if value.Name != logState.Name {
			w.t.Fatalf("%q of %v did not expire", value.Name, value.Address)
		}
		logs[value.Address.ID] = strings.Fields(string(value.Value.Data))
	}
	for _, id := range sinks {
		checkOrder(w, id, logs[id], accepted)
	}
	var reminders []string
	var total int64
	for id, count := range accepted {
		reminders, total = append(reminders, fmt.Sprintf("%s:%d", id, count)), total+int64(count)
	}
	if got := slices.Sorted(slices.Values(logs["reminders"])); !slices.Equal(got, slices.Sorted(slices.Values(reminders))) {
		w.t.Fatalf("the reminders were %q, want only each source's last, %q", got, reminders)
	}

	var totals partition.Totals
	for p := range w.partitions {
		w.driver.Ownership(p).AddTotals(&totals)
	}
	remainder, err := restore.CountRemainder(context.Background(), w.durable, w.partitions)
	if totals.Backlog != 0 || totals.Timers != 0 || totals.Failing != 0 || totals.DeadLetters != total ||
		err != nil || remainder.EgressRecords != total || remainder.HalfDone != 0 || left.deadLetters != total {
		w.t.Fatalf("after %d messages there remain %+v and %+v: %v", total, totals, remainder, err)
	}
}

func put(t *testing.T, store state.Store, partition int, key string, value []byte) {
	if err := store.Write(t.Context(), partition, []state.Change{{Key: key, Value: value}}); err != nil {
		t.Fatal(err)
	}
}

// withOutbox returns two partitions. The first has messages numbered from 11 for one address in the second.
func withOutbox(t *testing.T, to protocol.Address, count, padding int) *memstore.Store {
	const perChunk = 7
	store, head := memstore.NewStore(2), &rows.Queue{Position: 10, Skip: 1, Count: int64(count)}
	var envelopes []rows.Envelope
	for i := range count + 1 {
		envelopes = append(envelopes, new(rows.Sender).Envelope(to, rows.WireValue(text(fmt.Sprintf("%*d", padding, 10+i)))))
	}
	for chunk := range slices.Chunk(envelopes, perChunk) {
		put(t, store, 0, rows.OutboxChunks(1).Key(head.GetNextChunk()), rows.NewChunk(chunk))
		head.NextChunk++
	}
	put(t, store, 0, rows.PeerKey(rows.Outboxes, 1), rows.Encode(head))
	return store
}

func TestOnlyAMarkWithinTheOutboxDropsMessages(t *testing.T) {
	to := protocol.Address{Type: protocol.TypeName{Namespace: "served", Name: "by nothing"}}
	for mark, want := range map[uint64]string{3: "11 12 13", 10: "11 12 13", 11: "12 13", 13: "", 14: "11 12 13"} {
		from, restored := withOutbox(t, to, 3, 0), memstore.NewStore(1)
		put(t, from, 1, rows.PeerKey(rows.SourceMarks, 0), rows.EncodeNumber(mark))
		if err := restore.Repartition(t.Context(), from, 2, restored, 1); err != nil {
			t.Fatal(err)
		}
		audit(t, restored, 0, 1, 0)
		if got := strings.Join(mailbox(dump(t, restored, 0), rows.KeyOf(to).In(rows.Mailboxes)), " "); got != want {
			t.Errorf("with the mark at %d the mailbox holds %q, want %q", mark, got, want)
		}
	}
}

// lagWatch measures how far reading runs ahead of writing, which is what has to be held in memory.
type lagWatch struct {
	state.Store
	lag, worst *int
}

func (s lagWatch) Read(ctx context.Context, partition int, query state.Query) (state.Result, error) {
	result, err := s.Store.Read(ctx, partition, query)
	for _, row := range result.Rows {
		*s.lag += len(row.Value)
	}
	*s.worst = max(*s.worst, *s.lag)
	return result, err
}

func (s lagWatch) Write(ctx context.Context, partition int, changes []state.Change) error {
	for _, change := range changes {
		*s.lag -= len(change.Value)
	}
	return s.Store.Write(ctx, partition, changes)
}

func TestLongQueuesAreMovedInParts(t *testing.T) {
	const count, size, limit = 1800, 10 << 10, 12 << 20
	to := protocol.Address{Type: sinkType, ID: "x"}
	store := withOutbox(t, to, count, size)
	for _, queue := range []string{"outbox", "mailbox"} {
		var lag, worst int
		next := memstore.NewStore(2)
		if err := restore.Repartition(t.Context(), lagWatch{store, &lag, &worst}, 2, lagWatch{next, &lag, &worst}, 2); err != nil {
			t.Fatal(err)
		}
		if store = next; worst > limit {
			t.Errorf("%d bytes of the %s were held at once", worst, queue)
		}
	}
	audit(t, store, rows.PartitionOf(to, 2), 2, 0)
	got := mailbox(dump(t, store, rows.PartitionOf(to, 2)), rows.KeyOf(to).In(rows.Mailboxes))
	if len(got) != count || !slices.IsSorted(got) {
		t.Errorf("%d messages of %d arrived, sorted: %t", len(got), count, slices.IsSorted(got))
	}
}

func TestRowsThatCannotBeCarriedOverAreRefused(t *testing.T) {
	address := rows.KeyOf(protocol.Address{Type: sinkType})
	for _, c := range []struct {
		key   string
		value []byte
		want  string
	}{
		{rows.VersionKey, rows.EncodeNumber(rows.FormatVersion + 1), fmt.Sprintf("row format %d", rows.FormatVersion+1)},
		{"Znew", nil, `table "Z"`},
		{address.In(rows.States), []byte{0xff}, "damaged"},
		{address.In(rows.Mailboxes), rows.Encode(&rows.Queue{NextChunk: 1, Count: 1}), "is missing"},
		{rows.PeerKey(rows.Outboxes, 0), rows.Encode(&rows.Queue{Count: 1}), "counts 1 items and holds 0"},
		{rows.PeerKey(rows.Outboxes, 2), nil, "partition 2 of 2"},
	} {
		from := memstore.NewStore(2)
		put(t, from, 1, c.key, c.value)
		if err := restore.Repartition(t.Context(), from, 2, memstore.NewStore(1), 1); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.key, err, c.want)
		}
	}
}

func TestAStopIsNotCarriedOver(t *testing.T) {
	from, restored := memstore.NewStore(1), memstore.NewStore(1)
	put(t, from, 0, rows.StoppedKey, rows.EncodeNumber(1))
	if err := restore.Repartition(t.Context(), from, 1, restored, 1); err != nil {
		t.Fatal(err)
	}
	audit(t, restored, 0, 1, 0)
}
