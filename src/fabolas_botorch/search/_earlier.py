"""Fitting the earlier runs, once, to what the search needs of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fabolas_botorch._groups import config_keys, is_repeat
from fabolas_botorch.models._earlier import EarlierModels
from fabolas_botorch.models._members import assign, slots_of
from fabolas_botorch.search._fit import FOR_LOSS, fit
from fabolas_botorch.search._rank import rank
from fabolas_botorch.search._setup import Earlier, Setup, Strategy
from fabolas_botorch.search._table import Table

# These trade the search's quality against its own time, and were set by hand.
EARLIER_ENTRIES = 128  # of each earlier run, which its model of the loss is given
SUGGESTIONS = 16  # the best configurations of all earlier runs together, but at least one of each


@torch.no_grad()
def fit_earlier(setup: Setup, tables: Sequence[Table], fractions: Sequence[float]) -> Earlier:
    """Fit each table as a run of its own. Its full data was that fraction of today's."""
    setup, effort = replace(setup, baseline=None), FOR_LOSS._replace(entries=EARLIER_ENTRIES)
    fitted: dict[str, list[tuple[Any, float]]] = {}
    best, first, plateaus = [], 0, None
    for table, fraction in zip(tables, fractions, strict=True):
        models = fit(setup, table, Strategy(), seed=0, effort=effort)
        trials = rank(setup, table, models).trials
        # Equal results are from one plateau, so the first of them stands for all.
        results = torch.stack([table.loss[trials], table.share[trials]], dim=-1)
        is_tied = (results[:, None] == results).all(-1).tril(-1).any(-1)
        trials = trials[~is_tied][: math.ceil(SUGGESTIONS / len(tables))]
        best.append((table.configs[trials], first + trials))
        plateaus = plateaus if models.plateaus is None else models.plateaus
        first += int(table.trial.max()) + 1
        for outcome, model in models.by_outcome().items():
            fitted.setdefault(outcome, []).append((_collapse_to_mean(model), fraction))
    evidence = {name: EarlierModels(*zip(*each, strict=True)) for name, each in fitted.items()}
    configs, ids = map(torch.cat, zip(*best, strict=True))
    configs, is_allowed = setup.domain.nearest(configs)
    keep = is_allowed & ~is_repeat(config_keys(configs))
    configs, ids = configs[keep], ids[keep]
    if len(tables) > 1:  # One run's own order stands, since that goes by its measurements too.
        order = evidence["loss"].means(setup.points(configs)).mean(-1).argsort(stable=True)
        configs, ids = configs[order], ids[order]
    return Earlier(evidence, configs, ids, plateaus)


def _collapse_to_mean(model: Any) -> Any:
    """Make an ensemble a point estimate at its mean, in place. That is quicker to evaluate."""
    assign(model, {slot: slot.values().mean(0) for slot in slots_of(model).values()})
    return model
