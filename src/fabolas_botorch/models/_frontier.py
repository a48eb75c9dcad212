"""Losses as gaps above the frontier, which is the lower envelope of all learning curves.

The frontier is the lower convex hull of log loss against log size. It takes up the fall that all
learning curves share, so the Gaussian process only has to model the gaps above it. On the log of
the gap, a curve that is catching up levels off near the frontier, and the difference between a
poor loss and a terrible one counts for little.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from botorch.posteriors import Posterior, TransformedPosterior
from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch._groups import quantile_of
from fabolas_botorch.kernels._bases import SMALLEST_FRACTION
from fabolas_botorch.models import _warp

# These were chosen on the development tables. Distances between sizes are in log size.
RESOLUTION = 0.07  # δ, as a share of a wide gap, which is the 90th percentile of the gaps
USUAL_EXPONENT = 0.4  # of a learning curve's power law, until the run has measured its own
LOOK_BACK = 2.0  # the distance over which the run's own exponent is measured
PRIOR_DISTANCE = 0.5  # the usual exponent counts as much as a measurement over this distance
LEVELLING_DISTANCE = 12.0  # past the data, the exponent shrinks by a factor of e over this
FALL_SD = 0.7  # of the frontier's fall over a distance of 1, as a share of the exponent
UNSEEN_EXPONENT = 0.8  # the exponent of that share while all trials have had the same size


class FrontierWarp(_warp.Warp):
    """log(1 + gap / δ), or gap / δ if negative, where gap = log(loss − floor) − frontier(s).

    At any one size it is increasing, so it leaves the order of configurations alone.

    Args:
        layouts: Where the fidelities are, before and after the input transform. BoTorch passes
            points of both kinds. Their widths tell them apart, and equal widths mean equal layouts.
    """

    lowest: Tensor  # The lowest loss.
    height: Tensor  # Its height above the floor, within the limits that `_find_floor` sets.
    limits: Tensor  # The lowest and the highest loss that is ever predicted.
    intercepts: Tensor  # For each of the `_slopes`, that of the highest line below all trials.
    known_sizes: Tensor  # The logs of the smallest size, and of the size with the lowest loss.
    rate: Tensor  # The exponent with which the frontier falls past the known sizes.
    doubt: Tensor  # The scale of the random walk that is the error of that fall.
    delta: Tensor

    def __init__(self, layouts: Sequence[Columns]) -> None:
        super().__init__(FrontierWarp.__annotations__)
        self.layouts = {len(columns): columns for columns in layouts}
        self.conditioned_to: Tensor | None  # The log of the largest size that was added later.
        self.register_buffer("conditioned_to", None, persistent=False)

    def learn(self, losses: Tensor, X: Tensor) -> None:
        self._find_floor(losses)
        self.conditioned_to = None
        log_loss, log_size = self._log(losses), self._log_size(X)
        each = _warp.per_run(losses)
        heights = log_loss[..., None] - log_size[..., None] * _slopes(losses)
        self.intercepts = heights.amin(-2, keepdim=each["keepdim"])
        smallest = log_size.amin(**each)
        best = log_size.where(log_loss == 0, -math.inf).amax(**each)
        self.known_sizes = torch.stack([smallest, best])
        gaps = log_loss - self._hull(log_size)
        gaps = gaps.where(gaps > 1e-6, torch.nan)  # Leave out the trials on the frontier.
        # The median gap would not do for δ, because it shrinks to nothing as a search closes in.
        self.delta = RESOLUTION * quantile_of(gaps, 0.9).view_as(best).nan_to_num(1.0)
        # Losses that differ little between configurations also fall little with the size.
        median = quantile_of(gaps, 0.5, lower=True).view_as(best).nan_to_num(1.0)
        usual = (2 * median).clamp_max(USUAL_EXPONENT)
        seen = (best - smallest).clamp_max(LOOK_BACK)
        self.rate = (self._hull(best - seen) + PRIOR_DISTANCE * usual) / (seen + PRIOR_DISTANCE)
        # An error in the exponent adds up over the whole way to the full data, so there the fall's
        # deviation grows with that distance, and not with its square root as a random walk's does.
        # While the trials span few sizes, small gaps are no sign that the fall is small too.
        unseen = UNSEEN_EXPONENT * (1 - (log_size.amax(**each) - smallest) / LOOK_BACK)
        exponent = self.rate.maximum(usual).maximum(unseen)
        self.doubt = FALL_SD * exponent * (-best).clamp_min(1).sqrt()

    def count_as_seen(self, X: Tensor) -> None:
        """Take the frontier as certain up to the sizes of X, on which the model was conditioned.

        The process has put any error of the frontier there into its gaps. To doubt the frontier
        too would count that error twice, and the model would not predict what it was told.
        """
        log_size = self._log_size(X.detach())
        before = self.known_sizes[1] if self.conditioned_to is None else self.conditioned_to
        self.conditioned_to = log_size.amax(**_warp.per_run(log_size)).maximum(before)

    def warp(self, loss: Tensor, X: Tensor) -> Tensor:
        gap = (self._log(loss) - self.frontier(X)) / self.delta
        return gap.clamp_min(0).log1p() + gap.clamp_max(0)

    def unwarp(self, warped: Tensor, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        """Return the `... x n` losses at `... x n x (d + 1)` points. `frontier` explains `fall`."""
        most = math.log(torch.finfo(warped.dtype).max) - 1  # This keeps gradients finite.
        gap = warped.clamp(0, most).expm1() + warped.clamp_max(0)
        log_loss = (self.frontier(X, fall) + self.delta * gap).clamp_max(most)
        return (self.lowest + self.height * log_loss.expm1()).clamp(*self.limits)

    def untransform_posterior(self, posterior: Posterior, X: Tensor | None = None) -> Posterior:
        return LossPosterior(posterior, partial(_losses, self, _required(X)))

    def in_wide_gaps(self, loss: Tensor) -> Tensor:
        """Return the log loss on a scale where a poor configuration is about 1 above a good one."""
        return self._log(loss) * RESOLUTION / self.delta

    def frontier(self, X: Tensor, fall: Tensor | float = 0.0) -> Tensor:
        """Return the frontier at the sizes of X, as a log loss that is 0 at the lowest loss.

        Past the known sizes it is a guess, whose error grows as a random walk does. `fall` is that
        error in standard deviations, and is positive where the frontier falls faster.
        """
        log_size = self._log_size(X)
        beyond = unseen = _levelled(log_size - self.known_sizes[1])
        if self.conditioned_to is not None:
            unseen = _levelled(log_size - self.conditioned_to)
        walk = unseen * (unseen + 0.01).rsqrt()  # This is a square root with a finite slope at 0.
        known = self._hull(log_size.clamp(*self.known_sizes))
        return known - self.rate * beyond - self.doubt * walk * fall

    def _find_floor(self, losses: Tensor) -> None:
        """The floor is 0 for errors, −1 for negated scores such as accuracy, or else far below."""
        self.lowest, spread = losses.amin(**_warp.per_run(losses)), _warp.typical_gap(losses, 0.75)
        floor = torch.where(self.lowest >= -1, -(self.lowest < 0).to(losses), -math.inf)
        # For the log, the floor is put 1/100 to 100 spreads below the lowest loss, but an error
        # rate can fall to 0 however little it has varied. If many losses have exploded, their
        # spread would flatten all others, so the lower quartile serves.
        most = spread * torch.where(self.lowest.abs() <= 1, 1e4, 100)
        height, healthy = self.lowest - floor, _warp.typical_gap(losses, 0.25)
        self.height = torch.where(
            spread > _warp.EXPLODED * healthy,
            height.where(floor.isfinite(), healthy).maximum(healthy / 100),
            height.clamp(spread / 100, most),
        )
        self.limits = torch.stack([floor, _warp.highest_prediction(losses, spread)])

    def _hull(self, log_size: Tensor) -> Tensor:
        return (self.intercepts + log_size[..., None] * _slopes(self.intercepts)).amax(-1)

    def _log(self, loss: Tensor) -> Tensor:
        """Return log(loss − floor), shifted so that it is 0 at the lowest loss."""
        limits = torch.finfo(loss.dtype)
        return ((loss - self.lowest) / self.height).clamp(limits.eps - 1, limits.max).log1p()

    def _log_size(self, X: Tensor) -> Tensor:
        columns = self.layouts[_required(X).shape[-1]]
        return columns.share_of(X).clamp_min(SMALLEST_FRACTION).log()


class LossPosterior(TransformedPosterior):
    """The posterior of losses. It is uncertain of the warped `gaps`, and of the frontier's fall.

    All points share that fall, so a sample at q points takes 1 + q standard normal base samples.
    """

    def __init__(self, gaps: Posterior, losses: Callable[..., Tensor]) -> None:
        self.gaps, self.losses = gaps, losses
        super().__init__(gaps, self.losses)

    @property
    def base_sample_shape(self) -> torch.Size:
        *batch, q = self.gaps.base_sample_shape
        return torch.Size([*batch, 1 + q])

    @property
    def mean(self) -> Tensor:
        losses, weights = self._quadrature()
        return (weights * losses).sum((0, 1))

    @property
    def variance(self) -> Tensor:
        losses, weights = self._quadrature()
        return (weights * (losses - self.mean).square()).sum((0, 1))

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        gaps = self.gaps.rsample(sample_shape)
        return self.losses(gaps, torch.randn_like(gaps[..., :1, :]))

    def rsample_from_base_samples(self, sample_shape: torch.Size, base_samples: Tensor) -> Tensor:
        gaps = self.gaps.rsample_from_base_samples(sample_shape, base_samples[..., 1:].contiguous())
        return self.losses(gaps, base_samples[..., :1, None])

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        """Return losses and weights on a grid, with the fall and the gap as its two dimensions."""
        nodes, weights = _warp.normal_quadrature(mean := self.gaps.mean)
        losses = self.losses(mean + self.gaps.variance.sqrt() * nodes, nodes[:, None])
        return losses, weights * weights[:, None]


def _levelled(distance: Tensor) -> Tensor:
    """Return a distance past the data, in log size, as it counts for a fall that levels off."""
    return -LEVELLING_DISTANCE * (-distance.clamp_min(0) / LEVELLING_DISTANCE).expm1()


def _slopes(like: Tensor) -> Tensor:
    """Return the slopes of the lines that make up the frontier. Saved models need exactly these."""
    falling = -torch.logspace(-4, 1, 255, dtype=like.dtype, device=like.device)
    return torch.nn.functional.pad(falling, (1, 0))


def _losses(warp: FrontierWarp, X: Tensor, gaps: Tensor, fall: Tensor | None = None) -> Tensor:
    return warp.unwarp(gaps.squeeze(-1), X, 0.0 if fall is None else fall.squeeze(-1)).unsqueeze(-1)


def _required(X: Tensor | None) -> Tensor:
    if X is None:
        raise ValueError(
            "The scale of `for_losses` depends on the size, so its outcome transform needs X. "
            "For BoTorch's leave-one-out functions, pass untransform=False."
        )
    return X
