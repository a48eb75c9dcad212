"""Noticing that added trials no longer describe the task, as when its data have changed.

Each of the run's last 32 results is compared with the 90% interval of a model of the added trials
alone. That is narrow if there are ten added results, and it is under half their interquartile
range. The result then votes:

- 4 on the full data and 1 on a subset, if it is more than two widths outside the interval;
- 1 if it is a quarter of a width outside a narrow interval, unless it beats all added trials;
- −1 if it is inside a narrow interval.

The rule was chosen on runs of the nine tables that were cut in two. It would rather miss a change
than raise a false alarm, and it is surer where the loss is smooth.
"""

import math
import warnings
from dataclasses import replace

import numpy as np
import torch

from fabolas_botorch.records import History, Record
from fabolas_botorch.search import Strategy
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers import Bands

VOTES_NEEDED = 4  # in all, to overrule the added trials


def added_alone(run: Run, last: Run | None, strategy: Strategy) -> Run | None:
    """Return a fitted run of the added trials that still count. It is `last`, if that has them."""
    history = run.history
    added = [r for r in history.records if _counts(r)]
    if last is not None and [r.cost for r in last.history.records] == [r.cost for r in added]:
        return last
    if not added or (len(added) == len(history) and not run.earlier):
        return run if added else None
    renumbered = [replace(record, id=id) for id, record in enumerate(added)]
    history = History.empty(history.space, history.direction).updated(renumbered)
    setup = replace(run.setup, limits=(), earlier=None, baseline=None)
    return Run(history, setup, run.seed).fitted(strategy)


@torch.inference_mode()
def contradicts(run: Run, added: Run | None) -> bool:
    """Return whether the run's latest results disagree with what the `added` trials predict."""
    history = run.history
    latest = [r for r in history.records if r.purpose != "added" and not math.isnan(r.loss)][-32:]
    if not latest or added is None or added.models is None:
        return False
    # The table would not do for the losses, since it merges the curves of equal trials.
    facts = [(r.id, np.nanmin(history.sign * np.array(r.losses or [r.loss]))) for r in latest]
    ids, loss = history.space.tensor(facts).unbind(-1)
    _, lower, upper = Bands(added).lowest_loss(run.points(own := ids.long()))
    known = [history.sign * r.loss for r in added.history.records if not math.isnan(r.loss)]
    width, (first, third) = upper - lower, np.quantile(known, [0.25, 0.75]).tolist()
    # Equal losses give an interval without width, so a miss must also be more than rounding.
    miss = torch.maximum(lower - loss, loss - upper) / width.maximum(1e-3 * loss.abs())
    is_narrow = (width < (third - first) / 2) & (len(known) >= 10)
    # A search that works beats the added trials, just where their model has seen nothing.
    is_progress = loss < min(known)
    mild = is_narrow * (((miss > 0.25) & ~is_progress).long() - (miss <= 0).long())
    strong = torch.where(run.table.share[own] == 1, VOTES_NEEDED, 1)
    return bool(strong.where(miss > 2, mild).sum() >= VOTES_NEEDED)


def overrule(records: list[Record]) -> list[Record]:
    """Return the added records marked as outdated, and warn of it."""
    added = [r for r in records if _counts(r)]
    warnings.warn(
        f"This run's results disagree with the {len(added):,} trials that were added, as if the "
        "data or the objective had changed since. Those are outdated, and no longer count.",
        stacklevel=2,
    )
    return [replace(record, status="outdated") for record in added]


def _counts(record: Record) -> bool:
    """Return whether the record is an added result that has not been overruled."""
    return record.purpose == "added" and record.status in ("done", "failed")
