#!/usr/bin/env bash
# Usage: install-jars.sh NAME
# Puts the jars that tools/NAME/pom.xml names in .tools/NAME, unless that is already done.
# They come from the repository that Maven is set up to use.
set -euo pipefail
cd "$(dirname "$0")/.."

pom=tools/${1:?name a folder in tools}/pom.xml
jars=$PWD/.tools/$1
[[ -f $pom ]] || { echo "There is no $pom." >&2; exit 1; }
cmp -s "$pom" "$jars/pom.xml" && exit
echo "Fetching the jars of $pom with Maven."
rm -rf "$jars"
mvn --batch-mode --quiet --strict-checksums --file "$pom" dependency:copy-dependencies -DoutputDirectory="$jars"
cp "$pom" "$jars/pom.xml"
