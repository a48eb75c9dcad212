"""The trials that no model chooses: the initial design, and random ones."""

from fabolas_botorch.tuning._run import RunState, Stream
from fabolas_botorch.tuning.strategies._moves import Proposal

CENTRE = -1  # of the space, in place of a Sobol point
SOBOL_POINTS = 256  # far more than a design takes, since the space may forbid most
SAMPLES = 64, 2**15  # the second, to find the last rows of a small space
FAILURES_PER_SIZE = 2  # before any result: this many failures, and the size is quadrupled


def from_design(run: RunState, design: list[tuple[int, float]]) -> Proposal | None:
    history, smallest = run.history, float(run.fractions[0])
    design = list(dict.fromkeys((i, max(fraction, smallest)) for i, fraction in design))
    if len(history) >= len(design):
        return None
    rows = history.space.sobol(SOBOL_POINTS, run.seed % 2**32)
    for i, fraction in design[len(history) :]:
        fraction = max(fraction, _smallest_workable(run))
        row = history.space.centre() if i == CENTRE else rows[i : i + 1]
        if len(row) and history.largest_tried(row) < fraction:
            return Proposal(row[0], fraction, "design")
    return None


def untried(run: RunState) -> Proposal | None:
    """A random configuration, at the smallest size that is new for it."""
    random = run.random(Stream.UNTRIED)
    fractions = run.fractions[run.fractions >= _smallest_workable(run)]
    for count in SAMPLES:
        rows = run.history.space.sample(count, random)
        tried = run.history.largest_tried(rows)
        if (tried < 1).any():
            i = tried.argmin()
            return Proposal(rows[i], float(fractions[fractions > tried[i]][0]), "random")
    return None


def _smallest_workable(run: RunState) -> float:
    history, fractions = run.history, run.fractions
    if history.done.any() and history.failed.any():
        return float(history.fraction[history.done].min().maximum(fractions[0]))
    rung = 2 * (int(history.failed.sum()) // FAILURES_PER_SIZE)
    return float(fractions[min(rung, len(fractions) - 1)])
