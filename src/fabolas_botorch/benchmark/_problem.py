"""What the methods are compared on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ConfigSpace import ConfigurationSpace
from torch import Tensor

from fabolas_botorch._checks import check_fraction, check_seconds
from fabolas_botorch._columns import Columns, FractionDim
from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._scale import Scale
from fabolas_botorch.benchmark import _functions, _sizes
from fabolas_botorch.benchmark._tables import read_table

FULL_RUNS = 10  # in a table's default budget, as in the race of docs/benchmarks.md


@dataclass(frozen=True, eq=False)
class Problem:
    """A tuning problem whose trials cost no time to run. Make one with either class method.

    Attributes:
        space: The parameters. Those of a table are the ranks of its values.
        min_fraction: The smallest share of the data that a trial may have.
        budget: The seconds that each run may spend, which may be infinite.
        best_loss: The lowest loss on the full data, or at the scales' targets, from
            which regrets are measured.
        full_losses: For a table, the sorted full-data losses of its configurations.
        fidelities: The smallest value of each fidelity, by its column in the results' trials.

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
    fidelities: Mapping[str, float] = field(repr=False)
    _lookup: Any = field(repr=False)  # A module that gives the losses and the seconds of trials.
    _runnable: Fidelities = field(repr=False)  # The sizes that those trials may have.

    @classmethod
    def from_table(
        cls,
        table: Any,
        budget: float | None = None,
        *,
        parameters: Sequence[str] | None = None,
        max_fraction: float | None = None,
    ) -> Self:
        """Make a problem of measured training runs.

        A trial takes the table's nearest configuration, interpolated in log fraction. A run whose
        loss is empty or not finite has diverged, and counts with the table's worst loss.

        The configurations may be a grid or scattered, and at most 200 parameters may vary. A hole
        or a repeated row is refused. Numbers are searched by their rank, and text is a category. A
        column whose gaps follow a category is conditional on it. Among numbers, `NA`, `None`,
        `null` and the like are gaps, but among text, only an empty cell is.

        Args:
            table: A DataFrame or the path of a CSV file. Each row is a run, with its parameters,
                `fraction`, `loss` and `seconds`. Every configuration needs the same fractions,
                1 among them.
            budget: By default, ten full runs at the median cost of the best tenth of them.
            parameters: The names of the parameters, if the table has other columns too.
            max_fraction: The largest fraction that a trial may have. Regrets are still on the full
                data, and the default budget is ten runs of this size.

        Returns:
            The problem.
        """
        space, lookup = read_table(table, parameters)
        smallest = float(f"{lookup.log_fractions[0].exp():.12g}")
        rows = _sizes.fractions_between(smallest, most := _sizes.read_max_fraction(max_fraction))
        losses, order = lookup.outcomes[:, -1, 0].sort(stable=True)
        best_tenth = order[: max(len(order) // 10, 1)]
        _, best = lookup.outcomes_of(best_tenth, losses.new_full(best_tenth.shape, most))
        budget = FULL_RUNS * float(best.quantile(0.5)) if budget is None else budget
        check_seconds("budget", budget, positive=True)
        named, runnable = {"fraction": smallest}, Fidelities((rows,))
        return cls(space, smallest, budget, float(losses[0]), losses, named, lookup, runnable)

    @classmethod
    def from_function(
        cls,
        function: Any,
        cost: _functions.Function | None = None,
        budget: float | None = None,
        *,
        bounds: Tensor | Sequence[Sequence[float]] | None = None,
        optimal_value: float | None = None,
        fraction_dim: FractionDim | None = None,
        min_fraction: float | None = None,
        max_fraction: float | None = None,
        scales: Mapping[int, Scale] | None = None,
    ) -> Self:
        """Make a problem of a function whose points hold both parameters and fidelities.

        Args:
            function: A function from `... x D` points to `...` losses, which is minimised, or one
                of BoTorch's test functions. A loss is then its noisy value, negated if it is to
                be maximised.
            cost: A function from the same points to `...` seconds. By default, a trial costs the
                product of its fidelities, each over its target.
            budget: The seconds of each run. Without one, `compare` needs `max_trials`.
            bounds: The `2 x D` bounds of the points. A fidelity's upper one is its target, 1,
                and a scale's hold its values and its target. By default they are the test
                function's.
            optimal_value: The function's best value at the target, from which regrets are
                measured. By default it is the test function's.
            fraction_dim: The columns of up to four fidelities. By default it is the last, or for
                `AugmentedRosenbrock`, the last two.
            min_fraction: The lowest value to try of each fidelity. By default it is 1/64, or an
                eighth of `max_fraction` if that is less.
            max_fraction: The highest value to try of each. Regrets are still at the target.
            scales: In place of those three arguments, a `Scale` for each of up to four columns.
                The function and the cost get those in the scales' own units, and regrets are at
                their targets, which need not be runnable.

        Returns:
            The problem.

        Example:
            >>> from fabolas_botorch import Scale
            >>> from fabolas_botorch.benchmark import Problem, compare
            >>> def loss(X):  # Its columns are the log of a learning rate, and a width.
            ...     return 1 + (X[..., 0] + X[..., 1].log()) ** 2
            >>> scales, bounds = {1: Scale([16, 32, 64], target=1024)}, [[-9, 16], [0, 1024]]
            >>> problem = Problem.from_function(loss, bounds=bounds, optimal_value=1, scales=scales)
            >>> compare(problem, ["random"], 1, 2, progress=False).trials.scale_1.tolist()
            [64.0, 64.0]
        """
        if not callable(function):
            raise TypeError(f"function must be a function of the points, not {function!r}.")
        if cost is not None and not callable(cost):
            raise TypeError(f"cost must be a function of the points, not {cost!r}.")
        if budget is not None:
            check_seconds("budget", budget, positive=True)
        bounds = _functions.read_bounds(function, bounds)
        replaced = {
            "fraction_dim": fraction_dim,
            "min_fraction": min_fraction,
            "max_fraction": max_fraction,
        }
        if scales is None:
            columns = _functions.read_columns(function, fraction_dim, bounds)
            runnable = _fractions(columns, bounds, min_fraction, max_fraction)
            names = [f"fraction_{i}" for i in columns.fidelities]
            names = names if len(names) > 1 else ["fraction"]
        elif given := [name for name, value in replaced.items() if value is not None]:
            raise ValueError(f"{given[0]} cannot be combined with scales, which take its place.")
        else:
            columns, runnable = _sizes.read_columns_of_scales(scales, bounds)
            names = [scale.name for scale in runnable]
        lookup = _functions.FunctionLookup(function, cost, columns, runnable)
        best = lookup.sign * _functions.read_optimum(function, optimal_value, runnable)
        named = {name: each.values[0] for name, each in zip(names, runnable, strict=True)}
        space, smallest = _functions.space_of(bounds, columns), min(_sizes.ends_of(runnable)[0])
        return cls(space, smallest, budget or math.inf, best, None, named, lookup, runnable)


def _fractions(columns: Columns, bounds: Tensor, least: Any, most: Any) -> Fidelities:
    """Return a function's fidelities, from its bounds and the user's two fractions."""
    most = _sizes.read_max_fraction(most)
    check_fraction("min_fraction", least := min(1 / 64, most / 8) if least is None else least)
    lowest = (max(least, float(bounds[0, i])) for i in columns.fidelities)
    return Fidelities(tuple(_sizes.fractions_between(each, most) for each in lowest))
