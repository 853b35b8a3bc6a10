package rows_test

import (
	"cmp"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// Texts are made of the bytes that keys give a meaning to, and are short so that they often nearly match.
var (
	anyText    = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 2, '/', 0xff}), 0, 3), func(b []byte) string { return string(b) })
	anyTime    = rapid.Int64Range(0, math.MaxInt64)
	anyAddress = rapid.Custom(func(t *rapid.T) protocol.Address {
		return protocol.Address{
			Type: protocol.TypeName{Namespace: anyText.Draw(t, "namespace"), Name: anyText.Draw(t, "name")},
			ID:   anyText.Draw(t, "id"),
		}
	})
)

func compareAddresses(a, b protocol.Address) int {
	return cmp.Or(cmp.Compare(a.Type.Namespace, b.Type.Namespace), cmp.Compare(a.Type.Name, b.Type.Name), cmp.Compare(a.ID, b.ID))
}

func TestAddressKeysDecodeAndSortAsTheirTexts(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		addresses := rapid.SliceOfN(anyAddress, 20, 20).Draw(t, "addresses")
		for _, a := range addresses {
			key := rows.KeyOf(a)
			if got := rows.AddressIn(key.In(rows.States)).Address(); got != a || rows.TypeIn(rows.BacklogKey(a.Type)) != a.Type {
				t.Fatalf("%q decodes as %q", a, got)
			}
			span := rows.Prefixed(rows.TypeKey(a.Type), 1)
			for _, b := range addresses {
				other := string(rows.KeyOf(b))
				if cmp.Compare(string(key), other) != compareAddresses(a, b) || strings.HasPrefix(other, string(key)) != (a == b) {
					t.Fatalf("%q and %q have the keys %q and %q", a, b, key, other)
				}
				if inSpan := span.From <= other && other < span.To; inSpan != (a.Type == b.Type) {
					t.Fatalf("whether %q is in the range of %q: %t", b, a.Type, inSpan)
				}
			}
		}
	})
}

// Every text up to two bytes is tried in every place, since chance would rarely find a collision.
func TestNoTwoRowsShareAKey(t *testing.T) {
	t.Parallel()
	texts := []string{""}
	for _, first := range []string{"\x00", "\x01", "\xff"} {
		texts = append(texts, first, first+"\x00", first+"\x01", first+"\xff")
	}
	type row struct {
		table   string
		address protocol.Address
		text    string
		number  uint64
	}
	owners := map[string]row{rows.VersionKey: {table: "version"}, rows.CountersKey: {table: "counters"}}
	add := func(key string, r row) {
		if other, taken := owners[key]; taken && other != r {
			t.Fatalf("%+v and %+v share the key %q", r, other, key)
		}
		owners[key] = r
	}
	for i := range len(texts) * len(texts) * len(texts) {
		function := protocol.TypeName{Namespace: texts[i%len(texts)], Name: texts[i/len(texts)%len(texts)]}
		address := protocol.Address{Type: function, ID: texts[i/len(texts)/len(texts)]}
		key := rows.KeyOf(address)
		add(rows.BacklogKey(function), row{table: "backlog", address: protocol.Address{Type: function}})
		for _, table := range []string{rows.Mailboxes, rows.States, rows.Failing} {
			add(key.In(table), row{table: table, address: address})
		}
		for _, text := range texts {
			add(rows.LargeValueKey(key, text), row{"large value", address, text, 0})
			add(rows.ReceiptKey(key, text), row{"receipt", address, text, 0})
			add(rows.OldReceiptKey(key, text), row{"old receipt", address, text, 0})
			add(rows.TokenKey(address.ID, text), row{"token", protocol.Address{ID: address.ID}, text, 0})
		}
		for _, n := range []uint64{0, 1, 1 << 8} {
			timer, _ := rows.TimerKey(rows.DueKey(1, n, key))
			add(timer, row{"timer", address, "", n})
			add(rows.DueKey(1, n, key), row{"due", address, "", n})
			add(rows.IndexKey(rows.RetryIndex, int64(n), string(key)), row{"retry", address, "", n})
			add(rows.IndexKey(rows.ExpiryIndex, int64(n), string(key)), row{"expiry", address, "", n})
			add(rows.MailboxChunks(key).Key(n), row{"chunk", address, "", n})
			add(rows.DeadLetterKey(1, 1, n, function), row{"dead letter", protocol.Address{Type: function}, "", n})
			add(rows.OutboxChunks(int(n)).Key(0), row{table: "outbox chunk", number: n})
			add(rows.PeerKey(rows.Outboxes, int(n)), row{table: "outbox", number: n})
			add(rows.PeerKey(rows.SourceMarks, int(n)), row{table: "mark", number: n})
		}
	}
}

