PYTHON ?= python3
BIN := .venv/bin
# The matrices are small, so more threads only get in each other's way.
export OMP_NUM_THREADS ?= 1

.PHONY: demo test lint docs notebooks

demo: .venv/ready
	$(BIN)/python -m benchmarks.demo

test: .venv/ready
	$(BIN)/python -m pytest -q -n 2

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/ready
	$(BIN)/sphinx-build -q -W --keep-going docs build/docs

# OPTIONS=--inplace keeps the new outputs.
notebooks: .venv/ready
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --timeout=900 $(OPTIONS) notebooks/*.ipynb

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
