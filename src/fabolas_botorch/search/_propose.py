"""Choosing the next trial. docs/benchmarks.md gives what each rule is worth."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from fabolas_botorch.acquisition._cost import growing_overhead, per_second
from fabolas_botorch.search import _custom, _design, _failures
from fabolas_botorch.search._along_laws import explore_along_laws
from fabolas_botorch.search._baseline import next_comparison
from fabolas_botorch.search._candidates import Candidates
from fabolas_botorch.search._fit import Models
from fabolas_botorch.search._proposal import (
    Number,
    Proposal,
    first_found,
    highest,
    total,
)
from fabolas_botorch.search._rank import Ranking
from fabolas_botorch.search._rivals import promote_rival
from fabolas_botorch.search._setup import COST_MARGIN, Budget, Setup, Strategy
from fabolas_botorch.search._table import Table

# These were chosen on the development tables.
CHECK_SHARE = 1 / 3  # of the seconds spent so far, which checks of the incumbent may take
OPTIMUM_SHARE = 1 / 4  # the same for checks of a forecast optimum
CHECK_GROWTH = 3  # a check is at least this many times the incumbent's largest trial
MAX_FULL_RUNS = 3  # the most that time is reserved for at the end, since the first may diverge
LONGEST_ENDING = 2 / 3  # of the time on the wall, which workers may keep for one round of full runs
SHORT_RUN = 12  # A run with fewer trials than this has room for one full run only.
FIRST_RUN_SHARE = 0.15  # of a budget, which an early full run under limits may take
EARLIER_WORTH = 2  # the seconds of work done that each second of an earlier run counts as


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
    untried = _design.untried(setup, table, seed)
    if models is None or ranking is None:
        return first_found(chain([designed], untried))
    candidates = Candidates(setup, table, models, ranking, seed)
    fitting = partial(_if_it_fits, candidates, budget)
    # If no rule proposes a trial, any untried one that fits in the budget will do.
    rules = _rules(candidates, strategy, budget)
    comparison = next_comparison(setup, table, candidates.predict, candidates.first, budget)
    return first_found(chain([comparison, fitting(designed)], rules, map(fitting, untried)))


def propose_size(
    setup: Setup,
    table: Table,
    models: Models | None,
    ranking: Ranking | None,
    config: Tensor,
    budget: Budget,
    seed: int,
) -> Proposal | None:
    """Return a trial of a given configuration, at the size at which it tells most per second."""
    config, best = config.unsqueeze(-2), None
    if models is not None and ranking is not None:
        candidates = Candidates(setup, table, models, ranking, seed)
        overhead = overhead_for(candidates, budget)
        best = _explore(candidates, overhead, 0, budget.seconds_left, config).named("enqueued")
    return first_found([best, _design.at_smallest_new_size(setup, table, config, "enqueued")])


def overhead_for(candidates: Candidates, budget: Budget) -> Tensor:
    """Return c_overhead for "auto". It grows with the run, and is at least a step's own time.

    Trials grow with it. With several workers they must grow more slowly, or most of the work would
    still be running when the next trial is chosen.
    """
    work = _work_with_earlier(candidates, budget)
    growing = growing_overhead(work, len(candidates.setup.domain.parameters))
    return (growing / _workers(candidates).sqrt()).clamp_min(budget.overhead)


def _rules(candidates: Candidates, strategy: Strategy, budget: Budget) -> Iterator[Proposal | None]:
    """Yield what the strategy's rules propose, in the order in which they apply."""
    left = budget.seconds_left
    if strategy.acquisition is not None:
        yield _custom.maximise(strategy.acquisition, candidates, left)
    elif candidates.setup.fidelities.needs_laws:
        yield from _rules_for_laws(candidates, strategy, budget)
    elif strategy.name != "auto":
        yield _explore(candidates, budget.overhead, 0, left)
    else:
        overhead = overhead_for(candidates, budget)
        least_share, spare = _reserve_for_full_runs(candidates, strategy, budget)
        can_fail = candidates.models.success is not None
        if can_fail:
            yield _failures.retry(candidates, _work_done(candidates.table, budget).clamp_max(spare))
            yield _failures.safe_full_run(candidates, spare, is_ending=False)
        yield _measure_limits(candidates, budget, spare)
        yield from _checks(candidates, budget, least_share, spare)
        yield _explore(candidates, overhead, least_share, spare)
        # The run is ending. Measure the leader on the full data, and then let α pick full runs.
        if can_fail:
            yield _failures.safe_full_run(candidates, left, is_ending=True)
        yield _promote(candidates, 1, left)
        yield promote_rival(candidates, 1, left, left)
        yield _explore(candidates, overhead, 1, left)
        yield _explore(candidates, overhead, 0, left)


