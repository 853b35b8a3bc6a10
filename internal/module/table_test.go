package module

import (
	"strings"
	"testing"
	"time"
)

const tableSpec = "id: shop/orders, path: ./warehouse/orders/, columns: {order_id: string, day: date, total: double}, key: order_id, "

func TestTable(t *testing.T) {
	want := Table{
		ID: shop("orders"), Path: "warehouse/orders", Format: Parquet, Key: []string{"order_id"}, Buckets: 16, CommitInterval: 5 * time.Second,
		Columns: []Column{{"order_id", StringColumn}, {"day", DateColumn}, {"total", DoubleColumn}}, Location: line(6),
		SnapshotRetention: time.Hour, OverwriteRetention: 24 * time.Hour,
	}
	equal(t, mustLoad(t, component("table.v1/egress", tableSpec)).Tables, []Table{want})

	spec := strings.NewReplacer("key: order_id", "key: [day, order_id]", "double", "BIGINT").Replace(tableSpec)
	want.Key, want.Columns[2].Type = []string{"day", "order_id"}, LongColumn
	want.Format, want.PartitionBy, want.Buckets, want.CommitInterval = JSONLines, []string{"day"}, 3, time.Minute
	equal(t, mustLoad(t, component("table.v1/egress", spec+"format: jsonl, partitionBy: [day], buckets: 3, commitInterval: 1min")).Tables, []Table{want})
}

const catalogSpec = "catalog: {type: rest, uri: 'https://catalog.test/api', table: shop.orders"

func TestTableOnS3InACatalog(t *testing.T) {
	spec := strings.Replace(tableSpec, "./warehouse", "s3://bucket", 1) + "snapshotRetention: 5min, overwriteRetention: 1h, " + catalogSpec
	got := mustLoad(t, component("table.v1/egress", spec+", warehouse: w, credential: 'id:a:b', scope: all, headers: {x-realm: shop}}")).Tables[0]
	equal(t, []any{got.Path, got.SnapshotRetention, got.OverwriteRetention}, []any{"s3://bucket/orders", 5 * time.Minute, time.Hour})
	equal(t, got.Catalog, &Catalog{
		URI: "https://catalog.test/api", Warehouse: "w", Table: "shop.orders", Headers: map[string]string{"X-Realm": "shop"},
		ClientID: "id", ClientSecret: "a:b", Scope: "all",
	})
}

func TestTableErrors(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(tableSpec, old, replacement, 1) }
	for spec, want := range map[string]string{
		with("./warehouse", "gs://bucket"):                                      "7: spec.path: it is a URL, but not one of S3",
		with("./warehouse", "s3://bucket") + "format: jsonl":                    "7: spec.path: a jsonl table needs a filesystem",
		tableSpec + "format: jsonl, " + catalogSpec + "}":                       "7: spec.catalog: it has no effect unless the format is parquet",
		tableSpec + "snapshotRetention: 0s":                                     "7: spec.snapshotRetention: zero",
		tableSpec + strings.Replace(catalogSpec, "rest", "glue", 1) + "}":       "7: spec.catalog.type: …rest",
		tableSpec + strings.Replace(catalogSpec, "shop.", "", 1) + "}":          "7: spec.catalog.table: it needs a namespace",
		tableSpec + strings.Replace(catalogSpec, "//", "//me:secret@", 1) + "}": "7: spec.catalog.uri: the URL has a user",
		tableSpec + catalogSpec + ", credential: secret}":                       "7: spec.catalog.credential: it is not a client's id and secret",
		tableSpec + catalogSpec + ", credential: 'a:b', token: c}":              "7: spec.catalog.token: …remove one of the two",
		tableSpec + catalogSpec + ", scope: all}":                               "7: spec.catalog.scope: it has no effect without a credential",
		tableSpec + catalogSpec + ", tokn: a}":                                  "7: …tokn",
		with("key: order_id, ", ""):                                             "7: spec: the field key is missing",
		with("key: order_id", "key: id"):                                        `7: spec.key: "id" is not a column`,
		with("key: order_id", "key: [day, day]"):                                "7: spec.key[1]: day is listed twice",
		with("day: date", "_seq: long"):                                         "7: spec.columns._seq: this is not a column name",
		with("day: date", "../day: date"):                                       "7: spec.columns.../day: this is not a column name",
		with("day: date", "Order_ID: date"):                                     "7: …SQL cannot tell it from the column order_id",
		with("day: date", "day: decimal"):                                       `7: spec.columns.day: "decimal" is not known: use one of string`,
		"id: a/b, path: c, key: d":                                              "7: spec: the field columns is missing",
		tableSpec + "partitionBy: [total]":                                      "7: …total is a double column",
		tableSpec + "buckets: 0":                                                "7: spec.buckets: …from 1 to 1024",
		tableSpec + "format: csv":                                               "7: spec.format: …parquet, jsonl",
		tableSpec + "commitInterval: 0s":                                        "7: spec.commitInterval: zero",
	} {
		_, err := loadText(component("table.v1/egress", spec))
		wantLines(t, err, want)
	}
	_, err := loadText(component("table.v1/egress", tableSpec) + "---\nkind: io.statefun.table.v1/egress\nspec: {" + with("shop/", "other/") + "}")
	wantLines(t, err, "9: the table path …is already declared at m.yaml:6")
}
