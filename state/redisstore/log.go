package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/statefun-go/statefun/state"
)

const (
	// A page of a replay ends with the record that reaches either limit.
	pageRecords = 512
	pageBytes   = 1 << 20
	// entryValues is how many values replay.lua returns for a record.
	entryValues = 4
)

// changelog is a [state.Log] with a stream for each partition.
type changelog struct {
	*Registry
}

// Append implements [state.Log].
func (l changelog) Append(ctx context.Context, records []state.Record) error {
	return l.Flush(ctx, records, nil)
}

// Flush implements [state.Registry].
func (r *Registry) Flush(ctx context.Context, records []state.Record, unchanged []int) error {
	// The sort keeps each partition's records in order.
	byPartition := func(a, b state.Record) int { return cmp.Compare(a.Partition, b.Partition) }
	if !slices.IsSortedFunc(records, byPartition) {
		records = slices.SortedStableFunc(slices.Values(records), byPartition)
	}
	var appends []*operation
	// join returns the operation that takes a partition, with its claim among the arguments.
	join := func(partition int) *operation {
		if len(appends) == 0 || !r.atomic {
			appends = append(appends, &operation{call: call{script: appendScript}})
		}
		return appends[len(appends)-1].under(r.current(partition))
	}
	for rest := records; len(rest) > 0; {
		count := 1
		for ; count < len(rest) && rest[count].Partition == rest[0].Partition; count++ {
			if record := rest[count]; record.Previous != rest[count-1].Position() {
				return fmt.Errorf("record %d of partition %d does not follow the one before it", record.Position().Index, record.Partition)
			}
		}
		add := join(rest[0].Partition).with(count, rest[0].Previous.Index, rest[0].Previous.Checksum)
		for _, record := range rest[:count] {
			add.with(record.Position().Index, record.Checksum, record.Data)
		}
		add.guards[len(add.guards)-1].reaches, rest = rest[count-1].Position(), rest[count:]
	}
	for _, partition := range unchanged {
		join(partition).with(0)
	}
	err := r.client.perform(ctx, appends...)
	for _, add := range appends {
		for _, g := range add.guards {
			if add.applied && g.reaches.Index > 0 {
				g.claim.advance(func(p *progress) { p.at = g.reaches })
			}
		}
	}
	return err
}

// Trim implements [state.Log].
func (l changelog) Trim(ctx context.Context, marks state.Marks) error {
	var trims []*operation
	for partition, mark := range marks {
		held := l.current(partition)
		trims = append(trims, held.begin(trimScript, 1).with(mark.Index+1))
	}
	return l.client.perform(ctx, trims...)
}

// Replay implements [state.Log].
func (l changelog) Replay(ctx context.Context, marks state.Marks, visit func(state.Record) error) error {
	var claims []*claim
	for _, partition := range slices.Sorted(maps.Keys(marks)) {
		claims = append(claims, l.current(partition))
	}
	lost := state.LostError{}
	for _, held := range claims {
		if cause := held.loss(); cause != nil {
			lost[held.partition] = cause
		}
		for after, end := marks[held.partition].Index, held.progress().at.Index; after < end && lost[held.partition] == nil; {
			page, err := l.page(ctx, held, after)
			if err := lost.Absorb(err); err != nil {
				return err
			}
			for _, record := range page {
				if err := visit(record); err != nil {
					return err
				}
			}
			after += uint64(len(page))
		}
	}
	return lost.OrNil()
}

// page returns at least one record, beginning with the one that follows an index.
func (l changelog) page(ctx context.Context, held *claim, after uint64) ([]state.Record, error) {
	replay := held.begin(replayScript, 3).with(after, pageRecords, pageBytes)
	if err := l.client.perform(ctx, replay); err != nil {
		return nil, err
	}
	values, err := replay.reply.StringSlice()
	if err != nil {
		return nil, l.client.damaged(held.keys[1], err)
	}
	var page []state.Record
	for entry := range slices.Chunk(values, entryValues) {
		record, ok := parseEntry(entry, held.partition, after+uint64(len(page)))
		if !ok {
			break // The next page begins here, and so reports it.
		}
		page = append(page, record)
	}
	if len(page) == 0 {
		return nil, l.client.damaged(held.keys[1], fmt.Errorf("record %d is missing or malformed", after+1))
	}
	return page, nil
}

// parseEntry reads the stream entry that should follow an index.
func parseEntry(entry []string, partition int, after uint64) (state.Record, bool) {
	if len(entry) != entryValues || entry[0] != strconv.FormatUint(after+1, 10)+"-0" {
		return state.Record{}, false
	}
	previous, previousErr := strconv.ParseUint(entry[1], 10, 64)
	checksum, checksumErr := strconv.ParseUint(entry[2], 10, 64)
	return state.Record{
		Partition: partition,
		Previous:  state.Position{Index: after, Checksum: previous},
		Checksum:  checksum,
		Data:      []byte(entry[3]),
	}, previousErr == nil && checksumErr == nil
}
