"""Another engine for the tests of tables: reads and changes one with pyiceberg.

Usage: iceberg_engine.py PLACE COMMAND [ARGUMENT...]

PLACE is a table's path, or a REST catalog's URL with the table's name after a #.
"""

import json
import os
import sys
from typing import Any

import pyarrow
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableResponse, StaticTable, Table
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata


def s3_properties() -> dict[str, str]:
    """With a region, pyiceberg asks no other server for one."""
    return {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_REGION"]}


class PathCatalog(NoopCatalog):
    """Commits as Spark does to a table that has no catalog."""

    def commit_table(
        self, table: Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> CommitTableResponse:
        folder, name = table.metadata_location.rsplit("/", 1)
        version = int(name[1:].split(".")[0]) + 1
        location = f"{folder}/v{version}.metadata.json"
        metadata = update_table_metadata(table.metadata, updates, metadata_location=table.metadata_location)
        ToOutputFile.table_metadata(metadata, table.io.new_output(location))
        with table.io.new_output(f"{folder}/version-hint.text").create(overwrite=True) as hint:
            hint.write(str(version).encode())
        return CommitTableResponse.model_validate({"metadata": metadata, "metadata-location": location})


def load(place: str) -> Table:
    if place.startswith("http://"):
        uri, name = place.split("#")
        listed: Table = RestCatalog("test", uri=uri, **s3_properties()).load_table(name)
        return listed
    found = StaticTable.from_metadata(place, s3_properties())
    return Table(("test", "table"), found.metadata, found.metadata_location, found.io, PathCatalog("test"))


def show(value: Any) -> None:
    print(json.dumps(value, default=str))


def snapshots(table: Table) -> None:
    """Prints each snapshot with its rows, the oldest first."""
    for snapshot in sorted(table.snapshots(), key=lambda each: each.sequence_number or 0):
        rows = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist()
        show({"operation": snapshot.summary and snapshot.summary.operation.value, "rows": rows})


def scan(table: Table, row_filter: str = "true") -> None:
    """Prints the rows that match, and how many files had to be read for them."""
    matching = table.scan(row_filter)
    rows = matching.to_arrow()
    types = {field.name: str(field.field_type) for field in table.schema().fields}
    show({"files": len(list(matching.plan_files())), "types": types, "rows": rows.to_pylist()})


def compact(table: Table) -> None:
    table.overwrite(table.scan().to_arrow())


def append(table: Table, row: str) -> None:
    table.append(pyarrow.Table.from_pylist([json.loads(row)], schema=table.schema().as_arrow()))


def rename(table: Table, column: str, name: str) -> None:
    table.update_schema().rename_column(column, name).commit()


def tag(table: Table, name: str) -> None:
    table.manage_snapshots().create_tag(table.metadata.current_snapshot_id or 0, name).commit()


if __name__ == "__main__":
    commands: dict[str, Any] = {command.__name__: command for command in (snapshots, scan, compact, append, rename, tag)}
    commands[sys.argv[2]](load(sys.argv[1]), *sys.argv[3:])
