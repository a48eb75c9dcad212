"""What the loss model is given. Of a learning curve in epochs, that is a few points.

Their loss is the lowest up to their epoch. That never rises, so the model's target, the last epoch
on the full data, is the loss at the best number of epochs.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fabolas_botorch.tuning.records._history import History

LOOKS_BACK = 1, 2, 8  # a curve's points are at its epochs divided by these


class Observations(NamedTuple):
    ids: Tensor  # of the trial that each is from
    X: Tensor
    loss: Tensor
    overshoot: Tensor  # of the loss at that very epoch; NaN past the end of a curve


def observe(history: History, ids: Tensor, most: int, blind_size: Tensor) -> Observations:
    """The first `most` points of these trials, but for sizes that tell nothing."""
    space = history.space
    ids = ids[history.is_longest[ids]]
    if (telling := history.share[ids] > blind_size).any():
        ids = ids[telling]
    ids = ids[:most]
    if space.max_epochs is None:
        return Observations(ids, history.points(ids), history.loss[ids], 0 * history.loss[ids])
    points = []
    for id in ids.tolist():
        last, *earlier = _along(history, id)
        least = float(blind_size) / history.records[id].fraction
        points += [(id, *last), *((id, *point) for point in earlier if point[0] > least)]
    ids, length, loss, overshoot = space.tensor(points[:most]).unbind(-1)
    ids = ids.long()
    X = space.points(history.rows[ids], history.fraction[ids], length)
    return Observations(ids, X, loss, overshoot)


def _along(history: History, id: int) -> list[tuple[float, float, float]]:
    """A curve's lengths, lowest losses and overshoots, from its end backwards."""
    record, length = history.records[id], history.space.length
    losses = history.curve(id)
    lowest, scored = np.fmin.accumulate(losses), np.flatnonzero(~np.isnan(losses))
    wanted = (scored[scored < math.ceil(len(losses) / back)][-1:] for back in LOOKS_BACK)
    kept = np.unique(np.concatenate(list(wanted)))[::-1]
    points = [(length(i + 1), lowest[i], losses[i] - lowest[i]) for i in kept.tolist()]
    if record.ended and points[0][0] < 1:  # more epochs would give the same
        points.insert(0, (1.0, lowest[-1], math.nan))
    return points
