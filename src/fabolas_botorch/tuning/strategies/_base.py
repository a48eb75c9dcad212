"""What the loop asks of a strategy."""

from typing import NamedTuple, Protocol

from fabolas_botorch.tuning._search import Proposal, Search
from fabolas_botorch.tuning._surrogate import LossModel


class Progress(NamedTuple):
    overhead: float  # the tuner's own seconds per step
    budget: float  # infinite if there is none
    trials_left: float  # likewise


class Strategy(Protocol):
    """It keeps no state, so that a resumed run goes on as the stored one would have."""

    @property
    def loss_model(self) -> LossModel: ...

    def design(self, parameters: int) -> list[tuple[int, float]]:
        """The first trials: the index of a Sobol point, and a fraction (0 for the smallest)."""

    def choose(self, search: Search, progress: Progress) -> Proposal | None: ...
