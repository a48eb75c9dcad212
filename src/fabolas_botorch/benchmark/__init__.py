"""Compare tuning methods over many seeds, with all of a method's runs in one batch of tensors."""

from fabolas_botorch.benchmark._compare import compare
from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.benchmark._results import Results

__all__ = ["Problem", "Results", "compare"]
