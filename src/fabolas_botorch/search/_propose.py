"""Choosing the next trial. docs/benchmarks.md gives what each rule is worth."""

import math

import torch
from torch import Tensor

from fabolas_botorch.acquisition._cost import growing_overhead, per_second
from fabolas_botorch.search import _custom, _design
from fabolas_botorch.search._candidates import Candidates, Proposal
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._rank import Ranking
from fabolas_botorch.search._setup import Budget, Setup, Strategy
from fabolas_botorch.search._table import Table

# These were chosen on the development tables.
CHECK_SHARE = 1 / 3  # of the seconds spent so far, which checks of the incumbent may take
CHECK_GROWTH = 3  # a check is at least this many times the incumbent's largest trial
MAX_FULL_RUNS = 3  # for which the end of a budget is kept, since the first may diverge
COST_MARGIN = 1.25  # times the predicted cost of each of those runs
FREE_RETRIES = 3  # of failed configurations; each further one needs one that worked; set by hand

Number = Tensor | float


def propose(
    setup: Setup,
    table: Table,
    models: Models | None,
    ranking: Ranking | None,
    strategy: Strategy,
    budget: Budget,
    seed: int,
    design_seed: int,
) -> Proposal | None:
    """Return the next trial, or None if the models say that nothing new fits in the budget.

    `seed` differs from step to step, and `design_seed` is the same throughout a run.
    """
    designed = _design.from_design(setup, table, strategy, budget, design_seed)
    if models is None or ranking is None:
        return designed or _design.untried(setup, table, seed)
    candidates = Candidates(setup, table, models, ranking, seed)
    return (
        _if_it_fits(designed, candidates, budget)
        or _choose(candidates, strategy, budget)
        # What is left is rare in the space, likely to fail, or too expensive.
        or _if_it_fits(_design.untried(setup, table, seed), candidates, budget)
    )


def propose_size(
    setup: Setup,
    table: Table,
    models: Models | None,
    ranking: Ranking | None,
    config: Tensor,
    budget: Budget,
    seed: int,
) -> Proposal:
    """Return a trial of a given configuration, at the size at which it tells most per second."""
    if models is not None and ranking is not None:
        candidates = Candidates(setup, table, models, ranking, seed)
        overhead = overhead_for(setup, table, budget)
        among = config[None], candidates.seconds(config[None])
        if proposal := _explore(candidates, overhead, 0, budget.seconds_left, among):
            return proposal._replace(purpose="enqueued")
    return Proposal(config, _design.smallest_new_size(setup, table, config), "enqueued")


def overhead_for(setup: Setup, table: Table, budget: Budget) -> Tensor:
    """Return c_overhead for "auto". It grows with the run, and is at least a step's own time."""
    growing = growing_overhead(_work_done(table, budget), len(setup.domain.parameters))
    return growing.clamp_min(budget.overhead)


def _choose(candidates: Candidates, strategy: Strategy, budget: Budget) -> Proposal | None:
    """Apply the strategy's rules in turn, until one of them finds a trial."""
    left = budget.seconds_left
    if strategy.acquisition is not None:
        return _custom.maximise(strategy.acquisition, candidates, left)
    if strategy.name != "auto":
        return _explore(candidates, budget.overhead, 0, left)
    overhead = overhead_for(candidates.setup, candidates.table, budget)
    least_share, spare = _before_the_end(candidates, strategy, budget)
    return (
        _retry(candidates, budget, spare)
        or _check(candidates, budget, least_share, spare)
        or _explore(candidates, overhead, least_share, spare)
        # The run is ending. Measure the incumbent on the full data, and then let α pick full runs.
        or _promote(candidates, 1, left)
        or _explore(candidates, overhead, 1, left)
        or _explore(candidates, overhead, 0, left)
    )


def _explore(
    candidates: Candidates,
    overhead: Number,
    least_share: Number,
    most_seconds: Number,
    among: tuple[Tensor, Tensor] | None = None,
) -> Proposal | None:
    """Maximise α within those limits, `among` some configurations with their costs."""
    configs, seconds = among or candidates.shortlist
    allowed = _within(candidates, seconds, least_share, most_seconds)
    # The acquisition is only built if some trial is allowed.
    gain = candidates.values(
        lambda X: candidates.entropy_search.information_gain(X), configs, allowed
    )
    return candidates.best(
        configs, per_second(gain, seconds, overhead).where(allowed, -math.inf), "explore"
    )


