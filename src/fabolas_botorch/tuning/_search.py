"""The moves from which a strategy is made: each finds a configuration and a size worth trying."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._gain import InformationGain, per_second
from fabolas_botorch.acquisition._representers import log_expected_improvement, with_fraction
from fabolas_botorch.models._process import Process
from fabolas_botorch.tuning._history import History, Purpose
from fabolas_botorch.tuning._surrogate import Surrogate

POOL = 128  # configurations in each round of the search for expected improvement
REPRESENTERS = 24
DRAWS = 256
FANTASIES = 6


class Proposal(NamedTuple):
    row: Tensor
    fraction: float
    purpose: Purpose


def ladder(min_fraction: float) -> list[float]:
    """The fractions in use: `min_fraction`, then the powers of two up to 1."""
    halvings = range(max(0, math.floor(math.log2(1 / min_fraction) - 0.5)), -1, -1)
    return sorted({min_fraction, *(0.5**k for k in halvings)})


@dataclass
class Search:
    """One step's view of a run. A move returns None when it finds nothing new that fits."""

    history: History
    surrogate: Surrogate
    fractions: Tensor
    random: Random
    seconds_left: float

    def points(self, rows: Tensor, fractions: Tensor | float) -> Tensor:
        return with_fraction(self.history.space.features(rows), fractions)

    def grid(self, rows: Tensor) -> Tensor:
        """Each row at each size, as `(rows · sizes) x (d + 1)` points."""
        repeated = rows.repeat_interleave(len(self.fractions), dim=0)
        return self.points(repeated, self.fractions.repeat(len(rows)))

    def seconds(self, rows: Tensor) -> Tensor:
        """`rows x sizes` predicted seconds; infinite where a trial is not to be started."""
        X, shape = self.grid(rows), (len(rows), len(self.fractions))
        seconds = self.surrogate.seconds(X).view(shape)
        new = self.fractions > self.history.largest_tried(rows)[:, None]
        likely = self.surrogate.chance(X).view(shape) > 0.5
        return seconds.where(new & likely & (seconds <= self.seconds_left), math.inf)

    @cached_property
    def pending(self) -> Tensor | None:
        waiting = self.history.pending.nonzero()[-64:, 0]
        X = self.points(self.history.rows[waiting], self.history.fraction[waiting])
        return X if len(X) else None

    @cached_property
    def pool(self) -> tuple[Tensor, Tensor]:
        """Distinct rows and their log expected improvement at s = 1, the highest first."""
        space, random = self.history.space, self.random
        leaders = self.history.rows[self.surrogate.ranking[:8]]
        rows = torch.cat(
            [leaders, space.sample(POOL, random), space.neighbours(leaders, POOL, random)]
        )
        scores = self._log_improvement(rows)
        for _ in range(2):
            nearby = space.neighbours(rows[scores.topk(min(6, len(rows))).indices], POOL, random)
            rows, scores = (
                torch.cat([rows, nearby]),
                torch.cat([scores, self._log_improvement(nearby)]),
            )
        keys, order = space.keys(rows).sort(stable=True)
        distinct = order[keys != torch.cat([keys[:1] - 1, keys[:-1]])]
        order = distinct[scores[distinct].argsort(descending=True, stable=True)]
        return rows[order], scores[order]

    @cached_property
    def representers(self) -> Tensor:
        """The incumbent, and rows drawn in proportion to their expected improvement."""
        rows, scores = self.pool
        keys, incumbent = self.history.space.keys(rows), self.surrogate.ranking[0]
        scores = scores.where(keys != self.history.keys[incumbent], math.inf)
        return rows[self.random.choose(scores, REPRESENTERS)]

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

    def rate(self, rows: Tensor, overhead: float) -> Tensor:
        """The paper's α for `rows x sizes`, and −1 where a trial is not to be started."""
        seconds = self.seconds(rows)
        rate = per_second(self.gain(self.grid(rows)).view_as(seconds), seconds, overhead)
        return rate.where(seconds.isfinite(), -1)

    def most_informative(self, overhead: float) -> Proposal | None:
        """Maximise α: among the representers and a few others, then around the best of those."""
        space = self.history.space
        rows = torch.cat([self.representers, space.sample(8, self.random)])
        rate = self.rate(rows, overhead)
        leaders = rows[rate.amax(1).topk(min(3, len(rows))).indices]
        nearby = space.neighbours(leaders, 16, self.random)
        if len(nearby):
            rows, rate = torch.cat([rows, nearby]), torch.cat([rate, self.rate(nearby, overhead)])
        if rate.isnan().any():
            raise FloatingPointError("The acquisition is not finite.")
        row, size = divmod(int(rate.argmax()), len(self.fractions))
        return self.propose(rows[row], size, "explore") if rate[row, size] >= 0 else None

    def cheapest(self) -> Proposal | None:
        """The cheapest untried trial that fits, whatever it would tell."""
        rows = self.history.space.sample(4 * POOL, self.random)
        seconds = self.seconds(rows)
        if not seconds.isfinite().any():
            return None
        row, size = divmod(int(seconds.argmin()), len(self.fractions))
        return self.propose(rows[row], size, "random")

    def propose(self, row: Tensor, size: int, purpose: Purpose) -> Proposal:
        return Proposal(row, float(self.fractions[size]), purpose)

    def _log_improvement(self, rows: Tensor) -> Tensor:
        X = self.points(rows, 1.0)
        mean, variance = self.loss.gap(X, self.incumbent)
        chance = self.surrogate.chance(X).clamp_min(1e-12)
        return log_expected_improvement(-mean, variance) + 4 * chance.log()

    @cached_property
    def loss(self) -> Process:
        """What running trials will reveal is no longer to be gained."""
        loss = self.surrogate.loss
        return loss if self.pending is None else loss.given(self.pending)

    @cached_property
    def incumbent(self) -> Tensor:
        return self.points(self.history.rows[self.surrogate.ranking[:1]], 1.0)

    def worth(self, rows: Tensor, overhead: float, power: float) -> Tensor:
        X = self.grid(rows)
        mean, variance = self.loss.gap(with_fraction(X[:, :-1], 1.0), self.incumbent, X)
        seconds = self.seconds(rows)
        worth = log_expected_improvement(-mean, variance).view_as(seconds)
        return (worth - power * (seconds + overhead).log()).where(seconds.isfinite(), -math.inf)
