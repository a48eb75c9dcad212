"""The information that an observation gives about where the optimum is.

The textbook estimator redraws the posterior for every candidate and fantasy, and counts winners.
This one draws once. An observation then only changes each draw's weight, which makes the gain
smooth, never negative, and cheap.
"""

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.belief import Belief
from fabolas_botorch.acquisition._draws import Draws

# An observation counts as noisy enough to leave about this many draws for each contender, or the
# weights would collapse onto a few. That never takes more than `MOST_NOISE` of its variance.
DRAWS_EACH, MOST_NOISE = 5, 0.2
WIDEST_FANTASY = 4.2  # standard deviations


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
        mean = self.representers.mean if maximize else -self.representers.mean
        covariance = belief.covariance(self.representers, self.representers)
        draws = Draws(mean, covariance, num_samples, seed)
        self.winners, self.p_min, self.projection = draws.winners, draws.p_min, draws.projection
        fixed = draws.z, self.p_min, *_fantasies(num_fantasies, mean)
        self.fixed = {torch.float64: fixed, torch.float32: tuple(part.float() for part in fixed)}
        self.num_fantasies = num_fantasies
        self.belief_width = belief.width + 4 * mean.numel()
        contenders = torch.special.entr(self.p_min).sum(-1, keepdim=True).exp()
        self.least_noise = (DRAWS_EACH * contenders / num_samples).clamp_max(MOST_NOISE)

    def __call__(self, X: Tensor) -> Tensor:
        """`C x (d + 1)` to `C`."""
        return map_chunks(self._gain, X, self.belief_width)

    def _gain(self, X: Tensor) -> Tensor:
        at = self.belief.at(X)
        a = self.projection @ self.belief.covariance(self.representers, at)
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
        mass = mass + 1e-20 * p  # a fantasy that no draw explains leaves p_min as it is
        # The KL as Σ p·(r log r − r + 1), with r = q/p: each term is non-negative.
        r = (mass / mass.sum(1, keepdim=True)).div_(p.clamp_min(1e-20)).clamp_min_(1e-20)
        terms = (r * r.log()).sub_(r - 1).flatten(2)
        kl = (p_min.unsqueeze(1) @ terms).view(len(a), len(fantasies), -1)
        return (fantasy_weights @ kl).mean(0).clamp_min(0)


def draws_for(members: int) -> int:
    return 1024 if members <= 8 else 512


def fantasies_for(num_samples: int) -> int:
    """More draws resolve sharper observations, which then take a finer quadrature."""
    return max(12, round(12 * (num_samples / 1024) ** 0.5))


def _fantasies(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The trapezoid rule for N(0, 1). Gauss-Hermite would put nodes where there are no draws."""
    reach = min(0.92 * count**0.5, WIDEST_FANTASY)  # balances the tails against the spacing
    nodes = reach * torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)
    return nodes, (-nodes.square() / 2).softmax(0)
