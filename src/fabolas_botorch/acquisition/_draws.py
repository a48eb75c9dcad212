"""Posterior draws at the representers, and the directions in them that decide the winner."""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from fabolas_botorch._engine.formulas import JITTER
from fabolas_botorch._random import sobol_normal
from fabolas_botorch.acquisition._weights import Winners

# Both are multiples of what chance alone gives, and were fitted to brute-force gains.
LEAST_EVIDENCE = 1.5  # that an axis bears on the winner, below which the axis is ignored
CHANCE_EVIDENCE = 0.9  # is taken off the evidence of every axis that is kept

EIGH_BATCH = 8192  # matrices in one call; cuSOLVER is reported to fail past about 32,000
# Before version 2.12, torch solves matrices above 32 x 32 on CUDA one by one, and waits for each.
LARGEST_BATCHED_ON_CUDA = 32 if torch.__version__ < "2.12" else math.inf


class Draws:
    """M draws for each of H members, in which the largest of R values wins.

    The members of all runs are one dimension of N here. One whose posterior is not finite gets
    NaN for its `p_min`, and does not disturb the others.

    Attributes:
        z: The `N x M x R` standard normal draws along the principal axes, sorted by their winner.
        labels: The `N x M` winners.
        p_min: The `N x R` share of the draws that each representer wins.
        projection: `N x R x R` matrices that turn a covariance with the representers into one
            with z.
    """

    def __init__(self, mean: Tensor, covariance: Tensor, count: int, seed: int) -> None:
        members, representers = len(mean), mean.shape[-1]
        mean, covariance = mean.flatten(0, -2), covariance.flatten(0, -3)
        is_finite = (mean + covariance.sum(-1)).isfinite().all(-1, keepdim=True)
        mean, covariance = mean.where(is_finite, 0.0), covariance.where(is_finite[..., None], 0.0)
        contenders = _contenders(mean, covariance, least_chance=0.5 / count)
        contrasts = _contrasts_of(contenders)
        axes, sd = principal_axes(contrasts @ covariance @ contrasts)
        # With signs of its own, each member errs in its own way, and the errors average out.
        signs = sobol_normal(members, representers, seed + 1, mean.device)[:, None].sign()
        signs = signs.expand(-1, len(mean) // members, -1).reshape(len(mean), 1, -1)
        z = sobol_normal(count, representers, seed, mean.device)
        values = z @ (axes * sd[:, None] * signs).mT
        values += mean.where(contenders, -math.inf)[:, None]
        self.labels, order = values.argmax(-1).sort(stable=True)
        self.z, self.winners = z[order].mul_(signs), Winners(self.labels, representers)
        self.p_min = (self.winners.counts.double() / count).where(is_finite, torch.nan)
        self.projection = (axes * (relevance(self.winners, self.z) / sd)[:, None]).mT @ contrasts


def relevance(winners: Winners, z: Tensor) -> Tensor:
    """Return for each axis of z the share of its bearing on the winner that is more than chance.

    Among finitely many draws, every direction seems to say something about the winner. An
    observation that pins down an irrelevant one would be credited with a false gain.
    """
    counts = winners.counts
    # The variance of the winners' mean z: between groups, as in an analysis of variance.
    between = (winners.sums(z).square() / counts.clamp_min(1)[..., None]).sum(1)
    evidence = between / ((counts > 0).sum(-1, keepdim=True) - 1).clamp_min(1)
    return (1 - CHANCE_EVIDENCE / evidence).sqrt().where(evidence > LEAST_EVIDENCE, 0.0)


def _contenders(mean: Tensor, covariance: Tensor, least_chance: float) -> Tensor:
    """Return a mask of the representers that no other one is almost sure to beat."""
    variance = covariance.diagonal(dim1=-2, dim2=-1)
    sd_of_gap = (variance[:, None] + variance[..., None] - 2 * covariance).clamp_min(0).sqrt()
    gap = mean[..., None] - mean[:, None]
    return (gap >= NormalDist().inv_cdf(least_chance) * sd_of_gap).all(-1)


def _contrasts_of(contenders: Tensor) -> Tensor:
    """Return the projection that drops the other representers, and the contenders' mean value."""
    weights = contenders.double()
    level = weights / weights.sum(-1, keepdim=True)
    return weights.diag_embed() - weights[..., None] * level[:, None]


def principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Return axes as columns, and their deviations. The widest come first, as suits Sobol."""
    variances, axes = (part.flip(-1) for part in _eigh(covariance))
    # Where the data leave little doubt, rounding makes some eigenvalues negative.
    rounding = -2 * variances[:, -1:].clamp_max(0)
    variances = variances + rounding + JITTER * variances.mean(-1, keepdim=True).abs() + 1e-300
    # An eigenvector's sign is arbitrary, so fix it, for the same draws on every device.
    ramp = torch.arange(1, axes.shape[-1] + 1, dtype=axes.dtype, device=axes.device).sqrt()
    return axes.where((ramp @ axes >= 0)[:, None], -axes), variances.sqrt()


def _eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return what `torch.linalg.eigh` does for `N x R x R` matrices, for any N and R."""
    on_host = matrices.is_cuda and matrices.shape[-1] > LARGEST_BATCHED_ON_CUDA
    batches = (matrices.cpu() if on_host else matrices).split(EIGH_BATCH)
    values, vectors = zip(*map(torch.linalg.eigh, batches), strict=True)
    return torch.cat(values).to(matrices.device), torch.cat(vectors).to(matrices.device)
