PYTHON ?= python3
BIN := .venv/bin
FOLDERS := cli client common export server simulations

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/locum demo --out out/demo

test: lint
	$(BIN)/pytest

test-slow: .venv/installed
	$(BIN)/pytest -m slow

lint: .venv/installed build/lint/locum
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/lint $(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

# mypy and import-linter cannot follow an editable install's renaming of the folders.
build/lint/locum:
	mkdir -p $@
	$(foreach folder,$(FOLDERS),ln -s ../../../$(folder) $@/$(folder);)
