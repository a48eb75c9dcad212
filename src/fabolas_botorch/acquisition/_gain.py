"""The information that an observation gives about where the optimum is.

The textbook estimator redraws the posterior for every candidate and fantasy, and counts winners.
This one draws once. An observation then only changes each draw's weight, which makes the gain
smooth, never negative, and cheap. Three things keep it accurate with finitely many draws z:

- The expectation over the observation uses the trapezoid rule.
- By chance, every direction of z seems to say something about the winner, which would credit an
  irrelevant observation with a gain. So z lies along the principal axes, and only those count that
  separate the winners by more than chance would, by an analysis of variance.
- Each observation is given a `least_noise`, so that the weights do not collapse onto a few draws.
  The gain of a noise-free candidate on a representer is therefore a little understated.
"""

from functools import partial

import torch
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._engine.latent import LatentPosterior
from fabolas_botorch.acquisition._draws import Draws
from fabolas_botorch.acquisition._weights import Winners, weights_size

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
        maximize: bool,
        num_samples: int,
        num_fantasies: int,
        seed: int,
    ) -> None:
        self.posterior, self.representers = posterior, posterior.at(representers)
        mean = self.representers.mean if maximize else -self.representers.mean
        covariance = posterior.covariance(self.representers, self.representers)
        draws = Draws(mean, covariance, num_samples, seed)
        self.p_min, self.labels = draws.p_min.view_as(mean), draws.labels
        self.projection, self.num_fantasies = draws.projection.view_as(covariance), num_fantasies
        fixed = draws.z, draws.p_min, *_fantasies(num_fantasies, mean)
        self.fixed = {torch.float64: fixed, torch.float32: tuple(part.float() for part in fixed)}
        self.least_noise = least_noise(self.p_min, num_samples)

    def __call__(self, X: Tensor) -> Tensor:
        """Return the gain of each of `C x (d + 1)` points."""
        point_size = self.posterior.point_size + 4 * self.p_min.numel()
        # The weights go by members, so a chunk of candidates need only fit for one of those.
        weights = weights_size(X, self.fixed[torch.float64][0], self.num_fantasies)
        return map_chunks(partial(self._gain, point_size), X, max(weights, self.p_min.numel()))

    def _gain(self, point_size: int, X: Tensor) -> Tensor:
        a = map_chunks(self._directions, X, point_size).flatten(0, -3)
        z, p_min, *_ = self.fixed[a.dtype]
        size = a.shape[-1] * weights_size(a, z, self.num_fantasies)
        gains = map_chunks(self._reweight, a, size, z, p_min, self.labels, dim=0)
        return gains.T.reshape(*self.p_min.shape[:-1], -1).mean(0).clamp_min(0)

    def _directions(self, X: Tensor) -> Tensor:
        """Return `H x R x C` vectors a. Given the draw z, a standardised y is N(aᵀz, 1 − |a|²)."""
        at = self.posterior.at(X)
        a = self.projection @ self.posterior.covariance(self.representers, at)
        explained = a.square().sum(-2)
        total = (at.variance + at.noise).maximum(explained / (1 - self.least_noise))
        a = a * total.clamp_min(1e-300).rsqrt().unsqueeze(-2)
        return a.to(X.dtype if a.requires_grad else torch.float32)

    def _reweight(self, a: Tensor, z: Tensor, p_min: Tensor, labels: Tensor) -> Tensor:
        """Return the expected KL divergence of p_min for N members, as `C x N`."""
        *_, fantasies, fantasy_weights = self.fixed[a.dtype]
        precision = (2 * (1 - a.square().sum(1, keepdim=True))).rsqrt()
        mass = Winners(labels, a.shape[1]).weigh(
            z @ (a * precision), fantasies[:, None] * precision
        )
        return (fantasy_weights @ divergences(mass, p_min)).T


def least_noise(p_min: Tensor, draws: int) -> Tensor:
    """Return the share of an observation's variance that must stay unexplained by a draw."""
    contenders = torch.special.entr(p_min).sum(-1, keepdim=True).exp()
    return (DRAWS_PER_CONTENDER * contenders / draws).clamp_max(MAX_ADDED_NOISE)


def divergences(mass: Tensor, p_min: Tensor) -> Tensor:
    """Return `N x P x C` KL divergences from `N x R` p_min, of `N x R x P x C` new weights."""
    p = p_min[..., None, None]
    mass = mass + 1e-20 * p  # A fantasy that no draw explains leaves p_min as it is.
    # The KL as Σ p·(r log r − r + 1), with r = q/p: each term is non-negative.
    r = (mass / mass.sum(1, keepdim=True)).div_(p.clamp_min(1e-20)).clamp_min_(1e-20)
    terms = (r * r.log()).sub_(r - 1).flatten(2)
    return (p_min.unsqueeze(1) @ terms).view(len(mass), *mass.shape[2:])


def _fantasies(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return nodes and weights for N(0, 1). Gauss-Hermite's would lie where there are no draws."""
    reach = min(0.92 * count**0.5, 4.2)  # This balances the lost tails against the spacing.
    nodes = reach * torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)
    return nodes, (-nodes.square() / 2).softmax(0)
