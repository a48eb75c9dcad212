"""How long to train the incumbent."""

import numpy as np
import torch

from fabolas_botorch.acquisition._recommend import SAFE_CHANCE
from fabolas_botorch.tuning._table import curves_of
from fabolas_botorch.tuning.answers._bands import Bands
from fabolas_botorch.tuning.answers._limits import incumbent_standing


@torch.inference_mode()
def best_epochs(bands: Bands) -> tuple[int, float | None]:
    """Return the epoch at which its full-data curve is lowest, and any measured loss there.

    Epochs that were measured on the full data count as they are, and later ones as predicted. Those
    at which the limits are safely met come first.
    """
    run, history, space = bands.run, bands.run.history, bands.run.history.space
    assert run.best is not None
    curves, own = curves_of(history), run.table.is_of(run.best_unit)[0].tolist()
    tried = [history.records[id] for id in curves if own[id]]
    # An incumbent from an earlier run has no curve of today's, so that run's stands in.
    largest = max(tried, key=lambda r: r.fraction, default=run.best)
    curve = curves[largest.id] if tried else [history.sign * loss for loss in largest.losses]
    is_full = bool(tried) and largest.fraction == 1
    scored = {n: loss for n, loss in enumerate(curve, start=1) if not np.isnan(loss)}
    known = scored if is_full or run.models is None else {}
    last = len(curve) if largest.ended else space.max_epochs or 1
    steps = np.append(np.linspace(1, last, 32), np.geomspace(1, last, 32)).round()
    later, losses = [int(n) for n in np.unique(steps) if n > max(known, default=0)], dict(known)
    if later and run.models is not None:
        sizes = space.tensor([space.size(1.0, epochs) for epochs in later])
        X = run.setup.points(run.best_unit.expand(len(later), -1), sizes)
        losses |= zip(later, (history.sign * bands.at_last_epoch(X)[0]).tolist(), strict=True)
    chance, excess, _ = incumbent_standing(run, list(losses))
    keys = excess.where(chance <= 0.5, 0).tolist(), (chance < SAFE_CHANCE).tolist(), losses.values()
    *_, best = min(zip(*keys, losses, strict=True))
    return best, history.sign * known[best] if is_full and best in known else None
