#!/usr/bin/env bash
# Installs what tools/python/requirements.txt lists into .tools/python, unless that is already done.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=.tools/python
cmp -s tools/python/requirements.txt $environment/requirements.txt && exit
python3 -m venv --clear $environment
$environment/bin/pip install --quiet --disable-pip-version-check --requirement tools/python/requirements.txt
cp tools/python/requirements.txt $environment/
