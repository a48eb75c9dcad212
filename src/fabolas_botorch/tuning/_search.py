"""One step's view of a run: the candidates, and what each would cost, tell and be worth."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._gain import InformationGain, per_second
from fabolas_botorch.acquisition._representers import log_expected_improvement, with_fraction
from fabolas_botorch.models._process import Process
from fabolas_botorch.tuning._history import History
from fabolas_botorch.tuning._surrogate import Surrogate

# By the number of parameters: 1, 2, 3, and more.
POOL = 32, 64, 96, 128  # configurations in each round of the search for expected improvement
REPRESENTERS = 12, 16, 20, 24
DRAWS = 256
FANTASIES = 6
MOST_PENDING = 64  # the latest of them are accounted for


def ladder(min_fraction: float) -> list[float]:
    """The fractions in use: `min_fraction`, then the powers of two up to 1."""
    halvings = range(max(0, math.floor(math.log2(1 / min_fraction) - 0.5)), -1, -1)
    return sorted({min_fraction, *(0.5**k for k in halvings)})


@dataclass
class Search:
    """Methods that take `rows` score each at each of the `fractions`, as `rows x sizes`."""

    history: History
    surrogate: Surrogate
    fractions: Tensor
    random: Random
    seconds_left: float

    def seconds(self, rows: Tensor) -> Tensor:
        """Infinite for a trial that is not new, is likely to fail, or does not fit."""
        X, shape = self.grid(rows), (len(rows), len(self.fractions))
        seconds = self.surrogate.seconds(X).view(shape)
        known = self.history.largest_tried(rows).maximum(self.surrogate.blind_size)
        new = self.fractions > known[:, None]
        likely = self.surrogate.chance(X).view(shape) > 0.5
        return seconds.where(new & likely & (seconds <= self.seconds_left), math.inf)

    def alpha(self, rows: Tensor, overhead: float) -> Tensor:
        """The paper's α: information about the optimum, per second. −∞ where no trial may run."""
        seconds = self.seconds(rows)
        alpha = per_second(self.gain(self.grid(rows)).view_as(seconds), seconds, overhead)
        return alpha.where(seconds.isfinite(), -math.inf)

    def log_worth(self, rows: Tensor) -> Tensor:
        """The log of the expected improvement at s = 1 that a trial's result would reveal."""
        X = self.grid(rows)
        mean, variance = self.loss.gap(with_fraction(X[:, :-1], 1.0), self.to_beat, X)
        return log_expected_improvement(-mean, variance).view(len(rows), -1)

    def within(self, least: float, most: float = 1.0, seconds: float = math.inf) -> "Search":
        """The same, for trials between those fractions and of at most those seconds."""
        search = copy.copy(self)  # what is cached holds for any sizes
        search.fractions = self.fractions[(self.fractions >= least) & (self.fractions <= most)]
        search.seconds_left = min(seconds, self.seconds_left)
        return search

    def points(self, rows: Tensor, fractions: Tensor | float) -> Tensor:
        return with_fraction(self.history.space.features(rows), fractions)

    def grid(self, rows: Tensor) -> Tensor:
        repeated = rows.repeat_interleave(len(self.fractions), dim=0)
        return self.points(repeated, self.fractions.repeat(len(rows)))

    @cached_property
    def best_row(self) -> Tensor:
        return self.history.rows[self.surrogate.ranking[:1]]

    @cached_property
    def best_point(self) -> Tensor:
        return self.points(self.best_row, 1.0)

    @cached_property
    def pending(self) -> Tensor | None:
        waiting = self.history.pending.nonzero()[-MOST_PENDING:, 0]
        X = self.points(self.history.rows[waiting], self.history.fraction[waiting])
        return X if len(X) else None

    @cached_property
    def to_beat(self) -> Tensor:
        """The incumbent, or a running trial that looks better: its gain is already claimed."""
        if self.pending is None:
            return self.best_point
        X = torch.cat([self.best_point, with_fraction(self.pending[:, :-1], 1.0)])
        return X[self.loss.marginals(X).mean.mean(0).argmin(0, keepdim=True)]

    @cached_property
    def loss(self) -> Process:
        """What running trials will reveal is no longer to be gained."""
        loss = self.surrogate.loss
        return loss if self.pending is None else loss.given(self.pending)

    @cached_property
    def pool(self) -> tuple[Tensor, Tensor]:
        """Distinct rows and their log expected improvement at s = 1, the highest first."""
        space, random = self.history.space, self.random
        count = self._for_this_space(POOL)
        leaders = self.history.rows[self.surrogate.ranking[:8]]
        nearby = space.neighbours(leaders, count, random)
        rows = torch.cat([leaders, space.sample(count, random), nearby])
        scores = self._log_improvement(rows)
        for _ in range(2):
            nearby = space.neighbours(rows[scores.topk(min(6, len(rows))).indices], count, random)
            rows = torch.cat([rows, nearby])
            scores = torch.cat([scores, self._log_improvement(nearby)])
        keys, order = space.keys(rows).sort(stable=True)
        distinct = order[keys != torch.cat([keys[:1] - 1, keys[:-1]])]
        order = distinct[scores[distinct].argsort(descending=True, stable=True)]
        return rows[order], scores[order]

    @cached_property
    def representers(self) -> Tensor:
        """The incumbent, and rows drawn in proportion to their expected improvement."""
        (rows, scores), keys = self.pool, self.history.space.keys
        scores = scores.where(keys(rows) != keys(self.best_row), math.inf)
        return rows[self.random.choose(scores, self._for_this_space(REPRESENTERS))]

    @cached_property
    def gain(self) -> InformationGain:
        return InformationGain(
            self.loss,
            self.points(self.representers, 1.0),
            maximize=False,
            num_samples=DRAWS,
            num_fantasies=FANTASIES,
            seed=0,
        )

    def _for_this_space(self, counts: tuple[int, ...]) -> int:
        return counts[min(len(self.history.space.parameters), len(counts)) - 1]

    def _log_improvement(self, rows: Tensor) -> Tensor:
        X = self.points(rows, 1.0)
        mean, variance = self.loss.gap(X, self.to_beat)
        # Failed regions have no losses, so they always look promising: hence the high power.
        chance = self.surrogate.chance(X).clamp_min(1e-12) ** 4
        return log_expected_improvement(-mean, variance) + chance.log()
