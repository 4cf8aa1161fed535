PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test benchmark mutants strict

demo: .venv/installed
	$(BIN)/verifier run scenarios/navigation.yaml

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST)

benchmark: .venv/installed-benchmark
	for name in storm enclosure flowpipe scaling tolerance verdicts levelset polytope cluster paths; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

mutants: .venv/installed-dev
	$(BIN)/python benchmarks/mutants.py

# numba's cache does not tell checked kernels from plain ones.
strict: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.strict_cache MALLOC_PERTURB_=192 $(PYTEST)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Most of torch is never imported, and compiling it would take half of the install's time.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@
