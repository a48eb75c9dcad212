"""Where the optimum may be: configurations with a high expected improvement on the full data."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fabolas_botorch._random import Random

LEADERS = 8  # evaluated configurations around which the search starts
ROUNDS = 2  # of looking closer
CLOSER_LOOKS = 6  # the best so far, around which each round looks
NEAREST, FARTHEST = 0.01, 0.4  # a neighbour's distance, in sides of the unit cube


class Domain(Protocol):
    """The valid configurations. A method may give fewer than it is asked for."""

    def sample(self, count: int, random: Random) -> Tensor: ...

    def neighbours(self, rows: Tensor, count: int, random: Random) -> Tensor: ...

    def keys(self, rows: Tensor) -> Tensor:
        """Integers that are equal where these rows are."""


class Pool(NamedTuple):
    """Distinct configurations and their log expected improvement, the highest first."""

    rows: Tensor
    scores: Tensor
    is_incumbent: Tensor

    def representers(self, count: int, random: Random) -> Tensor:
        """The incumbent, and others drawn in proportion to their expected improvement."""
        return self.rows[random.choose(self.scores.masked_fill(self.is_incumbent, math.inf), count)]


def search_pool(
    domain: Domain, ranked: Tensor, score: Callable[[Tensor], Tensor], count: int, random: Random
) -> Pool:
    """Score `count` rows at random, near the best of `ranked`, and in each closer look."""
    leaders = ranked[:LEADERS]
    nearby = domain.neighbours(leaders, count, random)
    rows = torch.cat([leaders, domain.sample(count, random), nearby])
    scores = score(rows)
    for _ in range(ROUNDS):
        best = rows[scores.topk(min(CLOSER_LOOKS, len(rows))).indices]
        if len(nearby := domain.neighbours(best, count, random)):
            rows, scores = torch.cat([rows, nearby]), torch.cat([scores, score(nearby)])
    keys, order = domain.keys(rows).sort(stable=True)
    distinct = order[keys != torch.cat([keys[:1] - 1, keys[:-1]])]  # the first of each
    order = distinct[scores[distinct].argsort(descending=True, stable=True)]
    return Pool(rows[order], scores[order], order == 0)


def perturb(centres: Tensor, count: int, random: Random) -> Tensor:
    """Neighbours of points in the unit cube, at distances that are even on a log scale.

    Each moves only some coordinates: in many dimensions, moving all is nearly always worse.
    """
    d = centres.shape[-1]
    radius = NEAREST * (FARTHEST / NEAREST) ** random.uniform(count, 1)
    rank = random.uniform(count, d)
    moves = (rank < d ** -random.uniform(count, 1)) | (rank == rank.amin(-1, keepdim=True))
    chosen = centres[random.integers(len(centres), count)]
    return (chosen + radius * random.normal(count, d) * moves).clamp(0, 1)
