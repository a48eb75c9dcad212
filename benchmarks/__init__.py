"""Speed benchmarks and the race against other tuners. See docs/benchmarks.md."""

import os

# Every figure is for one thread, and the libraries read this when they are imported.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
