# Each target sets up what it needs, in .venv. Only Python 3.11 or later and make are required.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
VENV ?= .venv
BIN := $(VENV)/bin
BATCH ?= last
IN_PARALLEL := --numprocesses auto --dist worksteal

# Many tests start the command, which would otherwise compile its modules each time.
unexport PYTHONDONTWRITEBYTECODE

# The paths reach the shell as environment variables, so that it interprets none of their characters.
override POLICY := $(value POLICY)
override BATCH := $(value BATCH)
export POLICY BATCH
COLDSTORE = $(BIN)/coldstore $(1) $${POLICY:+--policy "$$POLICY"} $(ARGS)

.PHONY: help demo sweep plan audit replay test test-lowest test-all lint docs bench pins

help:
	@echo "make demo      sweep, search and restore a sample home"
	@echo "make sweep     sweep your home       [POLICY=file] [ARGS=--no-dry-run]"
	@echo "make plan      stage a batch         [POLICY=file]"
	@echo "make audit     check a batch         [BATCH=last] [POLICY=file]"
	@echo "make replay    re-evaluate a batch    [BATCH=last] [POLICY=file]"
	@echo "make test      the quick tests"
	@echo "make test-all  the slow ones too, then the quick ones on Python 3.14, the lowest dependency versions and Wine"
	@echo "make test-lowest | lint | docs | bench | pins"

demo: $(VENV)/ready
	@$(BIN)/python -m tools.demo .demo

sweep plan: $(VENV)/ready
	@$(call COLDSTORE,$@)

audit replay: $(VENV)/ready
	@$(call COLDSTORE,$@ "$$BATCH")

test: $(VENV)/ready-to-develop
	$(BIN)/pytest $(IN_PARALLEL) -m "not slow" $(ARGS)

# The development tools have no lower bounds, so they are left out of the lowest resolution.
# The generated schemas are those of the pinned msgspec, so their test is left out too.
test-lowest: $(VENV)/ready-to-develop
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct \
		--extra mcp --extra notify --extra ui --output-file .venv-lowest/constraints.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python .venv-lowest --constraint .venv-lowest/constraints.txt \
		--editable ".[mcp,notify,ui,dev]"
	.venv-lowest/bin/pytest $(IN_PARALLEL) -m "not slow" \
		--deselect tests/project/test_docs.py::test_generated_pages_and_schemas_are_current $(ARGS)

test-all: test
	$(BIN)/pytest $(IN_PARALLEL) -m slow $(ARGS)
	$(MAKE) test PYTHON=$(NEWEST_PYTHON) VENV=.venv-newest
	$(MAKE) test-lowest
	.ci/wine -m pytest $(IN_PARALLEL) -m "not slow" -p no:cacheprovider \
		-o faulthandler_timeout=180 -o faulthandler_exit_on_timeout=true $(ARGS)

lint: $(VENV)/ready-to-develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --package pipeline --package stages
	$(BIN)/mypy --platform darwin --package pipeline --package stages
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/ready
	$(BIN)/python -m tools.reference

bench: $(VENV)/ready-to-develop
	@$(BIN)/python -m tools.bench $(ARGS)

pins:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/pip install --quiet ".[mcp,notify,ui,dev]"
	.venv-pins/bin/pip freeze --exclude dsh-coldstore > constraints.txt

$(VENV)/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "coldstore needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Setting up $(VENV)…" >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[notify,ui]" >&2
	@touch $@

$(VENV)/ready-to-develop: $(VENV)/ready
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[mcp,notify,ui,dev]"
	@touch $@
