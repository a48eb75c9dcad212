"""All that is known of a run. It has no clock, file or function of the user's, so it pickles."""

import copy
import enum
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.tuning.fitting._fitted import FittedModels
from fabolas_botorch.tuning.records._history import History
from fabolas_botorch.tuning.space._space import Config


class Stream(enum.IntEnum):
    """Of random numbers, so that drawing more for one purpose moves no other."""

    FIT = 1
    SEARCH = 2
    UNTRIED = 3
    ANSWERS = 4


@dataclass
class RunState:
    history: History
    fractions: Tensor  # the sizes in use, ascending
    seed: int
    models: FittedModels | None = None  # None before the first result, and after a failed fit
    ranking: list[int] = field(default_factory=list)  # trial ids, the best on the full data first
    predicted_loss: float = math.nan  # of the first of them
    overhead: float = 0.0  # the tuner's own seconds per step

    @property
    def incumbent(self) -> int | None:
        return self.ranking[0] if self.ranking else None

    @property
    def best_config(self) -> Config | None:
        return self.history.trial(self.ranking[0]).config if self.ranking else None

    @property
    def settings(self) -> dict[str, Any]:
        """What a reader of the store needs, beside the space and the trials."""
        smallest = float(self.fractions[0])
        return {"direction": self.history.direction, "min_fraction": smallest, "seed": self.seed}

    def band(self, X: Tensor) -> Tensor:
        """The median at X and the ends of its 90% interval, in the user's direction: `3 x C`."""
        assert self.models is not None
        band = self.models.loss_band(X)
        return band if self.history.sign > 0 else -band[[0, 2, 1]]

    def random(self, stream: Stream) -> Random:
        """Its seed depends on the run's state alone, so that reading the run never moves it."""
        state = [self.seed, len(self.history), int(self.history.pending.sum()), stream]
        seed = np.random.SeedSequence(state).generate_state(1)[0]
        return Random(int(seed), self.fractions.device)

    def snapshot(self) -> Self:
        return replace(self, history=copy.copy(self.history), models=copy.copy(self.models))


def ladder(min_fraction: float) -> list[float]:
    """The fractions in use: `min_fraction`, then the powers of two up to 1."""
    halvings = range(max(0, math.floor(math.log2(1 / min_fraction) - 0.5)), -1, -1)
    return sorted({min_fraction, *(0.5**k for k in halvings)})
