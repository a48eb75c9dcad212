"""The scores of a run: its place, and its speed-up over a peer. docs/benchmarks.md defines them."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

# The place is averaged over these shares of the budget, which are evenly spread in log time.
PLACE_SHARES = np.geomspace(0.03, 1, 200)
TARGET_SHARES = 0.1, 0.3, 1.0  # A peer's worst loss from each of these on is a target.
NEVER = 3  # the budgets that it counts as if a target is never reached
AT_ONCE = 1e-3  # and if it is met from the start
MOST_SPEED_UP = 30


def value_at(changes: Any, values: Any, before: float, times: Any) -> np.ndarray:
    """Return what holds at each of the times, if each value holds from its change on."""
    return np.append(before, values)[np.searchsorted(changes, times, side="right")]


def places(sorted_losses: np.ndarray, losses: Any) -> np.ndarray:
    """Return log₂ of each loss's rank in a table. Losses that differ only by rounding tie."""
    return np.log2(1 + np.searchsorted(sorted_losses, losses - 1e-12 * np.abs(losses)))


def slack_of(best: float, typical: float) -> float:
    """Return how far above a target a loss may be, given a table's best and median losses."""
    return min(0.02 * best, 0.05 * (typical - best))


class Curves:
    """A tuner's incumbent against time, for each of its seeds.

    Args:
        runs: For each seed, one of the curves that `Clock.curves` returns.
        average: How the seeds' losses are combined.
    """

    def __init__(self, runs: Sequence[Any], average: Callable[..., Any] = np.median) -> None:
        self.runs, self._average = [np.asarray(run) for run in runs], average
        self._shares = np.unique(np.concatenate([run[:, 0] for run in self.runs]))
        self._typical = average(self.losses(self._shares), axis=0)

    @property
    def final_loss(self) -> float:
        """The average loss at the end of the budget."""
        return float(self._typical[-1])

    def losses(self, shares: Any) -> np.ndarray:
        """Return `seeds x shares` full-data losses."""
        return self._column(1, shares)

    def places(self, shares: Any = PLACE_SHARES) -> np.ndarray:
        """Return each seed's mean place at those shares of the budget."""
        return self._column(2, shares).mean(1)

    def resampled(self, random: np.random.Generator) -> Self:
        """Return the curves of as many seeds, drawn with replacement."""
        seeds = random.integers(len(self.runs), size=len(self.runs))
        return type(self)([self.runs[seed] for seed in seeds], self._average)

    def time_to(self, target: float) -> float:
        """Return the share of the budget from which the average stays at or below the target."""
        if self.final_loss > target:
            return NEVER
        above = np.flatnonzero(self._typical > target)
        return max(float(self._shares[above[-1] + 1]), AT_ONCE) if len(above) else AT_ONCE

    def speed_up_over(
        self, peer: "Curves", best: float, typical: float, shares: Sequence[float] = TARGET_SHARES
    ) -> float:
        """Return how much sooner it reaches a peer's losses, on a table of that best and median."""
        starts = np.searchsorted(peer._shares, shares, side="right") - 1
        targets = [peer._typical[start:].max() + slack_of(best, typical) for start in starts]
        # If the peer never beats the table's median, the only target is to beat that.
        targets = [t for t in targets if t < typical] or [np.nextafter(typical, -np.inf)]
        ratios = [peer.time_to(target) / self.time_to(target) for target in targets]
        return min(float(np.exp(np.log(ratios).mean())), MOST_SPEED_UP)

    def _column(self, index: int, shares: Any) -> np.ndarray:
        return np.array([value_at(run[:, 0], run[:, index], np.nan, shares) for run in self.runs])
