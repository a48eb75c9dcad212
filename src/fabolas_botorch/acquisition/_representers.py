"""Searching for the configurations with a high score, from which representers are drawn."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fabolas_botorch._groups import config_keys, is_repeat
from fabolas_botorch._random import Random

SEARCH_CENTRES = 8  # the best configurations, around which a round of the search looks; set by hand


class Domain(Protocol):
    """The valid configurations. A method may give fewer than it is asked for."""

    def sample(self, count: int, random: Random) -> Tensor:
        """Return random configurations."""

    def neighbours(self, configs: Tensor, count: int, random: Random) -> Tensor:
        """Return configurations near the given ones."""


class Pool(NamedTuple):
    """Configurations and their log scores. The incumbent is the first, and a repeat scores −∞."""

    configs: Tensor
    scores: Tensor

    def representers(self, count: int, random: Random) -> Tensor:
        """Return the incumbent, and other configurations drawn in proportion to their scores."""
        scores = torch.cat([self.scores.new_full((1,), math.inf), self.scores[1:]])
        drawn = random.choose(scores, count)
        return self.configs[drawn[scores[drawn] > -math.inf]]


def search_pool(
    domain: Domain, ranked: Tensor, score: Callable[[Tensor], Tensor], count: int, random: Random
) -> Pool:
    """Score `count` random configurations, and as many near the first of those that are `ranked`.

    Two more rounds then each score `count` neighbours of the best configurations so far.
    """
    leaders = ranked[:SEARCH_CENTRES]
    nearby = domain.neighbours(leaders, count, random)
    configs = torch.cat([leaders, domain.sample(count, random), nearby])
    scores = score(configs)
    for _ in range(2):
        best = configs[scores.topk(min(SEARCH_CENTRES, len(configs))).indices]
        if len(nearby := domain.neighbours(best, count, random)):
            configs, scores = torch.cat([configs, nearby]), torch.cat([scores, score(nearby)])
    return Pool(configs, scores.masked_fill(is_repeat(config_keys(configs)), -math.inf))
