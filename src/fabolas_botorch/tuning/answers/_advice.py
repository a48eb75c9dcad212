"""What a user should know before running the same search again."""

from collections.abc import Iterator

import pandas as pd
import torch

from fabolas_botorch.tuning._run import RunState

EDGE = 0.01  # of a range: this near to a bound is on it
FEWEST_STEPS = 4  # of a range of integers, or every value would be near a bound
WORTH_WIDENING = 0.1  # standard deviations of the model's outcomes, between the edge and the middle
LITTLE_SAVED = 1 / 3  # of a full run's seconds
POOR_RANKING = 0.3  # Spearman's correlation
FEWEST_LARGE = 5  # configurations that have run on larger subsets, before either is judged


@torch.inference_mode()
def advice(run: RunState) -> list[str]:
    return [] if run.models is None else [*_on_bounds(run), *_on_subsets(run)]


def _on_bounds(run: RunState) -> Iterator[str]:
    """A parameter that hardly matters can end anywhere, so it is not mentioned."""
    assert run.models is not None
    history, space = run.history, run.history.space
    row, numbers = history.rows[run.ranking[0]], history.records[run.ranking[0]].numbers
    rows = torch.cat([row[None], row.repeat(len(row), 1).fill_diagonal_(0.5)])
    mean = run.models.loss_belief.marginals(space.points(rows, 1.0)).mean.mean(0)
    spread = run.models.spread(history.points(run.models.trial_ids))
    matters = (mean[1:] - mean[0] > WORTH_WIDENING * spread).tolist()
    for p, number, place, counts in zip(
        space.parameters, numbers, row.tolist(), matters, strict=True
    ):
        if counts and p.ordered and not (p.whole and p.upper - p.lower + 1 < FEWEST_STEPS):
            for side, bound, distance in ("lower", p.lower, place), ("upper", p.upper, 1 - place):
                if number == bound or distance < EDGE:
                    yield f"{p.label} is at its {side} bound: a wider range may do better."


def _on_subsets(run: RunState) -> Iterator[str]:
    assert run.models is not None
    history, smallest = run.history, float(run.fractions[0])
    ids = run.models.trial_ids
    large = ids[history.fraction[ids] >= smallest**0.25]
    if smallest == 1 or len(history.keys[large].unique()) < FEWEST_LARGE:
        return
    ends = [history.space.points(history.rows[ids], s) for s in (smallest, 1.0)]
    share = float((run.models.seconds(ends[0]) / run.models.seconds(ends[1])).median())
    if share > max(LITTLE_SAVED, smallest**0.5):
        yield (
            f"Subsets save little: the smallest takes {min(share, 1):.0%} of a full run's time. "
            "Look for a fixed cost in the objective."
        )
    small, full = (run.models.loss_belief.marginals(X).mean.mean(0).tolist() for X in ends)
    if (
        run.models.blind_size > 0
        or pd.Series(small).corr(pd.Series(full), "spearman") < POOR_RANKING
    ):
        yield "The smallest subsets rank configurations badly: raise min_fraction."
