"""Searching for the configurations with a high score, from which representers are drawn."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from fabolas_botorch._groups import config_keys, is_repeat, marked, take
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
        scores = pad(self.scores[..., 1:], (1, 0), value=math.inf)
        drawn = random.choose(scores, count)
        return take(self.configs, take(drawn, marked(take(scores, drawn) != -math.inf)))


def search_pool(
    domain: Domain,
    ranked: Tensor,
    score: Callable[[Tensor], Tensor],
    count: int,
    random: Random,
    *others: Tensor,
) -> Pool:
    """Score `count` random configurations, and as many near the first of those that are `ranked`.

    Two more rounds then each score `count` neighbours of the best configurations so far. Any
    `others` are scored in the first round.
    """
    leaders = ranked[..., :SEARCH_CENTRES, :]
    nearby = domain.neighbours(leaders, count, random)
    configs = torch.cat([leaders, *others, domain.sample(count, random), nearby], dim=-2)
    scores = score(configs)
    for _ in range(2):
        best = take(configs, scores.topk(min(SEARCH_CENTRES, scores.shape[-1])).indices)
        if (nearby := domain.neighbours(best, count, random)).numel():
            configs = torch.cat([configs, nearby], -2)
            scores = torch.cat([scores, score(nearby)], -1)
    return Pool(configs, scores.masked_fill(is_repeat(config_keys(configs)), -math.inf))
