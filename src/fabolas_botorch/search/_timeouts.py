"""What trials that a time limit stopped say about the cost, and about which others would end.

Such a trial counts as a failure, and its cost is censored. The cost model gets the expected log
cost above the time that it ran, under a model of the other costs. The chance of success is then
multiplied by the chance to end in time. A stopped configuration may still run at smaller sizes.

The limit does not count against the answer if nothing that was tried is likely to meet it on the
full data, if epochs let a full run be split, or if the target cannot run.
"""

import math
from collections.abc import Callable

from torch import Tensor
from torch.special import erfcx

from fabolas_botorch._groups import take
from fabolas_botorch.models._cost import FabolasCostModel, log_cost_posterior
from fabolas_botorch.search._selection import most_important
from fabolas_botorch.search._setup import Setup
from fabolas_botorch.search._table import Table

SLACK = 1.25  # A trial that ended after this multiple of a limit cannot have run under it.


def time_limit(setup: Setup, table: Table) -> Tensor:
    """Return the `... x 1` cost past which a trial would be stopped, or infinity if none is known.

    Unless the search was told the limit, it takes the longest time of a stopped trial. A trial that
    has ended with a much higher cost then shows that the limit is gone.
    """
    if setup.timeout:
        return table.spent.new_full((*table.runs, 1), setup.timeout)
    limit = (table.spent * table.is_timed_out).amax(-1, keepdim=True)
    holds = (limit > 0) & (table.spent.amax(-1, keepdim=True) <= SLACK * limit)
    return limit.where(holds, math.inf)


def expected_costs(
    setup: Setup, table: Table, build: Callable[[Tensor, Tensor], FabolasCostModel], most: int
) -> Tensor:
    """Return the table's costs, with each censored one's log at its mean above that bound.

    The expectation is under a model that `build` makes of the `most` important other costs. That
    is not fitted, since a rough estimate of the excess will do.
    """
    cost, ended = table.outcomes["cost"], table.has("cost") & ~table.is_timed_out
    if not ended.any():
        return cost
    entries = most_important(table, "cost", most, among=ended)
    X = setup.points(table.configs, table.sizes)
    model = build(take(X, entries), take(cost, entries)[..., None])
    mean, sd = log_cost_posterior(model).marginals(X).mixture(noisy=True)
    # This is the mean of a normal distribution above a bound, in a form that is exact in the tail.
    z = (cost.log() - mean) / sd
    above = mean + sd * math.sqrt(2 / math.pi) / erfcx(z / math.sqrt(2))
    return above.exp().maximum(cost).where(table.is_timed_out, cost)
