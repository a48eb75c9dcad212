"""Many seeds of the tuner's search on a table, in one batch of `compare`."""

import numpy as np

from benchmarks.tables.problems import OVERHEAD, read
from fabolas_botorch.benchmark import Problem, compare


def search(case, options, seeds, workers=1, budget_share=1.0):
    """Return the results, and the budget of the race."""
    runs = read(case.problem, options.data)
    budget = Problem.from_table(runs).budget
    problem = Problem.from_table(runs, budget_share * budget)
    settings = {"workers": workers, "overhead": OVERHEAD, "seed": case.seed, "progress": False}
    return compare(problem, ["fabolas"], seeds, **settings), budget


def by_seed(runs, problem, method, score):
    """Return a score of each run of all the saved batches."""
    return np.concatenate([*runs[(runs.problem == problem) & (runs.method == method)][score]])
