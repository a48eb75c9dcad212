"""The default strategy. docs/method.md gives the reason for each departure from the paper."""

import math
from collections import Counter
from dataclasses import dataclass

from torch import Tensor

from fabolas_botorch.acquisition._cost import growing_overhead
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal, confirm, explore, retry
from fabolas_botorch.tuning.strategies._without_model import CENTRE

DESIGN = 4  # trials
DESIGN_SHARE = 1 / 3  # of max_trials, at most
LEAST_OVERHEAD = 1e-9  # seconds, so that rates stay finite where trials are free
# The end of a run is kept for full runs: the first may show that the incumbent diverges.
FULL_RUNS, RESERVE_SHARE = 3, 0.3  # at most this many, and this share of the budget
MARGIN = 1.25  # on their predicted cost
LAST_TRIALS, LAST_SHARE = 2, 1 / 12  # of max_trials: the last, and one more if this share has it
FREE_RETRIES = 3  # then each must be earned, by one that worked
RETRY_SHARE = 1 / 10  # of the trials, beyond those


@dataclass(frozen=True)
class Auto:
    """Runs whichever trial tells most per second about the best configuration on the full data."""

    def loss_model(self, fractions: Tensor) -> MakeModel:
        return FabolasModel.for_losses

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        count = math.ceil(min(DESIGN, DESIGN_SHARE * progress.max_trials))
        return [(point, 0.0) for point in (CENTRE, *range(count - 1))]

    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        history = candidates.history
        # An exception's cost is measured, so leaving failures out lets a seed repeat a run.
        work = float(history.cost[history.done].sum()) + progress.overhead * len(history)
        overhead = growing_overhead(work, len(history.space.parameters))
        overhead = max(overhead, progress.overhead, LEAST_OVERHEAD)
        if (early := _before_the_end(candidates, progress)) and (
            proposal := _retry(early, work) or explore(early, overhead)
        ):
            return proposal
        return (
            confirm(candidates)
            or explore(candidates.within(1.0), overhead)
            or explore(candidates, overhead)
        )


def _before_the_end(candidates: Candidates, progress: Progress) -> Candidates | None:
    """The trials that leave room to measure the recommendation on the full data."""
    trials_left = progress.max_trials - progress.trials
    if trials_left <= min(LAST_TRIALS, 1 + LAST_SHARE * progress.max_trials):
        return None
    if math.isinf(progress.budget):  # the last trials double in size: together, two full runs
        return candidates.within(0.5 ** (trials_left - 1))
    full = MARGIN * float(candidates.models.seconds(candidates.best_point))
    spare = candidates.seconds_left - full * min(FULL_RUNS, RESERVE_SHARE * progress.budget // full)
    return candidates.within(0.0, seconds=spare) if spare > progress.overhead else None


def _retry(candidates: Candidates, work: float) -> Proposal | None:
    """Some configurations fail only on few rows. Retry until more rows are seen not to help."""
    history = candidates.history
    outcomes = Counter(r.status for r in history.records if r.purpose == "retry")
    helps = outcomes["failed"] + outcomes["pending"] < FREE_RETRIES + outcomes["done"]
    rare = outcomes.total() < FREE_RETRIES + RETRY_SHARE * len(history)
    return retry(candidates, work) if helps and rare and history.failed.any() else None
