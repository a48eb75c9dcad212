"""Retune LightGBM after its data has doubled, on the plain clock, with and without `earlier`."""

import functools
from dataclasses import replace

from benchmarks.live import data, jobs
from benchmarks.manual import mean_of, table
from benchmarks.saved import cases
from benchmarks.tuners import ours
from fabolas_botorch import EarlierRun
from fabolas_botorch.benchmark._clock import Clock

ROWS, LAST_BUDGET = 100_000, 24  # Last week had half the rows, and this many seconds.
BUDGETS = {"flights": 8, "receipts": 16}  # Each is about six full runs of last week's best.
METHODS = ["last-best", "cold", "best-three", "earlier"]
CASES = cases(BUDGETS, METHODS, 8)


@functools.cache
def week(name, rows, budget):
    return replace(jobs.lightgbm(getattr(data, name), rows, stretch=1), budget=budget)


@functools.lru_cache(1)
def last_week(name, seed):
    tuners = []
    clock = Clock(week(name, ROWS // 2, LAST_BUDGET))
    clock.run(functools.partial(ours.tune, after_each=tuners.append), 1000 + seed)
    return tuners[-1].result


def run(case, options):
    result = last_week(case.problem, case.seed)
    clock = Clock(week(case.problem, ROWS, BUDGETS[case.problem]))
    tuners = {
        "last-best": lambda clock, seed: clock.recommend(result.best_config),
        "cold": ours.tune,
        "best-three": functools.partial(ours.tune, first=ours.best_of(result, 3)),
        "earlier": functools.partial(ours.tune, earlier=EarlierRun(result, fraction=0.5)),
    }
    clock.run(tuners[case.method], case.seed)
    return {"loss": clock.curves([1.0])[0][-1][1], "trials": len(clock.trials), "own": clock.own}


def tables(runs):
    losses = runs.pivot(index=["problem", "seed"], columns="method", values="loss").dropna()
    names, rows = losses.index.unique("problem"), []
    for method in (method for method in METHODS if method in losses):
        gains = losses.get("last-best", losses[method]) - losses[method]
        cells = ((mean_of(losses[method][n], ".4f"), mean_of(gains[n], "+.4f")) for n in names)
        rows.append([f"`{method}`", *(cell for pair in cells for cell in pair)])
    header = (text for name in names for text in (f"`{name}`", "gain over `last-best`"))
    return {"live-retuning": table(["Cross-entropy", *header], rows)}
