"""From the records of a run to the search's table. Epochs become a second fidelity here.

Of a learning curve, the table gets a few points. Their loss is the lowest up to their epoch. That
never rises, so the search's target, the last epoch on the full data, is the best number of epochs.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from fabolas_botorch._groups import config_keys
from fabolas_botorch.records import History, Record
from fabolas_botorch.search import Limit, Table, outcome_key
from fabolas_botorch.tuning._measurements import (
    as_outcome,
    at_epochs,
    number_in,
    outcome_curve,
    within_limits,
)

CURVE_POINTS = 1, 1 / 2, 1 / 8  # as shares of a curve's epochs; chosen on the tables with epochs
# A first trial that takes this many times the usual cost counts as mostly start-up. Set by hand.
START_UP_FACTOR = 5

Curve = tuple[float, ...]


class Entry(NamedTuple):
    """One entry of the table, without its configuration. `Table` explains the columns."""

    trial: int
    fraction: float
    length: float  # Its share of `max_epochs`.
    loss: float = math.nan
    overshoot: float = math.nan  # How far the loss at this very epoch is above the lowest so far.
    success: float = math.nan
    cost: float = math.nan
    spent: float = 0.0
    is_check: bool = False
    is_retry: bool = False
    is_pending: bool = False
    is_paused: bool = False
    task: int = 0
    feasible_loss: float = math.nan
    is_excluded: bool = False
    is_timed_out: bool = False


def table_of(
    history: History,
    resumable: Collection[int] | None = None,
    limits: Sequence[Limit] = (),
    others: Collection[str] = (),
    has_earlier: bool = False,
) -> Table:
    """Return the table, whose first entries are the trials in their order.

    `resumable` holds the ids of the trials whose trainings can be continued, if not all can. The
    trials' attributes that have `limits`, or are named in `others`, become outcomes too.
    `has_earlier` says whether earlier runs inform the models.
    """
    curves, continued = curves_of(history), {r.resumes for r in history.records}
    names = [*(limit.name for limit in limits), *others]
    feasible, excluded = _feasible_losses(history, curves, limits), excluded_trials(history, names)
    trials, points = [], []
    for r in history.records:
        entry, *earlier_epochs = _entries(r, curves.get(r.id), history)
        can_go_on = r.status == "done" and entry.length < 1 and r.purpose != "added"
        if can_go_on and r.id not in continued and (resumable is None or r.id in resumable):
            entry = entry._replace(is_paused=True)
        if r.id in feasible or r.id in excluded:
            entry = entry._replace(
                feasible_loss=feasible.get(r.id, math.nan), is_excluded=r.id in excluded
            )
        trials.append(entry)
        points += earlier_epochs
    if curves:
        for r in too_short(history):
            trials[r.id] = trials[r.id]._replace(success=math.nan)
    # Under a limit on the cost, what was measured on the full data stands.
    cold = [
        r.cold and not r.timed_out and not (r.fraction == 1 and "cost" in names)
        for r in history.records
    ]
    entries = np.fromiter(chain(*trials, *points), float).reshape(-1, len(Entry._fields))
    _remove_start_up(Entry._make(entries[: len(trials)].T), np.array(cold, bool), has_earlier)
    table = _as_table(Entry._make(history.space.tensor(entries).unbind(-1)), history)
    attrs = {
        outcome_key(name): history.space.tensor(_attribute(history, points, name))
        for name in names
        if name != "cost"
    }
    return replace(table, outcomes={**table.outcomes, **attrs})


def _attribute(history: History, points: list[Entry], name: str) -> list[float]:
    """Return an attribute's value in each trial, and then at each point of a learning curve."""
    values = [number_in(record, name) for record in history.records]
    for point in points:
        curve = history.records[point.trial].by_epoch.get(name, ())
        epoch = round(point.length * (history.space.max_epochs or 1))
        values.append(as_outcome(curve[epoch - 1]) if epoch <= len(curve) else math.nan)
    return values


