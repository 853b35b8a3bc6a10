#!/usr/bin/env bash
# Runs ESLint on the project's JavaScript, and checks the JSDoc types of what is not a test.
# The files in tools/node/unchecked.txt get neither check.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install-node-modules.sh tools/node

programs=tools/node/node_modules/.bin
unchecked=tools/node/unchecked.txt

files=() sources=()
while IFS= read -r file; do
	grep -qxF "$file" "$unchecked" && continue
	files+=("$file")
	case $file in
	e2e/* | */testdata/* | *.test.*) ;;
	*) sources+=("$file") ;;
	esac
done < <(find . -name node_modules -prune -o -name '.?*' -prune -o -type f \( -name '*.js' -o -name '*.[cm]js' \) -print | cut -c3-)

"$programs/eslint" --config tools/node/eslint.config.mjs --max-warnings 0 "${files[@]}"

# tsc also reports on the files that these import, so its errors in unchecked files are dropped. An error starts
# with its file's name and a bracket, and goes on in indented lines.
report=$("$programs/tsc" --noEmit --allowJs --checkJs --strict --skipLibCheck --pretty false \
	--target esnext --module preserve "${sources[@]}") || [[ -n $report ]]
awk -F'(' 'NR == FNR { unchecked[$0]; next } /^[^ ]/ { shown = !($1 in unchecked) } shown { print; failed = 1 } END { exit failed }' \
	"$unchecked" - <<<"$report"
