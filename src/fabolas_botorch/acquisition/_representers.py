"""Where the optimum may be: configurations with a high expected improvement on the full data."""

import math

import torch
from botorch.acquisition.analytic import _log_ei_helper
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.models._process import Marginals


def log_expected_improvement(at: Marginals, best: Tensor, maximize: bool) -> Tensor:
    """Over the ensemble, and finite where the improvement itself underflows. `best` is `H x 1`."""
    sd = at.variance.sqrt()
    z = (at.mean - best if maximize else best - at.mean) / sd
    return (_log_ei_helper(z) + sd.log()).logsumexp(0) - math.log(len(z))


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
