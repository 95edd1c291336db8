# Each target does its own set-up, from uv.lock, and needs only Python 3.11+ and make.
#   ARGS     goes to the demo or to pytest:  make test ARGS="tests/store -x"
#   WORKERS  test processes, each with servers of its own; 0 runs in one
#   BENCH    names modules of benchmarks/; the default is all of them
#   UV       a uv of your own;  PYTHON  the interpreter for a new .venv

PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; assert sys.version_info >= (3, 11); print(sys.executable)' 2>/dev/null && break; done)
FOUND_PYTHON = "$(or $(PYTHON),$(error Python 3.11 or later is not on PATH; install it, or set PYTHON))"
UV ?= .tools/uv
# Naming an interpreter for a .venv that exists could make uv replace it.
SYNC = UV_PROJECT_ENVIRONMENT=.venv $(UV) sync --frozen --no-python-downloads \
	$(if $(wildcard .venv/bin/python),,--python $(FOUND_PYTHON))
BIN := .venv/bin
WORKERS ?= 3
# Message types belong in the profile. The demo plays a workflow, and `slice` is also a kind of file.
WORKFLOW_WORDS := --profile swf --min-active-owners 1 --exclude '**/daemon/demo/**' --ignore-value slice --scan-id lint

export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start the program hundreds of times, and it should not be compiled for each.
unexport VIRTUAL_ENV PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-unit lint lint-js bench chaos setup

help:
	@echo "make demo    run the daemon on the embedded database, with a workflow flowing into it"
	@echo "make test    run the tests; the summary names each one that was skipped, and why"
	@echo "make test-unit  run the tests that need no server, in a few seconds"
	@echo "make lint    ruff, mypy, import-linter, the duplication scan; then lint-js, which is tsc and Biome"
	@echo "make bench   run the benchmarks, or those named in BENCH="
	@echo "make chaos   run the slow tests, then the fault injector"
	@echo "make setup   only install, into .venv"

demo: | $(filter .tools/uv,$(UV))
	@$(SYNC) --no-dev --inexact
	$(BIN)/episoded demo $(ARGS)

test: setup
	$(BIN)/pytest -n $(WORKERS) --dist loadfile $(ARGS)

test-unit: setup
	$(BIN)/pytest tests/unit $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/episoded duplication --project-root services $(WORKFLOW_WORDS) --check
	@$(MAKE) --no-print-directory lint-js

# Only this check needs Node: the lane view needs no build step.
lint-js:
ifneq ($(shell command -v node >/dev/null && command -v npm),)
	@test node_modules/.package-lock.json -nt package-lock.json || npm ci --ignore-scripts --no-audit --no-fund
	npm run --silent lint
else
	@echo "lint-js is skipped: Node and npm are not on PATH"
	@test "$(CI)" != true
endif

bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

chaos: setup
	$(BIN)/pytest -m slow $(ARGS)
	$(BIN)/python -m tests.chaos

setup: | $(filter .tools/uv,$(UV))
	@$(SYNC) --inexact

.tools/uv: uv.lock
	$(FOUND_PYTHON) scripts/get_uv.py $@
