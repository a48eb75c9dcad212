"""Race against other tuners, with every trial really trained."""

from functools import partial

from benchmarks.live import jobs, pipeline
from benchmarks.saved import cases
from benchmarks.tuners import ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch.benchmark._clock import Clock

SHARES = 0.1, 0.2, 0.3, 0.5, 0.7, 1.0  # of the budget, at which the incumbent is trained in full
CASES = cases(jobs.JOBS, ["ours", "optuna-tpe", "flaml", "dehb"], 8)
CASES += cases(["network"], ["tpe-median", "tpe-hyperband"], 8)


def run(case, options):
    clock, tuner = Clock(jobs.load(case.problem)), PEERS.get(case.method, ours.tune)
    if case[:2] == ("pipeline", "ours"):
        tuner = partial(pipeline.search, jobs.pipeline_split())
    clock.run(tuner, case.seed)
    facts = {"budget": clock.job.budget, "own": clock.own, "trials": len(clock.trials)}
    return facts | {"curves": clock.curves(SHARES)}


def tables(runs):
    return {}