def _feasible_losses(
    history: History, curves: dict[int, Curve], limits: Sequence[Limit]
) -> dict[int, float]:
    """Return the `feasible_loss` of the table, for each trial that has one."""
    on_all_rows = [r for r in history.records if r.fraction == 1 and r.has_loss]
    if history.space.max_epochs is None:
        return {
            r.id: history.sign * r.loss
            if all(low <= number_in(r, name) <= high for name, low, high in limits)
            else math.inf
            for r in on_all_rows
        }
    # The trials of one configuration may each have measured the limits at another epoch.
    keys, alike = config_keys(history.configs).tolist(), defaultdict[int, list[Record]](list)
    for record in on_all_rows:
        alike[keys[record.id]].append(record)
    # `np.nanmin` would give NaN and a warning if no epoch is within the limits.
    return {
        r.id: np.fmin.reduce(
            curves[r.id], initial=math.inf, where=within_limits(alike[keys[r.id]], limits)
        )
        for r in on_all_rows
        if r.id in curves
    }


def excluded_trials(history: History, limited: Collection[str]) -> set[int]:
    """Return the trials that break `allowed`, or a constraint of the study that they came from."""
    not_allowed = {id for id, is_allowed in enumerate(history.is_allowed) if not is_allowed}
    return not_allowed | infeasible_in_their_study(history.records, limited)


def infeasible_in_their_study(records: Iterable[Record], limited: Collection[str]) -> set[int]:
    """Return the added trials that break a constraint, other than one that this run limits."""
    return {
        r.id
        for r in records
        if r.purpose == "added"
        for name in r.attrs
        if name.startswith("constraint ") and name not in limited and number_in(r, name) > 0
    }


def _entries(r: Record, curve: Curve | None, history: History) -> list[Entry]:
    """Return the entry for a whole trial, and then any for earlier points of its curve."""
    most, worked, points = history.space.max_epochs or 1, not math.isnan(r.loss), []
    # A training that has ended counts as full, since more epochs would give and cost the same.
    length = 1.0 if r.ended else (r.epochs or 1) / most
    if r.status == "outdated":
        return [Entry(r.id, r.fraction, length, task=1)]
    # With epochs, the loss comes from the curve. A trial that a longer one has overtaken has no
    # curve, so its entry keeps its cost and its success, but has no loss.
    loss, overshoot = math.nan if r.epochs else history.sign * r.loss, math.nan
    for epoch, lowest, above in _points(curve) if curve else ():
        loss = lowest if math.isnan(loss) else loss  # The first point has the lowest of all.
        if epoch / most == length:
            overshoot = above
        else:
            # The cost of a training that has ended stands at the full length, and so says
            # nothing about its earlier epochs. These get their own.
            cost = at_epochs(outcome_curve([r], "cost"), [epoch])[0] if r.ended else math.nan
            points.append(Entry(r.id, r.fraction, epoch / most, lowest, above, cost=cost))
    success = math.nan if r.status == "pending" else 1.0 if worked else -1.0
    # The cost of a failure is often a measured time, which would stop a seed from repeating.
    costs = (r.total_cost if r.epochs else r.cost, r.cost) if worked else (math.nan, 0.0)
    if r.timed_out:
        costs = r.total_cost if r.epochs else r.cost, r.cost
    flags = r.purpose == "confirm", r.purpose == "retry", r.status == "pending"
    entry = Entry(r.id, r.fraction, length, loss, overshoot, success, *costs, *flags)
    return [entry._replace(is_timed_out=True) if r.timed_out else entry, *points]


def too_short(history: History) -> list[Record]:
    """Return the failed trials that ended before the earliest epoch at which any gave a loss.

    They may only have stopped too soon, as with a metric that is NaN at the start of a training.
    """
    most = history.space.max_epochs or 1
    failed = [r for r in history.records if r.status == "failed" and (r.epochs or most) < most]
    failed = [r for r in failed if not r.timed_out]
    curves = (r.losses for r in history.records if r.losses and failed)
    earliest = min((1 + int(np.isnan(curve).argmin()) for curve in curves), default=most)
    return [r for r in failed if (r.epochs or most) < earliest]


