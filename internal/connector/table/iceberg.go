package table

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/statefun-go/statefun/internal/iceberg"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/internal/objects"
)

// icebergKeeper keeps a table of Parquet files, in which each commit is a snapshot.
type icebergKeeper struct {
	table iceberg.Table
	spec  module.Table
	grown *partitionSet
}

func icebergColumns(columns []module.Column) (all []iceberg.Column) {
	for _, c := range columns {
		all = append(all, iceberg.Column{Name: c.Name, Type: columnKinds[c.Type].iceberg})
	}
	return all
}

// columnsOf returns the columns as Iceberg has them, since another engine may change them. Only described says which hold JSON.
func columnsOf(metadata *iceberg.Metadata, described []module.Column) (columns []module.Column) {
	for _, c := range metadata.Columns() {
		column := module.Column{Name: c.Name, Type: module.ColumnType("Iceberg's " + c.Type)}
		for name, kind := range columnKinds {
			if kind.iceberg == c.Type && (c.Type != columnKinds[module.JSONColumn].iceberg ||
				(name == module.JSONColumn) == slices.Contains(described, module.Column{Name: c.Name, Type: module.JSONColumn})) {
				column.Type = name
			}
		}
		if c.Name != sequenceColumn {
			columns = append(columns, column)
		}
	}
	return columns
}

func knownColumns(columns []module.Column) []module.Column {
	return slices.DeleteFunc(slices.Clone(columns), func(c module.Column) bool { return columnKinds[c.Type] == nil })
}

// schema has those of the table's columns whose types this package knows.
func (found *view) schema() (*schema, error) {
	known := found.layout
	known.Columns = knownColumns(known.Columns)
	s, err := newSchema(known)
	if err != nil || found.metadata == nil {
		return s, err
	}
	s.mappedIDs = found.metadata.MappedIDs()
	for _, c := range found.metadata.Columns() {
		if place, known := s.places[c.Name]; known {
			s.columns[place].id = c.ID
		}
	}
	if s.columns[len(s.columns)-1].id == 0 {
		return nil, refuse("another engine has dropped or renamed its column %s: change that back, or %s", sequenceColumn, startAnother)
	}
	return s, nil
}

func (k icebergKeeper) create(ctx context.Context, d description) error {
	properties := map[string]string{}
	if d.Version == formatVersion {
		properties[descriptionProperty] = string(encode(d))
	}
	columns := append(slices.Clone(d.Columns), module.Column{Name: sequenceColumn, Type: module.LongColumn})
	return k.table.Create(ctx, icebergColumns(columns), d.PartitionBy, properties)
}

func (k icebergKeeper) prepare(ctx context.Context, base *view, c *change) error {
	s, err := base.schema()
	if err != nil || len(c.Add) == 0 {
		return err
	}
	c.prepared.Add = make([]iceberg.File, len(c.Add))
	return inParallel(len(c.Add), func(i int) (err error) {
		c.prepared.Add[i], err = s.describeFile(ctx, k.table.Files, c.Add[i])
		return lostIfMissing(err)
	})
}

// overwriteTag names the snapshot from before the overwrite that followed so many others.
func overwriteTag(earlier int64) string {
	return iceberg.OwnTag(fmt.Sprint("before-overwrite-", earlier+1))
}

func (k icebergKeeper) canUndo(latest *view, overwrites int64) bool {
	return latest.metadata != nil && latest.metadata.Tagged(overwriteTag(overwrites)) != 0
}

func (k icebergKeeper) commit(ctx context.Context, base *view, next description, c change) error {
	s, err := base.schema()
	if err != nil {
		return err
	}
	snapshot := c.prepared
	snapshot.Properties = map[string]string{descriptionProperty: string(encode(next))}
	snapshot.Columns = icebergColumns(next.Columns[len(knownColumns(base.Columns)):])
	if base.Version < formatVersion {
		snapshot.Properties[iceberg.NameMapping] = base.metadata.MappingByName()
	}
	if c.Clear != nil {
		snapshot.Tag, snapshot.TagFor = overwriteTag(base.Progress.Overwrites), k.spec.OverwriteRetention
		snapshot.Remove = func(entry iceberg.Entry) (bool, error) {
			if entry.Partition == nil {
				return false, refuse("%s is partitioned otherwise than the table, so no partition can be overwritten: compact the table with another engine", entry.FilePath())
			}
			return s.partitionOf(entry.Partition) == *c.Clear, nil
		}
	}
	if c.Cut {
		if err := k.planCut(ctx, base, s, next.Progress, &snapshot); err != nil {
			return err
		}
	}
	if err := k.table.Commit(ctx, base.metadata, snapshot); err != nil {
		return err
	}
	for _, file := range snapshot.Add {
		k.grown.add(s.partitionOf(file.Partition), file.Partition)
	}
	return nil
}

