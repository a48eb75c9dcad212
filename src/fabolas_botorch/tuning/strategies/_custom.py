"""A user's acquisition function in place of a strategy's own choices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from botorch.acquisition import AcquisitionFunction, OneShotAcquisitionFunction
from botorch.models.model import Model
from botorch.optim import optimize_acqf
from torch import Tensor

from fabolas_botorch._chunks import map_chunks
from fabolas_botorch._fidelities import Columns
from fabolas_botorch.models._beliefs import PosteriorBelief
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.strategies._base import Progress, Strategy
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal, highest

MakeAcquisition = Callable[[Model, Model, Tensor, Tensor | None], AcquisitionFunction]

RESTARTS, RAW_SAMPLES = 4, 64  # for an acquisition that only `optimize_acqf` can maximise


@dataclass(frozen=True)
class Custom:
    """After the `base` strategy's design, runs the allowed trial with the highest value."""

    base: Strategy
    make_acquisition: MakeAcquisition

    def loss_model(self, sizes: Tensor, columns: Columns) -> MakeModel:
        return self.base.loss_model(sizes, columns)

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        return self.base.design(progress)

    @torch.inference_mode(False)  # the user's code may need autograd
    @torch.no_grad()
    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        with candidates.random.as_global():  # BoTorch's samplers draw their seeds from it
            values = partial(candidates.values, self._acquisition(candidates))
            best = candidates.search(lambda rows: values(rows).amax(1)).rows[:1]
            return highest(candidates, best, values(best), "explore")

    def _acquisition(self, candidates: Candidates) -> Callable[[Tensor], Tensor]:
        models, bounds, pending = candidates.models, candidates.bounds, candidates.pending
        pending = None if pending is None else pending.clone()
        with torch.enable_grad():  # building one can take an optimisation of its own
            acqf = self.make_acquisition(models.loss, models.cost, bounds, pending)
            if not isinstance(acqf, AcquisitionFunction):
                raise TypeError(
                    f"acquisition must return an AcquisitionFunction, not {type(acqf)}."
                )
            if isinstance(acqf, OneShotAcquisitionFunction):
                wanted, _ = optimize_acqf(acqf, bounds, 1, RESTARTS, RAW_SAMPLES)
                return partial(_closeness, wanted)
        return partial(map_chunks, acqf, width=PosteriorBelief.width)


def _closeness(wanted: Tensor, X: Tensor) -> Tensor:
    return -(X - wanted).square().sum((-2, -1))
