"""A proposed trial for each run, and choosing it from a table of scores."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._groups import take

# docs/method.md explains each.
PURPOSES = "design", "explore", "confirm", "retry", "random", "enqueued", "baseline"

Number = Tensor | float  # A tensor holds one for each run, as `B x 1 x 1`.


class Proposal(NamedTuple):
    """A trial to run, and the rule that chose it.

    Attributes:
        config: Its `p` parameters.
        size: Its `F` fidelities.
        purpose: An index into `PURPOSES`.
        score: It is −∞ for a run in which the rule found no trial, and NaN if the rule failed.
    """

    config: Tensor
    size: Tensor
    purpose: Tensor
    score: Tensor

    @property
    def is_found(self) -> Tensor:
        return self.score > -math.inf

    def named(self, purpose: str) -> "Proposal":
        return self._replace(purpose=torch.full_like(self.purpose, PURPOSES.index(purpose)))

    def only(self, mask: Tensor) -> "Proposal":
        """Return the proposal for the runs in the mask, and no trial for the others."""
        return self._replace(score=self.score.where(mask, -math.inf))


def highest(configs: Tensor, sizes: Tensor, scores: Tensor, purpose: str) -> Proposal:
    """Return the trial with the highest of the `m x K` scores of m configurations at K sizes."""
    score, cell = scores.flatten(-2).max(-1, keepdim=True)
    config, size = take(configs, cell // len(sizes)), sizes[cell % len(sizes)]
    return Proposal(config[..., 0, :], size[..., 0, :], cell[..., 0], score[..., 0]).named(purpose)


def first_allowed(allowed: Tensor) -> Tensor:
    """Return `m x K` scores under which the first trial of this mask is the highest."""
    place = allowed.flatten(-2).double().cumsum(-1).view_as(allowed)
    return place.neg().where(allowed, -math.inf)


def first_found(proposals: Iterable[Proposal | None]) -> Proposal | None:
    """Give each run the first of the proposals that has a trial for it. None means no run has one.

    It takes no more proposals once every run has a trial, so the later rules cost nothing then.
    """
    chosen, is_any = None, False
    for new in filter(None, proposals):
        old, keep = chosen or new, (chosen or new).is_found
        parts = zip(old, new, (keep[..., None], keep[..., None], keep, keep), strict=True)
        chosen = Proposal(*(a.where(mask, b) for a, b, mask in parts))
        facts = chosen.is_found.all(), chosen.is_found.any(), new.score.isnan().all()
        is_complete, is_any, is_broken = torch.stack(facts).tolist()
        if is_broken:
            raise FloatingPointError("The acquisition is not finite.")
        if is_complete:
            break
    return chosen if is_any else None


def total(column: Tensor) -> Tensor:
    """Return the sum of a column of the table, as a `Number`."""
    return column.sum(-1)[..., None, None]
