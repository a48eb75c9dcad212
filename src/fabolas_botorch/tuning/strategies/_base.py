"""What the loop asks of a strategy."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal


class Progress(NamedTuple):
    overhead: float  # the tuner's own seconds per step
    budget: float  # infinite if there is none
    trials: int
    max_trials: float  # likewise


@runtime_checkable
class Strategy(Protocol):
    """It keeps no state, so that a resumed run goes on as the stored one would have."""

    def loss_model(self, sizes: Tensor, columns: Columns) -> MakeModel:
        """For a run that uses these sizes."""

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        """The first trials: a Sobol point's index or `CENTRE`, and a fraction (0: a small one)."""

    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None: ...
