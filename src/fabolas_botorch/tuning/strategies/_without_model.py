"""The trials that no model chooses: the initial design, and random ones."""

from torch import Tensor

from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning.strategies._moves import Proposal

CENTRE = -1  # of the space, in place of a Sobol point
SOBOL_POINTS = 256  # far more than a design takes, since the space may forbid most
SAMPLES = 64, 2**15  # the second, to find the last rows of a small space
FAILURES_PER_SIZE = 2  # before any result: this many failures, and the size is quadrupled


def from_design(run: RunState, design: list[tuple[int, float]]) -> Proposal | None:
    history, smallest = run.history, float(run.fractions[0])
    first, length = _telling_sizes(run)[0].tolist()
    design = list(dict.fromkeys((i, max(fraction or first, smallest)) for i, fraction in design))
    done = sum(record.purpose != "enqueued" for record in history.records)
    if done >= len(design):
        return None
    rows = history.space.sobol(SOBOL_POINTS, run.seed % 2**32)
    for i, fraction in design[done:]:
        fraction = max(fraction, _smallest_workable(run))
        row = history.space.centre() if i == CENTRE else rows[i : i + 1]
        if len(row) and history.largest_tried(row) < fraction:
            return Proposal(row[0], fraction, length, "design")
    return None


def untried(run: RunState) -> Proposal | None:
    """A random configuration, at the smallest size that is new for it."""
    random = run.random(Stream.UNTRIED)
    for count in SAMPLES:
        rows = run.history.space.sample(count, random)
        tried = run.history.highest(rows, run.history.share)
        if (tried < 1).any():
            row = rows[tried.argmin()]
            return Proposal(row, *smallest_new_size(run, row[None]), "random")
    return None


def smallest_new_size(run: RunState, row: Tensor) -> tuple[float, float]:
    """Or a full run, if the row has had one too."""
    sizes = _telling_sizes(run)
    new = (sizes[:, 0] >= _smallest_workable(run)) & run.history.is_new(row, sizes)[0]
    fraction, length = sizes[new][0].tolist() if new.any() else (1.0, 1.0)
    return fraction, length


def _telling_sizes(run: RunState) -> Tensor:
    """Few rows for few epochs can rank configurations backwards, so cut no more than one could.

    They ascend in their share. Of equal shares, more rows come first: they overfit less.
    """
    sizes = run.sizes.flip(0)
    sizes = sizes[sizes.prod(1) >= sizes.min()]
    return sizes[sizes.prod(1).argsort(stable=True)]


def _smallest_workable(run: RunState) -> float:
    history, fractions = run.history, run.fractions
    if history.done.any() and history.failed.any():
        return float(history.fraction[history.done].min().maximum(fractions[0]))
    rung = 2 * (int(history.failed.sum()) // FAILURES_PER_SIZE)
    return float(fractions[min(rung, len(fractions) - 1)])
