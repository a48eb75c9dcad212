"""What a user should know before running the same search again.

The thresholds here decide only whether a sentence is shown, and were set by hand.
"""

from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from fabolas_botorch.records import Record
from fabolas_botorch.search import Predictor
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers._laws import Laws


@torch.inference_mode()
def advice(run: Run, laws: Laws) -> list[str]:
    """Return a sentence for each thing that the user could change for the better."""
    if run.models is None or run.best is None:
        return []
    predict, is_located = run.predictor(), torch.ones_like(run.best_unit[0], dtype=torch.bool)
    if run.setup.fidelities.needs_laws:  # A forecast may reach a bound for lack of evidence.
        _, low, high = laws.band_at(run.setup.target)
        is_located = high - low < 1 / 4
    return [*_on_bounds(run, predict, run.best_inside, is_located), *_on_subsets(run, predict)]


def _on_bounds(run: Run, predict: Predictor, best: Record, among: Tensor) -> Iterator[str]:
    """Name each of those parameters within 1% of a bound, if its middle would be clearly worse."""
    config = run.best_unit[0]
    at_middle = config.repeat(len(config), 1).fill_diagonal_(0.5)
    mean = predict.mean(run.setup.points(torch.cat([config[None], at_middle])))
    matters = mean[1:] - mean[0] > 0.1 * predict.spread(run.points(predict.models.trials))
    facts = run.history.space.parameters, best.numbers, config.tolist(), (matters & among).tolist()
    for p, number, place, counts in zip(*facts, strict=True):
        # With fewer than four values, every one is at or beside a bound.
        if counts and p.ordered and not (p.whole and p.upper - p.lower < 3):
            for side, bound, distance in ("lower", p.lower, place), ("upper", p.upper, 1 - place):
                is_least_possible = p.whole and p.log and bound == 1  # A log scale has no 0.
                if (number == bound or distance < 0.01) and not is_least_possible:
                    yield f"{p.label} is at its {side} bound: a wider range may do better."


def _on_subsets(run: Run, predict: Predictor) -> Iterator[str]:
    """Judge the smallest subsets, once five configurations have run on much larger ones."""
    table, fidelities, trials = run.table, run.setup.fidelities, predict.models.trials
    smallest = float(run.setup.fractions.min())
    large = trials[table.fraction[trials] >= smallest**0.25]
    if fidelities.scales or fidelities.needs_laws or smallest == 1:
        return
    if len(table.keys[large].unique()) < 5:
        return
    sizes = (table.sizes.new_tensor(fidelities.size(s)) for s in (smallest, 1))
    ends = [run.setup.points(table.configs[trials], size) for size in sizes]
    share = float((predict.seconds(ends[0]) / predict.seconds(ends[1])).median())
    if share > max(1 / 3, smallest**0.5) and run.terms.cost_unit == "seconds":
        yield (
            f"Subsets save little: the smallest takes {min(share, 1):.0%} of a full run's time. "
            "Look for a fixed cost in the objective."
        )
    small, full = (pd.Series(predict.mean(X).tolist()) for X in ends)
    if predict.models.blind_share > 0 or small.corr(full, "spearman") < 0.3:
        yield f"The smallest subsets rank configurations badly: raise {run.terms.min_fraction}."
