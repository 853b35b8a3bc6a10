package main

import "testing"

func TestTableRead(t *testing.T) {
	sh := shell{t: t}
	sh.run("table read ../../internal/connector/table/testdata/v1-parquet/orders", 0, `{"order_id":"a3","day":"1","total":1.5,"_seq":`)
	sh.run("table read --all ../../internal/connector/table/testdata/v2-parquet/orders", 0, `{"order_id":"a3","day":"1","total":1.5,"_seq":`)
	sh.run("table read gs://bucket/orders", exitFailure, "s3://BUCKET/PREFIX")
	sh.run("table read "+t.TempDir(), exitFailure, "is not a table")
	sh.run("table read", exitUsage, "the path of one table")
	sh.run("table overwrite orders day=1", exitUsage, "slash")
	sh.run("table", exitUsage, "read or overwrite")
}
