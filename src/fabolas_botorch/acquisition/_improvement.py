"""The expected improvement on the full data, over a reference whose own value is uncertain."""

import math
from collections.abc import Callable
from functools import partial

from botorch.acquisition.analytic import _log_ei_helper
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.belief import Belief

LEAST_SHARE = 1e-12  # of the reference's variance: its gap to itself has none


def improvement_over(
    reference: Tensor, belief: Belief, maximize: bool
) -> Callable[[Tensor], Tensor]:
    """From C points to the log of their expected improvement on one, `1 x (d + 1)`."""
    to_beat, sign = belief.at(reference), 1.0 if maximize else -1.0

    def chunk(X: Tensor) -> Tensor:
        at = belief.at(X)
        variance = at.variance + to_beat.variance - 2 * belief.covariance(to_beat, at)[:, 0]
        variance = variance.maximum(LEAST_SHARE * to_beat.variance)
        return log_expected_improvement(sign * (at.mean - to_beat.mean), variance)

    return partial(map_chunks, chunk, width=belief.width)


def log_expected_improvement(mean: Tensor, variance: Tensor) -> Tensor:
    """log E[max(Δ, 0)] for Δ ~ N(mean, variance), over H members. Finite where E underflows."""
    sd = variance.sqrt()
    return (_log_ei_helper(mean / sd) + sd.log()).logsumexp(0) - math.log(len(mean))
