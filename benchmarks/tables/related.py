"""Tune a task of LCBench with 20 full runs, given earlier runs on eight other tasks.

Its configurations are scattered, so neighbours tie, which also tests the rule for plateaus.
"""

import functools

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace

from benchmarks.manual import mean_of, table
from benchmarks.saved import cases
from benchmarks.tuners import ours
from benchmarks.tuners.peers import PEERS
from fabolas_botorch import minimize
from fabolas_botorch.benchmark._clock import Clock
from fabolas_botorch.benchmark._job import Job

TRIALS, EARLIER_TRIALS, AFTER = 20, 50, (1, 5, 10, 20)
HOUR = 3600  # Each trial costs this, so that no tuner's own time matters.
METHODS = ["earlier", "best-five", "warm-optuna-tpe", "cold", "optuna-tpe"]
# A seed picks one of the 12 odd tasks, which are held out. The even ones give the earlier runs.
CASES = cases(["lcbench"], METHODS, 24)


@functools.cache
def load(data, number):
    """Return a task as a job, in which a trial takes the nearest of 2,000 networks."""
    _, runs = list(pd.read_csv(data / "tasks/lcbench_final.csv.gz").groupby("task"))[number]
    values, losses = runs.drop(columns=["task", "epochs", "loss"]).astype(float), runs.loss.values
    logs = ["batch_size", "learning_rate", "max_units", "momentum"]
    values[logs] = np.log(values[logs])
    points = ((values - values.min()) / (values.max() - values.min())).to_numpy()

    def train(config, fraction):
        yield losses[np.square(points - [config[name] for name in values]).sum(1).argmin()], HOUR

    space = ConfigurationSpace(dict.fromkeys(values, (0.0, 1.0)))
    return Job(train, space, 1, (TRIALS + 0.5) * HOUR, losses.max(), None, np.sort(losses))


@functools.cache
def earlier_run(data, number):
    job, options = load(data, number), {"seed": 0, "overhead": 0.0, "progress": False}
    return minimize(job.outcome, job.space, min_fraction=1, max_trials=EARLIER_TRIALS, **options)


def run(case, options):
    others = 2 * np.random.default_rng(case.seed).permutation(12)[:8]
    earlier = [earlier_run(options.data, number) for number in others]
    first = [result.best_config for result in earlier[:5]]
    tune = functools.partial(ours.tune, budget=None, max_trials=TRIALS)
    tuners = {
        "earlier": functools.partial(tune, earlier=earlier),
        "best-five": functools.partial(tune, first=first),
        "warm-optuna-tpe": functools.partial(PEERS["optuna-tpe"], first=first),
    }
    clock = Clock(load(options.data, 1 + 2 * (case.seed % 12)))
    clock.run((PEERS | tuners).get(case.method, tune), case.seed)
    return {"curve": clock.curves([(count + 0.5) / (TRIALS + 0.5) for count in AFTER])[0]}


def tables(runs):
    rows = [
        [f"`{method}`", *map(mean_of, np.array([*own.curve])[:, 1:, 2].T)]
        for method, own in runs.groupby("method", sort=False)
    ]
    return {"related": table(["Place after this many trials", *AFTER], rows)}
