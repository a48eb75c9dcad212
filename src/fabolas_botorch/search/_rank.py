"""Ordering the tried configurations by how good they are on the full data."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._groups import order_by
from fabolas_botorch.acquisition._recommend import full_data_merits
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table

SAFE_CHANCE = 0.9  # of working on the full data, needed to replace one known to work; set by hand


class Ranking(NamedTuple):
    """Trials from best to worst. The first is the incumbent."""

    trials: Tensor
    incumbent: int
    predicted_loss: float = math.nan  # The median of the incumbent's loss on the full data.


def rank(setup: Setup, table: Table, models: Models | None) -> Ranking:
    """Rank by the rule of `recommend`, but put last what may not work on the full data.

    A configuration's largest trial stands for it, so its others come last too. Without models, the
    largest trials come first, and of those the one with the lowest loss.
    """
    if models is None:
        trials = table.trial[order_by(~table.has("loss"), -table.share, table.loss)]
        return Ranking(trials[: int(table.has("loss").sum())], int(trials[0]))
    trials, predict = models.trials, Predictor(models)
    configs, fraction = table.configs[trials], table.sizes[:, 0]
    X, loss = setup.points(configs, table.sizes[trials]), table.loss[trials]
    merits, medians = full_data_merits(predict.loss, X, loss, setup.columns, maximize=False)
    facts = [table.share * table.has("loss"), fraction * table.has("loss"), fraction * table.failed]
    largest, worked_on, failed_on = table.highest(configs, torch.stack(facts, -1)).unbind(-1)
    # Until something has worked on the full data, it may be that nothing can.
    risky = (predict.chance(setup.points(configs)) < SAFE_CHANCE) & (worked_on == 1).any()
    # A merit is a negated loss, so a ceiling on the loss is a floor on the merit.
    merits = merits.maximum(table.highest(configs, -table.ceiling, default=-math.inf))
    order = order_by(
        table.share[trials] < largest, failed_on > worked_on, risky & (worked_on < 1), -merits
    )
    first = torch.cat([trials[order[:1]], medians[order[:1]], merits.isnan().any()[None]])
    incumbent, predicted_loss, is_broken = first.tolist()
    if is_broken:
        raise FloatingPointError("The model's predictions are not finite.")
    return Ranking(trials[order], int(incumbent), predicted_loss)


def worth_resuming(table: Table, ranking: Ranking, count: int) -> Tensor:
    """Return the `count` paused trials whose configurations rank highest."""
    fraction, length = table.sizes[:, 0], table.sizes[:, -1]
    points = torch.zeros_like(fraction)  # The first of the ranking gets the most.
    points[ranking.trials] = torch.arange(len(ranking.trials), 0, -1, device=points.device).double()
    facts = torch.stack([points, fraction * (length == 1)], dim=-1)
    points, finished_on = table.highest(table.configs, facts).unbind(-1)
    order = order_by(-points, -fraction)
    # Continuing tells nothing new once the configuration has finished on as many rows.
    return order[(table.is_paused & (finished_on < fraction))[order]][:count]
