PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup

.PHONY: demo test test-long quick gpu-check lint format schema constraints

demo: $(INSTALLED)
	@echo "Running the quickstart. Its first run downloads two small models."
	$(BIN)/benchloom run quickstart

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-long: $(INSTALLED)
	$(PYTEST) -m slow

quick: $(INSTALLED)
	$(PYTEST) tests/unit -m "not slow"

# A GPU machine may have no network. With no .venv, a $(PYTHON) that has the dependencies is used as it is.
gpu-check:
	@if [ ! -e $(INSTALLED) ] && $(PYTHON) -c 'import prefect, pytest, ray, transformers' 2>/dev/null; then \
	  $(PYTHON) -c 'import setuptools; setuptools.setup()' --quiet egg_info \
	  && PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py $(STAGES); \
	else \
	  $(MAKE) --no-print-directory $(INSTALLED) && $(BIN)/python benchmarks/gpu_check.py $(STAGES); \
	fi

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/codespell . .ci

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

schema: $(INSTALLED)
	$(BIN)/python -m benchloom._campaign.json_schema > docs/campaign.schema.json

# Pins what .venv holds. The local part of a version (+cpu) goes, so that every build of torch fits.
constraints: $(INSTALLED)
	{ echo "# The tested versions, written by \`make constraints\`."; \
	  $(BIN)/pip list --format=freeze --exclude benchloom --exclude pip | sed 's/+.*//'; } > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing Benchloom into .venv. The first time takes some minutes, as torch is large."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
