"""Log-like scales for values of any sign and size, which are the same at every subset size."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from botorch.models.transforms.outcome import OutcomeTransform
from botorch.posteriors import Posterior, TransformedPosterior
from torch import Tensor

from fabolas_botorch._groups import quantile_of

# Both were set by hand, and changing them would change what saved models predict.
EXPLODED = 30  # typical gaps above the lowest loss, from where a loss counts as exploded
SQUEEZE = 0.25  # in log loss; exploded losses get a second log, whose slope halves over this


def normal_quadrature(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return Gauss-Hermite nodes and weights for N(0, 1), in a dimension in front of `like`'s."""
    (nodes, weights), shape = np.polynomial.hermite_e.hermegauss(16), (-1, *[1] * like.ndim)
    return like.new_tensor(nodes).view(shape), like.new_tensor(weights / weights.sum()).view(shape)


def per_run(losses: Tensor) -> dict[str, Any]:
    """Return options for reducing `... x n` losses, so that the result broadcasts with them."""
    return {"dim": -1, "keepdim": losses.ndim > 1}


def typical_gap(losses: Tensor, quantile: float = 0.5) -> Tensor:
    """Return a quantile of the gaps above the lowest loss, or with no gap, that loss's size."""
    lowest = losses.amin(**per_run(losses))
    gaps = (losses - lowest).where(losses > lowest, torch.nan)
    typical = quantile_of(gaps, quantile, lower=True).view_as(lowest)
    return typical.where(~typical.isnan(), lowest.abs().where(lowest != 0, 1.0))


def highest_prediction(losses: Tensor, spread: Tensor) -> Tensor:
    """Return the worst loss plus a quarter of the range, within [0, 1] or [−1, 0] if all are."""
    lowest, worst = losses.aminmax(**per_run(losses))
    highest = worst + (worst - lowest).maximum(spread) / 4
    highest = highest.clamp_max(0).where((lowest >= -1) & (worst <= 0) & (lowest < 0), highest)
    return highest.clamp_max(1).where((lowest >= 0) & (worst <= 1), highest)


class Warp(OutcomeTransform):
    """An increasing transform of values, which it learns from the first that it is given.

    A subclass has the methods `learn`, `warp` and `unwarp`, which take `... x n` values and their
    points X. It declares its buffers as annotations.
    """

    is_of_losses = True

    def __init__(self, buffers: Any) -> None:
        super().__init__()
        for name in buffers:
            self.register_buffer(name, None)

    def forward(self, Y: Tensor, Yvar: Any = None, X: Any = None) -> tuple[Tensor, None]:
        if Yvar is not None:
            raise NotImplementedError("Losses on a log scale cannot have a known noise.")
        if self.training:
            self.learn(Y.squeeze(-1), X)
            self.eval()  # `Standardize` does the same, so that conditioning keeps the scale.
        return self.warp(Y.squeeze(-1), X).unsqueeze(-1), None

    def untransform(self, Y: Tensor, Yvar: Any = None, X: Any = None) -> tuple[Tensor, None]:
        return self.unwarp(Y.squeeze(-1), X).unsqueeze(-1), None

    def subset_output(self, idcs: list[int]) -> Self:
        return self

    def untransform_posterior(self, posterior: Posterior, X: Tensor | None = None) -> Posterior:
        moments = partial(self._moment, 0), partial(self._moment, 1)
        return TransformedPosterior(posterior, self._values, *moments)

    def _values(self, warped: Tensor) -> Tensor:
        return self.untransform(warped)[0]

    def _moment(self, which: int, mean: Tensor, variance: Tensor) -> Tensor:
        """Return the mean (0) or the variance (1) of the value, by Gauss-Hermite quadrature."""
        nodes, weights = normal_quadrature(mean)
        values = self._values(mean + variance.sqrt() * nodes)
        expected = (weights * values).sum(0)
        return (weights * (values - expected).square()).sum(0) if which else expected


def is_of_losses(model: Any) -> bool:
    """Return whether the model has a warp of losses, which assumes that lower is better."""
    return any(isinstance(module, Warp) and module.is_of_losses for module in model.modules())


class LossWarp(Warp):
    """log(1 + (loss − lowest) / δ), which spends the model's resolution on the good configurations.

    For losses that behave like error rates, δ is the lowest loss. This is then the plain log, on
    which a power law in s is a line. For losses that are negative, or far from zero for their
    spread, δ comes from the typical gap to the lowest, and the scale is linear below the lowest.
    """

    lowest: Tensor
    delta: Tensor
    like_error_rate: Tensor
    ceiling: Tensor  # The warped value at which the second log starts.
    highest: Tensor  # The highest warped value that is ever predicted.

    def __init__(self) -> None:
        super().__init__(LossWarp.__annotations__)

    def learn(self, losses: Tensor, X: Any) -> None:
        self.lowest, typical = losses.amin(**per_run(losses)), typical_gap(losses)
        self.like_error_rate = (self.lowest >= 0) & (self.lowest <= EXPLODED * typical)
        # An error rate can be 0, so its δ is at least a hundredth of the typical gap.
        self.delta = self.lowest.maximum(typical / 100).where(self.like_error_rate, 0.3 * typical)
        self.ceiling = (EXPLODED * typical / self.delta).log1p()
        self.highest = self.warp(highest_prediction(losses, typical))

    def warp(self, loss: Tensor, X: Any = None) -> Tensor:
        gap, limits = (loss - self.lowest) / self.delta, torch.finfo(loss.dtype)
        warped = gap.clamp(limits.eps - 1, limits.max).log1p()
        warped = warped.where(self.like_error_rate | (gap > 0), gap)
        beyond = (warped - self.ceiling).clamp_min(0)
        return warped.minimum(self.ceiling) + SQUEEZE * (beyond / SQUEEZE).log1p()

    def unwarp(self, warped: Tensor, X: Any = None) -> Tensor:
        warped = warped.minimum(self.highest)
        beyond = (warped - self.ceiling).clamp_min(0)
        warped = warped.minimum(self.ceiling) + SQUEEZE * (beyond / SQUEEZE).expm1()
        gap = warped.expm1().where(self.like_error_rate | (warped > 0), warped)
        loss = self.lowest + self.delta * gap
        return loss.clamp_min(0).where(self.like_error_rate, loss)


class OutcomeWarp(Warp):
    """The log of an outcome that is always positive, on which a power of the size is a line.

    Any other outcome gets asinh((y − lowest) / δ), where δ is the typical gap to the lowest. That
    is linear near the lowest and below it, and a log far above.
    """

    lowest: Tensor
    delta: Tensor
    is_of_losses = False

    def __init__(self) -> None:
        super().__init__(OutcomeWarp.__annotations__)

    def learn(self, values: Tensor, X: Any) -> None:
        self.lowest, self.delta = values.amin(**per_run(values)), typical_gap(values)

    def warp(self, value: Tensor, X: Any = None) -> Tensor:
        signed = ((value - self.lowest) / self.delta).asinh()
        return value.clamp_min(torch.finfo(value.dtype).tiny).log().where(self.lowest > 0, signed)

    def unwarp(self, warped: Tensor, X: Any = None) -> Tensor:
        warped = warped.clamp(-(most := math.log(torch.finfo(warped.dtype).max) / 2), most)
        return warped.exp().where(self.lowest > 0, self.lowest + self.delta * warped.sinh())
