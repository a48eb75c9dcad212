"""Fitting the earlier runs, once, to what the search needs of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fabolas_botorch._groups import config_keys, is_repeat, order_by
from fabolas_botorch._random import Random
from fabolas_botorch.acquisition._optimum import SAFE_CHANCE
from fabolas_botorch.models._earlier_models import EarlierModels
from fabolas_botorch.models._members import assign, slots_of, training_outcomes
from fabolas_botorch.search._fit import FOR_LAWS, FOR_LOSS, Models, fit, fit_outcome, law_model
from fabolas_botorch.search._forecast_optimum import forecast_optimum
from fabolas_botorch.search._limits import standing
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._rank import rank
from fabolas_botorch.search._setup import Earlier, Setup, Strategy
from fabolas_botorch.search._table import Table

# These trade the search's quality against its own time, and were set by hand.
EARLIER_ENTRIES = 128  # of each earlier run, which its model of the loss is given
SUGGESTIONS = 16  # the best configurations of all earlier runs together, but at least one of each


@torch.no_grad()
def fit_earlier(
    setup: Setup,
    tables: Sequence[Table],
    fractions: Sequence[float],
    nearest: Callable[[Tensor], tuple[Tensor, Tensor]],
) -> Earlier:
    """Fit each table as a run of its own. Its full data was that fraction of today's.

    `nearest` moves configurations into today's ranges, and gives a mask of the allowed ones.
    """
    setup, effort = replace(setup, baseline=None), FOR_LOSS._replace(entries=EARLIER_ENTRIES)
    fitted: dict[str, list[tuple[Any, float]]] = {}
    each_run = [fit(setup, table, Strategy(), seed=0, effort=effort) for table in tables]
    best, first, plateaus = [], 0, None
    for table, models, fraction in zip(tables, each_run, fractions, strict=True):
        ranking = rank(setup, table, models)
        answer = ranking.trials.new_tensor([ranking.choices[0].trial])
        trials = torch.cat([answer, ranking.trials])  # The repeat is dropped as a tie, below.
        trials = trials[~table.is_excluded[trials] | table.is_excluded[answer]]
        # Equal results are from one plateau, so the first of them stands for all.
        results = torch.stack([table.loss[trials], table.share[trials]], dim=-1)
        is_tied = (results[:, None] == results).all(-1).tril(-1).any(-1)
        trials = trials[~is_tied][: math.ceil(SUGGESTIONS / len(tables))]
        chance = standing(setup, table, Predictor(models), table.configs[trials]).chance
        is_unsafe = (chance < SAFE_CHANCE) & ~table.feasible_loss[trials].isfinite()
        best.append((table.configs[trials], first + trials, is_unsafe))
        plateaus = plateaus if models.plateaus is None else models.plateaus
        first += int(table.trial.max()) + 1
        for outcome, model in models.by_outcome().items():
            fitted.setdefault(outcome, []).append((_collapse_to_mean(model), fraction))
    evidence = {name: EarlierModels(*zip(*each, strict=True)) for name, each in fitted.items()}
    configs, ids, is_unsafe = map(torch.cat, zip(*best, strict=True))
    configs, is_allowed = nearest(configs)
    # One run's own order stands, since that goes by its measurements too.
    means = torch.stack(
        [evidence["loss"].mean(i, setup.points(configs)) for i in range(len(tables))]
    )
    order = order_by(is_unsafe, means.mean(0) * (len(tables) > 1))
    order = order[is_allowed[order] & ~is_repeat(config_keys(configs[order]))]
    configs, untried = configs[order], _with_new_choices(setup, tables)
    forecast = _forecast_for_today(setup, tables[-1], each_run[-1], evidence["loss"], configs)
    return Earlier(evidence, configs, ids[order], forecast, untried, plateaus)


def _forecast_for_today(
    setup: Setup, table: Table, models: Models, losses: EarlierModels, best: Tensor
) -> Tensor:
    """Return the optimum at today's size, by the scaling laws of the last earlier run.

    The usual model tells the best trials sharply apart, and so stays close to them. The model of
    scaling laws is smoother, and follows the trends of all trials to where none has been.
    """
    if setup.fidelities.needs_laws or len(best) == 0:
        return best[:0]
    X, loss = losses.points_of(-1), training_outcomes(losses.models[-1])
    laws = fit_outcome(law_model(setup, X, loss[:, None]), 0, FOR_LAWS)
    return forecast_optimum(setup, table, Predictor(models._replace(loss=laws)), best)


def _with_new_choices(setup: Setup, tables: Sequence[Table]) -> Tensor:
    """Return a configuration for each of up to eight choices that no earlier run has tried."""
    tried = torch.cat([table.configs for table in tables])
    design, found = setup.domain.design(Random(0, tried.device)), set[int]()
    for i in (i for i, p in enumerate(setup.domain.parameters) if not p.ordered):
        known, values = set(tried[:, i].tolist()), design[:, i].nan_to_num(-1).tolist()
        found |= {values.index(value) for value in set(values) - known - {-1}}
    return design[sorted(found)[:8]]


def _collapse_to_mean(model: Any) -> Any:
    """Make an ensemble a point estimate at its mean, in place. That is quicker to evaluate."""
    assign(model, {slot: slot.values().mean(0) for slot in slots_of(model).values()})
    return model
