"""The information that an observation gives about where the optimum is.

The textbook estimator redraws the posterior for every candidate and fantasy, and counts winners.
This one draws once. An observation then only changes each draw's weight, which makes the gain
smooth, never negative, and cheap.
"""

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._random import sobol_normal
from fabolas_botorch.acquisition._beliefs import Belief
from fabolas_botorch.acquisition._weights import Winners

JITTER = 1e-8  # of the mean variance, for representers that nearly coincide


class InformationGain:
    """E_y[KL(p_min after y ‖ p_min now)] in nats, averaged over the belief's H members.

    Pending observations are taken to come out as predicted: they shrink the covariance, and leave
    the mean. Factorisations are in double precision. The weights are four times quicker in single,
    so they only follow the candidates' precision under a gradient, where a line search needs it.
    """

    def __init__(
        self,
        belief: Belief,
        representers: Tensor,
        pending: Tensor | None = None,
        *,
        maximize: bool,
        num_samples: int,
        num_fantasies: int,
        seed: int,
    ) -> None:
        anchors = representers if pending is None else torch.cat([pending, representers])
        self.waiting = waiting = len(anchors) - len(representers)
        with torch.no_grad():
            mean, covariance, noise, self.relate = belief.joint(anchors)
            covariance = self._contrasts(self._contrasts(covariance).mT)
            variance = covariance.diagonal(dim1=-2, dim2=-1)
            # Where the data leave little doubt, rounding makes some eigenvalues negative.
            rounding = torch.linalg.eigvalsh(covariance)[:, :1].clamp_max(0)
            variance += JITTER * variance.mean(-1, keepdim=True).abs() - 2 * rounding + 1e-300
            variance[:, :waiting] += noise[:, :waiting]
            # Its lower right block is the representers' factor, given the pending observations.
            self.cholesky = torch.linalg.cholesky(covariance)
        z = sobol_normal(num_samples, len(representers), seed, mean.device)
        draws = mean[:, None, waiting:] + z @ self.cholesky[:, waiting:, waiting:].mT
        labels, order = (draws.argmax(-1) if maximize else draws.argmin(-1)).sort(stable=True)
        self.winners = Winners(labels, len(representers))
        self.p_min = self.winners.counts.double() / num_samples  # H x R
        fixed = z[order], self.p_min, *_fantasies(num_fantasies, z)  # z is now H x M x R
        self.fixed = {torch.float64: fixed, torch.float32: tuple(part.float() for part in fixed)}
        self.num_fantasies = num_fantasies
        self.belief_width = belief.width + mean.numel()
        # Below this noise the weights would collapse onto a few draws, and overstate the gain.
        contenders = torch.special.entr(self.p_min).sum(-1, keepdim=True).exp()
        self.least_noise = (10 * contenders / num_samples).clamp_max(0.2)

    def __call__(self, X: Tensor) -> Tensor:
        """`C x (d + 1)` to `C`."""
        return map_chunks(self._gain, X, 4 * self.belief_width)

    def _contrasts(self, covariance: Tensor) -> Tensor:
        """Take out the representers' common level: it picks no winner, but collapses weights."""
        pending, representers = covariance.tensor_split([self.waiting], dim=1)
        return torch.cat([pending, representers - representers.mean(1, keepdim=True)], dim=1)

    def _gain(self, X: Tensor) -> Tensor:
        covariance, variance = self.relate(X)
        whitened = torch.linalg.solve_triangular(
            self.cholesky, self._contrasts(covariance), upper=False
        )
        by_pending, a = whitened[:, : self.waiting], whitened[:, self.waiting :]
        # The standardised observation, given the draw z, is N(aᵀz, 1 − |a|²).
        explained = a.square().sum(1)
        total = (variance - by_pending.square().sum(1)).maximum(explained / (1 - self.least_noise))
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


def _fantasies(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The trapezoid rule for N(0, 1). Gauss-Hermite would put nodes where there are no draws."""
    nodes = 0.92 * count**0.5 * torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)
    return nodes, (-nodes.square() / 2).softmax(0)


def per_second(gain: Tensor, seconds: Tensor, overhead: float) -> Tensor:
    """The paper's α: gain / (c(x, s) + c_overhead)."""
    return gain / (seconds.clamp_min(0) + overhead).clamp_min(1e-12)
