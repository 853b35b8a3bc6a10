package restore_test

import (
	"testing"

	"github.com/statefun-go/statefun/dispatcher/restore"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/memstore"
)

func TestAReplyOnItsWayReachesOnlyItsOwnKeyedCall(t *testing.T) {
	const partitions = 3
	target := protocol.Address{Type: sourceType, ID: "a"}
	key, sender := rows.ReceiptKey(rows.KeyOf(target), "key"), rows.Sender{}
	reply := func(suffix string) rows.Envelope {
		return sender.Envelope(rows.ReplyAddress(rows.KeyedReplyID(key, suffix)), rows.WireValue(text("for "+suffix)))
	}
	from, to := memstore.NewStore(1), memstore.NewStore(partitions)
	if err := from.Write(t.Context(), 0, []state.Change{
		{Key: rows.VersionKey, Value: rows.EncodeNumber(rows.FormatVersion)},
		{Key: key, Value: rows.Encode(&rows.Receipt{ReplySuffix: "own", Slot: &rows.ReplySlot{ExpiresAt: 1}})},
		{Key: rows.PeerKey(rows.Outboxes, 0), Value: rows.Encode(&rows.Queue{NextChunk: 1, Count: 2})},
		{Key: rows.OutboxChunks(0).Key(0), Value: rows.NewChunk([]rows.Envelope{reply("own"), reply("past")})},
	}); err != nil {
		t.Fatal(err)
	}
	if err := restore.Repartition(t.Context(), from, 1, to, partitions); err != nil {
		t.Fatal(err)
	}
	receipt := rows.Decode([]byte(dump(t, to, rows.PartitionOf(target, partitions))[key]), &rows.Receipt{})
	if _, value := rows.Message(receipt.GetSlot().GetMessage()).Read(); string(value.Data) != "for own" {
		t.Fatalf("the slot holds %q", value.Data)
	}
}
