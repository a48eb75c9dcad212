"""Tuning small for a target that is never trained: the answers, and how often intervals hold."""

import math
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.manual import mean_of, table
from benchmarks.saved import cases
from benchmarks.scaling import problems
from fabolas_botorch import Tuner
from fabolas_botorch.space import _space

MAX_TRIALS = 120
OVERHEAD = 1e-5  # of the budget, for a step: trials that take hours leave the tuner's time no part


def tune(problem, space, evaluate, budget, seed, max_trials=MAX_TRIALS, **sizes):
    options = {"budget": budget, "max_trials": max_trials, "overhead": OVERHEAD * problem.budget}
    tuner = Tuner(space, seed=seed, **options, **sizes)
    while not tuner.finished:
        trial = tuner.ask()
        tuner.tell(trial, *evaluate(trial.config, trial.size))
    return tuner.result


def ours(problem, seed):
    result = tune(problem, problem.space, problem.evaluate, problem.budget, seed, **problem.sizes)
    loss, _ = problem.evaluate(result.best_config, problem.target)
    forecast, facts = result.predict(result.best_config), {"config": result.best_config}
    facts["the interval of our loss holds"] = forecast.lower <= loss <= forecast.upper
    if problem.exponents is not None:
        laws = result.scaling_laws().set_index(["parameter", "scale"])
        holds = pd.Series(problem.exponents)[laws.index].between(laws.low, laws.high)
        facts["the intervals of our exponents hold"] = holds.mean()
    return facts


def winner_at(problem, size, budget, seed, max_trials=MAX_TRIALS):
    """The best that Bayesian optimisation finds at one size."""

    def evaluate(config, _):
        return problem.evaluate(config, size)

    return tune(problem, problem.space, evaluate, budget, seed, max_trials, min_fraction=1)


def largest_winner(problem, seed):
    return {"config": winner_at(problem, problem.corners[-1], problem.budget, seed).best_config}


def law_through_winners(problem, seed):
    """Tune at each corner of the scales with equally many trials, and fit power laws."""
    corners, centre = problem.corners, Tuner(problem.space).ask().config
    costs = np.array([problem.evaluate(centre, size)[1] for size in corners])
    count = int(min(MAX_TRIALS / len(corners), problem.budget / costs.sum()))
    winners = pd.DataFrame(
        winner_at(problem, size, None, seed + i, count).best_config
        for i, size in enumerate(corners)
    )
    logs = np.log(pd.DataFrame(corners) / pd.Series(problem.target))
    at_target = np.linalg.lstsq(logs.assign(one=1), np.log(winners))[0][-1]
    pairs = zip(winners, np.exp(at_target), strict=True)
    return {
        "config": {n: np.clip(x, problem.space[n].lower, problem.space[n].upper) for n, x in pairs}
    }


def fixed_optimum(problem, seed):
    sizes = problem.sizes
    with mock.patch.object(_space, "_width", return_value=math.inf):
        result = tune(problem, problem.space, problem.evaluate, problem.budget, seed, **sizes)
    return {"config": result.best_config}


METHODS = {
    "ours": ours,
    "fixed-optimum": fixed_optimum,
    "law-through-winners": law_through_winners,
    "largest-winner": largest_winner,
}
CASES = cases(problems.TARGETS, METHODS, 4) + cases(problems.BOWLS, METHODS, 4)


def run(case, options):
    problem = problems.load(case.problem, options.data, case.seed)
    facts = METHODS[case.method](problem, case.seed)
    return {"score": problem.score(facts.pop("config"))} | facts


def tables(runs):
    groups = {"Language models": problems.TARGETS, "Made-up bowls": problems.BOWLS}
    groups = {name: runs[runs.problem.isin(names)] for name, names in groups.items()}
    rows = []
    for method in runs.method.unique():
        scores = [own.score[own.method == method] for own in groups.values()]
        rows.append([f"`{method}`", *(f"{mean_of(s)} ({s.median():.2f})" for s in scores)])
    for check in runs.columns[runs.columns.str.startswith("the interval")]:
        shares = (own[check].astype(float).mean() for own in groups.values())
        rows.append([check, *("" if math.isnan(s) else f"{s:.0%}" for s in shares)])
    return {"scaling": table(["Percent above the best (median)", *groups], rows)}
