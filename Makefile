PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Where namespaces can be made (Linux, as root); elsewhere the cluster tests skip.
UNSHARE = unshare --net --mount --pid --fork --kill-child --mount-proc
SANDBOX = $(shell $(UNSHARE) true 2>/dev/null && echo "$(UNSHARE) sh -c '\"\$$@\"; exit \$$?' -")

.PHONY: install table1 test test-cluster test-install lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

table1: install
	$(BIN)/sweeps run table1

test: install
	$(BIN)/pytest

test-cluster: install
	$(SANDBOX) $(BIN)/pytest -m cluster

test-install: install
	$(BIN)/pytest -m install

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m pip install --quiet --editable '.[peers]'
	$(BIN)/python benchmarks/run.py $(ONLY)
