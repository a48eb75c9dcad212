"""Race on the tables with a limit on the seconds of a full run, which most of the best break."""

import functools
import math

import numpy as np

from benchmarks import ours, race
from benchmarks.peers import suggest
from benchmarks.problems import load_problem
from benchmarks.report import Race, places, sooner
from benchmarks.tables import TABLES
from benchmarks.timing import table
from fabolas_botorch import Tuner

BROKEN_BY = 0.85  # of the best tenth of the configurations


class Limited:
    """A table whose configurations count as worse than any other if they break the limit."""

    def __init__(self, problem):
        self.table, self.space, self.budget = problem, problem.space, problem.budget
        self.min_fraction, seconds = problem.min_fraction, problem.seconds[:, -1]
        best = problem.full_losses.argsort(kind="stable")[: len(seconds) // 10]
        self.limit = float(np.quantile(seconds[best], 1 - BROKEN_BY))
        self.broken = float(problem.full_losses.max()) + 1
        self.full_losses = np.append(problem.full_losses[seconds <= self.limit], self.broken)
        self.evaluate = problem.evaluate

    def true_loss(self, config):
        loss, seconds = self.evaluate(config, 1.0)
        return loss if seconds <= self.limit else self.broken


def failing(problem, seed, clock):
    """Fail each trial that is over the limit, which is all that a user without limits can do."""
    tuner = Tuner(
        problem.space, min_fraction=problem.min_fraction, budget=problem.budget, seed=seed
    )
    while not tuner.finished:
        trial = tuner.ask()
        loss, seconds = clock.evaluate(trial.config, trial.fraction)
        tuner.tell(trial, loss if seconds <= problem.limit else math.nan, seconds)
        clock.recommend(tuner.best_config)


def with_optuna(sampler, problem, seed, clock):
    """It trains on the full data, where alone a trial shows whether the limit is met."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, best = (
        optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed)),
        math.inf,
    )
    while True:
        trial = study.ask()
        loss, seconds = clock.evaluate(config := suggest(trial, problem.space), 1.0)
        trial.set_constraint("seconds", seconds / problem.limit - 1)
        study.tell(trial, loss)
        if seconds <= problem.limit and loss < best:
            best = loss
            clock.recommend(config)


PEERS = {
    name: functools.partial(with_optuna, f"{name[7:].upper()}Sampler")
    for name in ("optuna-gp", "optuna-tpe")
}


def tune(tuner, problem, seed, clock):
    clock.curve.append((0.0, problem.broken))  # Every tuner here names its own incumbent.
    if tuner == "limits":
        ours.tune(problem, seed, clock, limits={"cost": problem.limit})
    else:
        (PEERS | {"failing": failing})[tuner](problem, seed, clock)


def report(out, problems, peers):
    races = {name: Race(out / name, problem) for name, problem in problems.items()}
    tuners = sorted(set.intersection(*(set(race.runs) for race in races.values())))
    rows = []
    for tuner in tuners:
        met = [
            [run["curve"][-1][1] < r.problem.broken for run in r.runs[tuner]]
            for r in races.values()
        ]
        rows.append((tuner, *(f"{np.mean(each):.0%}" for each in [*met, np.concatenate(met)])))
    parts = [places(races, tuners), places(races, tuners, "Final place", start=1)]
    parts.append(table(rows, ("Meets the limit", *races, "All")))
    parts.append(sooner(races, "limits", [peer for peer in peers if peer in tuners]))
    print("\n\n".join(parts))


def load(name, data):
    return Limited(load_problem(name, data))


if __name__ == "__main__":
    race.race(__doc__, tune, TABLES, PEERS, "results/limits", report, ("limits", "failing"), load)
