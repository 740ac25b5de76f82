# Each target sets up what it needs in $(VENV). Only Python 3.15 or newer is assumed.

PYTHON ?= $(shell for name in python3 python3.15; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
PORT ?= 8000
# For the test runner or the benchmark: make test ARGS="--db postgresql tests/events"
ARGS ?=

BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check
PACKAGE = $(VENV)/.package
TOOLS = $(VENV)/.tools

# Compiling Django anew in every process would slow the tests and skew the benchmarks.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-windows conformance libraries lint bench install

help:
	@echo "make demo          run the example shop: site, admin and worker (PORT=$(PORT))"
	@echo "make test          run the tests on SQLite, or with ARGS='--db postgresql --db mariadb'"
	@echo "make conformance   run Django's own ORM tests with every model watched"
	@echo "make libraries     test with cacheops, django-tenants and other libraries"
	@echo "make test-windows  run the worker's and the commands' tests under Wine (needs micromamba)"
	@echo "make lint          check style, types and import layers"
	@echo "make bench         measure this queue beside its peers"

demo: $(PACKAGE)
	@exec $(BIN)/python example_project/demo.py --port $(PORT)

test: install
	@$(BIN)/python -m tests $(ARGS)

conformance: install
	@$(BIN)/python -m tests.conformance $(ARGS)

libraries: install
	@$(INSTALL) --group libraries
	@$(BIN)/python -m tests --db sqlite --db postgresql -n0 --ds tests.libraries.settings tests/libraries $(ARGS)

test-windows: $(VENV)/.created
	@tests/windows/run $(VENV)/windows $(BIN)/python $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	@$(BIN)/python benchmarks/run.py $(ARGS)

install: $(TOOLS)
	@$(BIN)/python -c 'import MySQLdb' 2>/dev/null \
		|| $(INSTALL) --group mysql >$(VENV)/mysqlclient.log 2>&1 \
		|| echo "mysqlclient could not be built, so MariaDB and MySQL are left out ($(VENV)/mysqlclient.log)."

$(VENV)/.created:
	@test -n "$(PYTHON)" || { echo "Python 3.15 or newer was not found. Name it with PYTHON=/path/to/python."; exit 1; }
	@echo "Creating $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@touch $@

$(PACKAGE): pyproject.toml $(VENV)/.created
	@echo "Installing django_jobs and Django"
	@$(INSTALL) --editable .
	@touch $@

$(TOOLS): $(PACKAGE)
	@echo "Installing the test tools"
	@$(INSTALL) --editable ".[celery,redis,sqs]" --group test
	@touch $@
