"""What strategies are made of. A move returns None when it finds nothing new that fits."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch.tuning.records._history import Purpose
from fabolas_botorch.tuning.strategies._candidates import Candidates

STRANGERS = 8  # random rows that `explore` scores beside the representers
CLOSER_LOOKS, NEIGHBOURS = 3, 16  # refining scores that many neighbours of its best few rows
LATEST_FAILURES = 16  # that `retry` looks at
RETRY_STRIDE = 8  # a retry takes about this many times the rows
SAMPLE = 512  # rows among which `cheapest` chooses


class Proposal(NamedTuple):
    row: Tensor
    fraction: float
    length: float
    purpose: Purpose


def explore(candidates: Candidates, overhead: float, refine: bool = False) -> Proposal | None:
    """Maximise α among the representers and a few others. `refine` then looks nearby."""
    space, random = candidates.history.space, candidates.random
    alpha = candidates.entropy_search(overhead)
    rows = torch.cat(
        [candidates.representers, candidates.paused_rows, space.sample(STRANGERS, random)]
    )
    scores = candidates.values(alpha, rows)
    best = highest(candidates, rows, scores, "explore")
    if not (best and refine):
        return best
    leaders = rows[scores.amax(1).topk(min(CLOSER_LOOKS, len(rows))).indices]
    rows = torch.cat([best.row[None], space.neighbours(leaders, NEIGHBOURS, random)])
    same_size = candidates.within(best.fraction * best.length, best.fraction * best.length)
    return highest(same_size, rows, same_size.values(alpha, rows), "explore")


def confirm(candidates: Candidates) -> Proposal | None:
    """Run the incumbent at the largest size that fits."""
    row = candidates.best_row
    fits = candidates.seconds(row).isfinite()
    return highest(candidates, row, fits.double().cumsum(1).where(fits, -math.inf), "confirm")


def retry(candidates: Candidates, seconds: float) -> Proposal | None:
    """Run a configuration that has only ever failed on many more rows: it may need them."""
    history, fractions = candidates.history, candidates.sizes[:, 0].unique()
    shortest = float(candidates.sizes[:, 1].min())
    rows = history.rows[history.failed.nonzero()[-LATEST_FAILURES:, 0]]
    tried = history.largest_tried(rows)
    stuck = (history.largest_tried(rows, ~history.failed) == 0) & (tried < 1)
    larger = fractions[(fractions / (RETRY_STRIDE * tried[:, None])).log().abs().argmin(1)]
    cost = candidates.models.seconds(history.space.points(rows, larger, shortest))
    fits = stuck & (cost <= min(seconds, candidates.seconds_left))
    if not fits.any():
        return None
    i = tried.where(fits, 0).argmax()  # see one through before starting on another
    return Proposal(rows[i], float(larger[i]), shortest, "retry")


def cheapest(candidates: Candidates) -> Proposal | None:
    """The cheapest untried trial, whatever it would tell."""
    rows = candidates.history.space.sample(SAMPLE, candidates.random)
    return highest(candidates, rows, -candidates.seconds(rows), "random") if len(rows) else None


def highest(
    candidates: Candidates, rows: Tensor, scores: Tensor, purpose: Purpose
) -> Proposal | None:
    """The trial with the highest of the `rows x sizes` scores, unless that is −∞."""
    row, size = divmod(int(scores.argmax()), scores.shape[1])
    if math.isnan(score := float(scores[row, size])):
        raise FloatingPointError("The acquisition is not finite.")
    if score == -math.inf:
        return None
    fraction, length = candidates.sizes[size].tolist()
    return Proposal(rows[row], fraction, length, purpose)
