"""The default strategy. docs/method.md gives the reason for each departure from the paper."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from fabolas_botorch._fidelities import Columns
from fabolas_botorch.acquisition._cost import CHECK_SHARE, growing_overhead
from fabolas_botorch.models._loss import FabolasModel
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.fitting._start_up import running_costs
from fabolas_botorch.tuning.records._history import History
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._candidates import Candidates
from fabolas_botorch.tuning.strategies._moves import Proposal, confirm, explore, retry
from fabolas_botorch.tuning.strategies._without_model import CENTRE

DESIGN = 4  # trials
DESIGN_SHARE = 1 / 3  # of max_trials, at most
LEAST_OVERHEAD = 1e-9  # seconds, so that rates stay finite where trials are free
STRIDE = 3  # a check takes at least this many times the rows, or it would tell little
# The end of a run is kept for full runs: the first may show that the incumbent diverges.
FULL_RUNS = 3  # at most
MARGIN = 1.25  # on their predicted cost
LAST_TRIALS, LAST_SHARE = 2, 1 / 12  # of max_trials: the last, and one more if this share has it
FREE_RETRIES = 3  # then each must be earned, by one that worked
RETRY_SHARE = 1 / 10  # of the trials, beyond those


@dataclass(frozen=True)
class Auto:
    """Runs whichever trial tells most per second about the best configuration on the full data."""

    reserve_share: float = 0.3  # the most of the budget that is kept for those runs

    def loss_model(self, sizes: Tensor, columns: Columns) -> MakeModel:
        return partial(FabolasModel.for_losses, fraction_dim=columns.fidelities)

    def design(self, progress: Progress) -> list[tuple[int, float]]:
        count = math.ceil(min(DESIGN, DESIGN_SHARE * progress.max_trials))
        return [(point, 0.0) for point in (CENTRE, *range(count - 1))]

    def choose(self, candidates: Candidates, progress: Progress) -> Proposal | None:
        work = work_done(candidates.history, progress)
        overhead = overhead_for(candidates, work, progress)
        full = candidates.within(1.0)
        early = _before_the_end(candidates, progress, self.reserve_share)
        proposal = early and (
            _retry(early, work) or _check(early, work) or explore(early, overhead)
        )
        return proposal or confirm(full) or explore(full, overhead) or explore(candidates, overhead)


def overhead_for(candidates: Candidates, work: float, progress: Progress) -> float:
    growing = growing_overhead(work, len(candidates.history.space.parameters))
    return max(growing, progress.overhead, LEAST_OVERHEAD)


def work_done(history: History, progress: Progress) -> float:
    # An exception's cost is measured, so leaving failures out lets a seed repeat a run.
    costs = running_costs(history).minimum(history.cost)
    return float(costs[history.done].sum()) + progress.overhead * len(history)


def _before_the_end(candidates: Candidates, progress: Progress, share: float) -> Candidates | None:
    """The trials that leave room to measure the recommendation on the full data."""
    trials_left = progress.max_trials - progress.trials
    if trials_left <= min(LAST_TRIALS, 1 + LAST_SHARE * progress.max_trials):
        return None
    if math.isinf(progress.budget):  # the last trials double in size: together, two full runs
        return candidates.within(0.5 ** (trials_left - 1))
    full = MARGIN * float(candidates.models.seconds(candidates.best_point))
    spare = candidates.seconds_left - full * min(FULL_RUNS, share * progress.budget // full)
    return candidates.within(0.0, seconds=spare) if spare > progress.overhead else None


def _check(candidates: Candidates, work: float) -> Proposal | None:
    """Test the incumbent on more rows. Where the model is wrongly sure of it, α never would."""
    history = candidates.history
    checks = [record for record in history.records if record.purpose == "confirm"]
    if any(record.status == "pending" for record in checks):
        return None
    credit = CHECK_SHARE * work - sum(record.cost for record in checks if record.status == "done")
    least = min(STRIDE * float(history.highest(candidates.best_row, history.share)), 1.0)
    return confirm(candidates.within(least, seconds=credit)) if credit > 0 else None


def _retry(candidates: Candidates, work: float) -> Proposal | None:
    """Some configurations fail only on few rows. Retry until more rows are seen not to help."""
    history = candidates.history
    outcomes = Counter(r.status for r in history.records if r.purpose == "retry")
    helps = outcomes["failed"] + outcomes["pending"] < FREE_RETRIES + outcomes["done"]
    rare = outcomes.total() < FREE_RETRIES + RETRY_SHARE * len(history)
    return retry(candidates, work) if helps and rare and history.failed.any() else None
