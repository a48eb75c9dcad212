"""Families of models whose learning curves may still cross the leader's.

The model of the loss expects a curve that is catching up to level off near the best ones, as it
does within a family. But a flexible family, such as trees, can be far behind a rigid one on few
rows and far ahead on many. Here a family is any combination of unordered choices. The leader is the
configuration that ranks first, and a *rival* is the one that ranks first in another family.
"""

import math

from torch import Tensor

from fabolas_botorch._groups import config_keys, highest_by_key, is_repeat, take
from fabolas_botorch.search._candidates import Candidates
from fabolas_botorch.search._limits import standing
from fabolas_botorch.search._proposal import Number, Proposal, first_allowed, highest, total
from fabolas_botorch.search._setup import Setup

RIVAL_GROWTH = 3  # a rival's next trial is at least this many times its family's largest


def promote_rival(
    candidates: Candidates, least_share: float, credit: Number, most_seconds: Number
) -> Proposal | None:
    """Return the next larger trial of the best rival that can afford one, as a check.

    Args:
        candidates: The state of the search.
        least_share: The trial's least share of a full run. It is 1 at the end of a run.
        credit: The seconds that are left for checks. They go to a family that is catching up, or
            before the end, to one that has had only one size, since a second shows its slope.
            Some curves fall only on many rows, so any rival may use `_seconds_of_refining` instead.
        most_seconds: What the trial may take in either case.
    """
    setup = candidates.setup
    if len(setup.sizes) == 1 or all(p.ordered for p in setup.domain.parameters):
        return None
    configs = take(candidates.table.configs, candidates.ranking.trials)
    largest, has_one_size, is_catching_up = _progress_of_families(candidates, configs)
    is_rival = _are_rivals(candidates, configs) & (largest < 1)
    has_credit = is_catching_up | (has_one_size & (least_share < 1))
    seconds = candidates.seconds(configs)
    is_affordable = has_credit[..., None] & (seconds <= credit)
    is_affordable |= seconds <= _seconds_of_refining(candidates)
    larger = (RIVAL_GROWTH * largest[..., None]).clamp(least_share, 1)
    allowed = is_rival[..., None] & is_affordable & candidates.within(seconds, larger, most_seconds)
    return highest(configs, setup.sizes, first_allowed(allowed), "confirm")


def _are_rivals(candidates: Candidates, ranked: Tensor) -> Tensor:
    """Return a mask of the `... x n x p` ranked configurations that may be checked as rivals.

    There are none until the leader has had a full run. A family has none while one of its checks
    is running, since the result decides whether a larger one is worth it, and none if its best
    configuration is likely to break a limit.
    """
    setup, table, leader = candidates.setup, candidates.table, candidates.first
    family, finished_share = _family(setup, ranked), table.share * table.has("loss")
    is_best_of_another = ~is_repeat(family) & (family != _family(setup, leader))
    has_loss = table.highest(ranked, finished_share) > 0
    is_leader_measured = table.highest(leader, finished_share) == 1
    running = (table.is_pending & table.is_check).double()
    is_waiting = highest_by_key(_family(setup, table.configs), running, family) > 0
    is_rival = is_best_of_another & has_loss & is_leader_measured & ~is_waiting
    if setup.limits:
        is_rival &= standing(setup, table, candidates.predict, ranked).chance >= 0.5
    return is_rival


def _progress_of_families(candidates: Candidates, ranked: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each of the n ranked trials, return three `... x n` facts about its family.

    They are its largest share, whether that is its only one, and whether it is catching up. That
    means that its gap to the leader, if it kept closing as between its two largest sizes, would be
    gone by the full data.
    """
    setup, table, predict = candidates.setup, candidates.table, candidates.predict
    sizes, loss = (take(each, candidates.ranking.trials) for each in (table.sizes, table.loss))
    family, share = _family(setup, ranked), setup.fidelities.share(sizes) * ~loss.isnan()
    X = setup.points(candidates.first.expand_as(ranked), sizes)
    gap = (loss - predict.loss.outcome(predict.mean(X), X)).nan_to_num(math.inf)

    def best_at_largest(among: Tensor) -> tuple[Tensor, Tensor]:
        """Return the largest share of each trial's family in a mask, and its least gap there."""
        largest = highest_by_key(family, share * among, family)
        there = among & (share == largest)
        return largest, -highest_by_key(family, -gap.where(there, math.inf), family, -math.inf)

    largest, latest_gap = best_at_largest(share > 0)
    before, gap_before = best_at_largest((share > 0) & (share < largest))
    closing = (gap_before - latest_gap) / (largest / before).log()  # for each unit of log size
    gap_in_full = latest_gap - closing * (1 / largest).log()
    return largest, before == 0, (before > 0) & (gap_in_full < 0)


def _seconds_of_refining(candidates: Candidates) -> Tensor:
    """Return the seconds of the other full runs in the leader's family, less checks in any other.

    Those full runs are wasted if another family is better, so checks of other families may take
    as many seconds as the runs did.
    """
    setup, table, leader = candidates.setup, candidates.table, candidates.first
    is_same_family = _family(setup, table.configs) == _family(setup, leader)
    is_refining = is_same_family & (table.share == 1) & ~table.is_of(leader)[..., 0, :]
    checks = (table.spent + candidates.running_seconds) * (table.is_check & ~is_same_family)
    return total(table.spent * is_refining - checks)


def _family(setup: Setup, configs: Tensor) -> Tensor:
    """Return `... x m` keys that are equal for configurations of one family."""
    unordered = [i for i, p in enumerate(setup.domain.parameters) if not p.ordered]
    return config_keys(configs[..., unordered])
