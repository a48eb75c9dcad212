"""The information that an observation gives about where the optimum is.

The textbook estimator redraws the posterior for every candidate and fantasy, and counts winners.
This one draws once. An observation then only changes each draw's weight, which makes the gain
smooth, never negative, and cheap.
"""

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch.acquisition._draws import Draws

# A sharp observation would put all weight on a few draws, so each is treated as a little noisy.
# Both numbers were fitted to brute-force gains.
DRAWS_PER_CONTENDER = 5  # that keep some weight after an observation
MAX_ADDED_NOISE = 0.2  # as a share of the observation's variance


class InformationGain:
    """E_y[KL(p_min after y ‖ p_min now)] in nats, averaged over the posterior's H members.

    Factorisations are in double precision. The weights are in single precision, which is four
    times quicker. Under a gradient they have the candidates' own, since a line search needs it.
    """

    @torch.no_grad()
    def __init__(
        self,
        posterior: LatentPosterior,
        representers: Tensor,
        *,
        maximize: bool,
        num_samples: int,
        num_fantasies: int,
        seed: int,
    ) -> None:
        self.posterior, self.representers = posterior, posterior.at(representers)
        mean = self.representers.mean if maximize else -self.representers.mean
        covariance = posterior.covariance(self.representers, self.representers)
        draws = Draws(mean, covariance, num_samples, seed)
        self.winners, self.p_min, self.projection = draws.winners, draws.p_min, draws.projection
        fixed = draws.z, self.p_min, *_fantasies(num_fantasies, mean)
        self.fixed = {torch.float64: fixed, torch.float32: tuple(part.float() for part in fixed)}
        self.num_fantasies = num_fantasies
        self.point_size = posterior.point_size + 4 * mean.numel()
        contenders = torch.special.entr(self.p_min).sum(-1, keepdim=True).exp()
        self.least_noise = (DRAWS_PER_CONTENDER * contenders / num_samples).clamp_max(
            MAX_ADDED_NOISE
        )

    def __call__(self, X: Tensor) -> Tensor:
        """Return the gain of each of `C x (d + 1)` points."""
        return map_chunks(self._gain, X, self.point_size)

    def _gain(self, X: Tensor) -> Tensor:
        at = self.posterior.at(X)
        a = self.projection @ self.posterior.covariance(self.representers, at)
        # The standardised observation, given the draw z, is N(aᵀz, 1 − |a|²).
        explained = a.square().sum(1)
        total = (at.variance + at.noise).maximum(explained / (1 - self.least_noise))
        a = a * total.clamp_min(1e-300).rsqrt().unsqueeze(1)
        a = a.to(X.dtype if a.requires_grad else torch.float32)
        point_size = self.winners.point_size(a, self.num_fantasies)
        return map_chunks(self._reweight, a.permute(2, 0, 1), point_size)

    def _reweight(self, a: Tensor) -> Tensor:
        """Return the expected KL divergence of p_min, for the `C x H x R` vectors a."""
        a = a.permute(1, 2, 0)
        z, p_min, fantasies, fantasy_weights = self.fixed[a.dtype]
        precision = (2 * (1 - a.square().sum(1, keepdim=True))).rsqrt()
        mass = self.winners.weigh(z @ (a * precision), fantasies[:, None] * precision)
        p = p_min[..., None, None]
        mass = mass + 1e-20 * p  # A fantasy that no draw explains leaves p_min as it is.
        # The KL as Σ p·(r log r − r + 1), with r = q/p: each term is non-negative.
        r = (mass / mass.sum(1, keepdim=True)).div_(p.clamp_min(1e-20)).clamp_min_(1e-20)
        terms = (r * r.log()).sub_(r - 1).flatten(2)
        kl = (p_min.unsqueeze(1) @ terms).view(len(a), len(fantasies), -1)
        return (fantasy_weights @ kl).mean(0).clamp_min(0)


def _fantasies(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return nodes and weights for N(0, 1). Gauss-Hermite's would lie where there are no draws."""
    reach = min(0.92 * count**0.5, 4.2)  # This balances the lost tails against the spacing.
    nodes = reach * torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)
    return nodes, (-nodes.square() / 2).softmax(0)
