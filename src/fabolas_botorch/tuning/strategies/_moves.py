"""What strategies are made of. A move returns None when it finds nothing new that fits."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch.tuning._history import Purpose
from fabolas_botorch.tuning._search import Search


class Proposal(NamedTuple):
    row: Tensor
    fraction: float
    purpose: Purpose


def explore(search: Search, overhead: float) -> Proposal | None:
    """Maximise α: among the representers and a few others, then nearby at the best size."""
    space = search.history.space
    rows = torch.cat([search.representers, space.sample(8, search.random)])
    scores = search.alpha(rows, overhead)
    if not (best := _best(search, rows, scores, "explore")):
        return None
    leaders = rows[scores.amax(1).topk(min(3, len(rows))).indices]
    rows = torch.cat([best.row[None], space.neighbours(leaders, 16, search.random)])
    search = search.within(best.fraction, best.fraction)
    return _best(search, rows, search.alpha(rows, overhead), "explore")


def exploit(search: Search, overhead: float) -> Proposal | None:
    """Give each candidate the size that is worth most per second, and take the worthiest.

    Between candidates, seconds do not count: good ones are often the dear ones.
    """
    rows = torch.cat([search.pool[0][:8], search.representers])
    worth, seconds = search.log_worth(rows), (search.seconds(rows) + overhead).log()
    rate = worth - seconds
    chosen = (rate == rate.amax(1, keepdim=True)) & seconds.isfinite()
    return _best(search, rows, worth.where(chosen, -math.inf), "exploit")


def confirm(search: Search, seconds: float, least: float, most: float = 1.0) -> Proposal | None:
    """Run the incumbent at the largest fraction from `least` to `most` that takes `seconds`."""
    s, cost = search.fractions, search.seconds(search.best_row)
    fits = cost.isfinite() & (cost <= seconds) & (s >= min(least, 1)) & (s <= most)
    return _best(search, search.best_row, s.where(fits, -math.inf), "confirm")


def retry(search: Search, seconds: float) -> Proposal | None:
    """Run a configuration that has only ever failed on 8 times the rows: it may need more."""
    history = search.history
    rows = history.rows[history.failed.nonzero()[-16:, 0]]
    tried = history.largest_tried(rows)
    stuck = (history.largest_tried(rows, ~history.failed) == 0) & (tried < 1)
    size = torch.searchsorted(search.fractions, (7 * tried).clamp_max(1))
    cost = search.surrogate.seconds(search.points(rows, search.fractions[size]))
    fits = stuck & (cost <= min(seconds, search.seconds_left))
    if not fits.any():
        return None
    i = (tried * fits).argmax()  # see one through before starting on another
    return Proposal(rows[i], float(search.fractions[size[i]]), "retry")


def cheapest(search: Search) -> Proposal | None:
    """The cheapest untried trial, whatever it would tell."""
    rows = search.history.space.sample(512, search.random)
    return _best(search, rows, -search.seconds(rows), "random") if len(rows) else None


def _best(search: Search, rows: Tensor, scores: Tensor, purpose: Purpose) -> Proposal | None:
    row, size = divmod(int(scores.argmax()), scores.shape[1])
    if math.isnan(score := float(scores[row, size])):
        raise FloatingPointError("The acquisition is not finite.")
    return (
        None if score == -math.inf else Proposal(rows[row], float(search.fractions[size]), purpose)
    )
