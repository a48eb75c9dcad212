"""The baseline: how things stand with it, what may replace it, and which trial it needs next.

It is measured on the full data however it does on few rows, since subsets can mislead. Only a
single run has a baseline, so nothing here takes a batch.
"""

import math

import torch
from torch import Tensor

from fabolas_botorch.search._predictor import Predictor
from fabolas_botorch.search._proposal import Proposal, highest
from fabolas_botorch.search._setup import COST_MARGIN, BaselineState, Budget, Setup
from fabolas_botorch.search._table import Table

BASELINE_SHARE = 0.4  # of a budget, which a full run of the baseline may take; documented
# A trial says little about the cost of a much larger one. So the baseline grows by the first factor
# at most, and by the second while it is in doubt whether a full run is affordable. Set by hand.
LARGE_STEP, SMALL_STEP = 16, 4


def baseline_state(setup: Setup, table: Table, seconds: float) -> BaselineState | None:
    """Return how things stand with the baseline, in a run with a budget of these seconds."""
    if setup.baseline is None or not setup.fidelities.target_runs:
        return None
    own = table.is_of(setup.baseline)[0]
    full_runs = own & (table.share == 1) & table.has("success")
    if not full_runs.any():
        is_too_costly = _low_cost_estimate(table, own) > _affordable(seconds)
        return "too costly" if is_too_costly else "unmeasured"
    if not (own & (table.share == 1) & table.has("loss")).any():
        return "failed"
    is_feasible = table.mean_of(setup.baseline, table.feasible_loss).isfinite()
    return "measured" if is_feasible else "breaks a limit"


def loses_to_baseline(
    setup: Setup, table: Table, state: BaselineState | None, configs: Tensor
) -> Tensor:
    """Return a mask of the configurations that must not replace the baseline."""
    if setup.baseline is not None and not setup.fidelities.target_runs:
        return _loses_to_outside_baseline(table, configs)
    if state in (None, "failed", "breaks a limit"):
        return torch.zeros_like(configs[..., 0], dtype=torch.bool)
    assert setup.baseline is not None
    own = table.is_of(setup.baseline)[0]
    is_baseline = table.highest(configs, own.double()) > 0
    if state == "unmeasured":  # Nothing can be known to beat it yet.
        return ~is_baseline
    if state == "measured":
        return ~(is_baseline | _beats_its_full_run(setup, table, own, configs))
    return ~(is_baseline | _beats_its_largest_trial(table, own, configs))


def next_comparison(
    setup: Setup, table: Table, predict: Predictor, leader: Tensor, budget: Budget
) -> Proposal | None:
    """Return the next trial that is needed to compare the `1 x p` leader with the baseline."""
    # While the only costs are of a process's first trials, they may be mostly start-up.
    if setup.baseline is None or (math.isfinite(budget.seconds) and not budget.costs_are_known):
        return None
    own, shares = table.is_of(setup.baseline)[0], setup.shares
    if not setup.fidelities.target_runs:
        return _outside_baseline_at_largest(setup, table, predict, leader, budget)
    state = baseline_state(setup, table, budget.seconds)
    if state not in ("unmeasured", "too costly"):
        return None
    # A running trial of the baseline is waited for, unless this is the last chance of a full run.
    is_last_chance = state == "unmeasured" and budget.trials_left <= 1
    if not is_last_chance and (own & table.is_pending).any():
        return None
    reached = float(table.highest(setup.baseline, table.share))
    seconds = predict.seconds(setup.grid(setup.baseline))
    if state == "unmeasured":
        config, purpose = setup.baseline, "baseline"
        wanted = (shares > reached) & (shares <= _next_share(setup, seconds, reached, budget))
    elif (leaders_share := float(table.highest(leader, table.share))) > reached:
        # Without a full run, the two are compared at the leader's largest size. If the baseline
        # cannot get any further, the leader runs at the baseline's largest size instead.
        config, purpose = setup.baseline, "baseline"
        wanted = (shares > reached) & (shares <= min(leaders_share, LARGE_STEP * reached))
        wanted &= seconds <= _affordable(budget.seconds)
        if not (wanted & (seconds <= budget.seconds_left)).any():
            config, purpose, seconds = leader, "confirm", predict.seconds(setup.grid(leader))
            has_run_there = (table.is_of(leader)[0] & (table.share == reached)).any()
            wanted = (shares == reached) & ~has_run_there
    else:
        return None
    scores = shares.where(wanted & (seconds <= budget.seconds_left), -math.inf)
    return highest(config, setup.sizes, scores[None], purpose)