def _check(
    candidates: Candidates, budget: Budget, least_share: float, spare: Number
) -> Proposal | None:
    """Train the incumbent on more data now and then, one such trial at a time.

    The acquisition never picks the incumbent once the model is confident, even if it is wrong.
    """
    table = candidates.table
    credit = CHECK_SHARE * _work_done(table, budget) - (table.spent * table.is_check).sum()
    credit = credit.clamp_max(spare).where(~(table.is_check & table.is_pending).any(), 0)
    larger = CHECK_GROWTH * table.highest(candidates.leaders[:1], table.share)
    return _promote(candidates, larger.clamp(least_share, 1), credit)


def _retry(candidates: Candidates, budget: Budget, spare: Number) -> Proposal | None:
    """Take a configuration whose trials have all failed, and run it on eight times the rows.

    Some configurations fail only for want of rows. The model of success cannot learn this, because
    the search avoids the trials that would show it.
    """
    if candidates.models.success is None:
        return None
    table, setup, retries = candidates.table, candidates.setup, candidates.table.is_retry
    worked = (retries & (table.outcomes["success"] > 0)).sum()
    helps = retries.sum() < FREE_RETRIES + (2 * worked).clamp_max(len(retries) // 10)
    configs = table.configs[table.failed.nonzero()[-16:, 0]]
    facts = torch.stack([table.sizes[:, 0], (~table.failed).double()], dim=-1)
    tried, has_not_failed = table.highest(configs, facts).split(1, dim=-1)
    seconds = candidates.predict.seconds(setup.grid(configs)).view(len(configs), -1)
    fits = seconds <= _work_done(table, budget).clamp_max(spare)
    larger = (setup.sizes[:, 0] >= (8 * tried).clamp_max(1)) & (tried < 1) & (has_not_failed == 0)
    # The configuration that has got furthest goes first, at the first size that is allowed.
    scores = tried - setup.sizes.prod(-1) / 1000
    return candidates.best(configs, scores.where(helps & fits & larger, -math.inf), "retry")


def _promote(candidates: Candidates, least_share: Number, most_seconds: Number) -> Proposal | None:
    """Run the first of the leaders at the largest size within those limits. Sizes ascend."""
    best = candidates.leaders[:1]
    allowed = _within(candidates, candidates.seconds(best), least_share, most_seconds)
    return candidates.best(best, allowed.double().cumsum(1).where(allowed, -math.inf), "confirm")


def _before_the_end(
    candidates: Candidates, strategy: Strategy, budget: Budget
) -> tuple[float, Number]:
    """Return the least share and the most seconds that leave room for full runs at the end.

    With 0 seconds, the end has come, and only the rules for it find a trial.
    """
    if budget.trials_left <= (1 if budget.trials < 12 else 2):  # Short runs get one full run.
        return 1.0, 0.0
    if math.isinf(budget.seconds):  # The trials before those double in size from one to the next.
        return 0.5 ** (budget.trials_left - 1), math.inf
    full = COST_MARGIN * candidates.predict.seconds(candidates.setup.points(candidates.leaders[:1]))
    runs = (strategy.reserve_share * budget.seconds / full).floor().clamp_max(MAX_FULL_RUNS)
    spare = budget.seconds_left - runs * full
    return 0.0, spare.where(spare > budget.overhead, 0)


def _within(
    candidates: Candidates, seconds: Tensor, least_share: Number, most_seconds: Number
) -> Tensor:
    """Return a mask of the `m x K` trials that are allowed, large enough and cheap enough."""
    large = candidates.setup.sizes.prod(-1) >= least_share
    return large & seconds.isfinite() & (seconds <= most_seconds)


def _work_done(table: Table, budget: Budget) -> Tensor:
    """Return the seconds of the trials that gave a loss, plus the search's own for each result."""
    return table.spent.sum() + budget.overhead * table.has("success").sum()


def _if_it_fits(
    proposal: Proposal | None, candidates: Candidates, budget: Budget
) -> Proposal | None:
    """Return the proposal, unless it is predicted to take more than the seconds that are left.

    While the only costs are of a process's first trials, they may be mostly start-up, and so no
    proposal is refused.
    """
    if proposal is None or not budget.costs_are_known:
        return proposal
    X = candidates.setup.points(proposal.config[None], proposal.config.new_tensor(proposal.size))
    return proposal if candidates.predict.seconds(X) <= budget.seconds_left else None
