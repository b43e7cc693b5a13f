PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo lab test lint bench docs screenshots

demo: $(VENV)/.core
	$(BIN)/nbflow demo

lab: $(VENV)/.all
	$(BIN)/jupyter lab notebooks/tour.ipynb

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m tests.benchmarks

# Writes docs/components.md from the classes.
docs: $(VENV)/.dev
	$(BIN)/python -m tests.docs.reference

screenshots: $(VENV)/.dev
	$(BIN)/python -m tests.browser.screenshots

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[all]"
	@touch $(VENV)/.core $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[all,dev,bench]"
	@touch $(VENV)/.core $(VENV)/.all $@
