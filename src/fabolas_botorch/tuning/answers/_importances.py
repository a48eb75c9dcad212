"""Which parameters matter on the full data."""

import pandas as pd
import torch
from torch import Tensor

from fabolas_botorch._random import Random
from fabolas_botorch._threads import one_thread
from fabolas_botorch.tuning._run import Run

EVALUATIONS = 2**14  # of the model in all, which take about a second


@torch.inference_mode()
@one_thread()
def importances(run: Run) -> pd.Series:
    """Return Sobol's total effects on the predicted loss, by Jansen's estimator, as shares."""
    space, predict, d = run.history.space, run.predictor(), len(run.history.space.parameters)

    def loss(points: Tensor) -> Tensor:  # It is NaN where the space forbids the configuration.
        numbers, allowed = space.constrain(space.numbers(points).cpu().numpy())
        X = run.setup.points(space.unit(space.tensor(numbers)))
        return predict.loss.outcome(predict.mean(X), X).where(space.tensor(allowed) > 0, torch.nan)

    first, second = Random(0, space.device).uniform(2, max(EVALUATIONS // (d + 1), 256), d)
    before, columns = loss(first), torch.arange(d, device=space.device)
    changes = (loss(second.where(columns == i, first)) - before for i in range(d))
    effects = torch.stack([change.square().nanmean() for change in changes]).nan_to_num(0)
    shares = effects / effects.sum() if effects.any() else torch.full_like(effects, 1 / d)
    series = pd.Series(shares.tolist(), [p.label for p in space.parameters], name="importance")
    return series.sort_values(ascending=False, kind="stable")
