"""The denominator: what a trial costs, and the overhead that is added to it."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch.models._beliefs import PosteriorBelief
from fabolas_botorch.models._cost import FabolasCostModel, expected_seconds, log_cost_belief
from fabolas_botorch.models._members import training_outcomes

Seconds = Callable[[Tensor], Tensor]
CostModel: TypeAlias = Model | Seconds | None

OVERHEAD_SHARE = 0.18
CHECK_SHARE = 1 / 3  # of the seconds worked so far, for running the incumbent on more rows
LEAST_SECONDS = 1e-12


def seconds_of(cost_model: CostModel) -> Seconds:
    """The expected cost of `C x (d + 1)` points."""
    if cost_model is None:
        return _one_second
    if type(cost_model) is FabolasCostModel:
        return partial(expected_seconds, log_cost_belief(cost_model))
    if isinstance(cost_model, Model):
        return partial(
            map_chunks, partial(_posterior_mean, cost_model), width=PosteriorBelief.width
        )
    if not callable(cost_model):
        raise TypeError(f"cost_model must be a model, a function or None, not {type(cost_model)}.")
    return partial(_checked, cost_model)


@torch.no_grad()
def seconds_seen(cost_model: CostModel, tried: Tensor) -> float:
    """What the cost model was fitted to, or else what it makes of the points that were `tried`."""
    if isinstance(cost_model, FabolasCostModel):
        return float(training_outcomes(cost_model).exp().sum())
    return float(seconds_of(cost_model)(tried).clamp_min(0).sum())


def growing_overhead(seconds_spent: float, parameters: int) -> float:
    """Were a step free, the cheapest trial would always win, however little it told.

    This makes sizes grow with the run. More parameters need more trials at each size.
    """
    return OVERHEAD_SHARE * seconds_spent / parameters**0.5


def per_second(gain: Tensor, seconds: Tensor, overhead: float) -> Tensor:
    """The paper's α: gain / (c(x, s) + c_overhead)."""
    return gain / (seconds.clamp_min(0) + overhead).clamp_min(LEAST_SECONDS)


def _one_second(X: Tensor) -> Tensor:
    return X.new_ones(len(X))


def _posterior_mean(cost_model: Model, X: Tensor) -> Tensor:
    with torch.set_grad_enabled(X.requires_grad):
        # Several outputs are parts of the cost, as for `InverseCostWeightedUtility`.
        seconds = cost_model.posterior(X.unsqueeze(-2)).mean.sum(-1)
    return seconds.reshape(len(X), -1).mean(-1)


def _checked(function: Seconds, X: Tensor) -> Tensor:
    seconds = function(X)
    if not isinstance(seconds, Tensor) or seconds.shape not in (X.shape[:1], (len(X), 1)):
        raise ValueError(
            "cost_model must give a tensor with the seconds of each point, but turned shape "
            f"{tuple(X.shape)} into {getattr(seconds, 'shape', type(seconds))}."
        )
    return seconds.reshape(len(X))
