"""Our strategies, and "auto" with one ingredient changed, in the form that the races take."""

import functools

from fabolas_botorch import Tuner
from fabolas_botorch.tuning.strategies import STRATEGIES


def tune(problem, seed, evaluate, recommend, notes=None, *, strategy):
    tuner = Tuner(
        problem.space,
        min_fraction=problem.min_fraction,
        budget=problem.budget,
        seed=seed,
        strategy=strategy,
    )
    try:
        while not tuner.finished:
            trial = tuner.ask()
            tuner.tell(trial, *evaluate(trial.config, trial.fraction))
            recommend(tuner.best_config)
    finally:
        if notes is not None:
            notes["purposes"] = list(tuner.trials.purpose)


OURS = {name: functools.partial(tune, strategy=name) for name in STRATEGIES}
