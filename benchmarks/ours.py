"""Our strategies, and "auto" with some ingredients taken out, in the form that the races take."""

import contextlib
import functools
import math
from unittest.mock import patch

import optuna
import torch
from ConfigSpace.hyperparameters import IntegerHyperparameter

from fabolas_botorch import EntropySearchPerCost, Tuner
from fabolas_botorch.acquisition import _cost, _recommend
from fabolas_botorch.models import _frontier, _loss
from fabolas_botorch.models._defaults import Defaults
from fabolas_botorch.models._warp import LossWarp
from fabolas_botorch.optuna import FabolasSampler
from fabolas_botorch.search import _propose, _selection
from fabolas_botorch.space import Space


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


def through_optuna(problem, seed, clock):
    def suggest(trial, p):
        if hasattr(p, "choices"):
            return trial.suggest_categorical(p.name, p.choices)
        whole = isinstance(p, IntegerHyperparameter)
        return (trial.suggest_int if whole else trial.suggest_float)(p.name, p.lower, p.upper)

    def objective(trial):
        config = {}
        for name, p in problem.space.items():
            if all(c.satisfied_by_value(config) for c in problem.space.parent_conditions_of[name]):
                config[name] = suggest(trial, p)
        fraction = trial.suggest_float("fraction", problem.min_fraction, 1, log=True)
        loss, cost = clock.evaluate(config, fraction)
        trial.set_user_attr("cost", cost)
        return loss

    optuna.logging.set_verbosity("ERROR")
    sampler = FabolasSampler(budget=problem.budget, seed=seed)
    optuna.create_study(sampler=sampler).optimize(
        objective, callbacks=[lambda study, _: clock.recommend(sampler.best_params(study))]
    )


def starting_from(quantile):
    """With an initial configuration that is at this quantile of the table's full-data losses."""

    def run(problem, seed, clock):
        order = problem.full_losses.argsort(kind="stable")
        index = order[int(quantile * len(order)) + seed % 9 - 4]  # and not always the same one
        tune(problem, seed, clock, initial=[problem.configs[index]])

    return run


def patched(*changes):
    """Return the tuner with each (target, name, value) of the `changes` in place while it runs."""

    def run(problem, seed, clock):
        torch.manual_seed(seed)
        with contextlib.ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            tune(problem, seed, clock)

    return run


class WithoutFrontier(LossWarp):
    def __init__(self, layouts):
        super().__init__()

    def in_wide_gaps(self, loss):
        return 0 * loss


def at_random(acqf, X):
    return torch.rand(X.shape[:-2], dtype=X.dtype)


def without_centre(space, random, design=Space.design):
    return design(space, random)[..., 1:, :]


NO_BUMPS = _loss, "find_breakdowns", lambda *_: (None, torch.tensor(False))
ABLATIONS = {
    "no-entropy-search": [(EntropySearchPerCost, "information_gain", at_random)],
    "no-frontier": [(_loss, "FrontierWarp", WithoutFrontier)],
    "no-bowl": [(Defaults, "bowl_mean", lambda self, X: self.basis_mean())],
    "no-short-range": [
        (
            Defaults,
            "short_range_kernel",
            lambda self: self._residual(self.columns.fidelities[0], -20.0, 0.1),
        )
    ],
    "no-centre": [(Space, "design", without_centre)],
    "no-growing-overhead": [(_cost, "OVERHEAD_SHARE", 0.0)],
    "no-checks": [(_propose, "CHECK_SHARE", 0)],
    "no-ending": [(_propose, "MAX_FULL_RUNS", 0)],
    # The small constants, and the rules that only a hostile input needs.
    "no-small-rules": [
        NO_BUMPS,
        (_selection, "BLIND_TIES", math.inf),
        (_recommend, "LEAST_GAIN", 0.0),
        (_propose, "COST_MARGIN", 1.0),
        (_frontier, "LEVELLING_DISTANCE", 1e6),
    ],
}
OURS = {
    **{name: functools.partial(tune, strategy=name) for name in ("auto", "paper", "paper-short")},
    **{name: patched(*changes) for name, changes in ABLATIONS.items()},
    "sampler": through_optuna,
    "good-default": starting_from(0.05),
    "bad-default": starting_from(0.9),
}
