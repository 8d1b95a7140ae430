#!/usr/bin/env bash
# Times the engine alone. With Valgrind, it also counts the instructions for each message.
set -euo pipefail
cd "$(dirname "$0")/.."

MESSAGES=200000

cargo bench --locked --bench engine
command -v valgrind >/dev/null || exit 0
for row in plain keyed retries; do
    cargo bench --quiet --locked --bench engine --config \
        "target.'cfg(all())'.runner = 'valgrind --tool=cachegrind --cachegrind-out-file=/dev/null'" \
        -- "$row" "$MESSAGES" 2>&1 |
        awk -v row="$row" -v messages="$MESSAGES" '/ I +refs:/ {
            gsub(",", "", $NF)
            printf "%-8s %d instructions a message\n", row, $NF / messages
        }'
done
