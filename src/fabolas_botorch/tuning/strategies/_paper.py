"""FABOLAS as published (Klein et al., 2017)."""

import itertools
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from fabolas_botorch._fidelities import Columns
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

    def loss_model(self, sizes: Tensor, columns: Columns) -> MakeModel:
        return partial(_model, LossBasis(epsilon=epsilon_for(sizes)), columns)

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        if self.rotate:
            return list(zip(range(POINTS), itertools.cycle(SIZES)))
        return list(itertools.product(range(POINTS), SIZES))

    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        return explore(candidates, progress.overhead, refine=True)


def _model(basis: LossBasis, columns: Columns, X: Tensor, loss: Tensor) -> FabolasModel:
    return FabolasModel(
        X, loss, None, standardised(LossWarp()), fraction_dim=columns.fidelities, basis=basis
    )
