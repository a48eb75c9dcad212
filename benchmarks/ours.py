"""Our strategies, and "auto" with one ingredient taken out, in the form that the races take."""

import functools
import math
from dataclasses import replace

from fabolas_botorch import Tuner
from fabolas_botorch.kernels import LossBasis
from fabolas_botorch.tuning._warp import Warp
from fabolas_botorch.tuning.strategies import STRATEGIES
from fabolas_botorch.tuning.strategies._auto import POWER_LAW, Auto


class NoWarp(Warp):
    def __call__(self, loss):
        return loss

    def inverse(self, warped):
        return warped


ABLATIONS = {
    "no-warp": Auto(replace(POWER_LAW, warp=NoWarp)),
    "no-residual": Auto(replace(POWER_LAW, residual=False)),
    "paper-basis": Auto(replace(POWER_LAW, basis=LossBasis)),
    "no-leniency": Auto(replace(POWER_LAW, leniency=0)),
    "no-overhead-floor": Auto(overhead_share=0),
    "no-exploring": Auto(explore_share=0),
    "no-exploiting": Auto(explore_share=math.inf),
    "no-confirming": Auto(confirm_share=0, reserve_share=0),
}


def tune(problem, seed, evaluate, recommend, checks=None, *, strategy):
    """`checks` is given a check of the incumbent's interval after every tenth trial."""
    tuner = Tuner(
        problem.space,
        min_fraction=problem.min_fraction,
        budget=problem.budget,
        seed=seed,
        strategy=strategy,
    )
    while not tuner.finished:
        trial = tuner.ask()
        tuner.tell(trial, *evaluate(trial.config, trial.fraction))
        recommend(tuner.best_config)
        if checks is not None and trial.id % 10 == 9:
            lower, upper = tuner.predict(tuner.best_config).interval
            held = lower <= problem.evaluate(tuner.best_config, 1.0)[0] <= upper
            checks.append({"held": held, "measured": tuner.result.measured_loss is not None})


OURS = {
    name: functools.partial(tune, strategy=strategy)
    for name, strategy in (STRATEGIES | ABLATIONS).items()
}
