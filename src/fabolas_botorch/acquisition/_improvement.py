"""The expected improvement on the full data, over a reference whose own value is uncertain."""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch._private_api import log_standard_improvement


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
