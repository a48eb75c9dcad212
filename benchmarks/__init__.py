"""The benchmarks behind docs/benchmarks.md. `python -m benchmarks` lists them."""

import os

# Every figure is for one thread, and the libraries read this when they are imported.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
