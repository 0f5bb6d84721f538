#!/usr/bin/env bash
# Rehearses scripts/hardware at small sizes, and with parts that go wrong.
source "$(dirname "$0")/../scripts/common.sh"
cargo build --locked
need_python python/requirements.txt
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
report=$scratch/report.md

expect() {
    for words in "$@"; do
        grep --quiet --fixed-strings -- "$words" "$report" ||
            { cat "$report"; echo "The report lacks: $words" >&2; exit 1; }
    done
}

scripts/hardware --small --limit 600 --out "$report" target/debug/wgpu-optim || { cat "$report"; exit 1; }
expect '| verify | ok' '| audit | ok' '| tune | ok' '| verify, tuned | ok' '| bench, compact | ok' \
    '| peers | ok' '"case": "adam/defaults"' 'tuning.json' 'of ceiling' 'foreach AdaDelta'

# A binary whose `verify` finds a mismatch, whose audit crashes and whose `tune` hangs.
cat >"$scratch/broken" <<'END'
#!/bin/sh
case $1 in
verify) echo "a mismatch"; exit 1 ;;
--rule) kill -SEGV $$ ;;
tune) exec sleep 600 ;;
*) echo "it ran $*" ;;
esac
END
chmod +x "$scratch/broken"
status=0
PYTHON=$scratch/no-python scripts/hardware --limit 3 --out "$report" "$scratch/broken" 2>/dev/null || status=$?
[ "$status" = 1 ]
expect '| verify | FAILED: exit code 1' 'a mismatch' '| audit | FAILED: exit code 139' \
    '| tune | FAILED: not done in 3 s' '| bench, small tensors | ok' 'it ran bench --size 268435456' \
    '| peers | left out'
echo "Parts that fail do not stop the others."
