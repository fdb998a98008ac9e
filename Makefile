PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test judge benchmark

demo: .venv/base.stamp
	mkdir -p build
	$(BIN)/floodline simulate demo -o build/demo.pcap
	$(BIN)/floodline detect build/demo.pcap --report build/demo.html

test: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

judge: .venv/dev.stamp
	$(BIN)/python -m judge.build
	$(BIN)/python -m judge.familiar

benchmark: .venv/base.stamp
	$(BIN)/pip install --quiet --editable '.[benchmark]'
	$(BIN)/python -m benchmarks.detect
	$(BIN)/python -m benchmarks.flows
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.commands

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/base.stamp
