"""A log-like scale for losses of any sign and size, which is the same at every size."""

from functools import partial
from typing import Self

import numpy as np
import torch
from botorch.models.transforms.outcome import OutcomeTransform, Standardize
from botorch.posteriors import Posterior, TransformedPosterior
from torch import Tensor

# In typical gaps, the median distance of a loss from the lowest.
EXPLODED = 30  # a loss this far above the lowest is squeezed by a second log
FAR_FROM_ZERO = 30  # a lowest loss above this does not behave like an error rate
LEAST_DELTA = 0.01  # for error rates, whose lowest may be 0
OTHER_DELTA = 0.3  # for other losses

SQUEEZE = 0.25  # the slope of the second log falls by half over this distance
HEADROOM = 0.25  # of the losses' range: no prediction is further above the highest
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(16)


def normal_quadrature(like: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Hermite nodes and weights for N(0, 1), in a new dimension in front of `like`'s."""
    shape = (-1, *[1] * like.ndim)
    return like.new_tensor(NODES).view(shape), like.new_tensor(WEIGHTS / WEIGHTS.sum()).view(shape)


def typical_gap(losses: Tensor, quantile: float = 0.5) -> Tensor:
    """Above the lowest. With no gap to go by, the loss's own size is the only hint of a scale."""
    lowest = losses.min()
    gaps = (losses - lowest).where(losses > lowest, torch.nan)
    typical = gaps.nanquantile(quantile, interpolation="lower")
    return typical.where(~typical.isnan(), lowest.abs().where(lowest != 0, 1.0))


def highest_prediction(losses: Tensor, spread: Tensor) -> Tensor:
    """A little above the worst loss, but within the range of error rates or negated scores."""
    lowest, worst = losses.aminmax()
    highest = worst + HEADROOM * (worst - lowest).maximum(spread)
    highest = highest.clamp_max(0).where((lowest >= -1) & (worst <= 0) & (lowest < 0), highest)
    return highest.clamp_max(1).where((lowest >= 0) & (worst <= 1), highest)


class LossWarp(OutcomeTransform):
    """log(1 + (loss − lowest) / δ), which spends the model's resolution on the good configurations.

    For losses that behave like error rates, δ is the lowest loss. This is then the plain log, on
    which a power law in s is a line. For losses that are negative, or far from zero for their
    spread, δ comes from the typical gap to the lowest, and the scale is linear below the lowest.
    """

    lowest: Tensor
    delta: Tensor
    like_error_rate: Tensor
    ceiling: Tensor  # where the second log starts
    highest: Tensor  # on this scale; no loss is predicted beyond it

    def __init__(self) -> None:
        super().__init__()
        for name in ("lowest", "delta", "like_error_rate", "ceiling", "highest"):
            self.register_buffer(name, None)

    def forward(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, None]:
        if Yvar is not None:
            raise NotImplementedError("Losses on a log scale cannot have a known noise.")
        if self.training:
            self._learn(Y)
            self.eval()  # as `Standardize` does, so that conditioning keeps the scale
        return self.warp(Y), None

    def untransform(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, None]:
        return self.unwarp(Y), None

    def untransform_posterior(self, posterior: Posterior, X: Tensor | None = None) -> Posterior:
        moments = partial(self._moment, 0), partial(self._moment, 1)
        return TransformedPosterior(posterior, self.unwarp, *moments)

    def subset_output(self, idcs: list[int]) -> Self:
        return self

    def warp(self, loss: Tensor) -> Tensor:
        gap, limits = (loss - self.lowest) / self.delta, torch.finfo(loss.dtype)
        warped = gap.clamp(limits.eps - 1, limits.max).log1p()
        warped = warped.where(self.like_error_rate | (gap > 0), gap)
        beyond = (warped - self.ceiling).clamp_min(0)
        return warped.minimum(self.ceiling) + SQUEEZE * (beyond / SQUEEZE).log1p()

    def unwarp(self, warped: Tensor) -> Tensor:
        warped = warped.minimum(self.highest)
        beyond = (warped - self.ceiling).clamp_min(0)
        warped = warped.minimum(self.ceiling) + SQUEEZE * (beyond / SQUEEZE).expm1()
        gap = warped.expm1().where(self.like_error_rate | (warped > 0), warped)
        loss = self.lowest + self.delta * gap
        return loss.clamp_min(0).where(self.like_error_rate, loss)

    def _learn(self, losses: Tensor) -> None:
        self.lowest = lowest = losses.min()
        typical = typical_gap(losses)
        self.like_error_rate = (lowest >= 0) & (lowest <= FAR_FROM_ZERO * typical)
        self.delta = torch.where(
            self.like_error_rate, lowest.maximum(LEAST_DELTA * typical), OTHER_DELTA * typical
        )
        self.ceiling = (EXPLODED * typical / self.delta).log1p()
        self.highest = self.warp(highest_prediction(losses, typical))

    def _moment(self, which: int, mean: Tensor, variance: Tensor) -> Tensor:
        """The mean (0) or the variance (1) of the loss, by Gauss-Hermite quadrature."""
        nodes, weights = normal_quadrature(mean)
        losses = self.unwarp(mean + variance.sqrt() * nodes)
        expected = (weights * losses).sum(0)
        return (weights * (losses - expected).square()).sum(0) if which else expected


class StandardizeLog(Standardize):
    """For a model that takes the log itself. It tells `ModelListGP` that it is not Gaussian."""

    _is_linear = False
