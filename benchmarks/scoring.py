"""From saved runs to median curves and speed-ups."""

import json
import math

import numpy as np

MOMENTS = (0.1, 0.3, 1.0)  # shares of the budget from which a peer's worst loss is a target
TOLERANCE = 1.02
NEVER = 3  # budgets


def load_runs(folder):
    files = sorted(folder.glob("*.json"), key=lambda file: int(file.stem))
    return [json.loads(file.read_text()) for file in files]


def losses_at(runs, times):
    """`runs x times`: each incumbent's true full-data loss, which is 1 before there is one."""
    rows = []
    for run in runs:
        changes, losses = np.array([(-1.0, 1.0), *run["curve"]]).T
        rows.append(losses[np.searchsorted(changes, times, side="right") - 1])
    return np.array(rows)


class Curve:
    """The median over seeds, exactly: it only moves when some run's incumbent does."""

    def __init__(self, runs, budget):
        changes = {t for run in runs for t, _ in run["curve"] if t <= budget}
        self.times = np.array(sorted(changes | {0.0}))
        self.losses = np.median(losses_at(runs, self.times), axis=0)
        self.budget, self.final = budget, self.losses[-1]

    def worst_from(self, time):
        return self.losses[np.searchsorted(self.times, time, side="right") - 1 :].max()

    def time_to(self, target):
        """The time from which the curve stays at or below the target."""
        if self.final > target:
            return NEVER * self.budget
        above = np.flatnonzero(self.losses > target)
        return self.times[above[-1] + 1 if len(above) else 1]

    def speed_up_over(self, peer):
        targets = [TOLERANCE * peer.worst_from(share * self.budget) for share in MOMENTS]
        return geometric_mean([peer.time_to(t) / self.time_to(t) for t in targets])


def excess_loss(runs, baseline, budget):
    """For each seed, the log of the ratio of the losses, averaged over log time."""
    times = budget * np.geomspace(0.01, 1, 200)
    ours, theirs = (np.log(losses_at(some, times)).mean(1) for some in (runs, baseline))
    return [a - b for a, b in zip(ours, theirs, strict=False)]


def geometric_mean(values):
    return math.exp(np.mean(np.log(values)))
