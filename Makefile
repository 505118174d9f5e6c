# Each target first installs the pins of envs/ into VENV, which PYTHON creates if it is missing.
# Python 3.12 or later gets the newest peers. Pass Snakemake options in ARGS.
PYTHON ?= python3
VENV ?= .venv
CORES ?= 4
CASES ?= 5000
BIN := $(VENV)/bin
# For test-newest: pyenv's latest Python from 3.12, or else any such Python that uv can find.
NEWEST_PYTHON ?= $(or $(lastword $(sort $(wildcard $(HOME)/.pyenv/versions/3.1[2-9]*/bin/python))),>=3.12)
LIBRARY_TESTS ?= tests/stride_anova
PYTEST_OPTIONS ?= -n 2 --dist loadgroup
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
INSTALLED := $(VENV)/.installed
SNAKEMAKE = $(BIN)/snakemake --cores $(CORES)

.PHONY: quick all resume report docs test test-differential test-newest test-lowest install pins

quick: $(INSTALLED)
	$(SNAKEMAKE) quick $(ARGS)

all: $(INSTALLED)
	$(SNAKEMAKE) $(ARGS)

# After a crash or kill -9. Make sure that no other run is active in this directory.
resume: $(INSTALLED)
	$(SNAKEMAKE) $(ARGS) --unlock
	$(SNAKEMAKE) $(ARGS)

report: $(INSTALLED)
	$(SNAKEMAKE) $(ARGS) --report report.html

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(ONE_THREAD) $(BIN)/pytest $(PYTEST_OPTIONS)

# The long run of the differential test. For the newest libraries, set these variables and
# LIBRARY_TESTS for test-newest.
test-differential: $(INSTALLED)
	STRIDE_DIFFERENTIAL_CASES=$(CASES) $(ONE_THREAD) $(BIN)/pytest --hypothesis-show-statistics \
		tests/stride_anova/solvers/trees/test_differential.py

# Users do not get the pins. These test the library on the highest and lowest allowed versions.
test-newest: RESOLUTION := highest
test-newest: INTERPRETER = $(NEWEST_PYTHON)
test-lowest: RESOLUTION := lowest-direct
test-lowest: INTERPRETER = $(BIN)/python
test-newest test-lowest: test-%: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python '$(INTERPRETER)' .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* --upgrade --resolution $(RESOLUTION) \
		-r pyproject.toml --extra boosters --extra shap --extra skops
	$(BIN)/uv pip freeze --quiet --python .venv-$* >.venv-$*/versions.txt
	$(BIN)/uv pip install --quiet --python .venv-$* --constraint .venv-$*/versions.txt \
		-r envs/testing.in pooch tabulate tenacity --editable .
	$(ONE_THREAD) .venv-$*/bin/pytest $(PYTEST_OPTIONS) $(LIBRARY_TESTS)

install: $(INSTALLED)

pins: $(INSTALLED)
	UV=$(BIN)/uv scripts/pins.sh $(ARGS)

# Bytecode is compiled now because otherwise the first job of each kind would do it.
$(INSTALLED): envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check $$(grep '^uv==' envs/requirements.txt)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r envs/requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@
