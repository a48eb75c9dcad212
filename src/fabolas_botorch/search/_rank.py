"""Ordering the tried configurations by how good they are on the full data."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._groups import marked, order_by, take
from fabolas_botorch.acquisition._recommend import full_data_merits
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table

SAFE_CHANCE = 0.9  # of working on the full data, needed to replace one known to work; set by hand


class Ranking(NamedTuple):
    """Trials from best to worst. The first is the incumbent.

    For a batch, `incumbent` and `predicted_loss` are lists, with an entry for each run.
    """

    trials: Tensor
    incumbent: Any
    predicted_loss: Any = math.nan  # The median of the incumbent's loss on the full data.


def rank(setup: Setup, table: Table, models: Models | None) -> Ranking:
    """Rank by the rule of `recommend`, but put last what may not work on the full data.

    A configuration's largest trial stands for it, so its others come last too. Without models, the
    largest trials come first, and of those the one with the lowest loss. The same goes for a run
    of a batch whose model has failed.
    """
    if models is None:
        order = order_by(~table.has("loss"), -table.share, table.loss)
        trials = take(table.trial, order)[..., : int(table.has("loss").sum(-1).min())]
        return Ranking(trials, trials[..., 0].tolist())
    trials, predict, fraction = models.trials, Predictor(models), table.sizes[..., 0]
    configs, sizes, loss = (
        take(column, trials) for column in (table.configs, table.sizes, table.loss)
    )
    X, share = setup.points(configs, sizes), sizes.prod(-1)
    merits, medians = full_data_merits(predict.loss, X, loss, setup.columns, maximize=False)
    is_broken = merits.isnan().any(-1, keepdim=True)
    facts = [table.share * table.has("loss"), fraction * table.has("loss"), fraction * table.failed]
    largest, worked_on, failed_on = table.highest(configs, torch.stack(facts, -1)).unbind(-1)
    # Until something has worked on the full data, it may be that nothing can.
    any_works = (worked_on == 1).any(-1, keepdim=True)
    risky = (predict.chance(setup.points(configs)) < SAFE_CHANCE) & any_works & (worked_on < 1)
    # A merit is a negated loss, so a ceiling on the loss is a floor on the merit.
    merits = merits.maximum(table.highest(configs, -table.ceiling, default=-math.inf))
    order = order_by(
        share < largest,
        failed_on > worked_on,
        risky,
        -share * is_broken,
        loss.where(is_broken, -merits),
    )
    first = take(trials, order[..., :1]), take(medians, order[..., :1]), is_broken
    incumbent, predicted_loss, is_broken = torch.stack(first)[..., 0].cpu()
    if is_broken.all():
        raise FloatingPointError("The model's predictions are not finite.")
    return Ranking(take(trials, order), incumbent.long().tolist(), predicted_loss.tolist())


def worth_resuming(table: Table, ranking: Ranking, count: int) -> Tensor:
    """Return the `count` paused trials whose configurations rank highest."""
    fraction, length, ranked = table.sizes[..., 0], table.sizes[..., -1], ranking.trials
    points = torch.arange(ranked.shape[-1], 0, -1, device=ranked.device)  # The first gets most.
    points = torch.zeros_like(fraction).scatter(-1, ranked, points.double().expand_as(ranked))
    facts = torch.stack([points, fraction * (length == 1)], dim=-1)
    points, finished_on = table.highest(table.configs, facts).unbind(-1)
    order = order_by(-points, -fraction)
    # Continuing tells nothing new once the configuration has finished on as many rows.
    return take(order, marked(take(table.is_paused & (finished_on < fraction), order), count))
