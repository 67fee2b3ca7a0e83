PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test install lint lock examples

run: install
	$(BIN)/streamlit run dashboard/Home.py

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# The lock file constrains versions, so each platform takes only the packages that it needs.
.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Layerscope needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

examples: install
	$(BIN)/python data/make_examples.py

# Needs uv. Versions already in the lock file are kept where they still fit.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
