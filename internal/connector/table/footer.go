package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/statefun-go/statefun/internal/iceberg"
	"github.com/statefun-go/statefun/internal/objects"
)

const (
	// footerBytes is enough for most footers.
	footerBytes = 32 << 10
	// Bounds let a query skip files. Each makes every manifest larger, so only short ones of the first columns are kept.
	maxBoundBytes, maxBoundedColumns = 64, 100
)

// describeFile returns what a manifest says of a file that this package wrote. It reads only the footer.
func (s *schema) describeFile(ctx context.Context, files objects.Store, name string) (iceberg.File, error) {
	stored, err := files.Open(ctx, name, footerBytes)
	if err != nil {
		return iceberg.File{}, err
	}
	defer func() { _ = stored.Close() }() // It was only read.
	file := iceberg.File{
		Name: name, Bytes: stored.Size, Partition: make([]iceberg.Value, len(s.partitionBy)),
		Nulls: map[int]int64{}, Lower: map[int]iceberg.Value{}, Upper: map[int]iceberg.Value{},
	}
	err = withParquet(stored, s, func(opened *parquet.File, places []int) error {
		file.Rows = opened.NumRows()
		for index, place := range places {
			if place < 0 {
				continue
			}
			c := s.columns[place]
			nulls, lower, upper := boundsOf(opened, index, c.node.Type())
			if at := slices.Index(s.partitionBy, place); at >= 0 {
				file.Partition[at] = lower
			}
			if place >= maxBoundedColumns && c.name != sequenceColumn {
				continue
			}
			if file.Nulls[c.id] = nulls; lower != nil && max(len(lower), len(upper)) <= maxBoundBytes {
				file.Lower[c.id], file.Upper[c.id] = lower, upper
			}
		}
		return nil
	})
	if _, ofTheStore := errors.AsType[*fs.PathError](err); err != nil && !ofTheStore {
		err = damagedError{fmt.Errorf("%s cannot be read: %w", name, err)}
	}
	return file, err
}

type damagedError struct{ error }

// boundsOf returns nil bounds for a column that is all null. Parquet and Iceberg write a bound alike.
func boundsOf(file *parquet.File, column int, kind parquet.Type) (nulls int64, lower, upper iceberg.Value) {
	isLess := func(a, b []byte) bool { return kind.Compare(kind.Kind().Value(a), kind.Kind().Value(b)) < 0 }
	for _, group := range file.Metadata().RowGroups {
		statistics := group.Columns[column].MetaData.Statistics
		if nulls += statistics.NullCount; statistics.NullCount == group.NumRows {
			continue
		}
		if lower == nil || isLess(statistics.MinValue, lower) {
			lower = append(iceberg.Value{}, statistics.MinValue...)
		}
		if upper == nil || isLess(upper, statistics.MaxValue) {
			upper = append(iceberg.Value{}, statistics.MaxValue...)
		}
	}
	return nulls, lower, upper
}
