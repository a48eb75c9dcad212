"""How many chains, transitions and members a fit has."""

import math
from typing import NamedTuple

from fabolas_botorch._checks import check_count

# The effort of one step of a loop. These trade the search's quality against its own time, and were
# set on the development tables.
LOOP_MEMBERS = 6
LOOP_LEAPFROGS = 4
LOOP_PACE = 48  # With n observations, one more adds about LOOP_PACE / n transitions.
MOST_LOOP_TRANSITIONS = 30


class Counts(NamedTuple):
    """The arguments of `fit_mcmc` that set its effort, with None where the default applies."""

    num_samples: int | None
    num_chains: int | None
    warmup_steps: int | None
    num_draws: int | None
    leapfrog_steps: int | None


class Plan(NamedTuple):
    """The same five numbers, with the defaults filled in."""

    members: int
    chains: int
    warmup: int
    draws: int
    leapfrogs: int


COLD = Plan(members=16, chains=16, warmup=60, draws=40, leapfrogs=10)
REFERENCE = COLD._replace(chains=1, warmup=200, draws=200)  # for Pyro's NUTS


def carrying_on(chains: int) -> Plan:
    """Return the defaults for a fit that continues this many chains, and keeps some draws."""
    return COLD._replace(chains=chains, warmup=2, draws=4)


def step_of_a_loop(members: int | None, before: int, now: int) -> Plan:
    """Return the defaults for a warm fit, given the numbers of observations `before` and `now`."""
    members = LOOP_MEMBERS if members is None else members
    check_count("num_samples", members)
    made, due = (int(cumulative_transitions(count, LOOP_PACE)) for count in (before, now))
    warmup = min(max(due - made, 1), MOST_LOOP_TRANSITIONS)
    return Plan(members, max(members, 2), warmup, 0, LOOP_LEAPFROGS)


def cumulative_transitions(observations: int, pace: int) -> float:
    """Return how many transitions the chains of a loop should have made by now, up to a constant.

    Each observation adds fewer than the last, because it moves the posterior less.
    """
    return pace * math.log(observations + pace / 4)


def planned(given: Counts, usual: Plan, is_nuts: bool) -> Plan:
    """Return the user's counts, with the `usual` ones for any that were left out, all checked.

    Unless the user gave the number of draws, there are as many as the members need.
    """
    plan = Plan(*(default if n is None else n for n, default in zip(given, usual, strict=True)))
    check_count("leapfrog_steps", plan.leapfrogs)
    check_count("num_chains", plan.chains, least=1 if is_nuts else 2)
    check_count("warmup_steps", plan.warmup, least=0)
    check_count("num_draws", plan.draws, least=4 if is_nuts else 0)
    available = plan.chains * max(plan.draws, 1)
    check_count(
        "num_samples", plan.members, most=math.inf if given.num_draws is None else available
    )
    if plan.members > available:
        return plan._replace(draws=math.ceil(plan.members / plan.chains))
    return plan
