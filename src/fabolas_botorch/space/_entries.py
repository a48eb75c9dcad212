"""Turning a space as people write it into ConfigSpace's parameters and conditions."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from ConfigSpace import (
    Categorical,
    ConfigurationSpace,
    EqualsCondition,
    Integer,
    OrdinalHyperparameter,
)
from ConfigSpace.hyperparameters import Hyperparameter

from fabolas_botorch.space._assembled import AssembledSpace
from fabolas_botorch.space._one_of import KEY, OneOf
from fabolas_botorch.space._parameter import Distribution, float_parameter

Path = tuple[str, ...]  # The keys that lead to a value in a nested configuration.
Family = tuple[str, str]  # The name of a `OneOf`, and one of its choices.

MAX_PARAMETERS = 200  # a documented limit
MAX_STEPS = 10_000  # values in a range or an array; a documented limit
TAIL = 1e-3  # the probability that is left out at each open end of a distribution; documented


def read_space(space: Any) -> tuple[ConfigurationSpace | AssembledSpace, dict[str, Path]]:
    """Return the space, and the paths of its nested parameters, which have dotted names."""
    if not isinstance(space, Mapping):
        raise TypeError(f"space must be a ConfigurationSpace or a dict, not {type(space)}.")
    if len(space) == 0:
        raise ValueError("space has no parameters.")
    if isinstance(space, ConfigurationSpace | AssembledSpace):
        return copy.copy(space), {}
    found = _Collector()
    found.add_dict(space, (), (), None)
    source = AssembledSpace(found.parameters.values(), found.conditions, found.forbidden)
    return source, {name: path for name, path in found.paths.items() if len(path) > 1}


class _Collector:
    """Gathers the parameters of a nested space, their rules, and their paths in a configuration."""

    def __init__(self) -> None:
        self.parameters: dict[str, Hyperparameter] = {}
        self.paths: dict[str, Path] = {}
        self.conditions: list[Any] = []
        self.forbidden: list[Any] = []

    def add_dict(
        self, space: Mapping[str, Any], names: Path, above: Path, family: Family | None
    ) -> None:
        """Add the entries of a dict, which are active where the `family` is chosen.

        Their names start with `names`, which holds the keys `above` and also the names of families.
        """
        for path, entry in _leaves(space, ()):
            name, place = ".".join((*names, *path)), (*above, *path)
            if isinstance(entry, ConfigurationSpace):
                self._add_space(entry, name, place, family)
                continue
            is_choice = isinstance(entry, OneOf)
            try:
                if name in self.parameters:
                    raise ValueError("has the same name as another, nested parameter")
                readable = list(entry.families) if is_choice else _entry(name, path[-1], entry)
            except ValueError as error:
                keys = "".join(f"[{key!r}]" for key in (*names, *path))
                raise ValueError(f"space{keys} {error}.") from None
            parameter = ConfigurationSpace(space={name: readable})[name]
            self._add_parameter(parameter, (*place, KEY) if is_choice else place, family)
            if is_choice:
                self._add_families(entry, name, place)

    def _add_families(self, entry: OneOf, name: str, above: Path) -> None:
        for choice, inner in entry.families.items():
            if isinstance(inner, ConfigurationSpace):
                self._add_space(inner, f"{name}.{choice}", above, (name, choice))
            else:
                self.add_dict(inner, (name, choice), above, (name, choice))

    def _add_space(
        self, inner: ConfigurationSpace, name: str, above: Path, family: Family | None
    ) -> None:
        renamed = ConfigurationSpace()
        renamed.add_configuration_space(name, inner, ".")
        for parameter in renamed.values():
            if parameter.name in self.parameters:
                raise ValueError(f"space has two nested parameters named {parameter.name!r}.")
            # One that has a condition of its own is inactive whenever its parents are.
            own_family = None if renamed.parent_conditions_of[parameter.name] else family
            key = parameter.name.removeprefix(f"{name}.")
            self._add_parameter(parameter, (*above, key), own_family)
        self.conditions += renamed.conditions
        self.forbidden += renamed.forbidden_clauses

    def _add_parameter(self, parameter: Hyperparameter, path: Path, family: Family | None) -> None:
        # Families that share their entries can stand for millions, too many to count first.
        if len(self.parameters) == MAX_PARAMETERS:
            raise ValueError(
                f"space is too large: at most {MAX_PARAMETERS} parameters are supported, and it "
                "has more. Each OneOf counts as one, and so does each parameter of each family."
            )
        self.parameters[parameter.name], self.paths[parameter.name] = parameter, path
        if family:
            parent, choice = family
            self.conditions.append(EqualsCondition(parameter, self.parameters[parent], choice))


def values_of(discrete: Any, most: int) -> list[Any]:
    """Return up to `most` values of a discrete SciPy distribution, without the least likely."""
    values = np.unique(discrete.ppf(np.linspace(TAIL, 1 - TAIL, most))).tolist()
    return list(map(int, values)) if all(float(v).is_integer() for v in values) else values


def quantile_range(continuous: Any) -> tuple[float, float]:
    """Return the quantiles between which a continuous SciPy distribution is searched."""
    low, high = np.where(np.isfinite(continuous.support()), (0.0, 1.0), (TAIL, 1 - TAIL))
    # A support that starts at 0, as for `expon` or `uniform`, is rarely meant to include it.
    return TAIL if continuous.ppf(low) == 0 else low, high


def is_skewed(continuous: Any) -> bool:
    """Return whether the median is nearer to the middle of its range on a log scale."""
    low, median, high = continuous.ppf([TAIL, 0.5, 1 - TAIL])
    return low > 0 and abs(median - math.sqrt(low * high)) < abs(median - (low + high) / 2)


def _leaves(space: Mapping[str, Any], above: Path) -> Iterator[tuple[Path, Any]]:
    for key, entry in space.items():
        if not isinstance(key, str):
            raise TypeError(f"space must have text as its keys, not {key!r}.")
        if _is_nested(entry) and not isinstance(entry, ConfigurationSpace):
            yield from _leaves(entry, (*above, key))
        else:
            yield (*above, key), entry


def _is_nested(entry: Any) -> bool:
    """A dict with nothing to search in it, such as class weights, is a constant."""

    def varies(value: Any) -> bool:
        if isinstance(value, tuple):
            return len(value) == 2 and all(isinstance(bound, Real) for bound in value)
        kinds = list | range | np.ndarray | Hyperparameter | OneOf
        return isinstance(value, kinds) or _library(value) is not None or _is_nested(value)

    named = isinstance(entry, Mapping) and all(isinstance(key, str) for key in entry)
    return named and any(map(varies, entry.values()))


def _looks_searchable(choice: Any, is_inside: bool = False) -> bool:
    """Return whether a choice is a distribution, or a dict that holds one or a pair of bounds."""
    if isinstance(choice, Mapping):
        return any(_looks_searchable(value, is_inside=True) for value in choice.values())
    if isinstance(choice, tuple) and len(choice) == 2 and all(isinstance(b, Real) for b in choice):
        return is_inside and choice[0] < choice[1]
    return isinstance(choice, Hyperparameter | OneOf) or _library(choice) is not None


def _library(entry: Any) -> str | None:
    """Optuna is optional, so its distributions are known by their module."""
    if type(entry).__module__ == "optuna.distributions":
        return "optuna"
    return "scipy" if hasattr(entry, "rvs") or hasattr(entry, "icdf") else None


def _entry(name: str, key: str, entry: Any) -> Any:
    """Return a form that ConfigSpace reads correctly. It treats any other as a constant."""
    match entry:
        case Hyperparameter():
            if entry.name != key:
                raise ValueError(f"is a parameter with another name, {entry.name!r}")
            entry = copy.copy(entry)
            entry.name = name
            return entry
        case tuple():
            _check_bounds(entry)
            return entry if isinstance(entry[0], Integral) else float_parameter(name, *entry)
        case list() if any(map(_looks_searchable, entry)):
            warnings.warn(
                f"space[{name!r}] is a list of choices, so a range or a distribution inside one is "
                "a constant: it reaches the objective as it is. To search it, use OneOf.",
                stacklevel=2,
            )
        case range() | np.ndarray():
            return _steps(name, entry)
        case set() | frozenset():
            raise ValueError("is a set, which has no order to store: put the choices in a list")
    if library := _library(entry):
        return _from_optuna(name, entry) if library == "optuna" else _from_scipy(name, entry)
    return entry


def _check_bounds(entry: tuple) -> None:
    if len(entry) != 2 or not all(isinstance(b, Real) and math.isfinite(b) for b in entry):
        raise ValueError(
            f"is a tuple, so it must be two finite bounds, not {entry}. Put choices in a list"
        )
    if isinstance(entry[0], Integral) != isinstance(entry[1], Integral):
        raise ValueError(
            f"has bounds of mixed type, {entry}: write both as floats, or both as integers"
        )
    if entry[0] >= entry[1]:
        raise ValueError(f"has reversed or equal bounds, {entry}")


def _steps(name: str, values: Any) -> Hyperparameter:
    if isinstance(values, range) and values.step == 1 and len(values) > 1:
        return Integer(name, (values[0], values[-1]))
    if getattr(values, "ndim", 1) != 1 or not 0 < len(values) <= MAX_STEPS:
        raise ValueError(f"must be a flat run of 1 to {MAX_STEPS:,} values: give two bounds")
    if np.asarray(values).dtype.kind not in "iuf":
        return Categorical(name, values.tolist())
    return OrdinalHyperparameter(name, np.unique(values).tolist())


def _from_optuna(name: str, entry: Any) -> Hyperparameter:
    if hasattr(entry, "choices"):
        return Categorical(name, entry.choices)
    low, high, step = entry.low, entry.high, entry.step
    if entry.single():
        return OrdinalHyperparameter(name, [low])
    if isinstance(low, int):
        stepped = step > 1 and _steps(name, range(low, high + 1, step))
        return stepped or Integer(name, (low, high), log=entry.log)
    if step is None:
        return float_parameter(name, low, high, entry.log)
    count = min(round((high - low) / step), MAX_STEPS) + 1
    return _steps(name, np.array([float(f"{low + i * step:.12g}") for i in range(count)]))


def _from_scipy(name: str, entry: Any) -> Hyperparameter:
    if not hasattr(entry, "ppf") or getattr(entry, "numargs", 0) > 0:
        raise ValueError("must be a distribution with its parameters, such as loguniform(0.1, 1)")
    low, high = entry.support()
    if not low <= high:
        raise ValueError("is a distribution whose parameters are not valid")
    family = getattr(entry, "dist", entry).name
    if family == "randint":
        return _steps(name, range(low, high + 1))
    if family in ("uniform", "loguniform", "reciprocal"):
        return float_parameter(name, float(low), float(high), bool(is_skewed(entry)))
    if hasattr(entry, "pmf"):
        parameter = _steps(name, np.array(values_of(entry, MAX_STEPS)))
    else:
        low, high = entry.ppf(quantile_range(entry))
        parameter = float_parameter(name, float(low), float(high), bool(is_skewed(entry)))
    parameter.meta = {**(parameter.meta or {}), Distribution: Distribution(entry)}
    return parameter
