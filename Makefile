# Each target makes the environment that it needs. Only Python 3.11 or newer must be installed.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo lab test lint docs bench

demo: $(VENV)/.installed-base
	$(BIN)/python -m nbmapreduce demo $(ARGS)

lab: $(VENV)/.installed-lab
	$(BIN)/python -m nbmapreduce lab $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses=logical $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.installed-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter base,$*),,[$*])"
	@touch $@

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('nbmapreduce needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }
