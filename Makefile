# Each target installs what it needs, and the machine lacks, into .tools/.

SHELL := bash
export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/.tools/venv/bin:$(PATH)

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
export ACKGATE_BIN := $(if $(filter /%,$(TARGET_DIR)),,$(CURDIR)/)$(TARGET_DIR)/debug/ackgate

# How many processes pytest uses.
JOBS ?= 4
# How many seeds `make simulate` tries, and the first of them.
SEEDS ?= 100000
FROM ?=

.PHONY: build test test-rust test-sdk test-process lint lint-rust lint-proto lint-python \
	generate bench simulate demo
# Targets share .tools/ and the build directory.
.NOTPARALLEL:

build:
	cargo build --locked

test: lint test-rust test-sdk test-process

test-rust:
	@scripts/tools.sh nats-server
	cargo test --locked

test-sdk:
	@scripts/tools.sh python-dev
	pytest -q -n $(JOBS) clients/python/tests

test-process: build
	@scripts/tools.sh nats-server grpcurl python-dev
	pytest -q -n $(JOBS) --timeout 300 tests/process

lint: lint-rust lint-proto lint-python

lint-rust:
	@scripts/tools.sh rust-linters
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings

lint-proto:
	@scripts/tools.sh buf
	cd proto && buf lint
	cd proto && buf format --diff --exit-code

lint-python:
	@scripts/tools.sh python-dev
	ruff check
	ruff format --check
	mypy --config-file clients/python/pyproject.toml clients/python/src examples/demo
	scripts/generate.sh --check

generate:
	@scripts/tools.sh python-dev
	scripts/generate.sh

bench:
	@scripts/tools.sh nats-server
	cargo bench --locked --bench throughput

simulate:
	ACKGATE_SIM_SEEDS=$(SEEDS) $(if $(FROM),ACKGATE_SIM_FROM=$(FROM)) \
		cargo test --locked --release --test simulator -- --nocapture

demo: build
	@scripts/tools.sh nats-server python-sdk
	python examples/demo/demo.py
