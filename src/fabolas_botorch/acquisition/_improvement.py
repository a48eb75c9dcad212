"""The expected improvement on the full data, over a reference whose own value is uncertain."""

import math

import torch
from botorch.acquisition.analytic import _log_ei_helper
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.belief import Belief

LEAST_SHARE = 1e-12  # of the reference's variance: its gap to itself has none


class Improvement:
    """Over one `reference` point, `1 x (d + 1)`. Both methods give the log, for C points."""

    def __init__(self, belief: Belief, reference: Tensor, maximize: bool) -> None:
        self.belief, self.reference = belief, belief.at(reference)
        self.sign = 1.0 if maximize else -1.0

    def expected(self, X: Tensor) -> Tensor:
        """If the values at X and at the reference were revealed."""

        def chunk(X: Tensor) -> Tensor:
            at = self.belief.at(X)
            shared = self.belief.covariance(self.reference, at)[:, 0]
            return self._log_mean(at.mean, at.variance + self.reference.variance - 2 * shared)

        return map_chunks(chunk, X, self.belief.width)

    def revealed(self, X: Tensor, trials: Tensor) -> Tensor:
        """The part that one observation would reveal, at the matching row of `trials`."""
        at, seen = self.belief.at(X), self.belief.at(trials)
        with_gap = (
            self.belief.paired_covariance(at, seen)
            - self.belief.covariance(self.reference, seen)[:, 0]
        )
        return self._log_mean(at.mean, with_gap.square() / (seen.variance + seen.noise))

    def _log_mean(self, mean: Tensor, variance: Tensor) -> Tensor:
        variance = torch.maximum(variance, LEAST_SHARE * self.reference.variance)
        return log_expected_improvement(self.sign * (mean - self.reference.mean), variance)


def log_expected_improvement(mean: Tensor, variance: Tensor) -> Tensor:
    """log E[max(Δ, 0)] for Δ ~ N(mean, variance), over H members. Finite where E underflows."""
    sd = variance.sqrt()
    return (_log_ei_helper(mean / sd) + sd.log()).logsumexp(0) - math.log(len(mean))
