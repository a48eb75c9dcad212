"""A problem for tuners that take one trial at a time, which is how other libraries' tuners work."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from ConfigSpace import ConfigurationSpace

from fabolas_botorch._trial import Config
from fabolas_botorch.benchmark._problem import Problem
from fabolas_botorch.space import Space

# It trains a configuration on a fraction of the rows, and yields the loss and the seconds of each
# epoch. A training without epochs yields once.
Train = Callable[[Config, Any], Iterator[tuple[float, float]]]


@dataclass(frozen=True, eq=False)
class Job:
    """What a race tunes: a model that is really trained, or a table of training runs.

    Attributes:
        train: Starts a training.
        space: The parameters.
        min_fraction: The smallest share of the rows that a trial may have.
        budget: The seconds of a run.
        worst_loss: The score of a tuner that has no incumbent yet.
        max_epochs: The epochs of a full run, if the training has epochs.
        full_losses: For a table, the sorted full-data losses of its configurations.
    """

    train: Train
    space: ConfigurationSpace
    min_fraction: float
    budget: float
    worst_loss: float
    max_epochs: int | None = None
    full_losses: np.ndarray | None = None

    @classmethod
    def of_table(cls, problem: Problem) -> Self:
        """Return the job of a problem from `Problem.from_table`. Configurations hold ranks."""
        assert problem.full_losses is not None
        ranks, losses = copy.deepcopy(problem.space), problem.full_losses.numpy()
        for parameter in ranks.values():
            parameter.meta = None  # It holds the table's own values, which only our tuner reads.
        space = Space(ranks, torch.device("cpu"))

        def train(config: Config, fraction: float) -> Iterator[tuple[float, float]]:
            numbers = space.tensor([[config.get(p.name, np.nan) for p in space.parameters]])
            loss, seconds = problem._lookup(space, space.unit(numbers), space.tensor([[fraction]]))
            yield float(loss), float(seconds)

        return cls(train, ranks, problem.min_fraction, problem.budget, losses[-1], None, losses)

    def outcome(self, config: Config, fraction: Any = 1.0) -> tuple[float, float]:
        """Return the lowest loss of a training that runs to its end, and its seconds."""
        epochs = zip(range(self.max_epochs or 1), self.train(config, fraction), strict=False)
        losses, seconds = zip(*(result for _, result in epochs), strict=True)
        return min(losses), sum(seconds)

    def full_loss(self, config: Config) -> float:
        """Return the loss by which a configuration is scored."""
        return self.outcome(config)[0]


def timed(objective: Callable[[Config, Any], Any], stretch: float = 1) -> Train:
    """Time an objective that returns its loss, or yields one for each epoch, in processor time.

    Each second counts `stretch` times, so that a quick model can stand for one on wider data.
    """

    def train(config: Config, fraction: Any) -> Iterator[tuple[float, float]]:
        start = time.process_time()
        result = objective(config, fraction)
        for loss in result if isinstance(result, Iterator) else [result]:
            yield float(loss), stretch * (time.process_time() - start)
            start = time.process_time()

    return train


def by_epoch(stages: Mapping[int, Job]) -> Train:
    """Join tables that were each measured after some epochs. Losses go by the log of the epoch."""

    def train(config: Config, fraction: float) -> Iterator[tuple[float, float]]:
        known, epochs = list(stages), np.arange(max(stages) + 1)
        losses, seconds = np.array([job.outcome(config, fraction) for job in stages.values()]).T
        # Some tables time each number of epochs in a run of its own, so their seconds can fall.
        spent = np.interp(epochs, [0, *known], np.maximum.accumulate([0, *seconds]))
        curve = np.interp(np.log(epochs[1:]), np.log(known), losses)
        yield from zip(curve.tolist(), np.diff(spent).tolist(), strict=True)

    return train
