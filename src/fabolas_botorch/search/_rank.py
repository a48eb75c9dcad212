"""Ordering the tried configurations by how good they are on the full data."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._groups import marked, order_by, take
from fabolas_botorch.acquisition._recommend import SAFE_CHANCE, full_data_merits
from fabolas_botorch.search._baseline import may_replace_baseline
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._limits import excess_of, standing
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table


class Ranking(NamedTuple):
    """Configurations from best to worst.

    For a batch, `incumbent` and `predicted_loss` are lists, with an entry for each run.

    Attributes:
        configs: Those of this run's trials, and the best of earlier runs.
        trials: This run's trials alone, in the same order.
        incumbent: The best-ranked trial that is safe to recommend, or else the least unsafe. A
            negative number −1 − i stands for trial i of the earlier runs.
        predicted_loss: The median of the incumbent's loss on the full data.
    """

    configs: Tensor
    trials: Tensor
    incumbent: Any
    predicted_loss: Any = math.nan


def rank(setup: Setup, table: Table, models: Models | None) -> Ranking:
    """Rank by the rule of `recommend`, but put last what may not work or may break a limit.

    A configuration's largest trial stands for it, so its others come last too. Without models, the
    largest trials come first, and of those the one with the lowest loss. The same goes for a run
    of a batch whose model has failed.
    """
    if models is None:
        return _by_measurements(setup, table)
    predict, fraction = Predictor(models), table.sizes[..., 0]
    ids, configs, sizes, loss = _with_earlier(setup, table, models.trials)
    X, share = setup.points(configs, sizes), sizes.prod(-1)
    is_careful = setup.earlier is not None  # The earlier runs' best counts as one to beat.
    merits, medians = full_data_merits(
        predict.loss, X, loss, setup.columns, maximize=False, careful=is_careful
    )
    model_failed = merits.isnan().any(-1, keepdim=True)
    facts = [table.share * table.has("loss"), fraction * table.has("loss"), fraction * table.failed]
    largest, worked_on, failed_on = table.highest(configs, torch.stack(facts, -1)).unbind(-1)
    # Until something has worked on the full data, it may be that nothing can.
    any_works = (worked_on == 1).any(-1, keepdim=True)
    risky = (predict.chance(setup.points(configs)) < SAFE_CHANCE) & any_works & (worked_on < 1)
    # A merit is a negated loss, so a ceiling on the loss is a floor on the merit.
    merits = merits.maximum(table.highest(configs, -table.ceiling, default=-math.inf))
    chance, excess, target = standing(setup, table, predict, configs)
    if setup.limits:  # A configuration that must stop early to meet them counts with that loss.
        at_target = setup.points(configs, target)
        medians = predict.loss.outcome(predict.mean(at_target), at_target)
        measured = table.measured(configs, "loss", target)
        merits = merits.where(target.prod(-1) == 1, -medians.where(measured.isnan(), measured))
    order = order_by(
        share < largest,
        failed_on > worked_on,
        (excess + 1e-9).where(chance <= 0.5, 0),  # Any that is unlikely to meet the limits is > 0.
        risky | ((ids < 0) & any_works),  # By then, the answer comes from today's trials.
        -share * model_failed,
        loss.where(model_failed, -merits),
    )
    is_usable = (share >= largest) & (failed_on <= worked_on)
    is_unsafe = (
        _loses_to_baseline(setup, table, predict, configs),
        ~is_usable,
        risky | (chance < SAFE_CHANCE),
    )
    first = take(order, order_by(*(take(mask, order) for mask in is_unsafe))[..., :1])
    answer = torch.stack([take(ids, first), take(medians, first), model_failed])
    incumbent, loss, model_failed = answer[..., 0].cpu()
    if model_failed.all():
        raise FloatingPointError("The model's predictions are not finite.")
    trials = take(ids, take(order, marked(take(ids, order) >= 0)) if setup.earlier else order)
    return Ranking(take(configs, order), trials, incumbent.long().tolist(), loss.tolist())


def _by_measurements(setup: Setup, table: Table) -> Ranking:
    """Rank without models. Before the first loss, the best of the earlier runs leads."""
    has_loss = table.has("loss")
    if setup.earlier is not None and not has_loss.any():
        configs, ids = setup.earlier.configs, setup.earlier.ids
        has_failed = table.highest(configs, table.failed.double())
        return Ranking(configs, ids[:0], -1 - int(ids[has_failed.argmin()]))
    excess = standing(setup, table, None, table.configs).excess
    loses = _loses_to_baseline(setup, table, None, table.configs)
    order = order_by(~has_loss, loses, excess, -table.share, table.loss)
    trials = take(table.trial, order)[..., : int(has_loss.sum(-1).min())]
    return Ranking(take(table.configs, trials), trials, trials[..., 0].tolist())


def _with_earlier(setup: Setup, table: Table, trials: Tensor) -> list[Tensor]:
    """Return the ids, configurations, sizes and losses of the trials and the earlier runs' best.

    Those have run at no size today. The baseline and the best full runs within the limits are
    among the trials, even if no model has seen them.
    """
    if setup.limits:
        past = torch.stack([excess_of(x, table.outcomes[x.outcome]) for x in setup.limits]).amax(0)
        loss = table.loss.where(table.has("loss") & (table.share == 1) & (past <= 0), torch.inf)
        loss, best = loss.topk(min(4, len(loss)), largest=False)
        trials = torch.cat([trials, table.trial[best].where(loss.isfinite(), trials[:1])])
    if setup.baseline is not None:
        share = table.share * (table.is_of(setup.baseline)[0] & table.has("loss"))
        own = table.trial[share.argmax(0, keepdim=True)]
        trials = torch.cat([trials, own.where(share.any(), trials[:1])])  # A repeat does no harm.
    columns = [trials, *(take(each, trials) for each in (table.configs, table.sizes, table.loss))]
    if setup.earlier is None:
        return columns
    configs, ids = setup.earlier.configs, setup.earlier.ids
    sizes = configs.new_zeros(len(ids), table.sizes.shape[-1])
    earlier = -1 - ids, configs, sizes, torch.full_like(sizes[:, 0], torch.nan)
    return [torch.cat(both) for both in zip(columns, earlier, strict=True)]


def _loses_to_baseline(
    setup: Setup, table: Table, predict: Predictor | None, configs: Tensor
) -> Tensor:
    """Return a mask of those that must not replace the baseline: none if it breaks a limit."""
    if setup.baseline is None:
        return torch.zeros_like(configs[..., 0], dtype=torch.bool)
    both = torch.cat([setup.baseline, configs])
    chance, _, sizes = standing(setup, table, predict, both)
    meets = (chance > 0.5) & (sizes.prod(-1) == 1)  # They are compared after all epochs.
    return meets[:1] & ~(may_replace_baseline(setup, table, configs) & meets[1:])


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
