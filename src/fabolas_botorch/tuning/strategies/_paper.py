"""FABOLAS as published (Klein et al., 2017)."""

import itertools
from dataclasses import dataclass

from torch import Tensor

from fabolas_botorch.kernels._bases import LossBasis, epsilon_for
from fabolas_botorch.models._loss import FabolasModel, standardised
from fabolas_botorch.models._warp import LossWarp
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal, explore

POINTS = 10
SIZES = (1 / 64, 1 / 32, 1 / 16, 1 / 8)


@dataclass(frozen=True)
class Paper:
    """Each point of the design runs at all four sizes, or with `rotate`, at one of them."""

    rotate: bool = False

    def loss_model(self, fractions: Tensor) -> MakeModel:
        basis = LossBasis(epsilon=epsilon_for(fractions))
        return lambda X, loss: FabolasModel(X, loss, None, standardised(LossWarp()), basis=basis)

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        if self.rotate:
            return list(zip(range(POINTS), itertools.cycle(SIZES)))
        return list(itertools.product(range(POINTS), SIZES))

    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        return explore(candidates, progress.overhead, refine=True)
