"""Where the optimum may be: configurations with a high expected improvement on the full data."""

import math

import torch
from botorch.acquisition.analytic import _log_ei_helper
from torch import Tensor

from fabolas_botorch._random import Random


def log_expected_improvement(mean: Tensor, variance: Tensor) -> Tensor:
    """log E[max(Δ, 0)] for Δ ~ N(mean, variance), over H members. Finite where E underflows."""
    sd = variance.sqrt()
    return (_log_ei_helper(mean / sd) + sd.log()).logsumexp(0) - math.log(len(mean))


def perturb(centres: Tensor, count: int, random: Random) -> Tensor:
    """Neighbours of points in the unit cube, at distances from 1% to 40% of its side.

    Each moves only some coordinates: in many dimensions, moving all is nearly always worse.
    """
    d = centres.shape[-1]
    radius = 0.01 * 40 ** random.uniform(count, 1)
    rank = random.uniform(count, d)
    moves = (rank < d ** -random.uniform(count, 1)) | (rank == rank.amin(-1, keepdim=True))
    chosen = centres[random.integers(len(centres), count)]
    return (chosen + radius * random.normal(count, d) * moves).clamp(0, 1)


def with_fraction(x: Tensor, s: Tensor | float, column: int | None = None) -> Tensor:
    """Insert s into configurations, as the last column by default."""
    column = x.shape[-1] if column is None else column
    s = s if isinstance(s, Tensor) else x.new_full(x.shape[:-1], s)
    return torch.cat([x[..., :column], s.unsqueeze(-1), x[..., column:]], dim=-1)
