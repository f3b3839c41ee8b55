PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
FOLDERS := cli client common export server simulations
# One worker more than two cores need, since the tests of servers spend long waiting.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal
LOWEST := build/lowest
WORKSTATION_TESTS := tests/export/service tests/export/test_model_file.py \
	tests/export/test_pacs_reports.py tests/common/web \
	$(addprefix tests/common/data/,test_forms.py test_images.py test_unusual_files.py)

.PHONY: demo test test-slow test-lowest lint lock programs

demo: .venv/installed
	$(BIN)/locum demo --out out/demo

test: lint programs
	$(PYTEST)

test-slow: .venv/installed programs
	$(PYTEST) -m slow

# The workstation, with each of its packages at the lowest version that pyproject.toml allows.
test-lowest: programs
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^dependencies/,/^train/p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --constraint $(LOWEST)/pins.txt --editable '.[dicom,serve,volumes]' \
		cryptography httpx onnx playwright psutil pytest tifffile 'tritonclient[grpc,http]==2.41.1'
	$(LOWEST)/bin/python -m pytest --confcutdir tests/export -p tests.browser $(WORKSTATION_TESTS)

lint: .venv/installed build/lint/locum
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/lint $(BIN)/lint-imports
	$(BIN)/python -m mkdocs build --strict

# The tests put the server behind nginx, open the pages in Chromium, play a PACS with DCMTK, and
# have systemd read the units.
programs:
	@PATH="$$PATH:/usr/sbin" which nginx chromium dcmdump systemd-analyze > /dev/null || { \
		$(SUDO) apt-get update && \
		$(SUDO) apt-get install --yes --no-install-recommends nginx chromium dcmtk systemd; }

# Pins what pyproject.toml newly needs, for every platform. UPGRADE=--upgrade renews all the pins.
lock:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 $(UPGRADE) \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint requirements.lock --editable '.[dev]'
	touch $@

# mypy and import-linter cannot follow an editable install's renaming of the folders.
build/lint/locum: api
	rm -rf $@ && mkdir -p $@
	cd $@ && ln -s ../../../api/*.* .
	$(foreach folder,$(FOLDERS),ln -s ../../../$(folder) $@/$(folder);)
