"""Families of models whose learning curves may still cross the leader's.

The model of the loss expects a curve that is catching up to level off at the frontier, as it does
among configurations of one kind. But a flexible family, such as trees, can be far behind a rigid
one on few rows and far ahead on many. Here a family is any combination of unordered choices, and
its *rival* is the configuration of it that ranks highest.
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
    candidates: Candidates, credit: Number, most_seconds: Number, is_ending: bool
) -> Proposal | None:
    """Give the rival of another family more data, once the leader has had a full run.

    The trial may take the `credit` of seconds if the family is catching up, or if it has had only
    one size, since a second shows its slope. Small trials can hide a crossing, so any rival may
    also have the seconds that have gone to fine-tuning the leader's family. No trial takes over
    `most_seconds`. At the end of a run there is time for one trial only, so that is a full run.
    """
    setup, table, leader = candidates.setup, candidates.table, candidates.first
    if len(setup.sizes) == 1 or all(p.ordered for p in setup.domain.parameters):
        return None
    configs = take(table.configs, candidates.ranking.trials)
    family, share = _family(setup, configs), table.share * table.has("loss")
    largest, has_one_size, is_catching_up = _progress_of_families(candidates)
    is_rival = ~is_repeat(family) & (family != _family(setup, leader)) & (largest < 1)
    is_rival &= (table.highest(configs, share) > 0) & (table.highest(leader, share) == 1)
    if setup.limits:
        is_rival &= standing(setup, table, candidates.predict, configs).chance >= 0.5

    has_credit = is_catching_up if is_ending else is_catching_up | has_one_size
    seconds = candidates.seconds(configs)
    is_paid = has_credit[..., None] & (seconds <= credit)
    is_paid |= seconds <= _credit_from_fine_tuning(candidates)
    least = 1.0 if is_ending else (RIVAL_GROWTH * largest[..., None]).clamp_max(1)
    allowed = is_rival[..., None] & is_paid & (setup.shares >= least) & (seconds <= most_seconds)
    return highest(configs, setup.sizes, first_allowed(allowed & seconds.isfinite()), "confirm")


def _progress_of_families(candidates: Candidates) -> tuple[Tensor, Tensor, Tensor]:
    """For each of the n ranked trials, return three `... x n` facts about its family.

    They are its largest share, whether that is its only one, and whether it is catching up. That
    means that its gap to the leader, if it kept closing as between its two largest sizes, would be
    gone by the full data.
    """
    setup, table, predict = candidates.setup, candidates.table, candidates.predict
    trials = candidates.ranking.trials
    configs, sizes, loss = (take(each, trials) for each in (table.configs, table.sizes, table.loss))
    family, share = _family(setup, configs), setup.fidelities.share(sizes) * ~loss.isnan()
    X = setup.points(candidates.first.expand_as(configs), sizes)
    gap = (loss - predict.loss.outcome(predict.mean(X), X)).nan_to_num(math.inf)

    def best_at_largest(among: Tensor) -> tuple[Tensor, Tensor]:
        """Return the largest share of each trial's family in a mask, and its least gap there."""
        largest = highest_by_key(family, share * among, family)
        there = among & (share == largest)
        return largest, -highest_by_key(family, -gap.where(there, math.inf), family, -math.inf)

    largest, latest_gap = best_at_largest(share > 0)
    before, gap_before = best_at_largest((share > 0) & (share < largest))
    closing = (gap_before - latest_gap) / (largest / before).log()  # for each unit of log size
    gap_in_full = latest_gap + closing * largest.log()
    return largest, before == 0, (before > 0) & (gap_in_full < 0)


def _credit_from_fine_tuning(candidates: Candidates) -> Tensor:
    """Return the seconds of the other full runs in the leader's family, less what rivals have had.

    So other families never cost more than the fine-tuning that they may turn out to replace.
    """
    setup, table, leader = candidates.setup, candidates.table, candidates.first
    is_same_family = _family(setup, table.configs) == _family(setup, leader)
    is_fine_tuning = is_same_family & (table.share == 1) & ~table.is_of(leader)[..., 0, :]
    checks = (table.spent + candidates.running_seconds) * (table.is_check & ~is_same_family)
    return total(table.spent * is_fine_tuning - checks)


def _family(setup: Setup, configs: Tensor) -> Tensor:
    """Return `... x m` keys that are equal for configurations of one family."""
    unordered = [i for i, p in enumerate(setup.domain.parameters) if not p.ordered]
    return config_keys(configs[..., unordered])
