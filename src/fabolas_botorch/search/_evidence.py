"""What is known of each configuration that could be recommended, measured or forecast."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fabolas_botorch._groups import is_repeat, marked, take
from fabolas_botorch.acquisition._recommend import full_data_merits
from fabolas_botorch.search._baseline import loses_to_baseline
from fabolas_botorch.search._chances import chance_to_run
from fabolas_botorch.search._fit import FOR_LOSS, Models
from fabolas_botorch.search._limits import standing
from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._selection import most_important
from fabolas_botorch.search._setup import BaselineState, Setup
from fabolas_botorch.search._table import Table


class Evidence(NamedTuple):
    """A row for each of m trials, and then one for each of the earlier runs' best configurations.

    The columns are `... x m`. Those from `largest_share` on describe the row's configuration.

    Attributes:
        share: The trial's share of a full run.
        loss: The trial's own loss, or for a trial on all rows, the table's `feasible_loss`.
        is_from_earlier: Whether the row is an earlier run's, and so has no trial.
        largest_share: The largest share at which the configuration has given a loss.
        is_excluded: Whether it breaks a rule of the user's, and so may not be recommended.
        worked_on: The largest fraction of the rows on which it has given a loss, or 0.
        failed_on: The largest fraction on which it has failed, or 0.
        chance_to_work: The probability that it gives a loss on the full data.
        chance_within_limits: The probability that it meets the limits there.
        excess: How far its values or their medians are past the limits.
        measured: Its lowest loss on all rows within the limits, or infinity if none was measured.
        forecast: Its full-data loss by the rule of `recommend`, or infinity without a model.
        loses_to_baseline: Whether it has yet to show that it beats the baseline.
        is_unmeasured_baseline: Whether it is the baseline, and is still due its full run.
        any_failure: Whether any trial of the run has failed. It is `... x 1`.
    """

    share: Tensor
    loss: Tensor
    is_from_earlier: Tensor
    largest_share: Tensor
    is_excluded: Tensor
    worked_on: Tensor
    failed_on: Tensor
    chance_to_work: Tensor
    chance_within_limits: Tensor
    excess: Tensor
    measured: Tensor
    forecast: Tensor
    loses_to_baseline: Tensor
    is_unmeasured_baseline: Tensor
    any_failure: Tensor


class Rows(NamedTuple):
    """The evidence, with the `trials` and `configs` behind it, and their median full-data losses.

    `trials` is shorter than the others by the earlier runs' rows, which come last.
    """

    trials: Tensor
    configs: Tensor
    medians: Tensor
    evidence: Evidence


def gather(
    setup: Setup, table: Table, predict: Predictor | None, baseline: BaselineState | None
) -> Rows:
    """Collect the evidence of a table that has at least one loss."""
    trials = _contenders(setup, table, None if predict is None else predict.models)
    counted = table.loss.where(table.feasible_loss.isnan(), table.feasible_loss)
    columns = table.configs, table.sizes, table.loss, counted
    configs, sizes, loss, counted = (take(each, trials) for each in columns)
    if setup.earlier is not None:
        added = (0, len(setup.earlier.configs))
        configs = torch.cat([configs, setup.earlier.configs])
        sizes = torch.nn.functional.pad(sizes, (0, 0, *added))
        loss, counted = (torch.nn.functional.pad(x, added, value=math.nan) for x in (loss, counted))
    fraction, worked = table.fraction, table.has("loss")
    facts = table.share * worked, fraction * worked, fraction * table.failed, table.is_excluded
    largest, worked_on, failed_on, excluded = table.highest(configs, torch.stack(facts, -1)).unbind(
        -1
    )
    chance, excess, target = standing(setup, table, predict, configs)
    measured = table.mean_of(configs, table.feasible_loss).nan_to_num(math.inf, math.inf)
    if predict is None:
        forecast, medians = torch.full_like(loss, math.inf), torch.full_like(loss, math.nan)
        chance_to_work = torch.ones_like(loss)
    else:
        forecast, medians = _forecasts(setup, table, predict, configs, sizes, loss, target)
        chance_to_work = chance_to_run(setup, table, predict, configs)
    # The models have not seen a baseline from outside the space, so they say nothing about it.
    is_outside = configs.isnan().all(-1)
    loses = loses_to_baseline(setup, table, baseline, configs)
    evidence = Evidence(
        share=setup.fidelities.share(sizes),
        loss=counted,
        is_from_earlier=(sizes == 0).all(-1),
        largest_share=largest,
        is_excluded=excluded > 0,
        worked_on=worked_on,
        failed_on=failed_on,
        chance_to_work=chance_to_work,
        chance_within_limits=chance,
        excess=excess,
        measured=measured,
        forecast=forecast.where(~is_outside, math.inf),
        loses_to_baseline=loses,
        is_unmeasured_baseline=~loses & (baseline == "unmeasured"),
        any_failure=table.failed.any(-1, keepdim=True),
    )
    return Rows(trials, configs, medians.where(~is_outside, math.nan), evidence)


def _contenders(setup: Setup, table: Table, models: Models | None) -> Tensor:
    """Return the trials that the model has seen, the best measured one and the baseline's largest.

    A long run has more trials than a model is given, and those two must not be overlooked.
    """
    is_batch = len(table.runs) > 0
    if models is not None and is_batch and not setup.limits:  # The model then has the best.
        return models.trials
    if models is None:
        entries = [most_important(table, "loss", FOR_LOSS.entries)]
    else:
        entries = [models.trials]
    counts = table.feasible_loss.isfinite() & ~table.is_excluded
    measured = table.mean_of(table.configs, table.feasible_loss).where(counts, math.inf)
    lowest, best = measured.min(-1, keepdim=True)
    entries.append(best.where(lowest.isfinite(), entries[0][..., :1]))
    if setup.baseline is not None:
        # Its largest loss stands for it, or before it has any, its first trial.
        own = table.is_of(setup.baseline)[0] * (1 + table.share * table.has("loss"))
        entries.append(own.argmax(0, keepdim=True).where(own.any(), entries[0][:1]))
    trials = take(table.trial, torch.cat(entries, dim=-1))
    return take(trials, marked(~is_repeat(trials)))


def _forecasts(
    setup: Setup,
    table: Table,
    predict: Predictor,
    configs: Tensor,
    sizes: Tensor,
    loss: Tensor,
    target: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return each row's loss on all rows by the rule of `recommend`, and its median there.

    Both are at the row's `target` size. The first is infinite in all rows of a run whose model
    has failed.
    """
    # A trial without a loss must not count as a measurement on the full data.
    X = setup.points(configs, sizes * ~loss.isnan()[..., None])
    is_careful = setup.earlier is not None  # The earlier runs' best counts as one to beat.
    merits, medians = full_data_merits(
        predict.loss, X, loss, setup.columns, maximize=False, careful=is_careful
    )
    forecast, has_failed = -merits, medians.isnan().any(-1, keepdim=True) | merits.isnan()
    if setup.limits:  # A configuration that must stop early to meet them counts with that loss.
        at_target = setup.points(configs, target)
        medians = predict.loss.outcome(predict.mean(at_target), at_target)
        measured = table.measured(configs, "loss", target)
        forecast = forecast.where((target == 1).all(-1), medians.where(measured.isnan(), measured))
    has_failed = has_failed.any(-1, keepdim=True)
    return forecast.where(~has_failed, math.inf), medians.where(~has_failed, math.nan)
