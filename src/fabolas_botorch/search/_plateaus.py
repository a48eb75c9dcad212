"""Plateaus: stretches of the space in which neighbours give exactly the same loss.

They come from accuracy on a small validation set, a parameter that the objective rounds, or a limit
that never binds. A smooth process always expects a neighbour to differ a little, and would keep
trying them. So the search learns how wide the plateaus are, and counts each as one configuration.

The shape of a plateau is the root mean square step, in each feature, from a tied trial to the
nearest that it ties with, pulled towards a sphere while ties are few. Its radius is the multiple of
that shape at which a tie has even odds, by maximum likelihood over the pairs of trials at equal
sizes. A candidate near a tried configuration is replaced by that one. It can then run at a larger
size, but not again at the same.

A plateau that is learnt on small subsets is assumed on large ones too. But a limit such as a tree's
depth may only bind on many rows. So once a tied pair has differed at another size, no tie at its
size or below counts.
"""

from typing import Any

import torch
from torch import Tensor

from fabolas_botorch._groups import take
from fabolas_botorch._random import Random

# A plateau reaches this many times the distance at which a tie has even odds. It was chosen
# so that under a fifth of the seconds on the development table `flights` go to repeats.
PLATEAU_REACH = 1.8


def plateau_widths(features: Tensor, sizes: Tensor, loss: Tensor) -> Tensor | None:
    """Return the half-axes of an ellipsoid within which losses are likely to tie, if any do.

    They are `1 x d`, and NaN for a run that has no tie to trust.
    Its shape is that of the steps between tied neighbours, and its radius is the likeliest.
    Only the better half of each size counts, since poor losses also tie at the level of chance.
    """
    same_size = (sizes.unsqueeze(-2) == sizes.unsqueeze(-3)).all(-1)
    others, own = loss.unsqueeze(-2), loss.unsqueeze(-1)
    better, worse = ((same_size & mask).sum(-1) for mask in (others < own, others > own))
    is_good = ((better <= worse) & (worse > 0)).unsqueeze(-1)
    distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
    pairs, equal = same_size & (is_good | is_good.mT) & (distances > 0), others == own
    if not (pairs & equal).any():
        return None
    # A limit may only start to bind on more rows. Once a tied pair has differed at another size,
    # no tie at its size or below is trusted.
    same_config, share = (distances == 0).double(), sizes.prod(-1, keepdim=True)
    refuted = pairs & equal & (same_config @ (same_size & ~equal).double() @ same_config > 0)
    pairs &= share > (share * refuted).amax((-2, -1), keepdim=True)
    has_tie = (tied := pairs & equal).any(-1, keepdim=True)
    steps = (take(features, distances.where(tied, torch.inf).argmin(-1)) - features) * has_tie
    squares, ties = steps.square().sum(-2, keepdim=True), has_tie.sum(-2, keepdim=True)
    # Few ties say little about each direction, so the shape is pulled towards a sphere.
    shape = ((squares + 4 * squares.mean(-1, keepdim=True) / ties) / ties).sqrt()
    radii = shape.shape[-1] ** 0.5 * torch.logspace(-2, 0.5, 16, device=loss.device)
    apart = torch.cdist(features / shape, features / shape).float().flatten(-2).unsqueeze(-2)
    # Far ties and near misses both occur, so the chance of a tie stays between 0.01 and 0.95.
    chance = 0.01 + 0.94 / (1 + (apart / radii[:, None]).square_().square_())
    tied, pairs = (mask.flatten(-2).unsqueeze(-2) for mask in (tied, pairs))
    likelihood = (chance.where(tied, 1 - chance).log_() * pairs).sum(-1)
    return PLATEAU_REACH * shape * radii[likelihood.argmax(-1, keepdim=True)].unsqueeze(-1)


def rounding_widths(features: Tensor) -> Tensor:
    """Return the `1 x d` half-widths of the box around a tried point that may be rounded to it.

    A BoTorch loop may round each configuration before it runs. The smallest gap between a column's
    values is taken for its step. Without rounding, that shrinks towards 0 and does no harm.
    """
    gaps = torch.nn.functional.pad(features.sort(-2).values.diff(dim=-2), (0, 0, 1, 0))
    smallest = gaps.where(gaps > 0, torch.inf).amin(-2, keepdim=True)
    # A bound of the range may lie at exactly half a step, and must count as within it.
    return 0.501 * smallest.nan_to_num(posinf=1e-9)


class WithoutPlateaus:
    """A domain in which a configuration that would repeat a tried one is replaced by that one.

    That is any within an ellipsoid of these half-`widths`, or with an infinite `norm`, within a
    box. Those shrink until half of some random configurations lie outside them all, or a few early
    ties could end the search for good.
    """

    def __init__(
        self, domain: Any, tried: Tensor, widths: Tensor, random: Random, norm: float = 2.0
    ) -> None:
        self.domain, self.tried, self.widths, self.norm = domain, tried, widths, norm
        self.features = domain.features
        distances, _ = self._nearest(torch.cat([tried[..., :1, :], domain.sample(64, random)], -2))
        self.reach = distances.median(-1, keepdim=True).values.clamp_max(1)

    def sample(self, count: int, random: Random) -> Tensor:
        return self._merged(self.domain.sample(count, random))

    def neighbours(self, configs: Tensor, count: int, random: Random) -> Tensor:
        return self._merged(self.domain.neighbours(configs, count, random))

    def _merged(self, configs: Tensor) -> Tensor:
        distances, nearest = self._nearest(configs)
        return take(self.tried, nearest).where((distances < self.reach)[..., None], configs)

    def _nearest(self, configs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distance to the nearest tried configuration in widths, and its index."""
        new, old = (self.features(each) / self.widths for each in (configs, self.tried))
        return torch.cdist(new, old, self.norm).min(-1)
