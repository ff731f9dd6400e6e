#!/usr/bin/env bash
# usage: lint.sh [--fix] [FILE...]
# Checks the named files, or the whole tree. --fix only reformats them.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${SPOTTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/spotter-dev}
bin=$tools/lint/bin
biome=$tools/lint-web/bin/biome

fix=false
if [ "${1:-}" = --fix ]; then
    fix=true
    shift
fi
files=("$@")
if [ ${#files[@]} -eq 0 ]; then
    mapfile -t files < <(git ls-files --cached --others --exclude-standard)
fi

# each PATTERN COMMAND...: runs COMMAND on the files whose path matches, if there are any.
each() {
    local pattern=$1
    shift
    printf '%s\n' "${files[@]}" | { grep -P "$pattern" || true; } | xargs -r -d '\n' "$@"
}

if $fix; then
    each '\.[ch]$' clang-format -i
    each '\.py$' "$bin/ruff" check --quiet --select I --fix
    each '\.py$' "$bin/ruff" format --quiet
    each '\.(js|css)$' "$biome" format --write
    exit
fi

each '\.[ch]$' clang-format --dry-run --Werror
each '\.[ch]$|^tests/.*\.py$' /usr/bin/python3 scripts/check_source.py
each '\.py$' "$bin/ruff" format --quiet --check
each '\.py$' "$bin/ruff" check --quiet
each '^(?!tests/|examples/).*\.py$' "$bin/mypy" --no-error-summary
each '^examples/.*\.py$' -n 1 "$bin/mypy" --no-error-summary # they share a module name
each '\.(js|css)$' "$biome" check --error-on-warnings
each '\.sh$|^\.ci/run$' shellcheck
each '\.c$' -n 4 -P "$(nproc)" clang-tidy --quiet -p build/asan 2>&1 |
    { grep -v 'warnings\? generated\.$' || true; }
