"""Losses as gaps above the frontier: the lowest learning curve that the trials have traced.

Good configurations crowd onto one curve as the data grow, and poor ones fall towards it. On the
log of the gap, a falling curve levels off at the frontier instead of passing through it, and the
difference between poor and terrible counts for little.
"""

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
from fabolas_botorch.models._warp import LossWarp, normal_quadrature

RESOLUTION = 0.1  # of the median gap: the scale is linear below this, and logarithmic above
SLOPES = np.append(0.0, -np.geomspace(1e-3, 10, 255))  # of the lines that make up the frontier

# Past the largest size seen, the frontier's fall is a log-normal guess. Distances are in log size.
USUAL_RATE = 0.25  # of its fall, before there is a second size
LOOK_BACK = 2.0  # over which its own rate is measured
PRIOR_DISTANCE = 0.5  # the weight of the usual rate beside that
LEVELLING = 8.0  # over which the rate decays by a factor of e
LOG_SD_BLIND, LOG_SD_SEEN = 0.9, 0.5  # of the fall: from one size, and from `LOOK_BACK` of them


class FrontierWarp(OutcomeTransform):
    """log(1 + gap / δ), where the gap is measured on the scale of a `LossWarp`.

    At any one size it is increasing, so it leaves the order of configurations alone.

    Args:
        layouts: Where the fidelities are, before and after the input transform. BoTorch passes
            points of both kinds.
    """

    intercepts: Tensor
    log_sizes: Tensor  # the smallest and the largest that were seen
    delta: Tensor

    def __init__(self, layouts: Sequence[Columns]) -> None:
        super().__init__()
        self.scale, self.layouts = LossWarp(), {len(columns): columns for columns in layouts}
        for name in ("intercepts", "log_sizes", "delta"):
            self.register_buffer(name, None)

    def forward(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, None]:
        assert X is not None
        scaled, _ = self.scale(Y, Yvar)
        if self.training:
            self._learn(scaled[:, 0], self._log_size(X))
            self.eval()
        gap = (scaled - self.frontier(X).unsqueeze(-1)) / self.delta
        return gap.clamp_min(0).log1p() + gap.clamp_max(0), None

    def untransform(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, None]:
        assert X is not None
        return self.unwarp(Y.squeeze(-1), X).unsqueeze(-1), None

    def untransform_posterior(self, posterior: Posterior, X: Tensor | None = None) -> Posterior:
        assert X is not None
        return LossPosterior(posterior, self, X)

    def subset_output(self, idcs: list[int]) -> Self:
        return self

    def unwarp(self, warped: Tensor, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        """Losses `... x n` at `... x n x (d + 1)`. `fall` is as for `frontier`."""
        gap = warped.clamp(0, 50).expm1() + warped.clamp_max(0)  # e⁵⁰ is past any loss
        return self.scale.unwarp(self.frontier(X, fall) + self.delta * gap)

    def frontier(self, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        """`fall` is how much faster than expected it falls past the data: a standard normal."""
        (smallest, largest), log_size = self.log_sizes, self._log_size(X)
        seen = (largest - smallest).clamp_max(LOOK_BACK)
        fallen = self._hull(largest - seen) - self._hull(largest)
        rate = (fallen + USUAL_RATE * PRIOR_DISTANCE) / (seen + PRIOR_DISTANCE)
        log_sd = LOG_SD_BLIND + (LOG_SD_SEEN - LOG_SD_BLIND) * seen / LOOK_BACK
        reach = -LEVELLING * ((largest - log_size).clamp_max(0) / LEVELLING).expm1()
        return self._hull(log_size.clamp(smallest, largest)) - rate * reach * (log_sd * fall).exp()

    def _learn(self, scaled: Tensor, log_size: Tensor) -> None:
        """The lower convex hull that never rises: for each slope, the highest line below all."""
        self.intercepts = (scaled[:, None] - log_size[:, None] * scaled.new_tensor(SLOPES)).amin(0)
        self.log_sizes = torch.stack(log_size.aminmax())
        gaps = scaled - self._hull(log_size)
        typical = gaps.where(gaps > 1e-6, torch.nan).nanmedian()  # not those on the frontier
        self.delta = RESOLUTION * typical.nan_to_num(1.0)

    def _hull(self, log_size: Tensor) -> Tensor:
        return (self.intercepts + log_size[..., None] * self.intercepts.new_tensor(SLOPES)).amax(-1)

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
