#!/usr/bin/env bash
# Makes a debug build of an earlier commit, once, and prints the path of its binary.
#
#   scripts/build-release.sh COMMIT
set -euo pipefail

cd "$(dirname "$0")/.."
say() { echo "build-release: $*" >&2; }

if ! commit=$(git rev-parse --verify --quiet "${1:?name a commit}^{commit}"); then
  say "this clone lacks the commit $1. If it is shallow, run: git fetch --unshallow"
  exit 1
fi
folder=$PWD/.tools/releases/$commit

if [[ ! -x $folder/ackgate ]]; then
  say "building $1"
  mkdir -p "$folder"
  scratch=$(mktemp -d "$folder/build.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  git archive "$commit" | tar -x -C "$scratch"

  # Most dependencies are the same as today's, so start from a copy of them, and optimise as today's
  # test profile does. The build directory itself is not shared, since the old binary would replace
  # the new one there.
  built=${CARGO_TARGET_DIR:-target}/debug
  if [[ -d $built/deps ]]; then
    mkdir -p "$scratch/target/debug"
    (cd "$built" && tar -c --format=posix --exclude '*ackgate*' .fingerprint build deps/lib* deps/*.d) |
      tar -x -C "$scratch/target/debug" || say "what could not be copied will be compiled"
  fi

  (cd "$scratch" && CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_OPT_LEVEL=1 \
    cargo build --locked --target-dir target >&2)
  mv "$scratch/target/debug/ackgate" "$folder/ackgate"
fi
echo "$folder/ackgate"
