"""All that is known of a run. It has no clock, file or function of the user's, so it pickles."""

import copy
import enum
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.tuning.fitting._fitted import FittedModels
from fabolas_botorch.tuning.records._history import History
from fabolas_botorch.tuning.space._space import Config

HALVINGS = 5  # of max_epochs, down to the shortest trial


class Stream(enum.IntEnum):
    """Of random numbers, so that drawing more for one purpose moves no other."""

    FIT = 1
    SEARCH = 2
    UNTRIED = 3
    ANSWERS = 4


@dataclass
class RunState:
    history: History
    fractions: Tensor  # those in use, ascending
    seed: int
    models: FittedModels | None = None  # None before the first result, and after a failed fit
    ranking: list[int] = field(default_factory=list)  # trial ids, the best on the full data first
    predicted_loss: float = math.nan  # of the first of them
    overhead: float = 0.0  # the tuner's own seconds per step
    held: tuple[int, ...] | None = None  # if only some trainings can be resumed, their trials' ids
    stoppable: bool = True  # whether a training can be stopped before its last epoch

    @property
    def sizes(self) -> Tensor:
        """Each fraction with each length, `K x 2`: by their share, and then by their fraction."""
        space = self.history.space
        lengths = space.tensor([space.length(epochs) for epochs in rungs(space.max_epochs or 1)])
        sizes = torch.cartesian_prod(self.fractions, lengths if self.stoppable else lengths[-1:])
        return sizes[sizes.prod(1).argsort(stable=True)]

    @property
    def resumable(self) -> Tensor:
        """A mask of the trials."""
        resumable = self.history.resumable
        if self.held is None:
            return resumable
        held = torch.zeros_like(resumable)
        held[list(self.held)] = True
        return resumable & held

    def worth_resuming(self, count: int) -> Tensor:
        """The ids of the resumable trials whose configurations rank highest."""
        history, ids = self.history, self.resumable.nonzero()[:, 0]
        if len(ids) == 0:
            return ids
        rows, merits = history.rows[ids], torch.zeros_like(history.fraction)
        merits[self.ranking] = history.space.tensor(range(len(self.ranking), 0, -1))
        # No trial at its fraction is new once the configuration has finished on as many rows.
        useful = history.largest_tried(rows, history.length == 1) < history.fraction[ids]
        order = (history.highest(rows, merits) + history.fraction[ids] / 2).argsort(descending=True)
        return ids[order][useful[order]][:count]

    def to_resume(
        self, numbers: tuple[float, ...], fraction: float, epochs: int | None
    ) -> int | None:
        """The id of the longest training that a new trial can carry on."""
        history, space = self.history, self.history.space
        if epochs is None:
            return None
        same = history.keys == space.keys(space.rows(space.tensor([numbers])))
        same &= (history.fraction == fraction) & self.resumable
        lengths = history.length.where(same & (history.length < space.length(epochs)), 0)
        return int(lengths.argmax()) if lengths.any() else None

    @property
    def incumbent(self) -> int | None:
        return self.ranking[0] if self.ranking else None

    @property
    def best_config(self) -> Config | None:
        return self.history.trial(self.ranking[0]).config if self.ranking else None

    @property
    def settings(self) -> dict[str, Any]:
        """What a reader of the store needs, beside the space and the trials."""
        return {
            "direction": self.history.direction,
            "min_fraction": float(self.fractions[0]),
            "max_epochs": self.history.space.max_epochs,
            "seed": self.seed,
        }

    def band(self, X: Tensor) -> Tensor:
        """The median at X and the ends of its 90% interval, in the user's direction: `3 x C`."""
        assert self.models is not None
        return self.directed(self.models.loss_band(X))

    def directed(self, band: Tensor) -> Tensor:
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


def rungs(max_epochs: int) -> list[int]:
    """The numbers of epochs in use."""
    return sorted({math.ceil(max_epochs / 2**k) for k in range(HALVINGS + 1)})