def _outside_baseline_at_largest(
    setup: Setup, table: Table, predict: Predictor, leader: Tensor, budget: Budget
) -> Proposal | None:
    """Where the target cannot run, give a baseline from outside the space one large trial.

    Any other baseline is judged by its forecast, as all configurations are.
    """
    assert setup.baseline is not None
    if (
        not setup.baseline.isnan().all()
        or (table.is_outside & (table.share > setup.shares[0])).any()
    ):
        return None
    seconds = predict.seconds(setup.grid(leader))  # The cost model does not know the baseline.
    wanted = (seconds <= min(budget.seconds_left, BASELINE_SHARE * budget.seconds)) & table.is_new(
        setup.baseline, setup.sizes
    )
    return highest(setup.baseline, setup.sizes, setup.shares.where(wanted, -math.inf), "baseline")


def _loses_to_outside_baseline(table: Table, configs: Tensor) -> Tensor:
    """Return a mask of all other configurations, while no trial has beaten such a baseline's."""
    own = table.is_outside & table.has("loss")
    reached = (table.share * own).max()
    to_beat = table.loss.where(own & (table.share == reached), math.inf).min()
    is_beaten = ((table.loss < to_beat) & ~table.is_excluded).any()
    return ~configs.isnan().all(-1) & own.any() & ~is_beaten


def _affordable(seconds: float) -> float:
    """Return the highest estimate of a full run's cost that may still be within its share."""
    return COST_MARGIN * BASELINE_SHARE * seconds


def _next_share(setup: Setup, seconds: Tensor, reached: float, budget: Budget) -> float:
    """Return the largest share for the next trial of a baseline that is on its way to a full run.

    `seconds` holds its predicted cost at each size.
    """
    if math.isinf(budget.seconds) or budget.trials_left <= 2:
        return 1.0
    shares, is_affordable = setup.shares, seconds[-1] <= _affordable(budget.seconds)
    if is_affordable and setup.earlier is not None and setup.earlier.models["cost"].has_many_sizes:
        return 1.0  # The earlier runs have shown how the cost grows.
    next_larger = float(shares[shares > reached].min())
    if is_affordable or SMALL_STEP * reached >= 1:
        return max(next_larger, LARGE_STEP * reached)
    # The model may have taken a fixed cost for a cost per row, which one cheap trial will show.
    # It is cheap if a full run would still be affordable at one small step beyond it.
    is_cheap = seconds <= _affordable(budget.seconds) / SMALL_STEP
    cheap_shares = shares.where(is_cheap & (shares <= SMALL_STEP * reached), 0)
    return max(next_larger, float(cheap_shares.max()))


def _low_cost_estimate(table: Table, own: Tensor) -> float:
    """Return a low estimate of the seconds of the baseline's full run, from its own trials.

    It is the power law through the two largest, which is too low if part of the cost is fixed.
    """
    timed = own & table.has("cost") & (table.outcomes["cost"] > 0)
    by_share = dict(
        zip(table.share[timed].tolist(), table.outcomes["cost"][timed].tolist(), strict=True)
    )
    if not by_share:
        return 0.0
    largest, *smaller = sorted(by_share, reverse=True)
    if not smaller:  # It would take at least one small step more.
        return by_share[largest] * min(SMALL_STEP, 1 / largest)
    power = math.log(by_share[largest] / by_share[smaller[0]], largest / smaller[0])
    return by_share[largest] / largest ** min(max(power, 0), 3)


def _beats_its_full_run(setup: Setup, table: Table, own: Tensor, configs: Tensor) -> Tensor:
    """Return a mask of the configurations that have a lower loss than the baseline's on all rows.

    A lower loss in a configuration's largest trial will do, until such a lead has once been lost
    in a full run.
    """
    assert setup.baseline is not None
    to_beat = table.mean_of(setup.baseline, table.feasible_loss)
    on_all_rows, leads = table.mean_of(configs, table.feasible_loss) < to_beat, table.loss < to_beat
    loses_in_full = ~own & (table.share == 1) & table.has("success") & ~leads
    if (loses_in_full & _has_entry(table, table.configs, leads)).any():
        return on_all_rows
    return on_all_rows | _has_entry(table, configs, _is_largest(table) & leads)


def _beats_its_largest_trial(table: Table, own: Tensor, configs: Tensor) -> Tensor:
    """Return a mask of the configurations that beat the baseline's largest trial, if it has a loss.

    Their own largest trial must beat it, and so must one that had no more data than the baseline.
    """
    reached = table.share.where(own & table.has("success"), 0).max()
    to_beat = table.loss.where(own & (table.share == reached), math.nan).nanmean()
    wins = table.loss < to_beat
    at_its_largest = _has_entry(table, configs, wins & _is_largest(table))
    on_no_more_data = _has_entry(table, configs, wins & (table.share <= reached))
    return (at_its_largest & on_no_more_data) | to_beat.isnan()


def _is_largest(table: Table) -> Tensor:
    """Return a mask of the entries that are their configuration's largest finished trial."""
    return table.share >= table.highest(table.configs, table.share * table.has("success"))


def _has_entry(table: Table, configs: Tensor, mask: Tensor) -> Tensor:
    return table.highest(configs, mask.double()) > 0
