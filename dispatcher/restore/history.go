package restore

import (
	"context"

	"github.com/statefun-go/statefun/dispatcher/history"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

func (t *target) copyStream(_ context.Context, _ source, key string, value []byte) error {
	owner, isEvent := rows.StreamIn(key)
	partition := t.owner(owner.Address())
	if t.put(partition, key, value); isEvent {
		entry, size := rows.StreamIndexKey(key, rows.Decode(value, &rows.StreamEvent{}).GetExpiresAt(), len(value))
		t.put(partition, entry, nil)
		t.totals[partition].streamBytes += size
	} else if stream := rows.Decode(value, &rows.Stream{}); stream.GetFirst() == stream.GetNext() {
		t.put(partition, rows.IndexKey(rows.ExpiryIndex, stream.GetExpiresAt(), key), nil)
	}
	return nil
}

func (t *target) copyHistory(_ context.Context, _ source, _ string, segment []byte) error {
	t.addHistory(history.Unpack(segment))
	return nil
}

// addHistory sorts records into the segments of their new partitions. A reader relies on an address's segments not overlapping. So
// a segment has records of only one old partition, and ends where they go back in time: those that were in no segment come first.
func (t *target) addHistory(log history.Log) {
	for record := range log.Records() {
		partition := t.owner(rows.AddressKey(record.Address).Address())
		sum := &t.totals[partition]
		if record.Stamp < sum.stamp || len(sum.history) >= history.MaxSegmentBytes {
			t.putSegment(partition)
		}
		sum.history, sum.stamp, t.stamp = append(sum.history, record.Encoded...), record.Stamp, max(t.stamp, record.Stamp)
	}
}

func (t *target) putSegment(partition int) {
	sum := &t.totals[partition]
	if len(sum.history) == 0 {
		return
	}
	t.lists++
	segment := sum.history.Pack()
	key := rows.SummaryKey(segment.Stamp, t.lists)
	t.put(partition, rows.SegmentKey(key), segment.Row)
	t.put(partition, key, rows.Encode(segment.Summary))
	t.put(partition, rows.IndexKey(rows.ExpiryIndex, segment.Summary.GetSweepAt(), key), nil)
	sum.history, sum.historyBytes = nil, sum.historyBytes+segment.Summary.GetBytes()
}