func TestTimersSortByTimeAndThenSequence(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		dueA, sequenceA, owner := anyTime.Draw(t, "due"), rapid.Uint64().Draw(t, "sequence"), rows.KeyOf(anyAddress.Draw(t, "owner"))
		dueB, sequenceB := rapid.OneOf(rapid.Just(dueA), anyTime).Draw(t, "other due"), rapid.Uint64().Draw(t, "other sequence")
		a, b := rows.DueKey(dueA, sequenceA, owner), rows.DueKey(dueB, sequenceB, rows.KeyOf(anyAddress.Draw(t, "other owner")))
		if want := cmp.Or(cmp.Compare(dueA, dueB), cmp.Compare(sequenceA, sequenceB)); want != 0 && cmp.Compare(a, b) != want {
			t.Fatalf("%q and %q are out of order", a, b)
		}
		due, _ := rows.IndexEntry(a)
		if _, decoded := rows.TimerKey(a); due != dueA || decoded != owner {
			t.Fatalf("%q decodes as %d and %q", a, due, decoded)
		}
	})
}

func TestDeadLettersSortByTimeAsTheirIDsDo(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		draw := func() (at int64, key, id string) {
			at, target := rapid.Int64Range(0, 1<<48-1).Draw(t, "time"), anyAddress.Draw(t, "target").Type
			key = rows.DeadLetterKey(at, rapid.Uint64().Draw(t, "hash"), rapid.Uint64().Draw(t, "sequence"), target)
			id, decodedTime, decodedTarget := rows.DeadLetterIn(key)
			if decodedTime.UnixMilli() != at || decodedTarget != target {
				t.Fatalf("%q decodes as %v and %q", key, decodedTime, decodedTarget)
			}
			return at, key, id
		}
		atA, keyA, idA := draw()
		atB, keyB, idB := draw()
		if want := cmp.Compare(atA, atB); want != 0 && (cmp.Compare(keyA, keyB) != want || cmp.Compare(idA, idB) != want) {
			t.Fatalf("%q and %q are out of order", keyA, keyB)
		}
	})
}

// Stores place rows by these hashes. They are XXH64's published values for a seed of zero.
func TestHashesNeverChange(t *testing.T) {
	t.Parallel()
	for id, want := range map[string]struct {
		hash      uint64
		partition int
	}{
		"":    {0xef46db3751d8e999, 9},
		"a":   {0xd24ec4f1a98c6e5b, 11},
		"abc": {0x44bc2cf5ad770999, 9},
		"Nobody inspects the spammish repetition": {0xfbcea83c8a378bf1, 1},
	} {
		address := protocol.Address{Type: protocol.TypeName{Namespace: "any", Name: "type"}, ID: id}
		if hash, partition := rows.Hash(address), rows.PartitionOf(address, 16); hash != want.hash || partition != want.partition {
			t.Errorf("id %q has the hash %#x and partition %d, want %+v", id, hash, partition, want)
		}
	}
}

func TestAReplySlotHasItsTargetsHash(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		target := protocol.Address{ID: rapid.String().Draw(t, "id")}
		if slot := rows.ReplyAddress(rows.ReplyID(target, rapid.StringN(1, -1, -1).Draw(t, "unique"))); rows.Hash(slot) != rows.Hash(target) {
			t.Fatalf("%q is apart from %q", slot, target)
		}
	})
}
