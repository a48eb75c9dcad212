"""Our strategies, and "auto" with one ingredient taken out, in the form that the races take."""

import functools
import math

from fabolas_botorch import FabolasModel, Tuner
from fabolas_botorch.kernels._bases import CostBasis, LossBasis, epsilon_for
from fabolas_botorch.models._loss import loss_transform, make_lenient
from fabolas_botorch.tuning.strategies import STRATEGIES
from fabolas_botorch.tuning.strategies._auto import Auto


def without(*, warp=True, basis=CostBasis, residual=True, lenient=True):
    """`FabolasModel.for_losses`, with a part of it changed."""

    def make_model(X, loss):
        transform = {"outcome_transform": loss_transform()} if warp else {}
        in_s = {"basis": basis(epsilon=epsilon_for(X[:, -1])), "residual": residual}
        model = FabolasModel(X, loss, **transform, **in_s)
        if lenient:
            make_lenient(model)
        return model

    return {"model": make_model}


ABLATIONS = {
    "no-warp": without(warp=False),
    "no-residual": without(residual=False),
    "paper-basis": without(basis=LossBasis),
    "no-leniency": without(lenient=False),
    "no-overhead-floor": {"strategy": Auto(overhead_grows=False)},
    "no-exploring": {"strategy": Auto(explore_share=0)},
    "no-exploiting": {"strategy": Auto(explore_share=math.inf)},
    "no-confirming": {"strategy": Auto(confirm_share=0, reserve_share=0)},
}


def tune(problem, seed, clock, **options):
    tuner = Tuner(
        problem.space,
        min_fraction=problem.min_fraction,
        budget=problem.budget,
        seed=seed,
        **options,
    )
    while not tuner.finished:
        trial = tuner.ask()
        tuner.tell(trial, *clock.evaluate(trial.config, trial.fraction))
        clock.recommend(tuner.best_config)
        if trial.id >= 9 and trial.id % 5 == 4:
            with clock.paused():
                if tuner.result.measured_loss is None:
                    lower, upper = tuner.predict(tuner.best_config).interval
                    clock.checks.append(lower <= problem.evaluate(tuner.best_config, 1)[0] <= upper)


OPTIONS = {name: {"strategy": name} for name in STRATEGIES} | ABLATIONS
OURS = {name: functools.partial(tune, **options) for name, options in OPTIONS.items()}
