"""What the trials so far say about the loss, the cost and the risk of failure at any point."""

from dataclasses import dataclass, fields
from functools import cached_property
from statistics import NormalDist
from typing import Any

import torch
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._engine.belief import Belief
from fabolas_botorch._fidelities import Columns
from fabolas_botorch._random import sobol_normal
from fabolas_botorch.models._beliefs import belief_of
from fabolas_botorch.models._cost import FabolasCostModel, expected_seconds, log_cost_belief
from fabolas_botorch.models._frontier import FrontierWarp
from fabolas_botorch.tuning.fitting._outgrown import Outgrown
from fabolas_botorch.tuning.fitting._overshoot import Overshoot

TAIL = 0.05  # on each side of an interval
Z = NormalDist().inv_cdf(1 - TAIL)
DRAWS = 1024  # for an interval that has no closed form


@dataclass(frozen=True)
class FittedModels:
    """Each model is read once, at its first use. A `copy.copy` reads them again."""

    loss: Model
    cost: FabolasCostModel
    success: Model | None  # of +1 for a result and −1 for a failure, once there is a failure
    outgrown: Outgrown | None  # the failures that it is not given
    overshoot: Overshoot | None  # once a curve in epochs has turned upwards
    columns: Columns
    trial_ids: Tensor  # of the loss model's observations
    blind_size: Tensor  # shares of a full run up to this tell no configurations apart

    @cached_property
    def loss_belief(self) -> Belief:
        return belief_of(self.loss)

    @property
    def frontier(self) -> FrontierWarp | None:
        return next((m for m in self.loss.modules() if isinstance(m, FrontierWarp)), None)

    def seconds(self, X: Tensor) -> Tensor:
        return expected_seconds(self._log_cost, X)

    def loss_band(self, X: Tensor) -> Tensor:
        """The median of a trial's loss, and the ends of its 90% interval: `3 x C`."""
        if (warp := self.frontier) is None:
            if (self.columns.fidelities_of(X) > 1).any():
                raise ValueError(
                    "fraction can only be above 1 with the model of FabolasModel.for_losses: "
                    "others do not know how learning curves go on."
                )
            return self.loss_belief.outcome(_band(self.loss_belief, X), X)
        (mean, sd), draws = _observed(self.loss_belief, X), sobol_normal(DRAWS, 2, 0, X.device)
        losses = warp.unwarp(mean + sd * draws[:, :1], X, fall=draws[:, 1:])
        return losses.quantile(X.new_tensor([0.5, TAIL, 1 - TAIL]), dim=0)

    def epoch_band(self, X: Tensor) -> Tensor:
        """The same at a trial's last epoch, where `loss_band` is of its best."""
        band = self.loss_band(X)
        if self.overshoot is None:
            return band
        belief, X = self.overshoot.belief, X.clamp_max(1)
        above = belief.outcome(_band(belief, X), X).clamp_min(0)
        return (band + above).minimum(self.overshoot.highest_loss).maximum(band)

    def spread(self, X: Tensor) -> Tensor:
        """Of the loss model's means at X, on the scale where it is Gaussian."""
        return self.loss_belief.marginals(X).mean.std(correction=0)

    def cost_band(self, X: Tensor) -> Tensor:
        return _band(self._log_cost, X).exp()

    def chance(self, X: Tensor) -> Tensor:
        """The probability that a trial gives a result."""
        X = without_length(X, self.columns)
        fits = torch.ones_like(X[:, 0]) if self.outgrown is None else self.outgrown.chance(X)
        if self.success is None:
            return fits
        at = self._success_belief.marginals(X)
        return fits * torch.special.ndtr(at.mean / (at.variance + at.noise).sqrt()).mean(0)

    @cached_property
    def _log_cost(self) -> Belief:
        return log_cost_belief(self.cost)

    @cached_property
    def _success_belief(self) -> Belief:
        return belief_of(self.success)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def without_length(X: Tensor, columns: Columns) -> Tensor:
    return X[:, : len(columns.config) + 1]


def _observed(belief: Belief, X: Tensor) -> tuple[Tensor, Tensor]:
    at = belief.marginals(X)
    return at._replace(variance=at.variance + at.noise).mixture()


def _band(belief: Belief, X: Tensor) -> Tensor:
    mean, sd = _observed(belief, X)
    return torch.stack([mean, mean - Z * sd, mean + Z * sd])
