"""From the records of a run to the search's table. Epochs become a second fidelity here.

Of a learning curve, the table gets a few points. Their loss is the lowest up to their epoch. That
never rises, so the search's target, the last epoch on the full data, is the best number of epochs.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from fabolas_botorch._groups import config_keys
from fabolas_botorch.records import History, Record
from fabolas_botorch.search import Table, outcome_key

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


def table_of(
    history: History, resumable: Collection[int] | None = None, names: Collection[str] = ()
) -> Table:
    """Return the table, whose first entries are the trials in their order.

    `resumable` holds the ids of the trials whose trainings can be continued, if not all can. The
    trials' attributes with these `names` become outcomes too.
    """
    curves, continued = curves_of(history), {r.resumes for r in history.records}
    trials, points = [], []
    for r in history.records:
        entry, *others = _entries(r, curves.get(r.id), history)
        can_go_on = r.status == "done" and entry.length < 1 and r.purpose != "added"
        if can_go_on and r.id not in continued and (resumable is None or r.id in resumable):
            entry = entry._replace(is_paused=True)
        trials.append(entry)
        points += others
    if curves:
        for r in too_short(history):
            trials[r.id] = trials[r.id]._replace(success=math.nan)
    # Under a limit on the cost, what was measured on the full data stands.
    cold = [r.cold and not (r.fraction == 1 and "cost" in names) for r in history.records]
    entries = np.array(trials + points, dtype=float).reshape(-1, len(Entry._fields))
    _remove_start_up(Entry._make(entries[: len(trials)].T), np.array(cold, bool))
    table = _as_table(Entry._make(history.space.tensor(entries).unbind(-1)), history)
    columns = {
        outcome_key(name): [number_in(r, name) for r in history.records] + [math.nan] * len(points)
        for name in names
        if name != "cost"
    }
    attrs = {key: history.space.tensor(values) for key, values in columns.items()}
    return replace(table, outcomes={**table.outcomes, **attrs})


def number_in(record: Record, name: str) -> float:
    """Return a finished trial's attribute if that is a number, and otherwise NaN."""
    value = record.attrs.get(name) if record.status == "done" else None
    while isinstance(value, list) and len(value) == 1:  # It was an array with one number.
        (value,) = value
    if not isinstance(value, int | float):
        return math.nan
    return math.inf * (1 if value > 0 else -1) if abs(value) > 1e300 else float(value)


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
            points.append(Entry(r.id, r.fraction, epoch / most, lowest, above))
    success = math.nan if r.status == "pending" else 1.0 if worked else -1.0
    # The cost of a failure is often a measured time, which would stop a seed from repeating.
    costs = (r.total_cost if r.epochs else r.cost, r.cost) if worked else (math.nan, 0.0)
    flags = r.purpose == "confirm", r.purpose == "retry", r.status == "pending"
    return [Entry(r.id, r.fraction, length, loss, overshoot, success, *costs, *flags), *points]


def too_short(history: History) -> list[Record]:
    """Return the failed trials that ended before the earliest epoch at which any gave a loss.

    They may only have stopped too soon, as with a metric that is NaN at the start of a training.
    """
    most = history.space.max_epochs or 1
    failed = [r for r in history.records if r.status == "failed" and (r.epochs or most) < most]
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
        alike[keys[record.id], record.fraction].append(record)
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


def _remove_start_up(columns: Any, cold: np.ndarray) -> None:
    """Give a process's first trials the usual cost of their size, in place, if theirs stands out.

    `columns` is an `Entry` of arrays. Those trials also pay for loading data and filling caches.
    """
    share, warm = columns.fraction * columns.length, ~cold & (columns.success > 0)
    for i in np.flatnonzero(cold & (columns.success > 0)):
        if (larger := warm & (share >= share[i])).any():
            usual = np.median(columns.cost[larger & (share == share[larger].min())])
            if columns.cost[i] > START_UP_FACTOR * usual:
                columns.cost[i], columns.spent[i] = usual, min(usual, columns.spent[i])


def _as_table(columns: Any, history: History) -> Table:
    """Make the table from an `Entry` of tensors."""
    trial, fidelities = columns.trial.long(), len(history.space.size(1.0))
    # On the full data, the epochs still to come cannot undo the best loss so far.
    is_bound = (columns.fraction == 1) & (columns.length < 1) & ~columns.loss.isnan()
    return Table(
        configs=history.configs[trial] if len(trial) > len(history) else history.configs,
        sizes=torch.stack([columns.fraction, columns.length][:fidelities], dim=-1),
        outcomes={
            name: getattr(columns, name) for name in ("loss", "overshoot", "success", "cost")
        },
        trial=trial,
        task=columns.task.long(),
        spent=columns.spent,
        ceiling=columns.loss.where(is_bound, math.inf),
        is_check=columns.is_check > 0,
        is_retry=columns.is_retry > 0,
        is_pending=columns.is_pending > 0,
        is_paused=columns.is_paused > 0,
    )
