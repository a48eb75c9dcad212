"""Which parameters matter on the full data."""

import pandas as pd
import torch
from torch import Tensor

from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning._threads import one_thread

EVALUATIONS, FEWEST_PAIRS = 2**14, 256  # in all, and for each parameter


@torch.inference_mode()
@one_thread()
def importances(run: RunState) -> pd.Series:
    """Sobol's total effects on the predicted loss, by Jansen's estimator, as shares."""
    space, random = run.history.space, run.random(Stream.ANSWERS)
    d = len(space.parameters)
    first, second = random.uniform(2, max(EVALUATIONS // (d + 1), FEWEST_PAIRS), d)
    before, columns = _predicted(run, first), torch.arange(d, device=space.device)
    changes = (_predicted(run, second.where(columns == i, first)) - before for i in range(d))
    effects = torch.stack([change.square().nanmean() for change in changes]).nan_to_num(0)
    shares = effects / effects.sum() if effects.any() else torch.full_like(effects, 1 / d)
    series = pd.Series(shares.tolist(), [p.label for p in space.parameters], name="importance")
    return series.sort_values(ascending=False, kind="stable")


def _predicted(run: RunState, points: Tensor) -> Tensor:
    """NaN where the space forbids the configuration."""
    assert run.models is not None
    space, belief = run.history.space, run.models.loss_belief
    numbers, allowed = space.constrain(space.numbers(points).cpu().numpy())
    X = space.points(space.rows(space.tensor(numbers)), 1.0)
    loss = belief.outcome(belief.marginals(X).mean.mean(0), X)
    return loss.where(space.tensor(allowed).bool(), torch.nan)
