"""Ordering the tried configurations by how good they are on the full data."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._groups import marked, order_by, take
from fabolas_botorch.search._baseline import baseline_state
from fabolas_botorch.search._evidence import gather
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._reasons import (
    FOR_A_MEASURED_ANSWER,
    FOR_THE_ANSWER,
    FOR_THE_SEARCH,
    deciding_reason,
    keys_of,
)
from fabolas_botorch.search._setup import BaselineState, Setup
from fabolas_botorch.search._table import Table


class Choice(NamedTuple):
    """The trial whose configuration is recommended, which is called the incumbent.

    Attributes:
        trial: Its index in the table.
        reason: The name of the function in `_reasons` that decided for it.
        baseline: How things stood with the baseline, if there is one.
        measured_only: Whether only what has been measured on all rows was in the running.
        predicted_loss: The median of its loss on the full data, or NaN without a model.
    """

    trial: int
    reason: str
    baseline: BaselineState | None = None
    measured_only: bool = False
    predicted_loss: float = math.nan


class Ranking(NamedTuple):
    """The order in which the search goes on from the configurations, and what it recommends.

    Attributes:
        configs: Those of this run's trials and the earlier runs' best, the most promising first.
        trials: This run's trials alone, in the same order.
        choices: The `Choice` of each run of the batch, in one flat list.
    """

    configs: Tensor
    trials: Tensor
    choices: list[Choice]


def rank(
    setup: Setup,
    table: Table,
    models: Models | None,
    seconds: float = math.inf,
    measured_only: bool = False,
) -> Ranking:
    """Order a table that has at least one loss. `seconds` is the run's whole budget.

    Without models it goes by the measurements, as it does for a run of a batch whose model failed.
    """
    baseline = baseline_state(setup, table, seconds)
    trials, configs, medians, evidence = gather(setup, table, models, baseline)
    reasons = FOR_A_MEASURED_ANSWER if measured_only else FOR_THE_ANSWER
    keys = keys_of(evidence, reasons)
    winner = order_by(*keys)[..., :1]
    facts = [
        take(trials, winner),
        deciding_reason(evidence, reasons, keys, winner),
        take(medians, winner),
        medians.isnan().all(-1, keepdim=True),
    ]
    rows: Any = torch.cat(facts, dim=-1).view(-1, len(facts)).tolist()
    if models is not None and all(has_failed for *_, has_failed in rows):
        raise FloatingPointError("The model's predictions are not finite.")
    choices = [
        Choice(int(trial), reasons[int(reason)].__name__, baseline, measured_only, loss)
        for trial, reason, loss, _ in rows
    ]
    # The search cannot go on from a baseline that lies outside the space.
    order = order_by(configs.isnan().all(-1), *keys_of(evidence, FOR_THE_SEARCH))
    todays = order if setup.earlier is None else order[order < len(trials)]
    return Ranking(take(configs, order), take(trials, todays), choices)


def worth_resuming(table: Table, ranking: Ranking, count: int) -> Tensor:
    """Return the `count` paused trials whose configurations rank highest."""
    fraction, length, ranked = table.sizes[..., 0], table.sizes[..., -1], ranking.trials
    scores = torch.arange(ranked.shape[-1], 0, -1, device=ranked.device)  # The first gets most.
    scores = torch.zeros_like(fraction).scatter(-1, ranked, scores.to(fraction).expand_as(ranked))
    facts = torch.stack([scores, fraction * (length == 1)], dim=-1)
    scores, finished_on = table.highest(table.configs, facts).unbind(-1)
    order = order_by(-scores, -fraction)
    # Continuing tells nothing new once the configuration has finished on as many rows.
    return take(order, marked(take(table.is_paused & (finished_on < fraction), order), count))
