// Package iceberg keeps the list of a table's files as Apache Iceberg does, in format 2, with a REST catalog or with none.
//
// Schemas, partition specs and manifests come from the root package of apache/iceberg-go. Table metadata and commits
// are here, because that library's packages for them would cost every process 20 MiB and 0.1 s as it starts.
package iceberg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	format "github.com/apache/iceberg-go"

	"github.com/statefun-go/statefun/internal/objects"
)

var (
	// ErrNoTable says that neither the place nor the catalog has one.
	ErrNoTable = errors.New("there is no Iceberg table")
	// ErrConflict refuses a commit to metadata that is no longer current. It was not made, unless by an earlier attempt.
	ErrConflict = errors.New("another writer keeps changing the table")
)

// Table is one table, which need not exist.
type Table struct {
	Files objects.Store
	// Catalog is nil for a table whose files alone say which metadata is current.
	Catalog *Catalog
	// Retention is how long a snapshot is kept after it was last current.
	Retention time.Duration
	// IgnoreHint has Load list the versions, for a hint that a very late writer has set back.
	IgnoreHint bool
}

// Column is a column at the top level of a schema.
type Column struct {
	// ID is given by the table.
	ID   int
	Name string
	// Type is as in the specification, such as timestamptz.
	Type string
}

// Load returns the current metadata. That of a table which has yet to be put in its catalog comes from its files.
func (t Table) Load(ctx context.Context) (*Metadata, error) {
	// The hint is read first, so that what replaces it is no older.
	current, err := t.readHint(ctx)
	if err != nil {
		return nil, err
	}
	var m *Metadata
	if err = ErrNoTable; t.Catalog != nil {
		m, err = t.loadListed(ctx)
	}
	if errors.Is(err, ErrNoTable) {
		m, err = t.loadHinted(ctx, current)
	}
	if err != nil {
		return nil, err
	}
	m.hint = current
	return m, nil
}

func (t Table) loadListed(ctx context.Context) (*Metadata, error) {
	m, location, err := t.Catalog.load(ctx)
	if err != nil {
		return nil, err
	}
	if m.file, _ = within(t.Files.URL(), location); m.file == "" && t.Moved(m) {
		return nil, fmt.Errorf("the catalog has %s at %s: give the egress that path, or another table of the catalog", t.Catalog.Table, m.Location)
	}
	return m, nil
}

// Moved reports whether the metadata names the files by another place than the one that they are in. A commit mends that.
func (t Table) Moved(m *Metadata) bool { return plainPlace(m.Location) != plainPlace(t.Files.URL()) }

// Create makes an empty table that is partitioned by the values of some columns.
func (t Table) Create(ctx context.Context, columns []Column, partitionBy []string, properties map[string]string) error {
	schema, err := withColumns(format.NewSchema(0), 0, 0, columns)
	if err != nil {
		return err
	}
	var fields []format.PartitionField
	for i, name := range partitionBy {
		source, _ := schema.FindFieldByName(name)
		fields = append(fields, format.PartitionField{
			SourceIDs: []int{source.ID}, FieldID: format.PartitionDataIDStart + i, Name: name, Transform: format.IdentityTransform{},
		})
	}
	spec := format.NewPartitionSpec(fields...)
	if t.Catalog != nil {
		return t.Catalog.create(ctx, t.Files.URL(), schema, spec, properties)
	}
	if err := t.checkConditions(ctx); err != nil {
		return err
	}
	return t.writeVersion(ctx, 1, newMetadata(t.Files.URL(), schema, spec, properties))
}

// Register puts a table in its catalog.
func (t Table) Register(ctx context.Context, m *Metadata) error {
	return t.Catalog.register(ctx, t.Files.URL()+"/"+m.file)
}

func (t Table) apply(ctx context.Context, base *Metadata, u update) error {
	if t.Catalog != nil {
		return t.Catalog.commit(ctx, base, u)
	}
	return t.writeNext(ctx, base, u)
}

// withColumns returns a schema with more columns, all of which may be null.
func withColumns(schema *format.Schema, schemaID, lastColumnID int, columns []Column) (*format.Schema, error) {
	fields := schema.Fields()
	for i, c := range columns {
		var field format.NestedField
		if err := json.Unmarshal(encode(map[string]any{"id": lastColumnID + 1 + i, "name": c.Name, "type": c.Type, "required": false}), &field); err != nil {
			return nil, err
		}
		fields = append(fields, field)
	}
	return format.NewSchemaWithIdentifiers(schemaID, schema.IdentifierFieldIDs, fields...), nil
}

// plainPlace drops what differs between engines' spellings of a place.
func plainPlace(url string) string {
	if path, isFile := strings.CutPrefix(url, "file:"); isFile {
		return "/" + strings.Trim(path, "/")
	}
	return strings.TrimRight(strings.Replace(url, "s3a://", "s3://", 1), "/")
}

// within returns the name of a file below a place.
func within(place, url string) (name string, isBelow bool) {
	name, isBelow = strings.CutPrefix(plainPlace(url), plainPlace(place)+"/")
	if !isBelow || strings.Contains("/"+name, "/../") {
		return "", false
	}
	return name, true
}

// encode is for values with which Marshal cannot fail.
func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}
