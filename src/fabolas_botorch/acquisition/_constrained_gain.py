"""The information that a trial gives about the best feasible configuration, through all outputs.

It is the estimator of `_gain`. Here a draw holds every output at the representers, its winner is
the best one that is feasible in it, or if none is, the one that breaks the constraints least. Its
weight is the product of the outputs' likelihoods.
"""

import math

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._random import sobol_normal
from fabolas_botorch.acquisition._draws import principal_axes, relevance
from fabolas_botorch.acquisition._gain import divergences, least_noise
from fabolas_botorch.acquisition._outputs import Outputs
from fabolas_botorch.acquisition._weights import Winners


class ConstrainedGain:
    """E_y[KL(p_min after y ‖ p_min now)] in nats, where y holds all m outputs of a trial.

    The members of the outputs' ensembles are paired in their order, and those of a smaller one
    are used again. The members of all runs are one dimension of N here.
    """

    @torch.no_grad()
    def __init__(
        self,
        outputs: Outputs,
        representers: Tensor,
        maximize: bool,
        num_samples: int,
        num_fantasies: int,
        seed: int,
    ) -> None:
        self.posteriors = posteriors = outputs.posteriors
        self.representers = [posterior.at(representers) for posterior in posteriors]
        self.members = max(len(at.mean) for at in self.representers)
        pairs = zip(posteriors, self.representers, strict=True)
        covariance = self._stacked([p.covariance(at, at) for p, at in pairs], dims=2)
        mean = self._stacked([at.mean for at in self.representers], dims=1)
        (m, N, R), shape = mean.shape, (self.members, *representers.shape[:-1])
        is_finite = (mean + covariance.sum(-1)).isfinite().all(0).all(-1, keepdim=True)
        axes, sd = principal_axes(covariance.where(is_finite[..., None], 0.0).flatten(0, 1))
        axes, sd = axes.view(m, N, R, R), sd.view(m, N, 1, R)

        # The widest axes of every output get the first dimensions of Sobol, which are its best.
        z = sobol_normal(num_samples, R * m, seed, mean.device).view(-1, R, m).movedim(-1, 0)
        # With signs of its own, each member errs in its own way, and the errors average out.
        signs = sobol_normal(self.members, R * m, seed + 1, mean.device).sign().view(-1, R, m)
        z = z[:, None] * signs.repeat_interleave(N // self.members, 0).movedim(-1, 0)[:, :, None]
        values = mean.where(is_finite, 0.0)[:, :, None] + z @ (axes * sd).mT
        latent = [each.movedim(1, 0).reshape(-1, *shape) for each in values]
        excess = outputs.excess(latent, representers).reshape(-1, N, R).movedim(0, 1)
        merit = (values[0] if maximize else -values[0]).where(excess <= 0, -math.inf)
        labels = merit.argmax(-1).where((excess <= 0).any(-1), excess.argmin(-1))

        self.labels, order = labels.sort(stable=True)
        self.z, winners = z.take_along_dim(order[None, ..., None], 2), Winners(self.labels, R)
        self.p_min = (winners.counts.double() / num_samples).where(is_finite, torch.nan).view(shape)
        # Axes that have no bearing on the winner are damped, as for `Draws`.
        kept = torch.stack([relevance(winners, each) for each in self.z])
        for i in range(1, m):  # In the middle of a two-sided limit, only the size of z matters.
            kept[i] = kept[i].maximum(relevance(winners, (self.z[i].square() - 1) / math.sqrt(2)))
        self.projection = (axes * kept[:, :, None] / sd).mT
        self.least_noise = least_noise(self.p_min.view(N, R), num_samples)
        self.fantasies = _fantasies(num_fantasies, m, self.members, seed + 2, mean.device)
        self.fantasies = self.fantasies.repeat_interleave(N // self.members, 1)

    def __call__(self, X: Tensor) -> Tensor:
        """Return the gain of each of `C x (d + 1)` points."""
        num_weights = self.labels.shape[-1] * self.fantasies.shape[-1]
        size = max(num_weights, *(posterior.point_size for posterior in self.posteriors))
        return map_chunks(self._gain, X, size)

    def _gain(self, X: Tensor) -> Tensor:
        a = self._directions(X)
        z, y, p_min = self.z.to(a), self.fantasies.to(a), self.p_min.flatten(0, -2).to(a)
        size = a.shape[-1] * z.shape[-2] * y.shape[-1]
        by_member = (each.movedim(0, 1) for each in (z, y))
        gains = map_chunks(_reweight, a.movedim(0, 1), size, *by_member, p_min, self.labels, dim=0)
        return gains.T.reshape(*self.p_min.shape[:-1], -1).mean(0).clamp_min(0)

    def _directions(self, X: Tensor) -> Tensor:
        """Return `m x N x R x C` vectors a. Given z, each standardised y is N(aᵀz, 1 − |a|²)."""
        at = [posterior.at(X) for posterior in self.posteriors]
        parts = zip(self.posteriors, self.representers, at, strict=True)
        a = self.projection @ self._stacked([p.covariance(r, x) for p, r, x in parts], dims=2)
        total = self._stacked([each.variance + each.noise for each in at], dims=1)
        explained = a.square().sum(-2).clamp_min(1e-300)
        # Sharp observations would put all weight on a few draws. The outputs' weights multiply, so
        # it is the product of their noises that gets a floor.
        log_noise = (1 - explained / total).clamp(1e-12, 1 - 1e-12).log()
        log_noise = log_noise * (self.least_noise.log() / log_noise.sum(0)).clamp_max(1)
        a = a * (-log_noise.expm1() / explained).sqrt().unsqueeze(-2)
        return a.to(X.dtype if a.requires_grad else torch.float32)

    def _stacked(self, parts: list[Tensor], dims: int) -> Tensor:
        """Stack the outputs' `H x B x ...` tensors as `m x N x ...`, where ... is `dims` long."""
        members = torch.arange(self.members, device=parts[0].device)
        return torch.stack([part[members % len(part)].flatten(0, -1 - dims) for part in parts])


def _reweight(a: Tensor, z: Tensor, fantasies: Tensor, p_min: Tensor, labels: Tensor) -> Tensor:
    """Return the expected KL divergence of p_min as `C x N`. The arguments start with `N x m`."""
    # The factor log 2 makes the weights powers of 2, which are quicker than those of e.
    inverse_width = (2 * math.log(2) * (1 - a.square().sum(2, keepdim=True))).rsqrt()
    predicted = (z @ (a * inverse_width)).unsqueeze(3)
    observed = (fantasies[..., None] * inverse_width).unsqueeze(2)
    # A log weight is −Σ (predicted − observed)² over the outputs. Expanding the square lets each
    # output add its cross term in place, so only one `N x draws x P x C` tensor is allocated.
    log2_weights = -predicted.square().sum(1) - observed.square().sum(1)
    for each, fantasy in zip(predicted.unbind(1), observed.unbind(1), strict=True):
        log2_weights.addcmul_(each, fantasy, value=2)
    weights = log2_weights.clamp_min_(-100).exp2_()  # The floor avoids slow underflows.
    return divergences(Winners(labels, a.shape[2]).sums(weights), p_min).mean(1).T


def _fantasies(count: int, outputs: int, members: int, seed: int, device: torch.device) -> Tensor:
    """Return `m x H x P` draws of N(0, I), with exactly its mean and covariance in each member.

    A weak observation's divergence is quadratic in y, so its expectation then has no error.
    """
    half = max(math.ceil(count / 2), outputs)
    y = sobol_normal(members * half, outputs, seed, device).view(members, half, outputs)
    factor, _ = torch.linalg.cholesky_ex(y.mT @ y / half)
    y = torch.linalg.solve_triangular(factor, y.mT, upper=False)
    return torch.cat([y, -y], dim=-1).movedim(1, 0)
