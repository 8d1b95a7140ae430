#!/usr/bin/env bash
# Fuzzes the properties in tests/parsers, one target after another, until one fails.
#
#   [SECONDS_EACH=180] scripts/fuzz.sh [TARGET...]
#
# A run goes on from the inputs that earlier ones left in fuzz/corpus. An input that fails is kept in
# fuzz/artifacts. libFuzzer is built from source, which takes a C++ compiler.
set -euo pipefail

CARGO_FUZZ_VERSION=0.13.2

cd "$(dirname "$0")/.."
PATH=$PWD/.tools/bin:$PATH

if ! command -v cargo-fuzz >/dev/null; then
  echo "fuzz: building cargo-fuzz $CARGO_FUZZ_VERSION" >&2
  cargo install --locked --debug --root .tools "cargo-fuzz@$CARGO_FUZZ_VERSION"
fi

targets=${*:-$(cargo fuzz list)}
for target in $targets; do
  echo "fuzz: $target" >&2
  # Ackgate has no unsafe code, and without a sanitizer stable Rust will do. The dev profile of
  # fuzz/Cargo.toml checks for overflow.
  cargo fuzz run --dev --sanitizer none "$target" -- \
    -max_total_time="${SECONDS_EACH:-180}" -max_len=2048 -len_control=0 -timeout=20 \
    -verbosity=0 -print_funcs=0 -print_final_stats=1
done
