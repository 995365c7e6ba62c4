# Each target sets up what it needs in .venv. All it takes is Python 3.11 or later.
PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo chaos test lint pins

demo: .venv/.local
	@$(BIN)/tarry demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n $(JOBS) --dist loadfile $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Upgrade everything that pyproject.toml allows, and pin the result.
pins:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/python -m pip install --quiet --editable '.[local,dev]'
	.venv-pins/bin/python -m pip freeze --exclude-editable > constraints.txt
	rm -r .venv-pins

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tarry needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.local: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tarry in .venv"
	@$(INSTALL) --constraint constraints.txt --editable '.[local]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tarry and its development tools in .venv"
	@$(INSTALL) --constraint constraints.txt --editable '.[local,dev]'
	@touch $@ .venv/.local
