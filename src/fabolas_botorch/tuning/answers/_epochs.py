"""How long to train the incumbent."""

import numpy as np
import torch

from fabolas_botorch.tuning._table import curves_of
from fabolas_botorch.tuning.answers._bands import Bands


@torch.inference_mode()
def best_epochs(bands: Bands) -> tuple[int, float | None]:
    """Return the epoch at which its full-data curve is lowest, and any measured loss there.

    Epochs that were measured on the full data count as they are, and later ones as predicted.
    """
    run, history, space = bands.run, bands.run.history, bands.run.history.space
    assert run.best is not None
    curves, own = curves_of(history), (run.table.keys == run.table.keys[run.best.id]).tolist()
    largest = max((history.records[id] for id in curves if own[id]), key=lambda r: r.fraction)
    curve, is_full = curves[largest.id], largest.fraction == 1
    scored = {n: loss for n, loss in enumerate(curve, start=1) if not np.isnan(loss)}
    known = scored if is_full or run.models is None else {}
    last = len(curve) if largest.ended else space.max_epochs or 1
    steps = np.append(np.linspace(1, last, 32), np.geomspace(1, last, 32)).round()
    later, losses = [int(n) for n in np.unique(steps) if n > max(known, default=0)], dict(known)
    if later and run.models is not None:
        sizes = space.tensor([space.size(1.0, epochs) for epochs in later])
        X = run.setup.points(history.configs[largest.id].expand(len(later), -1), sizes)
        losses |= zip(later, (history.sign * bands.at_last_epoch(X)[0]).tolist(), strict=True)
    best = min(losses, key=losses.__getitem__)
    return best, history.sign * known[best] if is_full and best in known else None
