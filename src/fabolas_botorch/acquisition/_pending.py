"""A belief that counts on trials which are still running."""

import torch
from torch import Tensor

from fabolas_botorch._engine.belief import Belief, Marginals

JITTER = 1e-8  # of the variance, for noise-free points that are pending twice


class Awaiting(Belief):
    """After observations at `pending` that come out as predicted: only the covariance shrinks."""

    @torch.no_grad()
    def __init__(self, belief: Belief, pending: Tensor) -> None:
        self.belief, self.pending = belief, belief.at(pending)
        noise = self.pending.noise + JITTER * self.pending.variance.amax(-1, keepdim=True)
        covariance = belief.covariance(self.pending, self.pending) + noise.diag_embed()
        self.cholesky = torch.linalg.cholesky(covariance)
        self.width = belief.width + 4 * noise.numel()

    def at(self, X: Tensor) -> Marginals:
        before = self.belief.at(X)
        related = self.belief.covariance(self.pending, before)
        whitened = torch.linalg.solve_triangular(self.cholesky, related, upper=False)
        variance = (before.variance - whitened.square().sum(-2)).maximum(JITTER * before.variance)
        return Marginals(before.mean, variance, before.noise, (before, whitened))

    def covariance(self, a: Marginals, b: Marginals) -> Tensor:
        (a, whitened_a), (b, whitened_b) = a.context, b.context
        return self.belief.covariance(a, b) - whitened_a.mT @ whitened_b

    def outcome(self, latent: Tensor, X: Tensor) -> Tensor:
        return self.belief.outcome(latent, X)


def awaiting(belief: Belief, pending: Tensor | None) -> Belief:
    return belief if pending is None or len(pending) == 0 else Awaiting(belief, pending)
