"""Plateaus: stretches of the space in which neighbours give exactly the same loss.

They come from accuracy on a small validation set, a parameter that the objective rounds, or a limit
that never binds. A smooth process always expects a neighbour to differ a little, and would keep
trying them. So the search learns how wide the plateaus are, and counts each as one configuration.
"""

import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.search._setup import Configurations

# A plateau reaches this many times the distance at which a tie has even odds. It was chosen
# so that under a fifth of the seconds on the development table `flights` go to repeats.
PLATEAU_REACH = 1.8


def plateau_widths(features: Tensor, sizes: Tensor, loss: Tensor) -> Tensor | None:
    """Return the half-axes of an ellipsoid within which losses are likely to tie, if any do.

    Its shape is that of the steps between tied neighbours, and its radius is the likeliest.
    Only the better half of each size counts, since poor losses also tie at the level of chance.
    """
    same_size = (sizes[:, None] == sizes).all(-1)
    better, worse = (
        (same_size & mask).sum(1) for mask in (loss < loss[:, None], loss > loss[:, None])
    )
    is_good = (better <= worse) & (worse > 0)
    distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
    pairs = same_size & (is_good | is_good[:, None]) & (distances > 0)
    equal = loss == loss[:, None]
    if not (pairs & equal).any():
        return None
    # A limit may only start to bind on more rows. Once a tied pair has differed at another size,
    # no tie at its size or below is trusted.
    same_config, share = (distances == 0).double(), sizes.prod(-1)
    refuted = pairs & equal & (same_config @ (same_size & ~equal).double() @ same_config > 0)
    pairs &= share > (share * refuted).max()
    tied = pairs & equal
    if not tied.any():
        return None
    steps = (features[distances.where(tied, torch.inf).argmin(1)] - features) * tied.any(1)[:, None]
    squares, ties = steps.square().sum(0), tied.any(1).sum()
    # Few ties say little about each direction, so the shape is pulled towards a sphere.
    shape = ((squares + 4 * squares.mean() / ties) / ties).sqrt()
    radii = torch.logspace(-2, 0.5, 16, dtype=loss.dtype, device=loss.device)
    relative = torch.cdist(features / shape, features / shape) / (
        radii[:, None, None] * len(shape) ** 0.5
    )
    chance = 0.01 + 0.94 / (1 + relative.square().square())  # Far ties and near misses both occur.
    likelihood = (chance.where(tied, 1 - chance).log() * pairs).sum((1, 2))
    return PLATEAU_REACH * shape * radii[likelihood.argmax(0, keepdim=True)] * len(shape) ** 0.5


class WithoutPlateaus:
    """A domain in which a configuration that would tie with a tried one is replaced by that one.

    At least half of the space stays open, or a few early ties could end the search for good.
    """

    def __init__(
        self, domain: Configurations, tried: Tensor, widths: Tensor, random: Random
    ) -> None:
        self.domain, self.tried, self.widths = domain, tried, widths
        distances, _ = self._nearest(torch.cat([tried[:1], domain.sample(64, random)]))
        self.reach = distances.median().clamp_max(1)

    def sample(self, count: int, random: Random) -> Tensor:
        return self._merged(self.domain.sample(count, random))

    def neighbours(self, configs: Tensor, count: int, random: Random) -> Tensor:
        return self._merged(self.domain.neighbours(configs, count, random))

    def _merged(self, configs: Tensor) -> Tensor:
        distances, nearest = self._nearest(configs)
        return self.tried[nearest].where(distances[:, None] < self.reach, configs)

    def _nearest(self, configs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distance to the nearest tried configuration in widths, and its index."""
        new, old = (self.domain.features(each) / self.widths for each in (configs, self.tried))
        return torch.cdist(new, old).min(1)
