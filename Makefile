PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Side by side, a file at a time, since the tests of a file share their set-up.
PYTEST = $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile
# Where namespaces can be made (Linux, as root); elsewhere the cluster tests skip.
UNSHARE = unshare --net --mount --pid --fork --kill-child --mount-proc
SANDBOX = $(shell $(UNSHARE) true 2>/dev/null && echo "$(UNSHARE) sh -c '\"\$$@\"; exit \$$?' -")

.PHONY: install table1 test test-extras test-cluster test-install lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

table1: install
	$(BIN)/sweeps run table1

test: install
	$(PYTEST)

test-extras: install
	$(BIN)/python -m pip install --quiet --editable '.[extras]'
	$(PYTEST) -m extras

test-cluster: install
	$(SANDBOX) $(BIN)/pytest -m cluster

test-install: install
	$(BIN)/pytest -m install

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: install
	$(BIN)/python -m pip install --quiet --editable '.[peers]'
	$(BIN)/python benchmarks/run.py $(ONLY)
