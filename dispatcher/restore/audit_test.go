package restore_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/history"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// dump returns the rows of one partition.
func dump(t rapid.TB, store state.Store, partition int) map[string]string {
	keys, err := store.Read(context.Background(), partition, state.Query{Ranges: []state.Range{{To: "\xff", Limit: math.MaxInt}}})
	if err != nil {
		t.Fatal(err)
	}
	values, err := store.Read(context.Background(), partition, state.Query{Keys: keys.Pages[0]})
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]string{}
	for i, key := range keys.Pages[0] {
		all[key] = string(values.Rows[i].Value)
	}
	return all
}

// kept returns the rows that a restore must carry over byte for byte, whatever their partition.
func kept(t rapid.TB, store state.Store, partitions int) map[string]string {
	all := map[string]string{}
	for partition := range partitions {
		for key, value := range dump(t, store, partition) {
			if key[:1] == rows.Receipts {
				// A restore may deliver the reply.
				receipt := rows.Decode([]byte(value), &rows.Receipt{})
				if slot := receipt.GetSlot(); slot != nil {
					receipt.Slot = &rows.ReplySlot{ExpiresAt: slot.GetExpiresAt()}
				}
				value = string(rows.Encode(receipt))
			}
			_, subject := rows.IndexEntry(key + "12345678")
			if strings.ContainsAny(key[:1], "svtkcixfd") || (strings.ContainsAny(key[:1], "ey") && subject[:1] != rows.OldTokens && subject[:1] != rows.Summaries) {
				all[key] = value
			}
			var log history.Log
			if key[:1] == rows.Segments {
				log = history.Unpack([]byte(value))
			} else if strings.HasPrefix(key, rows.OpenHistory) {
				log = history.Log(value)
			}
			for record := range log.Records() {
				all[fmt.Sprint("history ", string(record.Address), record.Stamp)] = string(record.Encoded)
			}
		}
	}
	return all
}

// audit checks a restored partition against the layout that package rows draws.
func audit(t rapid.TB, store state.Store, partition, partitions int, sequence uint64) {
	all, counters, backlogs := dump(t, store, partition), &rows.Counters{}, map[protocol.TypeName]uint64{}
	unclaimed, listed, lists := maps.Clone(all), map[string]bool{}, uint64(0)
	for key, value := range all {
		if key[:1] == rows.ReceiptIndex {
			for receipt := range rows.ReceiptList(value).Keys() {
				listed[receipt] = true
			}
			lists = max(lists, binary.BigEndian.Uint64([]byte(key[9:])))
		}
	}
	counters.HistoryStamp = rows.Decode([]byte(all[rows.CountersKey]), &rows.Counters{}).GetHistoryStamp()
	stored := rows.Decode([]byte(all[rows.CountersKey]), &rows.Counters{}).GetSequence()
	if counters.Sequence = stored; stored < max(sequence, lists) {
		t.Fatalf("the sequence is %d, and rows have had %d and %d", stored, sequence, lists)
	}
	for key, value := range all {
		var hash uint64
		switch key[0] {
		case 'm', 'q', 's', 'v', 't', 'i', 'f':
			hash = rows.Hash(rows.AddressIn(key).Address())
		case 'a':
			hash = rows.Hash(rows.ReplyAddress(key[1:]))
		case 'c':
			if hash = rows.ReceiptHash(key); !listed[key] {
				t.Fatalf("no list has the receipt %q", key)
			}
		case 'H':
			segment := history.Unpack([]byte(value)).Pack()
			if counters.HistoryBytes += segment.Summary.GetBytes(); all["I"+key[1:]] != string(rows.Encode(segment.Summary)) || segment.Stamp > counters.GetHistoryStamp() {
				t.Fatalf("the segment %q has the summary %q, and the counters are %v", key, all["I"+key[1:]], counters)
			}
			for record := range history.Unpack([]byte(value)).Records() {
				if hash = rows.Hash(rows.AddressKey(record.Address).Address()); hash%uint64(partitions) != uint64(partition) {
					break
				}
			}
		case 'z', 'I':
			hash = uint64(partition)
		case 'x':
			hash = binary.BigEndian.Uint64([]byte(key[7:]))
			counters.DeadLetters++
		case 'd':
			timer, _ := rows.TimerKey(key)
			hash = rows.Hash(rows.AddressIn(timer).Address())
			counters.Timers++
			if envelope, _ := rows.ReadTimer([]byte(all[timer])); rows.TimerTargetKey(key, envelope) != "" {
				if _, indexed := all[rows.TimerTargetKey(key, envelope)]; !indexed {
					t.Fatalf("the timer %q is not listed under its target", key)
				}
				delete(unclaimed, rows.TimerTargetKey(key, envelope))
			}
		case 'k', 'e', 'y':
			subject := value
			if key[0] != 'k' {
				_, subject = rows.IndexEntry(key)
			}
			if _, here := all[subject]; !here {
				t.Fatalf("%q is not beside the row that it names", key)
			}
			hash = uint64(partition)
		default:
			continue
		}
		if hash%uint64(partitions) != uint64(partition) {
			t.Fatalf("%q is in partition %d of %d", key, partition, partitions)
		}
		if key[0] != 'q' {
			delete(unclaimed, key)
		}
		if key[0] == 'm' {
			head := auditMailbox(t, key, all, unclaimed)
			backlogs[rows.AddressIn(key).Address().Type] += uint64(head.GetCount())
			if head.GetFailure() != nil {
				counters.Failing++
			}
		}
	}
	want := map[string]string{rows.VersionKey: string(rows.EncodeNumber(rows.FormatVersion)), rows.CountersKey: string(rows.Encode(counters))}
	for key := range dump(t, store, 0) {
		if strings.HasPrefix(key, rows.ServedTypes) {
			want[key] = ""
		}
	}
	for function, messages := range backlogs {
		want[rows.BacklogKey(function)] = string(rows.EncodeNumber(messages))
	}
	delete(unclaimed, rows.ClockKey)
	if !maps.Equal(unclaimed, want) {
		t.Fatalf("partition %d also holds %q, want %q", partition, unclaimed, want)
	}
}

func auditMailbox(t rapid.TB, key string, all, unclaimed map[string]string) *rows.Queue {
	head := rows.Decode([]byte(all[key]), &rows.Queue{})
	var items [][]byte
	for number := head.GetFirstChunk(); number < head.GetNextChunk(); number++ {
		chunk := rows.MailboxChunks(rows.AddressIn(key)).Key(number)
		items = slices.AppendSeq(items, rows.Chunk(all[chunk]).Items())
		delete(unclaimed, chunk)
	}
	items = items[head.GetSkip():]
	tooLarge := slices.ContainsFunc(items, func(item []byte) bool { return int64(len(item)) > head.GetLargest() })
	if len(items) == 0 || int64(len(items)) != head.GetCount() || int64(len(slices.Concat(items...))) != head.GetBytes() ||
		tooLarge || head.GetFailure().GetRetryAt() != 0 {
		t.Fatalf("mailbox %q holds %d items under the head %v", key, len(items), head)
	}
	return head
}
