"""FABOLAS as published (Klein et al., 2017)."""

import itertools
from dataclasses import dataclass

from fabolas_botorch.kernels import LossBasis
from fabolas_botorch.tuning._search import Search
from fabolas_botorch.tuning._surrogate import LossModel
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._moves import Proposal, explore

POINTS = 10
SIZES = (1 / 64, 1 / 32, 1 / 16, 1 / 8)


@dataclass(frozen=True)
class Paper:
    """Each point of the design runs at all four sizes, or with `rotate`, at one of them."""

    rotate: bool = False
    loss_model = LossModel(LossBasis, residual=False)

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        if self.rotate:
            return list(zip(range(POINTS), itertools.cycle(SIZES)))
        return list(itertools.product(range(POINTS), SIZES))

    def choose(self, search: Search, progress: Progress) -> Proposal | None:
        return explore(search, progress.overhead)