def _rules_for_laws(
    candidates: Candidates, strategy: Strategy, budget: Budget
) -> Iterator[Proposal | None]:
    """Yield the rules of a search that goes by scaling laws."""
    overhead, left = overhead_for(candidates, budget), budget.seconds_left
    if candidates.models.success is not None:
        yield _failures.retry(candidates, _work_done(candidates.table, budget).clamp_max(left))
    yield _check_optimum(candidates, budget)
    if candidates.setup.fidelities.target_runs:
        _, spare = _reserve_for_full_runs(candidates, strategy, budget)
        yield explore_along_laws(candidates, overhead, spare)
        yield _promote(candidates, 1, left)
    yield explore_along_laws(candidates, overhead, left)


def _check_optimum(candidates: Candidates, budget: Budget) -> Proposal:
    """Now and then, run the forecast optimum itself, at the size that is nearest to the target.

    A smooth model cannot see a cliff where no trial has been, such as a training that diverges.
    """
    credit = OPTIMUM_SHARE * _work_done(candidates.table, budget)
    credit = credit - _spent_on_checks(candidates.table, candidates.running_seconds)
    return _promote(candidates, candidates.setup.shares[-1], credit.clamp_max(budget.seconds_left))


def _explore(
    candidates: Candidates,
    overhead: Number,
    least_share: Number,
    most_seconds: Number,
    among: Tensor | None = None,
) -> Proposal:
    """Maximise α within those limits, over the shortlist or else `among` some configurations."""
    configs, seconds, gains = candidates.shortlist if among is None else candidates.appraise(among)
    allowed = candidates.within(seconds, least_share, most_seconds)
    alpha = per_second(gains, seconds, overhead).where(allowed, -math.inf)
    return highest(configs, candidates.setup.sizes, alpha, "explore")


def _checks(
    candidates: Candidates, budget: Budget, least_share: float, spare: Number
) -> Iterator[Proposal | None]:
    """Train the leader on more data now and then, without waiting for a smaller trial of it.

    The acquisition never picks it once the model is confident, even if it is wrong.
    Earlier runs have done the cheap part of the search, so with those, the seconds for checks
    also pay for full runs of the configurations with the highest expected improvement. The same
    goes for trials that fail for their size, since only full runs show which will work there.
    """
    table, sizes = candidates.table, candidates.setup.sizes
    work = _work_with_earlier(candidates, budget) + total(running := candidates.running_seconds)
    credit = CHECK_SHARE * work - _spent_on_checks(table, running)
    # It is a full run, so it may use the seconds that are reserved for those.
    yield _try_forecast(candidates, credit.clamp_max(budget.seconds_left))
    credit = credit.clamp_max(spare)
    larger = CHECK_GROWTH * table.highest(candidates.first, table.share)[..., None]
    yield _promote(candidates, larger.clamp(least_share, 1), credit)
    yield promote_rival(candidates, least_share, credit, spare)
    if candidates.setup.earlier is not None or _failures.has_size_limit(candidates):
        scores, best = candidates.promising.scores.topk(min(8, len(candidates.promising.scores)))
        configs = candidates.promising.configs[best]
        allowed = candidates.within(candidates.seconds(configs), 1, credit)
        yield highest(configs, sizes, scores[:, None].where(allowed, -math.inf), "confirm")


def _try_forecast(candidates: Candidates, most_seconds: Tensor) -> Proposal | None:
    """Give the last earlier run's forecast optimum a full run, unless another run is closer."""
    if (earlier := candidates.setup.earlier) is None or len(earlier.forecast) == 0:
        return None
    if candidates.models.loss.mean_module.earlier.closest < len(earlier.models["loss"]) - 1:
        return None
    return _promote(candidates, 1, most_seconds, earlier.forecast)


