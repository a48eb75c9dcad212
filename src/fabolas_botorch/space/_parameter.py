"""One ConfigSpace hyperparameter, as a range of numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from ConfigSpace import CategoricalHyperparameter, Constant, Float, OrdinalHyperparameter
from ConfigSpace.hyperparameters import Hyperparameter, IntegerHyperparameter


class Alias(NamedTuple):
    """What a parameter stands for, where a front end searches a stand-in such as a quantile.

    Attributes:
        name: What frames and plots call it.
        value: Gives the user's value for the stand-in's.
        number: The way back, with NaN where there is none.
        key: What the user's configuration calls it, if not `name`. It lacks one whose key is "".
    """

    name: str
    value: Callable[[Any], Any]
    number: Callable[[Any], float] | None = None
    key: str | None = None


STAND_IN = r" \((?:quantile|position)\)$"  # the end of the name of a scikit-learn search's stand-in
BRANCH = Alias("branch", int, key="")  # its choice among a list of dicts


class Distribution(NamedTuple):
    """The SciPy distribution that a parameter was made from, which states a belief."""

    source: Any

    def density(self, values: Sequence[float], log: bool) -> np.ndarray:
        """Return the density of the values, on a log scale if that is the parameter's."""
        if hasattr(self.source, "pmf"):
            return self.source.pmf(values)
        return self.source.pdf(values) * (np.array(values) if log else 1)


class ExactBounds(NamedTuple):
    """The true bounds of a ConfigSpace parameter that only stands in for a range."""

    lower: float
    upper: float


def float_parameter(name: str, lower: float, upper: float, log: bool = False) -> Hyperparameter:
    """Return a range of floats. ConfigSpace would round its bounds to 13 decimals."""
    if all(math.isclose(round(bound, 13), bound, rel_tol=1e-6) for bound in (lower, upper)):
        return Float(name, (lower, upper), log=log)
    return Float(name, (1, 2), log=log, meta={ExactBounds: ExactBounds(lower, upper)})


@dataclass(frozen=True)
class Parameter:
    """A value's *number* is the value itself, or its index if it is one of the `choices`."""

    name: str
    lower: float
    upper: float
    log: bool = False
    whole: bool = True
    choices: tuple[Any, ...] | None = None
    ordered: bool = True
    alias: Alias | None = None

    @classmethod
    def of(cls, source: Any) -> Self:
        values: Sequence[Any]
        alias = (source.meta or {}).get(Alias)
        match source:
            case Constant():
                values, ordered = [source.value], True
            case OrdinalHyperparameter():
                values, ordered = source.sequence, True
            case CategoricalHyperparameter():
                values, ordered = source.choices, False
            case _:
                exact = (source.meta or {}).get(ExactBounds, source)
                bounds = plain(exact.lower), plain(exact.upper)
                whole = isinstance(source, IntegerHyperparameter)
                if whole and max(map(abs, bounds)) >= 2**53:
                    raise ValueError(
                        f"space[{source.name!r}] reaches 2**53, from where integers are not held "
                        "exactly. Narrow it, or give a list of values."
                    )
                return cls(source.name, *bounds, bool(source.log), whole, alias=alias)
        choices = tuple(map(plain, values))
        return cls(source.name, 0, len(choices) - 1, choices=choices, ordered=ordered, alias=alias)

    @property
    def span(self) -> tuple[float, float]:
        """What 0 and 1 stand for in the unit cube. Whole numbers get half a step more."""
        low, high = self.lower - self.whole / 2, self.upper + self.whole / 2
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def value(self, number: float) -> Any:
        if self.choices is not None:
            return self.choices[round(number)]
        return round(number) if self.whole else float(number)

    @property
    def label(self) -> str:
        """The name that the user knows, which differs from `name` if there is an alias."""
        return self.name if self.alias is None else self.alias.name

    @property
    def key(self) -> str:
        """Its name in the configurations that the user is shown, or "" if they lack it."""
        return self.label if self.alias is None or self.alias.key is None else self.alias.key

    def shown(self, number: float) -> Any:
        """Return the value that the user knows, through the alias if there is one."""
        return self.value(number) if self.alias is None else self.alias.value(self.value(number))

    def vector(self, source: Hyperparameter, numbers: np.ndarray) -> np.ndarray:
        """Return ConfigSpace's own encoding of the numbers, which its conditions read."""
        if isinstance(source, Constant):
            return np.full_like(numbers, source.to_vector(source.value))
        if self.choices is not None:
            return numbers
        return source.to_vector(numbers.astype(np.int64) if self.whole else numbers)


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into the Python value."""
    return value.item() if isinstance(value, np.generic) else value
