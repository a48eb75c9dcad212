"""Race on the tables with something known: an earlier run, a misleading one, or a belief."""

import copy
import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer, Normal

from benchmarks import ours, race
from benchmarks.peers import PEERS, is_active
from benchmarks.report import Race, held, places, sooner
from benchmarks.scoring import standard_error
from benchmarks.tables import TABLES
from benchmarks.timing import table
from fabolas_botorch import EarlierRun, Tuner

OVERHEAD = 0.08  # seconds for each step of an earlier run, so that it repeats for a seed
BELIEF_WIDTH = 0.05  # the standard deviation of a belief, as a share of each range
KEPT = Path("results/earlier")  # The earlier runs are kept here, since several tuners use each.


def earlier_run(problem, seed, kind, share=1.0):
    """Return the trials of our tuner on that share of the rows, and its three best, in order."""
    file = KEPT / f"{problem.name}-{kind}-{seed}.csv"
    if not file.exists():
        changed = copy.copy(problem)
        order = problem.full_losses.argsort(kind="stable")
        if kind == "reversed":
            changed.losses = problem.losses[order[::-1][order.argsort()]]
        options = {"min_fraction": problem.min_fraction / share, "budget": share * problem.budget}
        tuner = Tuner(problem.space, seed=1000 + seed, overhead=OVERHEAD, **options)
        while not tuner.finished:
            trial = tuner.ask()
            tuner.tell(trial, *changed.evaluate(trial.config, share * trial.fraction))
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=KEPT, delete=False) as part:
            tuner.trials.to_csv(part)
        Path(part.name).replace(file)
    trials = pd.read_csv(file, index_col="id")
    order = [
        trials.incumbent.iloc[-1],
        *trials.sort_values(["fraction", "loss"], ascending=[False, True]).index,
    ]
    best = trials.loc[order].filter(like="param_").drop_duplicates()[:3]
    return trials, [_config(row, problem.space) for row in best.to_dict("records")]


def _config(row, space):
    values = {name: row[f"param_{name}"] for name in space}
    kinds = {name: type(space[name].default_value) for name in space}
    return {
        name: kinds[name](value) for name, value in values.items() if is_active(name, values, space)
    }


def believing(problem, seed, quantile):
    """Return the space with a narrow belief in a configuration at this quantile of the losses."""
    order = problem.full_losses.argsort(kind="stable")
    config, space = (
        problem.configs[order[int(quantile * len(order)) + seed % 9]],
        ConfigurationSpace(),
    )
    for name, p in problem.space.items():
        if name not in config:
            space.add(copy.copy(p))
        elif hasattr(p, "choices"):
            space.add(
                Categorical(
                    name, p.choices, weights=[1 + 9 * (c == config[name]) for c in p.choices]
                )
            )
        else:
            kind = Integer if isinstance(p.lower, int) else Float
            belief = Normal(config[name], BELIEF_WIDTH * (p.upper - p.lower))
            space.add(kind(name, (p.lower, p.upper), distribution=belief))
    for c in problem.space.conditions:
        space.add(InCondition(space[c.child.name], space[c.parent.name], c.values))
    return space


def tune(tuner, problem, seed, clock):
    doubled = functools.partial(earlier_run, problem, seed, "half", 0.5)
    if tuner == "earlier":
        ours.tune(problem, seed, clock, earlier=EarlierRun(doubled()[0], fraction=0.5))
    elif tuner == "best-three":
        ours.tune(problem, seed, clock, first=doubled()[1])
    elif tuner == "last-best":
        clock.recommend(doubled()[1][0])
    elif tuner == "misled":
        ours.tune(problem, seed, clock, earlier=earlier_run(problem, seed % 3, "reversed")[0])
    elif tuner.endswith("-belief"):
        quantile = 0.0 if tuner == "good-belief" else 0.9
        ours.tune(problem, seed, clock, space=believing(problem, seed, quantile))
    elif tuner.startswith("warm-"):
        best = doubled()[1]
        clock.before = [(0.0, problem.evaluate(best[0], 1.0)[0])]
        PEERS[tuner.removeprefix("warm-")](problem, seed, clock.evaluate, best)
    else:
        race.tune(tuner, problem, seed, clock)


def report(out, problems, peers):
    races = {name: Race(out / name, problem) for name, problem in problems.items()}
    tuners = sorted(set.intersection(*(set(race.runs) for race in races.values())))
    parts = [places(races, tuners), places(races, tuners, "Final place", start=1)]
    if "earlier" in tuners and (peers := [peer for peer in peers if peer in tuners]):
        parts.append(sooner(races, "earlier", peers))
    checked = [tuner for tuner in ("earlier", "misled") if tuner in tuners]
    rows = [(tuner, *(coverage(races, tuner, skip) for skip in (0, 3))) for tuner in checked]
    print("\n\n".join([*parts, table(rows, ("Coverage", "Throughout", "After three trials"))]))


def coverage(races, tuner, skip):
    shares = [share for race in races.values() for share in held(race, tuner, skip)]
    return f"{np.mean(shares):.0%} ± {standard_error(shares):.0%}"


OURS = "auto", "earlier", "best-three", "last-best", "misled", "good-belief", "bad-belief"
OTHERS = "flaml", "dehb", "tpe-halving", "warm-flaml", "warm-tpe-halving", "warm-optuna-gp"

if __name__ == "__main__":
    race.race(__doc__, tune, TABLES, OTHERS, "results/race", report, OURS)
