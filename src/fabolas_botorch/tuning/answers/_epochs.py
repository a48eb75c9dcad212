"""How long to train the incumbent."""

import numpy as np
import torch

from fabolas_botorch.tuning._run import RunState

STEPS = 32  # numbers of epochs at which the loss is predicted, on each of two scales


@torch.inference_mode()
def best_epochs(run: RunState) -> tuple[int, float | None]:
    """Where its full-data curve is lowest, and the loss there if that was measured.

    Measured epochs count as they are, and the later ones with their prediction.
    """
    history, space = run.history, run.history.space
    assert run.incumbent is not None
    assert space.max_epochs is not None
    own = history.done & history.is_longest & (history.keys == history.keys[run.incumbent])
    curves = [history.records[id] for id in own.nonzero()[:, 0].tolist()]
    largest = max(curves, key=lambda record: record.fraction)
    curve = history.curve(largest.id).tolist()
    last = len(curve) if largest.ended else space.max_epochs
    scored = {epoch: loss for epoch, loss in enumerate(curve, start=1) if not np.isnan(loss)}
    known = scored if largest.fraction == 1 or run.models is None else {}
    steps = np.append(np.linspace(1, last, STEPS), np.geomspace(1, last, STEPS)).round()
    later = [int(epoch) for epoch in np.unique(steps) if epoch > max(known, default=0)]
    losses = dict(known)
    if later and run.models is not None:
        rows = history.rows[run.incumbent].expand(len(later), -1)
        X = space.points(rows, 1.0, space.tensor([space.length(epoch) for epoch in later]))
        losses |= zip(later, run.models.epoch_band(X)[0].tolist(), strict=True)
    best = min(losses, key=losses.__getitem__)
    return best, history.sign * known[best] if largest.fraction == 1 and best in known else None