def curves_of(history: History) -> dict[int, Curve]:
    """Return the learning curve of the longest trials of each configuration and fraction.

    It has the lowest loss that any of those trials gave at each epoch, or NaN if none scored it.
    """
    alike, curves = defaultdict[Any, list[Record]](list), dict[int, Curve]()
    keys = config_keys(history.configs).tolist() if history.space.max_epochs else []
    for record in (
        record for record in history.records if record.losses and record.status != "outdated"
    ):
        alike[keys[record.id], *history.space.fidelities.size(record.amount)].append(record)
    for records in alike.values():
        curve = _merged(history.sign, *(record.losses for record in records))
        longest = max((r.ended, len(r.losses)) for r in records)
        curves |= {r.id: curve for r in records if (r.ended, len(r.losses)) == longest}
    return curves


@lru_cache(maxsize=4096)
def _merged(sign: float, *curves: Curve) -> Curve:
    lowest = np.full(max(map(len, curves)), np.nan)
    for curve in curves:
        lowest[: len(curve)] = np.fmin(lowest[: len(curve)], sign * np.array(curve))
    return tuple(lowest.tolist())


@lru_cache(maxsize=4096)
def _points(curve: Curve) -> list[tuple[int, float, float]]:
    """Return the epoch, the lowest loss so far and the overshoot at each point, the last first."""
    lowest, scored = np.fmin.accumulate(curve).tolist(), np.flatnonzero(~np.isnan(curve))
    wanted = (scored[scored < math.ceil(share * len(curve))][-1:] for share in CURVE_POINTS)
    return [
        (i + 1, lowest[i], curve[i] - lowest[i])
        for i in np.unique(np.hstack([*wanted]))[::-1].tolist()
    ]


def _remove_start_up(columns: Any, cold: np.ndarray, has_earlier: bool) -> None:
    """Give a process's first trials the usual cost of their size, in place, if theirs stands out.

    `columns` is an `Entry` of arrays. Those trials also pay for loading data and filling caches.
    With earlier runs such a cost is left out instead. The configuration may simply be a costly
    one, which their model of the cost can tell.
    """
    share, warm = columns.fraction * columns.length, ~cold & (columns.success > 0)
    for i in np.flatnonzero(cold & (columns.success > 0)):
        if (larger := warm & (share >= share[i])).any():
            usual = np.median(columns.cost[larger & (share == share[larger].min())])
            if columns.cost[i] > START_UP_FACTOR * usual:
                columns.cost[i] = math.nan if has_earlier else usual
                columns.spent[i] = min(usual, columns.spent[i])


def _as_table(columns: Any, history: History) -> Table:
    """Make the table from an `Entry` of tensors."""
    trial, fidelities = columns.trial.long(), history.space.fidelities
    sizes = columns.fraction[:, None]
    if fidelities.scales:
        own = history.space.tensor([fidelities.size(r.scales) for r in history.records])
        sizes = fidelities.amounts_in(own.view(-1, len(fidelities)))[trial]
    return Table(
        configs=history.configs[trial] if len(trial) > len(history) else history.configs,
        sizes=torch.cat([sizes, columns.length[:, None]], dim=-1) if fidelities.epochs else sizes,
        outcomes={
            name: getattr(columns, name) for name in ("loss", "overshoot", "success", "cost")
        },
        trial=trial,
        task=columns.task.long(),
        spent=columns.spent,
        feasible_loss=columns.feasible_loss,
        is_excluded=columns.is_excluded > 0,
        is_check=columns.is_check > 0,
        is_retry=columns.is_retry > 0,
        is_pending=columns.is_pending > 0,
        is_paused=columns.is_paused > 0,
        is_timed_out=columns.is_timed_out > 0,
        fidelities=fidelities,
    )
