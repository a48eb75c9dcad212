"""The default strategy. docs/method.md gives the reason for each departure from the paper."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from fabolas_botorch.kernels import CostBasis
from fabolas_botorch.tuning._history import History
from fabolas_botorch.tuning._search import Search
from fabolas_botorch.tuning._surrogate import LossModel
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._moves import Proposal, confirm, exploit, explore, retry

# With the cost's basis, the log of the loss is linear in log s.
POWER_LAW = LossModel(CostBasis, residual=True, leniency=0.7)
DESIGN = 8  # trials
STRIDE = 3  # a confirmation takes at least this many times the rows, or it would tell little
MARGIN = 1.25  # on a predicted cost, when time is kept for it
FULL_RUNS = 3  # kept for the end at most: the first may show that the incumbent diverges


@dataclass(frozen=True)
class Auto:
    """Each share is of the seconds worked so far, but `reserve_share` is of the budget."""

    loss_model: LossModel = POWER_LAW
    overhead_share: float = 0.25
    explore_share: float = 0.5
    confirm_share: float = 0.1
    reserve_share: float = 0.3

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        return [(i, 0.0) for i in range(math.ceil(min(DESIGN, progress.max_trials / 3)))]

    def choose(self, search: Search, progress: Progress) -> Proposal | None:
        seconds = _seconds_by_purpose(search.history, progress.overhead)
        work = sum(seconds.values())
        # Were a step free, the cheapest trial would always win, however little it told.
        overhead = max(
            progress.overhead,
            self.overhead_share / len(search.history.space.parameters) * work,
            1e-9,
        )
        reserve = self._reserve(search, progress)
        spare = search.seconds_left - reserve
        trials_left = progress.max_trials - progress.trials
        last_trials = trials_left <= min(2, 1 + progress.max_trials / 12)
        if last_trials or spare <= progress.overhead:
            if proposal := _conclude(search, overhead):
                return proposal
            spare = search.seconds_left
        # Where only trials are scarce, the last ones double in size: together, two full runs.
        least = 0.5 ** (trials_left - 1) if math.isinf(progress.budget) else 0.0
        early = search.within(least, seconds=spare)
        proposal = (
            self._retry(early, work)
            or self._confirm(early, self.confirm_share * work - seconds["confirm"])
            or self._probe(early, progress)
            or self._rehearse(early, reserve, progress)
        )
        if not proposal and seconds["explore"] >= self.explore_share * work:
            proposal = exploit(early, overhead)
        return proposal or explore(early, overhead) or _conclude(search, overhead)

    def _reserve(self, search: Search, progress: Progress) -> float:
        """The seconds to keep for running the incumbent on the full data."""
        if math.isinf(progress.budget):
            return 0.0
        full = MARGIN * float(search.surrogate.seconds(search.best_point))
        return full * min(FULL_RUNS, self.reserve_share * progress.budget // full)

    def _confirm(self, search: Search, credit: float) -> Proposal | None:
        history = search.history
        if any(r.purpose == "confirm" and r.status == "pending" for r in history.records):
            return None
        return confirm(search, credit, STRIDE * float(history.largest_tried(search.best_row)))

    def _probe(self, search: Search, progress: Progress) -> Proposal | None:
        """From one size alone, a fixed cost looks like a cost per row, and rules out the others."""
        smallest, largest = map(float, search.history.fraction.aminmax())
        due = progress.used >= 1 / 5 and smallest == largest
        return confirm(search, math.inf, STRIDE * largest, 2 * STRIDE * largest) if due else None

    def _rehearse(self, search: Search, reserve: float, progress: Progress) -> Proposal | None:
        """See the full data once while there is time to recover from a surprise."""
        due = progress.used >= 1 / 3 and not (search.history.fraction == 1).any()
        return confirm(search, reserve / 2, 1.0) if due else None

    def _retry(self, search: Search, work: float) -> Proposal | None:
        """Until more rows have been seen not to help."""
        outcomes = Counter(r.status for r in search.history.records if r.purpose == "retry")
        helps = outcomes["failed"] + outcomes["pending"] < 3 + outcomes["done"]
        rare = outcomes.total() < 3 + len(search.history) / 10
        return retry(search, work) if helps and rare and search.history.failed.any() else None


def _conclude(search: Search, overhead: float) -> Proposal | None:
    """Measure the incumbent on the full data, or once that is done, its likeliest rival."""
    return confirm(search, math.inf, 1.0) or exploit(search.within(1.0), overhead)


def _seconds_by_purpose(history: History, overhead: float) -> dict[str, float]:
    """An exception's cost is measured, so leaving failures out lets a seed repeat a run."""
    seconds: dict[str, float] = defaultdict(float)
    for record in history.records:
        seconds[record.purpose] += overhead + (record.cost if record.status == "done" else 0)
    return seconds
