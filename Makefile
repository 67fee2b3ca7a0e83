PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint requirements.lock
# With TORCH=cpu, torch alone is installed first, from PyTorch's index of builds without CUDA.
CPU_INDEX := https://download.pytorch.org/whl/cpu
# One single-threaded process per core is faster than one process with many threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: run test test-long install lint lock examples

run: install
	$(BIN)/streamlit run dashboard/Home.py

test: install
	$(PYTEST) -m "not long"

test-long: install
	$(PYTEST) -m long

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# The lock file constrains versions, so each platform takes only the packages that it needs.
# It has wheels for Python 3.11 to 3.14. An existing .venv keeps the Python that made it.
.venv/installed: pyproject.toml requirements.lock
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Layerscope needs Python 3.11 to 3.14. Name one: make run PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time takes a few minutes."
ifeq ($(shell uname -s),Linux)
ifeq ($(TORCH),cpu)
	$(INSTALL) --no-deps --index-url $(CPU_INDEX) torch
else
	@echo "On Linux, PyTorch brings gigabytes of CUDA packages. With no NVIDIA GPU, you can stop now and use: make run TORCH=cpu"
endif
endif
	$(INSTALL) --editable '.[dev]'
	touch $@

examples: install
	$(BIN)/python data/make_examples.py

# Needs uv. Versions already in the lock file are kept where they still fit.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock
	uv pip compile .ci/peers.in --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file .ci/peers.lock
