"""The default strategy. docs/method.md gives the reason for each departure from the paper."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from torch import Tensor

from fabolas_botorch.acquisition._cost import growing_overhead
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.records._history import History
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal, confirm, exploit, explore, retry

DESIGN = 8  # trials
DESIGN_SHARE = 1 / 3  # of max_trials, at most
PROBE_AFTER, REHEARSE_AFTER = 1 / 5, 1 / 3  # shares of the run
LAST_TRIALS, LAST_SHARE = 2, 1 / 12  # the last trial concludes, and one more if this share has it
FREE_RETRIES = 3  # then each must be earned, by one that worked
RETRY_SHARE = 1 / 10  # of the trials, beyond those
LEAST_OVERHEAD = 1e-9  # seconds, so that rates stay finite where trials are free
STRIDE = 3  # a confirmation takes at least this many times the rows, or it would tell little
MARGIN = 1.25  # on a predicted cost, when time is kept for it
FULL_RUNS = 3  # kept for the end at most: the first may show that the incumbent diverges


@dataclass(frozen=True)
class Auto:
    """Each share is of the seconds worked so far, but `reserve_share` is of the budget."""

    overhead_grows: bool = True
    explore_share: float = 0.5
    confirm_share: float = 0.1
    reserve_share: float = 0.3

    def loss_model(self, fractions: Tensor) -> MakeModel:
        return FabolasModel.for_losses

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        count = math.ceil(min(DESIGN, DESIGN_SHARE * progress.max_trials))
        return [(i, 0.0) for i in range(count)]

    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        seconds = _seconds_by_purpose(candidates.history, progress.overhead)
        work = sum(seconds.values())
        overhead = max(progress.overhead, LEAST_OVERHEAD)
        if self.overhead_grows:
            parameters = len(candidates.history.space.parameters)
            overhead = max(overhead, growing_overhead(work, parameters))
        reserve = self._reserve(candidates, progress)
        spare = candidates.seconds_left - reserve
        trials_left = progress.max_trials - progress.trials
        last_trials = trials_left <= min(LAST_TRIALS, 1 + LAST_SHARE * progress.max_trials)
        if last_trials or spare <= progress.overhead:
            if proposal := _conclude(candidates, overhead):
                return proposal
            spare = candidates.seconds_left
        # Where only trials are scarce, the last ones double in size: together, two full runs.
        least = 0.5 ** (trials_left - 1) if math.isinf(progress.budget) else 0.0
        early = candidates.within(least, seconds=spare)
        proposal = (
            self._retry(early, work)
            or self._confirm(early, self.confirm_share * work - seconds["confirm"])
            or self._probe(early, progress)
            or self._rehearse(early, reserve, progress)
        )
        if not proposal and seconds["explore"] >= self.explore_share * work:
            proposal = exploit(early, overhead)
        return proposal or explore(early, overhead) or _conclude(candidates, overhead)

    def _reserve(self, candidates: Candidates, progress: Progress) -> float:
        """The seconds to keep for running the incumbent on the full data."""
        if math.isinf(progress.budget):
            return 0.0
        full = MARGIN * float(candidates.models.seconds(candidates.best_point))
        return full * min(FULL_RUNS, self.reserve_share * progress.budget // full)

    def _confirm(self, candidates: Candidates, credit: float) -> Proposal | None:
        history = candidates.history
        if any(r.purpose == "confirm" and r.status == "pending" for r in history.records):
            return None
        return confirm(
            candidates, credit, STRIDE * float(history.largest_tried(candidates.best_row))
        )

    def _probe(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        """From one size alone, a fixed cost looks like a cost per row, and rules out the others."""
        smallest, largest = map(float, candidates.history.fraction.aminmax())
        due = progress.used >= PROBE_AFTER and smallest == largest
        return (
            confirm(candidates, math.inf, STRIDE * largest, 2 * STRIDE * largest) if due else None
        )

    def _rehearse(
        self, candidates: Candidates, reserve: float, progress: Progress
    ) -> Proposal | None:
        """See the full data once while there is time to recover from a surprise."""
        due = progress.used >= REHEARSE_AFTER and not (candidates.history.fraction == 1).any()
        return confirm(candidates, reserve / 2, 1.0) if due else None

    def _retry(self, candidates: Candidates, work: float) -> Proposal | None:
        """Until more rows have been seen not to help."""
        outcomes = Counter(r.status for r in candidates.history.records if r.purpose == "retry")
        helps = outcomes["failed"] + outcomes["pending"] < FREE_RETRIES + outcomes["done"]
        rare = outcomes.total() < FREE_RETRIES + RETRY_SHARE * len(candidates.history)
        return (
            retry(candidates, work) if helps and rare and candidates.history.failed.any() else None
        )


def _conclude(candidates: Candidates, overhead: float) -> Proposal | None:
    """Measure the incumbent on the full data, or once that is done, its likeliest rival."""
    return confirm(candidates, math.inf, 1.0) or exploit(candidates.within(1.0), overhead)


def _seconds_by_purpose(history: History, overhead: float) -> dict[str, float]:
    """An exception's cost is measured, so leaving failures out lets a seed repeat a run."""
    seconds: dict[str, float] = defaultdict(float)
    for record in history.records:
        seconds[record.purpose] += overhead + (record.cost if record.status == "done" else 0)
    return seconds