func (s *schema) partitionOf(values []iceberg.Value) string {
	r := make(row, len(s.columns))
	for i, place := range s.partitionBy {
		if values[i] != nil {
			r[place] = s.columns[place].node.Type().Kind().Value(values[i])
		}
	}
	return string(s.appendPartition(nil, r))
}

// planCut goes by the rows' numbers, so it needs no snapshot as old as the savepoint, and keeps what other engines have done.
// Only to undo an overwrite does it start from an earlier snapshot.
func (k icebergKeeper) planCut(ctx context.Context, base *view, s *schema, kept progress, snapshot *iceberg.Change) error {
	if base.Progress.Overwrites > kept.Overwrites {
		if snapshot.From = base.metadata.Tagged(overwriteTag(kept.Overwrites)); snapshot.From == 0 {
			return errOverwritten
		}
		for number := kept.Overwrites; number < base.Progress.Overwrites; number++ {
			snapshot.Untag = append(snapshot.Untag, overwriteTag(number))
		}
	}
	// No row up to this number is to go, whatever its bucket.
	safe := int64(math.MaxInt64)
	for bucket, sequence := range base.Progress.Sequences {
		if sequence > kept.Sequences[bucket] {
			safe = min(safe, kept.Sequences[bucket])
		}
	}
	keeps := func(r row) bool { return r.sequence() <= kept.Sequences[s.bucketOf(r)] }
	removed := map[string]bool{}
	snapshot.Remove = func(entry iceberg.Entry) (bool, error) { return removed[entry.FilePath()], nil }
	return k.table.Scan(ctx, base.metadata, snapshot.From, nil, func(entry iceberg.Entry) error {
		file, isOwn := base.ownFile(entry.Name)
		name := "data/" + iceberg.OwnTag(newToken()) + ".parquet"
		if isOwn {
			last := kept.Sequences[file.bucket]
			if removed[entry.FilePath()] = file.last > last; file.last <= last || file.first > last {
				return nil
			}
			file.last, file.token = last, newToken()
			name = file.name()
		} else if highest := entry.UpperBoundValues()[s.columns[len(s.columns)-1].id]; len(highest) == 8 && parquet.Int64.Value(highest).Int64() <= safe {
			return nil
		}
		if err := checkReadable(entry); err != nil {
			return err
		}
		var total, staying int
		err := s.readFile(ctx, k.table.Files, entry.Name, func(r row) error {
			if total++; keeps(r) {
				staying++
			}
			return nil
		})
		if removed[entry.FilePath()] = staying < total; err != nil || staying == total || staying == 0 {
			return err
		}
		if !isOwn && len(knownColumns(base.Columns)) < len(base.Columns) {
			return refuse("%s must be rewritten, and may have columns of types that statefun does not know: delete the later rows with another engine, or %s", entry.Name, startAnother)
		}
		shorter, err := k.rewrite(ctx, s, name, []string{entry.Name}, keeps)
		snapshot.Add = append(snapshot.Add, shorter)
		return err
	})
}

// checkReadable refuses a file that another engine has left in a form which only a full reader of Iceberg gets right.
func checkReadable(entry iceberg.Entry) error {
	switch {
	case entry.Edited:
		return refuse("another engine has deleted rows with delete files, which statefun does not read: compact the table with that engine, and remove those files")
	case entry.Name == "" || entry.FileFormat() != "PARQUET":
		return refuse("another engine has added %s, which is not a Parquet file within the table's path: have it rewrite that file", entry.FilePath())
	}
	return nil
}

// rewrite puts some rows of some files in a new one.
func (k icebergKeeper) rewrite(ctx context.Context, s *schema, name string, parts []string, keeps func(row) bool) (iceberg.File, error) {
	err := k.table.Files.Write(ctx, name, objects.Condition{}, func(w io.Writer) error {
		return s.format.write(w, s, s.rowsOf(ctx, k.table.Files, parts, keeps))
	})
	if err != nil {
		return iceberg.File{}, err
	}
	return s.describeFile(ctx, k.table.Files, name)
}

func (k icebergKeeper) finish(ctx context.Context, latest *view) error {
	err := k.table.Announce(ctx, latest.metadata)
	for attempt := 0; isConflict(err) && attempt < maxConflicts; attempt++ {
		var metadata *iceberg.Metadata
		if metadata, err = k.table.Load(ctx); err == nil {
			err = k.table.Announce(ctx, metadata)
		}
	}
	return err
}

func (k icebergKeeper) clean(ctx context.Context, latest *view) error {
	return k.table.Sweep(ctx, latest.metadata, func(name string) bool {
		file, isOwn := latest.ownFile(name)
		return isOwn && file.first <= latest.Progress.Sequences[file.bucket]
	})
}
