PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10
INSTALLED := .venv/installed

.PHONY: setup quickstart test test-slow test-all lint

setup: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

quickstart: setup
	$(BIN)/python train.py --config quickstart
	$(BIN)/stylegan generate --network runs/quickstart --seeds 0-99 --grid --outdir runs/quickstart

test: setup
	$(PYTEST) -m "not slow"

# Whole steps, and what depends on rounding, are checked as users compile it, without the flags of tests/conftest.py.
test-slow: setup
	$(PYTEST) -m "slow and not optimised"
	XLA_FLAGS= $(PYTEST) -m optimised --dist load tests/reference

test-all: test test-slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
