"""The information that an observation gives about where the optimum is.

The textbook estimator redraws the posterior for every candidate and fantasy, and counts winners.
This one draws once. An observation then only changes each draw's weight, which makes the gain
smooth, never negative, and cheap.
"""

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.belief import Belief
from fabolas_botorch._random import sobol_normal
from fabolas_botorch.acquisition._weights import Winners

JITTER = 1e-8  # of the mean variance, for representers that nearly coincide


class InformationGain:
    """E_y[KL(p_min after y ‖ p_min now)] in nats, averaged over the belief's H members.

    Factorisations are in double precision. The weights are four times quicker in single, so they
    only follow the candidates' precision under a gradient, where a line search needs it.
    """

    @torch.no_grad()
    def __init__(
        self,
        belief: Belief,
        representers: Tensor,
        *,
        maximize: bool,
        num_samples: int,
        num_fantasies: int,
        seed: int,
    ) -> None:
        self.belief, self.representers = belief, belief.at(representers)
        mean = self.representers.mean
        covariance = belief.covariance(self.representers, self.representers)
        covariance = _contrasts(_contrasts(covariance).mT)
        variance = covariance.diagonal(dim1=-2, dim2=-1)
        # Where the data leave little doubt, rounding makes some eigenvalues negative.
        rounding = torch.linalg.eigvalsh(covariance)[:, :1].clamp_max(0)
        variance += JITTER * variance.mean(-1, keepdim=True).abs() - 2 * rounding + 1e-300
        self.cholesky = torch.linalg.cholesky(covariance)
        z = sobol_normal(num_samples, len(representers), seed, mean.device)
        draws = mean[:, None] + z @ self.cholesky.mT
        labels, order = (draws.argmax(-1) if maximize else draws.argmin(-1)).sort(stable=True)
        self.winners = Winners(labels, len(representers))
        self.p_min = self.winners.counts.double() / num_samples  # H x R
        fixed = z[order], self.p_min, *_fantasies(num_fantasies, z)  # z is now H x M x R
        self.fixed = {torch.float64: fixed, torch.float32: tuple(part.float() for part in fixed)}
        self.num_fantasies = num_fantasies
        self.belief_width = belief.width + 4 * mean.numel()
        # Below this noise the weights would collapse onto a few draws, and overstate the gain.
        contenders = torch.special.entr(self.p_min).sum(-1, keepdim=True).exp()
        self.least_noise = (10 * contenders / num_samples).clamp_max(0.2)

    def __call__(self, X: Tensor) -> Tensor:
        """`C x (d + 1)` to `C`."""
        return map_chunks(self._gain, X, self.belief_width)

    def _gain(self, X: Tensor) -> Tensor:
        at = self.belief.at(X)
        covariance = _contrasts(self.belief.covariance(self.representers, at))
        a = torch.linalg.solve_triangular(self.cholesky, covariance, upper=False)
        # The standardised observation, given the draw z, is N(aᵀz, 1 − |a|²).
        explained = a.square().sum(1)
        total = (at.variance + at.noise).maximum(explained / (1 - self.least_noise))
        a = a * total.clamp_min(1e-300).rsqrt().unsqueeze(1)
        a = a.to(X.dtype if a.requires_grad else torch.float32)
        width = self.winners.width(a, self.num_fantasies)
        return map_chunks(self._reweight, a.permute(2, 0, 1), width)

    def _reweight(self, a: Tensor) -> Tensor:
        a = a.permute(1, 2, 0)  # H x R x C
        z, p_min, fantasies, fantasy_weights = self.fixed[a.dtype]
        precision = (2 * (1 - a.square().sum(1, keepdim=True))).rsqrt()
        mass = self.winners.weigh(z @ (a * precision), fantasies[:, None] * precision)
        p = p_min[..., None, None]
        mass = mass.add_(1e-20 * p)  # a fantasy that no draw explains leaves p_min as it is
        # The KL as Σ p·(r log r − r + 1), with r = q/p: each term is non-negative.
        r = (mass / mass.sum(1, keepdim=True)).div_(p.clamp_min(1e-20)).clamp_min_(1e-20)
        terms = (r * r.log()).sub_(r - 1).flatten(2)
        kl = (p_min.unsqueeze(1) @ terms).view(len(a), len(fantasies), -1)
        return (fantasy_weights @ kl).mean(0).clamp_min(0)


def _contrasts(covariance: Tensor) -> Tensor:
    """Take out the representers' common level: it picks no winner, but collapses weights."""
    return covariance - covariance.mean(1, keepdim=True)


def _fantasies(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The trapezoid rule for N(0, 1). Gauss-Hermite would put nodes where there are no draws."""
    nodes = 0.92 * count**0.5 * torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)
    return nodes, (-nodes.square() / 2).softmax(0)
