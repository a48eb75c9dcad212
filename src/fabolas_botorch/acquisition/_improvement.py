"""The expected improvement on the full data, over a reference whose own value is uncertain."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.latent import LatentPosterior


def improvement_over(
    reference: Tensor, posterior: LatentPosterior, maximize: bool
) -> Callable[[Tensor], Tensor]:
    """Return a function from points to their log expected improvement on one `reference` point."""
    to_beat, sign = posterior.at(reference), 1.0 if maximize else -1.0

    def chunk(X: Tensor) -> Tensor:
        at = posterior.at(X)
        variance = at.variance + to_beat.variance - 2 * posterior.covariance(to_beat, at)[..., 0, :]
        variance = variance.maximum(1e-12 * to_beat.variance)  # Its gap to itself has none.
        return log_expected_improvement(sign * (at.mean - to_beat.mean), variance)

    return partial(map_chunks, chunk, point_size=posterior.point_size)


def log_expected_improvement(mean: Tensor, variance: Tensor) -> Tensor:
    """Return log E[max(Δ, 0)] for Δ ~ N(mean, variance), where E also averages over the members."""
    sd = variance.sqrt()
    return (log_standard_improvement(mean / sd) + sd.log()).logsumexp(0) - math.log(len(mean))


def log_standard_improvement(u: Tensor) -> Tensor:
    """Return log h(u) for doubles, where h(u) = E[max(u + Z, 0)] and Z ~ N(0, 1).

    With t = |u|, h(u) = max(u, 0) + φ(t)·(1 − t·Φ(−t)/φ(t)), whose log stays exact far in the tail.
    BoTorch's own caches tensors, and one from inference mode would break a user's later gradients.
    """
    t = u.abs().clamp_max(1e6)  # Beyond this the bracket rounds to 0, and is small beside φ's log.
    ratio = math.sqrt(math.pi / 2) * torch.special.erfcx(t / math.sqrt(2))
    log_tail = (-t * ratio).log1p() - (u.square() + math.log(2 * math.pi)) / 2
    return (u + log_tail.exp()).log().where(u > 0, log_tail)
