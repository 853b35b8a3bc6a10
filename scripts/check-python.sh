#!/usr/bin/env bash
# Runs ruff and mypy on the project's Python.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=.tools/python/bin
settings=tools/python/pyproject.toml
sources=(tools/python e2e/functions/python)
$programs/ruff check --no-cache --config $settings "${sources[@]}"
$programs/ruff format --no-cache --config $settings --check "${sources[@]}"
$programs/mypy --config-file $settings --cache-dir .tools/mypy-cache "${sources[@]}"
