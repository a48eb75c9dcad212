"""The denominator of α: what a trial costs, and the overhead that is added to it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from botorch.acquisition.cost_aware import CostAwareUtility
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._chunks import map_chunks, over_runs
from fabolas_botorch.models._cost import FabolasCostModel, expected_seconds, log_cost_posterior
from fabolas_botorch.models._latent import GenericPosterior
from fabolas_botorch.models._members import run_shape, training_outcomes
from fabolas_botorch.models._translate import behaves_as

Seconds = Callable[[Tensor], Tensor]
CostModel: TypeAlias = Model | Seconds | None

OVERHEAD_SHARE = 0.18  # of the seconds spent so far; chosen on the development tables


def seconds_of(cost_model: Any) -> Seconds:
    """Return a function from `C x (d + 1)` points to their expected seconds."""
    if cost_model is None:
        return _one_second
    if behaves_as(cost_model) is FabolasCostModel:
        seconds = partial(expected_seconds, log_cost_posterior(cost_model))
        return partial(over_runs, seconds, runs=run_shape(cost_model))  # All runs may share one.
    if isinstance(cost_model, Model):
        size = GenericPosterior.point_size
        return partial(map_chunks, partial(_posterior_mean, cost_model), point_size=size)
    if isinstance(cost_model, CostAwareUtility):
        raise TypeError(
            f"cost_model must give seconds, but is a {type(cost_model).__name__}, which divides by "
            "them. Pass the model inside it, its attribute cost_model."
        )
    if not callable(cost_model):
        raise TypeError(f"cost_model must be a model, a function or None, not {type(cost_model)}.")
    return partial(_checked, cost_model)


@torch.no_grad()
def seconds_seen(cost_model: CostModel, tried: Tensor) -> Tensor:
    """Return each run's seconds in the cost model's data, or else its prediction for `tried`."""
    if isinstance(cost_model, FabolasCostModel):
        return training_outcomes(cost_model).exp().sum(-1)
    if not tried.numel():
        return tried.new_zeros(())
    # A cost of ∞ rules a point out, and is no time that was spent.
    return seconds_of(cost_model)(tried).nan_to_num(0.0, 0.0).clamp_min(0).sum(-1)


def growing_overhead(seconds_spent: Any, parameters: int) -> Any:
    """Return a c_overhead that grows with the run, so that the trials grow too.

    Without one, the cheapest trial would always win, however little it told. It grows more slowly
    with more parameters, since those need more trials at each size.
    """
    return OVERHEAD_SHARE * seconds_spent / parameters**0.5


def per_second(gain: Tensor, seconds: Tensor, overhead: Tensor | float) -> Tensor:
    """Return the paper's α, which is gain / (c(x, s) + c_overhead)."""
    return gain / (seconds.clamp_min(0) + overhead).clamp_min(1e-12)


def _one_second(X: Tensor) -> Tensor:
    return X.new_ones(X.shape[:-1])


def _posterior_mean(cost_model: Model, X: Tensor) -> Tensor:
    with torch.set_grad_enabled(X.requires_grad):
        # Several outputs are parts of the cost, as for `InverseCostWeightedUtility`.
        seconds = cost_model.posterior(points := X.movedim(-2, 0).unsqueeze(-2)).mean.sum(-1)
    return seconds.reshape(*points.shape[:-2], -1).mean(-1).movedim(0, -1)


def _checked(function: Seconds, X: Tensor) -> Tensor:
    seconds = function(X)
    if not isinstance(seconds, Tensor) or seconds.shape not in (X.shape[:-1], (*X.shape[:-1], 1)):
        raise ValueError(
            "cost_model must give a tensor with the seconds of each point, but turned shape "
            f"{tuple(X.shape)} into {getattr(seconds, 'shape', type(seconds))}."
        )
    return seconds.reshape(X.shape[:-1])
