"""Our strategies, and "auto" with one ingredient taken out, in the form that the races take."""

import functools
from dataclasses import dataclass
from unittest.mock import patch

import torch

from fabolas_botorch import EntropySearchPerCost, FabolasModel, Tuner
from fabolas_botorch.kernels._bases import CostBasis, epsilon_for
from fabolas_botorch.models._loss import standardised
from fabolas_botorch.models._warp import LossWarp
from fabolas_botorch.tuning.strategies import STRATEGIES, _auto


def model_without(part, X, loss):
    whole = FabolasModel.for_losses(X, loss)
    model = FabolasModel(
        X,
        loss,
        outcome_transform=standardised(LossWarp())
        if part == "frontier"
        else whole.outcome_transform,
        basis=CostBasis(epsilon=epsilon_for(X[:, -1])),
        residual=True,
        mean_module=None if part == "bowl" else whole.mean_module,
    )
    if part != "own-effect":
        model.covar_module = whole.covar_module
    return model


@dataclass(frozen=True)
class WithoutCentre(_auto.Auto):
    def design(self, progress):
        return [(point + 1, fraction) for point, fraction in super().design(progress)]


def random_gain(acqf, X):
    return torch.rand(X.shape[:-2], dtype=X.dtype)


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


def patched(target, name, value):
    def run(problem, seed, clock):
        torch.manual_seed(seed)
        with patch.object(target, name, value):
            tune(problem, seed, clock)

    return run


OURS = {name: functools.partial(tune, strategy=name) for name in STRATEGIES} | {
    **{
        f"no-{part}": functools.partial(tune, model=functools.partial(model_without, part))
        for part in ("frontier", "bowl", "own-effect")
    },
    "no-centre": functools.partial(tune, strategy=WithoutCentre()),
    "no-entropy-search": patched(EntropySearchPerCost, "information_gain", random_gain),
    "no-growing-overhead": patched(_auto, "growing_overhead", lambda *_: 0.0),
    "no-checks": patched(_auto, "CHECK_SHARE", 0),
    "no-ending": patched(_auto, "FULL_RUNS", 0),
}
