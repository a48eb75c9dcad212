"""A define-by-run space, as far as the trials so far reveal it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ConfigSpace import (
    Categorical,
    ConfigurationSpace,
    Float,
    GreaterThanCondition,
    InCondition,
    Integer,
)
from ConfigSpace.hyperparameters import Hyperparameter
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial

NOTHING = "(no parameters)"  # stands in for them while only the fraction is known


@dataclass(frozen=True)
class Axis:
    """A distribution as a range of numbers: its values, or the positions of choices or steps."""

    distribution: Any

    @property
    def stepped(self) -> bool:
        d = self.distribution
        return not self.is_category and d.step is not None and not d.log

    @property
    def is_category(self) -> bool:
        return isinstance(self.distribution, CategoricalDistribution)

    def parameter(self, name: str) -> Hyperparameter:
        d = self.distribution
        if self.is_category:
            return Categorical(name, range(len(d.choices)))
        if self.stepped:
            return Integer(name, (0, round((d.high - d.low) / d.step)))
        return (Float if d.step is None else Integer)(name, (d.low, d.high), log=d.log)

    def number(self, value: Any) -> float:
        d = self.distribution
        if self.is_category:
            return d.to_internal_repr(value)
        value = min(max(value, d.low), d.high)  # an enqueued value can lie outside
        return round((value - d.low) / d.step) if self.stepped else value

    def centre(self) -> Any:
        d = self.distribution
        if self.is_category:
            return d.choices[round((len(d.choices) - 1) / 2)]  # as the tuner rounds
        return self.value(self.number((d.low * d.high) ** 0.5 if d.log else (d.low + d.high) / 2))

    def value(self, number: float) -> Any:
        d = self.distribution
        return d.to_external_repr(min(d.low + number * d.step, d.high) if self.stepped else number)


@dataclass(frozen=True)
class SearchSpace:
    """`conditions` gives a parameter's parent, and the numbers of it at which it was asked for."""

    axes: dict[str, Axis]
    conditions: dict[str, tuple[str, tuple[float, ...]]]

    @classmethod
    def of(cls, trials: Sequence[FrozenTrial], fraction: str) -> "SearchSpace":
        distributions: dict[str, BaseDistribution] = {}
        for trial in trials:
            for name, new in trial.distributions.items():
                if (old := distributions.setdefault(name, new)) != new:
                    distributions[name] = _covering(old, new)
        axes = {n: Axis(d) for n, d in distributions.items() if n != fraction and not d.single()}
        conditions = {}
        for i, name in enumerate(axes):  # a parent is suggested before its children
            if any(name not in trial.params for trial in trials):
                found = (
                    _condition(name, parent, axes[parent], trials) for parent in list(axes)[:i]
                )
                if condition := next(filter(None, found), None):
                    conditions[name] = condition
        return cls(axes, conditions)

    def configuration_space(self) -> ConfigurationSpace:
        space = ConfigurationSpace({} if self.axes else {NOTHING: 0})
        space.add([axis.parameter(name) for name, axis in self.axes.items()])
        for name, (parent, numbers) in self.conditions.items():
            if self.axes[parent].is_category:
                space.add(InCondition(space[name], space[parent], list(map(int, numbers))))
            else:
                space.add(GreaterThanCondition(space[name], space[parent], int(numbers[0])))
        return space

    def numbers(self, params: Mapping[str, Any], names: Sequence[str]) -> list[float]:
        return [self.axes[n].number(params[n]) if n in params else math.nan for n in names]

    def params(self, numbers: Mapping[str, float]) -> dict[str, Any]:
        return {n: axis.value(numbers[n]) for n, axis in self.axes.items() if n in numbers}


def _covering(old: Any, new: Any) -> BaseDistribution:
    """Optuna lets a range, but not its kind or its choices, change from trial to trial."""
    low, high = min(old.low, new.low), max(old.high, new.high)
    same_grid = old.step and old.step == new.step and (old.low - new.low) % old.step == 0
    step = old.step if same_grid else 1 if isinstance(low, int) else None
    return type(old)(low, high, log=old.log, step=step)


def _condition(
    name: str, parent: str, axis: Axis, trials: Sequence[FrozenTrial]
) -> tuple[str, tuple[float, ...]] | None:
    """On some choices of a category, or above a threshold of an integer such as a layer count."""
    present: set[float] = set()
    absent: set[float] = set()
    for trial in trials:
        if parent in trial.params:
            (present if name in trial.params else absent).add(axis.number(trial.params[parent]))
        elif name in trial.params:
            return None
    if not absent or present & absent:
        return None
    if axis.is_category:
        return parent, tuple(sorted(set(range(len(axis.distribution.choices))) - absent))
    whole = axis.distribution.step is not None
    return (parent, (max(absent),)) if whole and max(absent) < min(present) else None
