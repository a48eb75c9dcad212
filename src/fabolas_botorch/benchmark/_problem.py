"""What the methods are compared on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from ConfigSpace import ConfigurationSpace
from torch import Tensor

from fabolas_botorch._checks import check_fraction, check_seconds
from fabolas_botorch.benchmark._tables import read_table
from fabolas_botorch.space import Space
from fabolas_botorch.space._parameter import float_parameter

FULL_RUNS = 10  # in a table's default budget, as in the race of docs/benchmarks.md


@dataclass(frozen=True, eq=False)
class Problem:
    """A tuning problem whose trials cost no time to run. Make one with either class method.

    Attributes:
        space: The parameters. Those of a table are the ranks of its values.
        min_fraction: The smallest share of the data that a trial may have.
        budget: The seconds that each run may spend, which may be infinite.
        best_loss: The lowest loss on the full data, from which regrets are measured.
        full_losses: For a table, the sorted full-data losses of its configurations.

    Example:
        >>> from botorch.test_functions.multi_fidelity import AugmentedBranin
        >>> from fabolas_botorch.benchmark import Problem
        >>> problem = Problem.from_function(AugmentedBranin(), lambda X: 0.1 + X[..., -1], budget=8)
        >>> round(problem.best_loss, 3)
        0.398
    """

    space: ConfigurationSpace = field(repr=False)
    min_fraction: float
    budget: float
    best_loss: float
    full_losses: Tensor | None = field(repr=False)
    _lookup: Any = field(repr=False)  # A module that gives the losses and the seconds of trials.

    @classmethod
    def from_table(
        cls, table: Any, budget: float | None = None, *, parameters: Sequence[str] | None = None
    ) -> Self:
        """Make a problem of measured training runs.

        A trial takes the table's nearest configuration, interpolated in log fraction. A run whose
        loss is empty or not finite has diverged, and counts with the table's worst loss.

        Args:
            table: A DataFrame or the path of a CSV file. Each row is a run, with its parameters,
                `fraction`, `loss` and `seconds`. Every configuration needs the same fractions.
            budget: By default, ten full runs at the median cost of the best tenth of them.
            parameters: The names of the parameters, if the table has other columns too.

        Returns:
            The problem.
        """
        space, lookup = read_table(table, parameters)
        losses, order = lookup.outcomes[:, -1, 0].sort(stable=True)
        best = lookup.outcomes[order[: max(len(order) // 10, 1)], -1, 1]
        budget = FULL_RUNS * float(best.quantile(0.5)) if budget is None else budget
        check_seconds("budget", budget, positive=True)
        smallest = float(f"{lookup.log_fractions[0].exp():.12g}")
        return cls(space, smallest, budget, float(losses[0]), losses, lookup)

    @classmethod
    def from_function(
        cls,
        function: Any,
        cost: Callable[[Tensor], Tensor],
        budget: float | None = None,
        *,
        min_fraction: float = 1 / 64,
    ) -> Self:
        """Make a problem of one of BoTorch's multi-fidelity test functions.

        Args:
            function: A test function with a known optimum. Its last column is the fidelity, with
                the target 1. A loss is its noisy value, negated if it is to be maximised.
            cost: A function from `B x (d + 1)` points, in the function's units, to `B` seconds.
            budget: The seconds of each run. Without one, `compare` needs `max_trials`.
            min_fraction: The lowest fidelity to try.

        Returns:
            The problem.
        """
        if not all(hasattr(function, name) for name in ("bounds", "evaluate_true", "negate")):
            raise TypeError(f"function must be one of BoTorch's test functions, not {function!r}.")
        if not callable(cost):
            raise TypeError(f"cost must be a function of the points, not {cost!r}.")
        check_fraction("min_fraction", min_fraction)
        if budget is not None:
            check_seconds("budget", budget, positive=True)
        *ranges, (lowest, target) = function.bounds.T.tolist()
        if not ranges or target != 1 or lowest < 0:
            raise ValueError("function must have a fidelity from 0 to 1 as its last column.")
        digits = len(str(len(ranges) - 1))  # ConfigSpace sorts the parameters by name.
        space = ConfigurationSpace()
        space.add([float_parameter(f"x{i:0{digits}}", *ends) for i, ends in enumerate(ranges)])
        lookup = _FunctionLookup(function, cost)
        best = lookup.sign * function.optimal_value
        return cls(space, max(min_fraction, lowest), budget or math.inf, best, None, lookup)


class _FunctionLookup(torch.nn.Module):
    def __init__(self, function: Any, cost: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function, self.cost = function, cost
        self.sign = 1.0 if function.is_minimization_problem else -1.0

    def forward(self, space: Space, configs: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the seconds of `B x p` configurations at `B` fractions."""
        X = torch.cat([space.numbers(configs), fraction[:, None]], dim=-1)
        seconds = self.cost(X)
        if not isinstance(seconds, Tensor) or seconds.numel() != len(X):
            raise ValueError(f"cost must give a tensor of {len(X)} seconds for as many points.")
        return self.sign * self.function(X), seconds.flatten().to(X)

    def full_loss(self, space: Space, configs: Tensor) -> Tensor:
        X = torch.nn.functional.pad(space.numbers(configs), (0, 1), value=1.0)
        return self.sign * self.function(X, noise=False)
