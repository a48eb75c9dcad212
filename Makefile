PYTHON ?= python3
BIN := .venv/bin
# The matrices are small, so more threads only get in each other's way.
export OMP_NUM_THREADS ?= 1

.PHONY: demo test lint docs notebooks lowest slurm

demo: .venv/ready
	$(BIN)/python -m benchmarks.live.demo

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

# The tests again, with the lowest version of each library that pyproject.toml allows, but torch.
lowest:
	$(PYTHON) -m venv build/lowest
	grep -oE '"[A-Za-z_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' \
		| grep -vE '^(torch|setuptools)=' > build/lowest/pins.txt
	build/lowest/bin/python -m pip install -q -c constraints.txt -c build/lowest/pins.txt -e ".[dev]"
	build/lowest/bin/python -m pytest -q -n 2

# The tests that need a real Slurm. On Debian or Ubuntu, this installs one and starts it for them.
slurm: .venv/ready
	.ci/slurm $(BIN)/python -m pytest -q tests/running/test_slurm.py tests/command/test_cluster_page.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
