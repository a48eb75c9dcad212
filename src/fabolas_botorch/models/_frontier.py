"""Losses as gaps above the frontier: the lowest learning curve that the trials have traced.

Good configurations crowd onto one curve as the data grow, and poor ones fall towards it. On the
log of the gap, a falling curve levels off at the frontier instead of passing through it, and the
difference between poor and terrible counts for little.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from botorch.models.transforms.outcome import OutcomeTransform
from botorch.posteriors import Posterior, TransformedPosterior
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch.kernels._bases import SMALLEST_FRACTION
from fabolas_botorch.models._warp import highest_prediction, normal_quadrature, typical_gap

# δ, above which the scale is logarithmic, is this share of a wide gap. The median gap would not do:
# it shrinks to nothing as a search closes in.
RESOLUTION, WIDE = 0.07, 0.9
SLOPES = np.append(0.0, -np.geomspace(1e-4, 10, 255))  # of the lines that make up the frontier
NEAREST_FLOOR, FARTHEST_FLOOR = 0.01, 100  # below the lowest loss, in spreads of the losses
EXPLODED = 30  # the ratio of the upper to the lower quartile of the losses, above the lowest

# Past the size of the lowest loss, the frontier's fall is a guess. Distances are in log size.
USUAL_RATE = 0.4  # the exponent of a learning curve, until the run has measured its own
USUAL_GAPS = 2.0  # but no more than this many median gaps: losses that differ little fall little
LOOK_BACK = 2.0  # over which the run's own rate is measured
PRIOR_DISTANCE = 0.5  # the weight of the usual rate beside that
LEVELLING = 12.0  # over which the rate decays by a factor of e
DOUBT = 0.7  # of the fall over a distance of 1, as a share of the rate. It grows as a random walk


class FrontierWarp(OutcomeTransform):
    """log(1 + gap / δ), where gap = log(loss − floor) − frontier(s).

    At any one size it is increasing, so it leaves the order of configurations alone.

    Args:
        layouts: Where the fidelities are, before and after the input transform. BoTorch passes
            points of both kinds.
    """

    lowest: Tensor
    height: Tensor  # of the lowest loss above the floor
    limits: Tensor  # of predictions
    intercepts: Tensor
    known_sizes: Tensor  # the logs of the smallest size, and of the size of the lowest loss
    rate: Tensor
    doubt: Tensor
    delta: Tensor

    def __init__(self, layouts: Sequence[Columns]) -> None:
        super().__init__()
        self.layouts = {len(columns): columns for columns in layouts}
        for name in FrontierWarp.__annotations__:
            self.register_buffer(name, None)

    def forward(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, None]:
        X = _required(X)
        if Yvar is not None:
            raise NotImplementedError("Losses on a log scale cannot have a known noise.")
        if self.training:
            self._find_floor(Y[:, 0])
            self._find_frontier(self._log(Y[:, 0]), self._log_size(X))
            self.eval()  # as `Standardize` does, so that conditioning keeps the scale
        gap = (self._log(Y) - self.frontier(X).unsqueeze(-1)) / self.delta
        return gap.clamp_min(0).log1p() + gap.clamp_max(0), None

    def untransform(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, None]:
        X = _required(X)
        return self.unwarp(Y.squeeze(-1), X).unsqueeze(-1), None

    def untransform_posterior(self, posterior: Posterior, X: Tensor | None = None) -> Posterior:
        X = _required(X)
        return LossPosterior(posterior, self, X)

    def subset_output(self, idcs: list[int]) -> Self:
        return self

    def unwarp(self, warped: Tensor, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        """Losses `... x n` at `... x n x (d + 1)`. `fall` is as for `frontier`."""
        most = math.log(torch.finfo(warped.dtype).max) - 1  # so that gradients stay finite
        gap = warped.clamp(0, most).expm1() + warped.clamp_max(0)
        log_loss = (self.frontier(X, fall) + self.delta * gap).clamp_max(most)
        return (self.lowest + self.height * log_loss.expm1()).clamp(*self.limits)

    def in_wide_gaps(self, loss: Tensor) -> Tensor:
        """The log loss, on a scale where a poor configuration is about 1 above a good one."""
        return self._log(loss) * RESOLUTION / self.delta

    def frontier(self, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        """`fall` is how much faster than expected it falls past the data: a standard normal."""
        log_size = self._log_size(X)
        reach = -LEVELLING * ((self.known_sizes[1] - log_size).clamp_max(0) / LEVELLING).expm1()
        known = self._hull(log_size.clamp(*self.known_sizes))
        walk = reach * (reach + 0.01).rsqrt()  # a square root, but with a slope at 0
        return known - self.rate * reach - self.doubt * walk * fall

    def _find_floor(self, losses: Tensor) -> None:
        """It is 0 for errors, −1 for negated scores such as accuracy, and otherwise far below."""
        self.lowest, spread = losses.min(), typical_gap(losses, 0.75)
        floor = torch.where(self.lowest >= -1, -(self.lowest < 0).to(losses), -math.inf)
        height = self.lowest - floor
        # Where many losses have exploded, the spread is theirs, and would flatten all the others.
        healthy = typical_gap(losses, 0.25)
        self.height = torch.where(
            spread > EXPLODED * healthy,
            height.where(floor.isfinite(), healthy).maximum(NEAREST_FLOOR * healthy),
            height.clamp(NEAREST_FLOOR * spread, FARTHEST_FLOOR * spread),
        )
        self.limits = torch.stack([floor, highest_prediction(losses, spread)])

    def _find_frontier(self, log_loss: Tensor, log_size: Tensor) -> None:
        """The lower convex hull that never rises: for each slope, the highest line below all."""
        self.intercepts = (
            log_loss[:, None] - log_size[:, None] * log_loss.new_tensor(SLOPES)
        ).amin(0)
        smallest, best = log_size.min(), log_size.where(log_loss == 0, -math.inf).max()
        self.known_sizes = torch.stack([smallest, best])
        gaps = log_loss - self._hull(log_size)
        gaps = gaps.where(gaps > 1e-6, torch.nan)  # not those on the frontier
        median_gap, wide_gap = gaps.nanquantile(gaps.new_tensor([0.5, WIDE])).nan_to_num(1.0)
        self.delta = RESOLUTION * wide_gap
        usual = (USUAL_GAPS * median_gap).clamp_max(USUAL_RATE)
        seen = (best - smallest).clamp_max(LOOK_BACK)
        self.rate = (self._hull(best - seen) + PRIOR_DISTANCE * usual) / (seen + PRIOR_DISTANCE)
        self.doubt = DOUBT * self.rate.maximum(usual)

    def _hull(self, log_size: Tensor) -> Tensor:
        return (self.intercepts + log_size[..., None] * self.intercepts.new_tensor(SLOPES)).amax(-1)

    def _log(self, loss: Tensor) -> Tensor:
        """0 at the lowest loss."""
        limits = torch.finfo(loss.dtype)
        return ((loss - self.lowest) / self.height).clamp(limits.eps - 1, limits.max).log1p()

    def _log_size(self, X: Tensor) -> Tensor:
        return self.layouts[X.shape[-1]].size_of(X).clamp_min(SMALLEST_FRACTION).log()


class LossPosterior(TransformedPosterior):
    """Has two sources of doubt: the Gaussian gaps, and one fall of the frontier for all points."""

    def __init__(self, gaps: Posterior, warp: FrontierWarp, X: Tensor) -> None:
        self.losses = partial(_losses, warp, X)
        super().__init__(gaps, self.losses)

    @property
    def mean(self) -> Tensor:
        losses, weights = self._quadrature()
        return (weights * losses).sum((0, 1))

    @property
    def variance(self) -> Tensor:
        losses, weights = self._quadrature()
        return (weights * (losses - self.mean).square()).sum((0, 1))

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        gaps = self._posterior.rsample(sample_shape)
        return self.losses(gaps, torch.randn_like(gaps[..., :1, 0]))

    def rsample_from_base_samples(self, sample_shape: torch.Size, base_samples: Tensor) -> Tensor:
        """Samplers draw one normal for each point. The low digits of one are a further draw."""
        gaps = self._posterior.rsample_from_base_samples(sample_shape, base_samples)
        uniform = (1000 * base_samples[..., :1]).remainder(1).clamp(1e-4, 1 - 1e-4)
        return self.losses(gaps, torch.special.ndtri(uniform))

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        mean, sd = self._posterior.mean, self._posterior.variance.sqrt()
        nodes, weights = normal_quadrature(mean)
        losses = self.losses(mean + sd * nodes, nodes[:, None].squeeze(-1))
        return losses, weights * weights[:, None]


def _losses(warp: FrontierWarp, X: Tensor, gaps: Tensor, fall: Tensor | float = 0.0) -> Tensor:
    return warp.unwarp(gaps.squeeze(-1), X, fall).unsqueeze(-1)


def _required(X: Tensor | None) -> Tensor:
    if X is None:
        raise ValueError(
            "The scale of `for_losses` depends on the size, so its outcome transform needs X. "
            "For BoTorch's leave-one-out functions, pass untransform=False."
        )
    return X
