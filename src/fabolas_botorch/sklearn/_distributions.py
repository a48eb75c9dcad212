"""`param_distributions` as a ConfigSpace space, and a configuration as `set_params` takes it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from ConfigSpace import Categorical, ConfigurationSpace, Constant, EqualsCondition, Float, Integer

from fabolas_botorch.space._entries import quantile_range, values_of
from fabolas_botorch.space._parameter import Alias

STAND_IN_DRAWS = 256  # values that replace a distribution which has no quantiles; set by hand

Decoder = Callable[[Any], Any]


class Distributions:
    """ConfigSpace only ever sees quantiles and indices, so lists may hold any objects."""

    def __init__(self, given: Any, random: np.random.RandomState) -> None:
        self._decoders: dict[str, tuple[str, Decoder]] = {}
        if isinstance(given, ConfigurationSpace):
            self.space = given
            self._decoders = {name: (name, lambda value: value) for name in given}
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
        self.space = ConfigurationSpace({"branch": list(range(len(branches)))} if several else {})
        for branch, distributions in enumerate(branches):
            for name, values in distributions.items():
                key = f"{branch}:{name}" if several else name
                parameter, decode = _encode(key, name, values, random)
                self._decoders[parameter.name] = name, decode
                parameter.meta = {Alias: Alias(key, decode)}
                self.space.add(parameter)
                if several:
                    self.space.add(EqualsCondition(parameter, self.space["branch"], branch))

    def params(self, config: Mapping[str, Any]) -> dict[str, Any]:
        active = ((*self._decoders[key], config[key]) for key in self._decoders if key in config)
        return {name: decode(value) for name, decode, value in active}


def _encode(key: str, name: str, values: Any, random: np.random.RandomState) -> tuple[Any, Decoder]:
    """Return a parameter that is a quantile or a position, and a function that gives its value."""
    if hasattr(values, "ppf") and hasattr(values, "pdf"):
        return Float(f"{key} (quantile)", quantile_range(values)), partial(_quantile, values)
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
    if len(choices) == 1:
        return Constant(key, 0), choices.__getitem__
    if ordered:
        return Integer(key, (0, len(choices) - 1)), choices.__getitem__
    return Categorical(key, list(range(len(choices)))), choices.__getitem__


def _quantile(distribution: Any, share: float) -> float:
    return float(distribution.ppf(share))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
