"""A REST catalog for the tests of tables. pyiceberg checks and applies each request, so none of that is ours.

Usage: iceberg_catalog.py DIRECTORY

It prints its URL, and serves until its standard input ends.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import CommitTableRequest, CommitTableResponse, Table

from iceberg_engine import s3_properties

STATUSES: dict[type[Exception], int] = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
    exceptions.CommitFailedException: 409,
}

catalog = SqlCatalog("test", uri=f"sqlite:///{sys.argv[1]}/catalog.db", warehouse=sys.argv[1], **s3_properties())


def described(table: Table | CommitTableResponse) -> dict[str, Any]:
    return {"metadata-location": table.metadata_location, "metadata": json.loads(table.metadata.model_dump_json())}


def answer(method: str, path: list[str], body: dict[str, Any]) -> dict[str, Any]:
    match method, *path:
        case "GET", "v1", "config":
            return {"defaults": {}, "overrides": {"prefix": "main"}}
        case "POST", "v1", "main", "namespaces":
            catalog.create_namespace(tuple(body["namespace"]))
            return body
        case "POST", "v1", "main", "namespaces", namespace, "register":
            return described(catalog.register_table(f"{namespace}.{body['name']}", body["metadata-location"]))
        case "POST", "v1", "main", "namespaces", namespace, "tables":
            asked = CreateTableRequest.model_validate({"write-order": None, **body})
            name = f"{namespace}.{asked.name}"
            assert asked.partition_spec is not None
            made = catalog.create_table(
                name, asked.table_schema, asked.location, asked.partition_spec, properties=asked.properties
            )
            return described(made)
        case "GET", "v1", "main", "namespaces", namespace, "tables", name:
            return described(catalog.load_table(f"{namespace}.{name}"))
        case "POST", "v1", "main", "namespaces", namespace, "tables", name:
            commit = CommitTableRequest.model_validate(body)
            return described(catalog.commit_table(catalog.load_table(f"{namespace}.{name}"), commit.requirements, commit.updates))
        case "DELETE", "v1", "main", "namespaces", namespace, "tables", name:
            catalog.drop_table(f"{namespace}.{name}")
            return {}
    raise ValueError(f"there is no route {method} {path}")


class Handler(BaseHTTPRequestHandler):
    def serve(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = [unquote(part).replace("\x1f", ".") for part in urlsplit(self.path).path.split("/")[1:]]
        try:
            status, result = 200, answer(self.command, path, body)
        except Exception as error:  # noqa: BLE001
            status = STATUSES.get(type(error), 400)
            result = {"error": {"message": str(error), "type": type(error).__name__, "code": status}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, format: str, *args: Any) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
