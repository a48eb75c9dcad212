"""Plateaus: stretches of the space in which neighbours give exactly the same loss.

They come from accuracy on a small validation set, a parameter that the objective rounds, or a limit
that never binds. A smooth process always expects a neighbour to differ a little, and would keep
trying them. So the search learns how wide the plateaus are, and counts each as one configuration.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.search._setup import Configurations

# A plateau reaches this many times the distance at which a tie has even odds. It was chosen on the
# development tables.
PLATEAU_REACH = 1.6


def plateau_widths(features: Tensor, sizes: Tensor, loss: Tensor) -> Tensor | None:
    """Return the half-axes of an ellipsoid within which losses are likely to tie, if any do.

    Its shape is that of the steps between tied neighbours, and its size has the highest likelihood.
    Only the better half of each size counts, since poor losses also tie at the level of chance.
    """
    same_size = (sizes[:, None] == sizes).all(-1)
    better, worse = (
        (same_size & mask).sum(1) for mask in (loss < loss[:, None], loss > loss[:, None])
    )
    is_good = (better <= worse) & (worse > 0)
    distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
    pairs = same_size & (is_good | is_good[:, None]) & (distances > 0)
    tied = pairs & (loss == loss[:, None])
    if not tied.any():
        return None
    steps = (features[distances.where(tied, torch.inf).argmin(1)] - features) * tied.any(1)[:, None]
    squares, ties = steps.square().sum(0), tied.any(1).sum()
    # Until there are many ties, they say little about directions in which none has been seen.
    shape = ((squares + 4 * squares.mean() / ties) / ties).sqrt()
    radii = torch.logspace(-2, 0.5, 16, dtype=loss.dtype, device=loss.device)
    relative = torch.cdist(features / shape, features / shape) / (
        radii[:, None, None] * len(shape) ** 0.5
    )
    chance = 0.01 + 0.94 / (1 + relative.square().square())  # Far ties and near misses both occur.
    likelihood = (chance.where(tied, 1 - chance).log() * pairs).sum((1, 2))
    return PLATEAU_REACH * shape * radii[likelihood.argmax(0, keepdim=True)] * len(shape) ** 0.5


class WithoutPlateaus(NamedTuple):
    """A domain in which a configuration that would tie with a tried one is replaced by that one."""

    domain: Configurations
    tried: Tensor  # The best come first, and are preferred.
    widths: Tensor

    def sample(self, count: int, random: Random) -> Tensor:
        return self.merged(self.domain.sample(count, random))

    def neighbours(self, configs: Tensor, count: int, random: Random) -> Tensor:
        return self.merged(self.domain.neighbours(configs, count, random))

    def merged(self, configs: Tensor) -> Tensor:
        new, old = (self.domain.features(each) / self.widths for each in (configs, self.tried))
        is_near, first = (torch.cdist(new, old) < 1).max(1)
        return self.tried[first].where(is_near[:, None], configs)
