"""The trials that could run next, and what each would cost, tell and be worth."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._entropy_search import EntropySearchPerCost
from fabolas_botorch.acquisition._improvement import improvement_over
from fabolas_botorch.acquisition._pending import awaiting
from fabolas_botorch.acquisition._representers import Pool, search_pool
from fabolas_botorch.models._beliefs import already_read
from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning.fitting._fitted import FittedModels
from fabolas_botorch.tuning.records._history import History

# By the number of parameters: 1, 2, 3, and more.
POOL = 32, 64, 96, 128  # configurations in each round of a search
REPRESENTERS = 12, 16, 20, 24
DRAWS = 256
FANTASIES = 6
PAUSED = 8  # trainings that are weighed beside new ones
MOST_PENDING = 64  # the latest of them are accounted for
# Regions that fail have no losses, so they always look promising: hence a high power of the chance.
FEAR_OF_FAILURE = 4
LIKELY = 0.5
RULED_OUT = -1e6  # below any log expected improvement that could be drawn


@dataclass
class Candidates:
    """Methods that take `rows` score each at each of the `sizes`, as `rows x sizes`."""

    history: History
    models: FittedModels
    ranked_rows: Tensor
    paused_rows: Tensor  # of the most promising trainings that can be resumed
    resumable: Tensor  # a mask of the trials
    sizes: Tensor  # as `RunState` has them
    random: Random
    seconds_left: float
    _priced: list[Tensor] = field(default_factory=list)  # the points in hand, and their seconds

    @classmethod
    def of(cls, run: RunState, seconds_left: float = math.inf) -> Self:
        assert run.models is not None
        ranked, random = run.history.rows[run.ranking], run.random(Stream.SEARCH)
        if run.history.failed.any():  # the search goes on from what could be trained
            doubtful = run.models.chance(run.history.space.points(ranked, 1.0)) < LIKELY
            ranked = ranked[doubtful.int().argsort(stable=True)]
        paused = run.history.rows[run.worth_resuming(PAUSED)]
        return cls(
            run.history, run.models, ranked, paused, run.resumable, run.sizes, random, seconds_left
        )

    def within(self, least: float, most: float = 1.0, seconds: float = math.inf) -> Self:
        """The same, for trials between those shares of a full run, and of at most those seconds."""
        fewer = copy.copy(self)  # what is cached holds for any sizes
        fewer.sizes = self.sizes[(self.sizes.prod(1) >= least) & (self.sizes.prod(1) <= most)]
        fewer.seconds_left = min(seconds, self.seconds_left)
        return fewer

    def has_time_for(self, row: Tensor, fraction: float, length: float) -> bool:
        seconds = self.models.seconds(self.history.space.points(row[None], fraction, length))
        return bool(seconds <= self.seconds_left)

    def seconds(self, rows: Tensor) -> Tensor:
        """Infinite for a trial that is not new, is likely to fail, or does not fit."""
        X, shape = self.grid(rows), (len(rows), len(self.sizes))
        seconds = self.models.seconds(X).view(shape) * (1 - self._trained(rows))
        new = self.history.is_new(rows, self.sizes) & (self.sizes.prod(1) > self.models.blind_size)
        likely = self.models.chance(X).view(shape) > LIKELY
        return seconds.where(new & likely & (seconds <= self.seconds_left), math.inf)

    def values(self, acquisition: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Of a BoTorch acquisition function, or −∞ where no trial may run."""
        seconds = self.seconds(rows)
        allowed, values = seconds.isfinite(), torch.full_like(seconds, -math.inf)
        if allowed.any():
            X = self.grid(rows)[allowed.flatten()]
            self._priced[:] = X, seconds[allowed]
            values[allowed] = acquisition(X[:, None]).to(values)
        return values

    def entropy_search(self, overhead: float) -> EntropySearchPerCost:
        with already_read(self.models.loss, self.models.loss_belief):
            return EntropySearchPerCost(
                self.models.loss,
                self._seconds_at,
                self.bounds,
                overhead,
                maximize=False,
                representers=self.history.space.features(self.representers),
                num_samples=DRAWS,
                num_fantasies=FANTASIES,
                X_pending=self.pending,
                fraction_dim=self.models.columns.fidelities,
                seed=0,
            )

    def search(self, score: Callable[[Tensor], Tensor]) -> Pool:
        """Look for the rows with the highest score."""
        count = self._for_this_space(POOL)
        return search_pool(self.history.space, self.ranked_rows, score, count, self.random)

    def grid(self, rows: Tensor) -> Tensor:
        repeated = rows.repeat_interleave(len(self.sizes), dim=0)
        return self.history.space.points(repeated, *self.sizes.repeat(len(rows), 1).T)

    @property
    def bounds(self) -> Tensor:
        space = self.history.space
        lower = ([0.0] * space.dims + self.sizes.amin(0).tolist())[: len(space.columns)]
        return space.tensor([lower, [1.0] * len(lower)])

    @property
    def best_row(self) -> Tensor:
        return self.ranked_rows[:1]

    @cached_property
    def best_point(self) -> Tensor:
        return self.history.space.points(self.best_row, 1.0)

    @cached_property
    def pending(self) -> Tensor | None:
        ids = self.history.pending.nonzero()[-MOST_PENDING:, 0]
        return self.history.points(ids) if len(ids) else None

    @cached_property
    def promising(self) -> Pool:
        """By expected improvement at s = 1."""

        def score(rows: Tensor) -> Tensor:
            X = self.history.space.points(rows, 1.0)
            chance = self.models.chance(X).clamp_min(1e-12)
            score = self._improvement(X) + FEAR_OF_FAILURE * chance.log()
            return score.where(chance > LIKELY, score + RULED_OUT)

        return self.search(score)

    @cached_property
    def representers(self) -> Tensor:
        return self.promising.representers(self._for_this_space(REPRESENTERS), self.random)

    @cached_property
    def _improvement(self) -> Callable[[Tensor], Tensor]:
        """Over the incumbent, or a running trial that looks better: its gain is already claimed."""
        belief, to_beat = awaiting(self.models.loss_belief, self.pending), self.best_point
        if self.pending is not None:
            columns = self.history.space.columns
            X = torch.cat([to_beat, columns.at_target(columns.config_of(self.pending))])
            to_beat = X[belief.marginals(X).mean.mean(0).argmin(0, keepdim=True)]
        return improvement_over(to_beat, belief, maximize=False)

    def _trained(self, rows: Tensor) -> Tensor | float:
        """The part of each trial's epochs that a paused training has behind it."""
        if not self.resumable.any():
            return 0.0
        history, (fraction, length) = self.history, self.sizes.T
        part = history.length[:, None] / length
        usable = self.resumable[:, None] & (history.fraction[:, None] == fraction) & (part < 1)
        return history.highest(rows, part * usable)

    def _seconds_at(self, X: Tensor) -> Tensor:
        known = self._priced and self._priced[0].equal(X)
        return self._priced[1] if known else self.models.seconds(X)

    def _for_this_space(self, counts: tuple[int, ...]) -> int:
        return counts[min(len(self.history.space.parameters), len(counts)) - 1]
