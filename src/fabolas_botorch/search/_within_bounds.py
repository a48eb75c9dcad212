"""The configurations of a BoTorch loop, in the form that the search takes."""

from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._columns import USUAL_WIDTH
from fabolas_botorch._groups import config_keys
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._domain import Box


class Column(NamedTuple):
    """A parameter of which nothing is known but that it is a number."""

    ordered: bool = True


class WithinBounds:
    """The valid points of a box, or those of them that are `listed`.

    The search takes configurations that agree to nine decimals for the same, which needs ranges
    near 1. So it sees each column divided by the power of two that is nearest to its range, and
    that can be undone without any rounding. No configuration is believed likelier than another.
    """

    def __init__(self, box: Box, listed: Tensor | None) -> None:
        self.box, self.dims = box, len(box.low)
        self.parameters = [Column()] * self.dims
        span = box.high - box.low
        self.scale = span.where(span > 0, 1).log2().round().exp2()
        self.widths = [USUAL_WIDTH] * self.dims
        self.believed = span.new_empty(0, self.dims)
        self.listed = None if listed is None else self.configs(listed[box.contains(listed)])
        if self.listed is not None and len(self.listed) == 0:
            raise ValueError("No row of candidate_set meets the bounds and inequality_constraints.")

    def configs(self, features: Tensor) -> Tensor:
        """Return the search's form of the models' columns."""
        return features / self.scale

    def features(self, configs: Tensor) -> Tensor:
        return configs * self.scale

    def shifted(self, configs: Tensor, shifts: Tensor) -> Tensor:
        return self.configs((self.features(configs) + shifts).clamp(self.box.low, self.box.high))

    def contains(self, configs: Tensor) -> Tensor:
        """Return a mask of the configurations that may run."""
        if self.listed is None:
            return self.box.contains(self.features(configs))
        return torch.isin(config_keys(configs), config_keys(self.listed))

    def sample(self, count: int, random: Random) -> Tensor:
        if self.listed is None:
            return self.configs(self.box.sample(count, random))
        order = random.choose(self.scale.new_zeros(*random.runs, len(self.listed)), count)
        return self.listed[order]

    def neighbours(self, configs: Tensor, count: int, random: Random) -> Tensor:
        near = self.configs(self.box.neighbours(self.features(configs), count, random))
        if self.listed is None:
            return near
        return self.listed[torch.cdist(near, self.listed).argmin(-1)]

    def design(self, random: Random) -> Tensor:
        """Return no points, since the user's own first trials are the design."""
        return self.believed.expand(*random.runs, -1, -1)

    def log_belief(self, configs: Tensor) -> Tensor:
        return torch.zeros_like(configs[..., 0])
