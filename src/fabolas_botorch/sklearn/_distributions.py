"""`param_distributions` as a ConfigSpace space, and a configuration as `set_params` takes it."""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from ConfigSpace import (
    Categorical,
    ConfigurationSpace,
    Constant,
    EqualsCondition,
    Float,
    Integer,
    UniformFloatHyperparameter,
)

from fabolas_botorch.space import Space, read_config
from fabolas_botorch.space._entries import quantile_range, values_of
from fabolas_botorch.space._parameter import BRANCH, Alias, Distribution, plain
from fabolas_botorch.space._reading import finder

STAND_IN_DRAWS = 256  # values that replace a distribution which has no quantiles; set by hand

Decoder = Callable[[Any], Any]


class Distributions:
    """ConfigSpace only ever sees quantiles and indices, so lists may hold any objects."""

    def __init__(self, given: Any, random: np.random.RandomState, own: Mapping[str, Any]) -> None:
        """`own` holds the estimator's values, which come out exactly where they are searched."""
        self._decoders: dict[str, tuple[str, Decoder]] = {}
        own = self._own = {**own, **_fixed_values(given)}
        # The untuned estimator as a configuration. It is empty if the space has no such point.
        self.baseline: dict[str, Any] = {}
        if isinstance(given, ConfigurationSpace):
            self.space = given
            self._decoders = {name: (name, lambda value: value) for name in given}
            self.baseline = _within(given, own)
            return
        branches = [given] if isinstance(given, Mapping) else given
        if not isinstance(branches, Sequence) or not all(isinstance(b, Mapping) for b in branches):
            raise TypeError(
                "param_distributions must be a dict, a list of dicts or a ConfigurationSpace, "
                f"not {given!r}."
            )
        if not any(branches):
            raise ValueError("param_distributions has no parameters.")
        several = len(branches) > 1
        self.space = ConfigurationSpace()
        if several:
            self.space.add(
                Categorical(BRANCH.name, list(range(len(branches))), meta={Alias: BRANCH})
            )
        found: list[dict[str, Any]] = [{} for _ in branches]
        for branch, distributions in enumerate(branches):
            for name, values in distributions.items():
                key = f"{branch}:{name}" if several else name
                parameter, decode, find = _encode(key, name, values, random, own.get(name))
                self._decoders[parameter.name] = name, decode
                parameter.meta = {Alias: Alias(key, decode, find, name)}
                if hasattr(values, "pmf") and not isinstance(parameter, Constant):
                    parameter.meta[Distribution] = Distribution(values)
                if name in own and not math.isnan(number := find(own[name])):
                    if not isinstance(parameter, UniformFloatHyperparameter):
                        number = round(number)
                    if _is_same(decode(number), own[name]):
                        found[branch][parameter.name] = number
                self.space.add(parameter)
                if several:
                    self.space.add(EqualsCondition(parameter, self.space[BRANCH.name], branch))
        whole_dicts = [i for i, values in enumerate(found) if len(values) == len(branches[i])]
        if whole_dicts:
            self.baseline = found[whole_dicts[0]] | (
                {BRANCH.name: whole_dicts[0]} if several else {}
            )

    @property
    def untuned(self) -> dict[str, Any]:
        """The estimator's own value of each parameter that is searched."""
        return {name: self._own[name] for name, _ in self._decoders.values() if name in self._own}

    def params(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return what `set_params` takes. The empty configuration is the untuned estimator."""
        active = ((*self._decoders[key], config[key]) for key in self._decoders if key in config)
        return {name: decode(value) for name, decode, value in active} if config else self.untuned


def _fixed_values(given: Any) -> dict[str, Any]:
    """Return the parameters that the user has set to one value, which the baseline has too."""
    if isinstance(given, ConfigurationSpace):
        always = (given[name] for name in given if not given.parent_conditions_of[name])
        return {p.name: plain(p.default_value) for p in always if p.size == 1}
    (only,) = given if isinstance(given, list | tuple) and len(given) == 1 else [given]
    lists = only.items() if isinstance(only, Mapping) else ()
    return {k: v[0] for k, v in lists if isinstance(v, list | tuple | np.ndarray) and len(v) == 1}


def _within(source: ConfigurationSpace, own: Mapping[str, Any]) -> dict[str, Any]:
    """Return the estimator's values if they are exactly a point of the space, or else nothing."""
    space, given = Space(source, torch.device("cpu")), {n: own[n] for n in source if n in own}
    with contextlib.suppress(ValueError, TypeError):
        config = space.config(read_config(given, space))
        if all(name in given and _is_same(value, given[name]) for name, value in config.items()):
            return config
    return {}


def _is_same(value: Any, own: Any) -> bool:
    """Return whether the estimator would take the two alike. It may tell 1 from 1.0 and True."""
    return value is own or (type(plain(value)) is type(plain(own)) and bool(np.all(value == own)))


def _encode(
    key: str, name: str, values: Any, random: np.random.RandomState, own: Any
) -> tuple[Any, Decoder, Callable[[Any], float]]:
    """Return a parameter that is a quantile or a position, and functions to its value and back."""
    if hasattr(values, "ppf") and hasattr(values, "pdf"):
        parameter = Float(f"{key} (quantile)", quantile_range(values))
        find = partial(_share_below, values, parameter.lower, parameter.upper)
        exact = {find(own): own} if isinstance(own, float) else {}
        return parameter, partial(_quantile, values, exact), find
    if isinstance(values, tuple) and len(values) == 2 and all(map(_is_number, values)):
        warnings.warn(
            f"param_distributions[{name!r}] is read as the two values {values}, as scikit-learn "
            "reads it, and not as a range, as `minimize` does. For a range, give a SciPy "
            "distribution such as loguniform. For the two values, give a list.",
            stacklevel=4,
        )
    if hasattr(values, "ppf"):
        values = values_of(values, 16 * STAND_IN_DRAWS)
    elif hasattr(values, "rvs"):
        values = [values.rvs(random_state=random) for _ in range(STAND_IN_DRAWS)]
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise TypeError(
            f"param_distributions[{name!r}] must be a distribution or a non-empty list, "
            f"not {values!r}."
        )
    key += " (position)"
    ordered = all(isinstance(value, Real) for value in values)
    choices = sorted(values) if ordered else list(values)
    find = partial(_position, choices)
    if len(choices) == 1:
        return Constant(key, 0), choices.__getitem__, find
    if ordered:
        return Integer(key, (0, len(choices) - 1)), choices.__getitem__, find
    return Categorical(key, list(range(len(choices)))), choices.__getitem__, find


def _quantile(distribution: Any, exact: dict[float, Any], share: float) -> float:
    return float(exact.get(share, distribution.ppf(share)))


def _share_below(distribution: Any, least: float, most: float, value: Any) -> float:
    """Return the quantile of a value, or NaN if it lies outside those that are searched."""
    low, high = distribution.ppf([least, most])
    if not _is_number(value) or not low - 1e-9 * abs(low) <= value <= high + 1e-9 * abs(high):
        return math.nan
    return float(np.clip(distribution.cdf(value), least, most))


def _position(choices: list[Any], value: Any) -> float:
    """Return the place of a value among choices of any kind, or NaN."""
    with contextlib.suppress(ValueError, TypeError):  # Arrays cannot be compared as a whole.
        return finder(choices)(value)
    return math.nan


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
