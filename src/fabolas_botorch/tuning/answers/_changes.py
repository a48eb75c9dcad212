"""How much each earlier run counted, and what has changed since."""

import math

import numpy as np
import pandas as pd
import torch

from fabolas_botorch.models._transfer import earlier_weights
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning._table import infeasible_in_their_study
from fabolas_botorch.tuning.answers._bands import Bands

COLUMNS = [
    "name",
    "trials",
    "fraction",
    "weight",
    "weight_sd",
    "best_config",
    "loss_then",
    "loss_now",
    "changed",
]


@torch.no_grad()
def earlier_runs(run: Run) -> pd.DataFrame:
    """Return a row for each earlier run. `Result.earlier` explains the columns."""
    space, sign, rows = run.history.space, run.history.sign, []
    weights = earlier_weights(run.models.loss) if run.models and run.earlier else None
    for i, past in enumerate(run.earlier):
        done = [r for r in past.records if not math.isnan(r.loss)]
        then = {
            r.id: min(sign * v for v in r.losses or [r.loss] if not math.isnan(v)) for r in done
        }
        lower, upper = np.array([(p.lower, p.upper) for p in space.parameters]).T
        inside = [r for r in done if not ((r.numbers < lower) | (r.numbers > upper)).any()]
        # Today's `allowed` has no say in what was best then, and `load` would not know it.
        excluded = infeasible_in_their_study(past.records, ())
        best = min(inside or done, key=lambda r: (r.id in excluded, -r.fraction, then[r.id]))
        numbers, weight, sd, now = space.inside(best.numbers), math.nan, math.nan, math.nan
        config = space.unit(space.tensor([numbers]))
        if weights is not None:
            weight, sd = float(weights[:, i].mean()), float(weights[:, i].std())
            now = sign * float(run.table.measured(config))
            if math.isnan(now):
                now = float(Bands(run).at_best_epoch(run.setup.points(config))[0])
        # A move of a twentieth of a range is too small to name.
        moves = (config - (run.best_unit if run.best else config))[0].abs().tolist()
        changed = [p.label for p, move in zip(space.parameters, moves, strict=True) if move > 0.05]
        facts = past.name, len(past.records), past.fraction, weight, sd, space.shown(numbers)
        rows.append((*facts, sign * then[best.id], now, changed))
    return pd.DataFrame(rows, columns=COLUMNS)
