PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 10
# The build of JAX: cpu, cuda12, cuda13 or tpu. To overrule what is found: make setup ACCELERATOR=cpu
ifndef ACCELERATOR
IN_PLACE := $(filter-out cpu,$(patsubst .venv/installed-%,%,$(wildcard .venv/installed-*)))
ACCELERATOR := $(or $(shell cat .venv/accelerator 2>/dev/null),$(IN_PLACE),$(shell $(PYTHON) -m stylegan.hardware),cpu)
else ifeq ($(filter $(ACCELERATOR),cpu cuda12 cuda13 tpu),)
$(error ACCELERATOR is $(ACCELERATOR). Use cpu, cuda12, cuda13 or tpu)
else
REMEMBER := echo $(ACCELERATOR) > .venv/accelerator
# Two builds cannot share an environment.
AFRESH := $(if $(filter-out %-$(ACCELERATOR),$(wildcard .venv/installed-*)),--clear)
endif
INSTALLED := .venv/installed-$(ACCELERATOR)
TOOLS := .venv/tools
COMPILERS := .venv/compilers/installed
# Python compiles the few modules that it imports. Compiling them all would add hundreds of megabytes.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile

.PHONY: setup tools compilers quickstart test test-slow test-all lint

setup: $(INSTALLED)
	@$(REMEMBER)

$(INSTALLED): requirements.txt requirements/$(ACCELERATOR).txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(AFRESH) .venv
	$(INSTALL) -r requirements/$(ACCELERATOR).txt
	$(INSTALL) --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q stylegan
	touch $@

# What only the tests and the checks need.
tools: setup $(TOOLS)

$(TOOLS): requirements/dev.txt $(INSTALLED)
	$(INSTALL) -c requirements.txt -r $<
	touch $@

# For benchmarks/compile_for.py. They have a folder of their own, or JAX would look for a GPU at every start.
compilers: $(COMPILERS)

$(COMPILERS): requirements/compilers.txt | setup
	$(INSTALL) --no-deps --upgrade --target $(@D) -r $<
	touch $@

quickstart: setup
	$(BIN)/python train.py --config quickstart
	$(BIN)/stylegan generate --network runs/quickstart --seeds 0-99 --grid --outdir runs/quickstart

test: tools
	$(PYTEST) -m "not slow"

# What depends on rounding, or runs for longer than it compiles, goes without the flags of tests/conftest.py.
test-slow: tools $(if $(filter Linux,$(shell uname)),compilers)
	$(PYTEST) -m "slow and not optimised"
	XLA_FLAGS= $(PYTEST) -m optimised --dist load

test-all: test test-slow

lint: tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
