"""How far the loss at an epoch is above the lowest before it, as when a model overfits."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fabolas_botorch._engine.belief import Belief
from fabolas_botorch._fidelities import Columns
from fabolas_botorch._random import Random
from fabolas_botorch.kernels._bases import CostBasis, epsilon_for
from fabolas_botorch.models._beliefs import belief_of
from fabolas_botorch.models._loss import FabolasModel, standardised
from fabolas_botorch.models._warp import LossWarp, highest_prediction, typical_gap
from fabolas_botorch.tuning._threads import one_thread
from fabolas_botorch.tuning.fitting._observations import Observations
from fabolas_botorch.tuning.fitting._sampling import Allowance, WarmSampler

ALLOWANCE = Allowance(members=4, conditioned_on=256, sampled_on=96, pace=1)


@dataclass
class Overshoot:
    """The search has no use for it, so it is fitted when a prediction first needs it."""

    seen: Observations
    columns: Columns
    seed: int

    @property
    def highest_loss(self) -> Tensor:
        losses = self.seen.loss + self.seen.overshoot.nan_to_num(0.0)
        return highest_prediction(losses, typical_gap(losses))

    @property
    def belief(self) -> Belief:
        return belief_of(self._model)

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    @one_thread()
    def _model(self) -> FabolasModel:
        real = ~self.seen.overshoot.isnan()
        X = self.seen.X[real]
        model = FabolasModel(
            X,
            self.seen.overshoot[real, None],
            outcome_transform=standardised(LossWarp()),
            fraction_dim=self.columns.fidelities,
            basis=CostBasis(epsilon=epsilon_for(self.columns.fidelities_of(X))),
            residual=True,
        )
        WarmSampler(ALLOWANCE).fit(model, len(X), Random(self.seed, X.device))
        return model