def _measure_limits(candidates: Candidates, budget: Budget, spare: Number) -> Proposal | None:
    """Under limits, give the leader a full run early, if nothing has had one and it is affordable.

    Until then, the models must guess how far the limited outcomes grow with the rows. The search
    would keep so far inside the limits that it learns little about where the best lies. With a
    budget of seconds, a limit on the cost alone gets no such run, since the checks of the leader
    show how the cost grows and take fewer seconds.
    """
    table, to_measure = candidates.table, {limit.name for limit in candidates.setup.limits}
    if budget.has_seconds:
        to_measure.discard("cost")
    if not to_measure or budget.trials < SHORT_RUN:
        return None
    is_first = total(table.fraction == 1) == 0
    most_seconds = torch.as_tensor(spare).clamp_max(FIRST_RUN_SHARE * budget.seconds)
    return _promote(candidates, 1, most_seconds).only(is_first[..., 0, 0])


def _promote(
    candidates: Candidates, least_share: Number, most_seconds: Number, config: Tensor | None = None
) -> Proposal:
    """Run a `1 x p` configuration, by default the leader, at the largest size within the limits."""
    config = candidates.first if config is None else config
    allowed = candidates.within(candidates.seconds(config), least_share, most_seconds)
    scores = allowed.double().cumsum(-1).where(allowed, -math.inf)  # The sizes ascend.
    return highest(config, candidates.setup.sizes, scores, "confirm")


def _reserve_for_full_runs(
    candidates: Candidates, strategy: Strategy, budget: Budget
) -> tuple[float, Number]:
    """Return the least share and the most seconds that leave room for full runs at the end.

    It returns 0 seconds once it is time for those full runs, so that no other rule finds a trial.
    """
    if budget.trials_left <= (1 if budget.trials < SHORT_RUN else 2):
        return 1.0, 0.0
    least_share = 0.5 ** (budget.trials_left - 1)  # The trials before those double in size.
    if not budget.has_seconds:
        return least_share, math.inf
    full = COST_MARGIN * candidates.predict.seconds(candidates.setup.points(candidates.first))
    full, workers = full[..., None], _workers(candidates) if candidates.setup.is_wall_clock else 1
    kept = strategy.reserve_share * budget.seconds * workers
    runs = (kept / full).floor().clamp(0, MAX_FULL_RUNS)
    # Workers make those runs side by side, as long as that leaves some time for the search.
    rounds = (runs / workers).ceil() * (full <= LONGEST_ENDING * budget.seconds)
    spare = budget.seconds_left - rounds * full
    return least_share, spare.where(spare > budget.overhead, 0)


def _workers(candidates: Candidates) -> Tensor:
    """Return the number of trials that will be running once the next has started."""
    table = candidates.table
    return 1 + total(table.is_pending.to(table.spent))


def _spent_on_checks(table: Table, running: Tensor) -> Tensor:
    """Return the seconds of all checks, with the expected ones of those that are `running`."""
    return total((table.spent + running) * table.is_check)


def _work_done(table: Table, budget: Budget) -> Tensor:
    """Return the seconds of the trials that gave a loss, plus the search's own for each result."""
    return total(table.spent) + budget.overhead * total(table.has("success"))


def _work_with_earlier(candidates: Candidates, budget: Budget) -> Tensor:
    """Add what the earlier runs are worth, but no more than today's whole budget."""
    work = _work_done(candidates.table, budget)
    if candidates.setup.earlier is None:
        return work
    return work + (EARLIER_WORTH * candidates.inherited_seconds).clamp_max(budget.seconds)


def _if_it_fits(candidates: Candidates, budget: Budget, trial: Proposal | None) -> Proposal | None:
    """Return the trial, unless it is likely to take more than the seconds that are left.

    While the only costs are of a process's first trials, they may be mostly start-up, and so no
    trial is refused.
    """
    if trial is None or not budget.costs_are_known:
        return trial
    X = candidates.setup.points(trial.config.unsqueeze(-2), trial.size.unsqueeze(-2))
    # The mean would not do: after one or two trials, its long tail can exceed any budget.
    seconds = candidates.predict.median("cost", X)[..., None]
    return trial.only(~((seconds > budget.seconds_left) | seconds.isposinf())[..., 0, 0])
