"""The posterior of H processes, from one Cholesky factor each."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch.models._evidence import Evidence, invert_triangular
from fabolas_botorch.models._prior import Points

LOG_COST_LIMIT = 50.0  # however far a cost model extrapolates, seconds stay finite and positive


class Marginals(NamedTuple):
    """The latent mean and variance of C points, and their noise variance: each `H x C`."""

    mean: Tensor
    variance: Tensor
    noise: Tensor

    def expected_exp(self) -> Tensor:
        """E[exp f] over the ensemble: seconds, if f is a log cost."""
        return (self.mean + self.variance / 2).clamp(-LOG_COST_LIMIT, LOG_COST_LIMIT).exp().mean(0)

    def mixture(self) -> tuple[Tensor, Tensor]:
        """The ensemble's mean and standard deviation, each `C`."""
        mean = self.mean.mean(0)
        return mean, (self.variance + (self.mean - mean).square()).mean(0).sqrt()


class Joint(NamedTuple):
    """The posterior at A anchor points, and a way to relate C others to them.

    `relate(X)` gives their covariance with the anchors, `H x A x C`, and the variance of an
    observation at each, `H x C`. The covariance among the C points is never needed.
    """

    mean: Tensor
    covariance: Tensor
    noise: Tensor
    relate: Callable[[Tensor], tuple[Tensor, Tensor]]


class Process:
    """`shift + scale · f`, where f is conditioned on `evidence` under each row of θ.

    `transform` maps the caller's points to the evidence's.
    """

    def __init__(
        self,
        evidence: Evidence,
        theta: Tensor,
        shift: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        factors = evidence.factorise(theta.detach().double())
        if not factors.log_likelihood.isfinite().all():
            raise torch.linalg.LinAlgError("The observations' covariance is not positive definite.")
        self.evidence, self.prior, self.transform = evidence, factors.prior, transform
        self.theta, self.shift, self.scale = theta, shift, scale
        self.inverse = invert_triangular(factors.cholesky)
        self.whitened = factors.whitened
        self.width = len(theta) * sum(evidence.points.x.shape)  # elements that a point takes

    def marginals(self, X: Tensor) -> Marginals:
        def chunk(X: Tensor) -> Tensor:
            return torch.stack(self._marginals(*self._whiten(X)))

        return Marginals(*map_chunks(chunk, X, 4 * self.width))

    def joint(self, anchors: Tensor) -> Joint:
        a, whitened_a = self._whiten(anchors)

        def covariance(b: Points, whitened_b: Tensor) -> Tensor:
            return (self.prior.covariance(a, b) - whitened_a.mT @ whitened_b) * self.scale**2

        def relate(X: Tensor) -> tuple[Tensor, Tensor]:
            b, whitened_b = self._whiten(X)
            marginals = self._marginals(b, whitened_b)
            return covariance(b, whitened_b), marginals.variance + marginals.noise

        mean, _, noise = self._marginals(a, whitened_a)
        return Joint(mean, covariance(a, whitened_a), noise, relate)

    def given(self, pending: Tensor) -> "Process":
        """After observations at `pending` that come out as predicted: the mean stays as it is."""
        old = self.evidence
        X = torch.cat([old.X, self.transform(pending) if self.transform else pending])
        zeros = torch.zeros_like(pending[:, 0])
        y, slack = (torch.cat([part, zeros]) for part in (old.y, old.slack))
        evidence = Evidence(old.architecture, X, y, slack=slack)
        process = Process(evidence, self.theta, self.shift, self.scale, self.transform)
        process.whitened[:, len(old.y) :] = 0
        return process

    def gap(
        self, X: Tensor, reference: Tensor, seen_at: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The mean and variance of f(X) − f(reference), each `H x C`.

        With `seen_at`, which holds X's configurations at other sizes, the variance is only that
        part which one observation there would resolve.
        """
        r, whitened_r = self._whiten(reference)
        a, whitened_a = self._whiten(X)
        mean = self.prior.mean(a) - self.prior.mean(r)
        whitened_gap = whitened_a - whitened_r
        mean = mean + (self.whitened.mT @ whitened_gap).squeeze(-2)
        if seen_at is None:
            own = self.prior.size_covariance(a, a, diag=True) + self.prior.covariance(r, r)[:, 0]
            variance = own - 2 * self.prior.covariance(r, a)[:, 0] - whitened_gap.square().sum(-2)
        else:
            b, whitened_b = self._whiten(seen_at)
            prior = self.prior.size_covariance(a, b, diag=True) - self.prior.covariance(r, b)[:, 0]
            at = self._marginals(b, whitened_b)
            covariance = self.scale * (prior - (whitened_gap * whitened_b).sum(-2))
            variance = covariance.square() / (at.variance + at.noise)
        return self.scale * mean, self.scale**2 * variance.clamp_min(1e-12)

    def _whiten(self, X: Tensor) -> tuple[Points, Tensor]:
        """L⁻¹ k(observations, X), `H x n x C`."""
        X = self.transform(X) if self.transform else X
        points = self.evidence.architecture.points(X.double())
        return points, self.inverse @ self.prior.covariance(self.evidence.points, points)

    def _marginals(self, points: Points, whitened: Tensor) -> Marginals:
        mean = self.prior.mean(points) + (self.whitened.mT @ whitened).squeeze(-2)
        variance = self.prior.size_covariance(points, points, diag=True) - whitened.square().sum(-2)
        known = self.evidence.noise
        noise = self.prior.noise(points) if known is None else known.mean().expand_as(mean)
        return Marginals(
            self.shift + self.scale * mean,
            self.scale**2 * variance.clamp_min(1e-12),
            self.scale**2 * noise,
        )
