"""Retune LightGBM after its data has doubled, on the plain clock, with and without `earlier`."""

import functools
import itertools
from dataclasses import replace

from benchmarks.live import data, jobs
from benchmarks.manual import mean_of, table
from benchmarks.saved import cases
from benchmarks.tuners import ours
from fabolas_botorch import EarlierRun
from fabolas_botorch.benchmark._clock import Clock

ROWS, LAST_BUDGET = 100_000, 24  # Last week had half the rows, and this many seconds.
BUDGETS = {"flights": 8, "receipts": 16}  # Each is about six full runs of last week's best.
CASES = cases(BUDGETS, ["all"], 8)


@functools.cache
def week(name, rows, budget):
    return replace(jobs.lightgbm(getattr(data, name), rows, stretch=1), budget=budget)


def last_week(name, seed):
    tuners = []
    clock = Clock(week(name, ROWS // 2, LAST_BUDGET))
    clock.run(functools.partial(ours.tune, after_each=tuners.append), 1000 + seed)
    return tuners[-1].result


def run(case, options):
    """A timed run does not repeat, so one case holds all the methods that follow one last week."""
    result, losses = last_week(case.problem, case.seed), {}
    tuners = {
        "last-best": lambda clock, seed: clock.recommend(result.best_config),
        "cold": ours.tune,
        "best-three": functools.partial(ours.tune, first=ours.best_of(result, 3)),
        "earlier": functools.partial(ours.tune, earlier=EarlierRun(result, fraction=0.5)),
    }
    for name, tuner in tuners.items():
        (clock := Clock(week(case.problem, ROWS, BUDGETS[case.problem]))).run(tuner, case.seed)
        losses[name] = clock.curves([1.0])[0][-1][1]
    return losses


def tables(runs):
    jobs, rows = dict(list(runs.groupby("problem"))), []
    for method in "earlier", "best-three", "last-best", "cold":
        rows.append([f"`{method}`"])
        for own in jobs.values():
            behind = mean_of(own[method] - own.earlier, "+.4f") * (method != "earlier")
            rows[-1] += [f"{own[method].mean():.4f}", behind]
    header = ((f"`{name}`, {len(own)} seeds", "above `earlier`") for name, own in jobs.items())
    return {"live-retuning": table(["Cross-entropy", *itertools.chain(*header)], rows)}
