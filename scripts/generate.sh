#!/usr/bin/env bash
# Generates the Python stubs from proto/ackgate/v1. With --check, only compares.
set -euo pipefail

cd "$(dirname "$0")/.."
PATH=$PWD/.tools/venv/bin:$PATH
stubs=clients/python/src/ackgate/v1
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT

python -m grpc_tools.protoc --proto_path=proto \
  --python_out="$fresh" --grpc_python_out="$fresh" \
  --mypy_out="quiet:$fresh" --mypy_grpc_out="quiet:$fresh" \
  proto/ackgate/v1/*.proto

if [[ ${1:-} != --check ]]; then
  rm -f "$stubs"/*_pb2*
  cp "$fresh"/ackgate/v1/* "$stubs"
elif ! diff -rq -x __init__.py -x __pycache__ "$fresh/ackgate/v1" "$stubs"; then
  echo "The Python stubs are out of date: run 'make generate'." >&2
  exit 1
fi
