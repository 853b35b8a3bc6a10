#!/usr/bin/env bash
# Runs ruff and mypy on the project's Python.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=.tools/python/bin
$programs/ruff check --no-cache tools/python
$programs/ruff format --no-cache --check tools/python
$programs/mypy --config-file tools/python/pyproject.toml --cache-dir .tools/mypy-cache tools/python
