"""The range of each of a study's parameters, which may differ from one trial to the next."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import ConfigSpace as CS
import pandas as pd
from ConfigSpace.hyperparameters import Hyperparameter
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial

from fabolas_botorch.space._parameter import Alias, float_parameter
from fabolas_botorch.space._reading import finder

PLAN = "fabolas:plan"  # the system attribute in which a trial keeps what was proposed for it


def plan_of(trial: FrozenTrial) -> dict[str, Any]:
    return trial.system_attrs.get(PLAN, {})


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
        """Return the parameter of its numbers, through which an earlier run's values are read."""
        parameter = self._of_numbers(name)
        if self.is_category or self.stepped:
            parameter.meta = {Alias: Alias(name, self.value, self._number_if_any)}
        return parameter

    def _number_if_any(self, value: Any) -> float:
        if self.is_category:
            return finder(self.distribution.choices)(value)
        number = pd.to_numeric(value, errors="coerce")
        return (number - self.distribution.low) / self.distribution.step

    def _of_numbers(self, name: str) -> Hyperparameter:
        d = self.distribution
        if self.is_category:
            return CS.Categorical(name, range(len(d.choices)))
        if self.stepped:
            return CS.Integer(name, (0, round((d.high - d.low) / d.step)))
        if d.step is None:
            return float_parameter(name, d.low, d.high, d.log)
        return CS.Integer(name, (d.low, d.high), log=d.log)

    def contains(self, value: Any) -> bool:
        d = self.distribution
        if self.is_category:
            return value in d.choices or (value != value and any(c != c for c in d.choices))
        return isinstance(value, Real) and d.low <= value <= d.high

    def number(self, value: Any) -> float:
        d = self.distribution
        if self.is_category:
            return d.to_internal_repr(value)
        value = min(max(value, d.low), d.high)  # The range may be new to this trial.
        return round((value - d.low) / d.step) if self.stepped else value

    def centre(self) -> Any:
        d = self.distribution
        if self.is_category:
            return d.choices[round((len(d.choices) - 1) / 2)]  # The tuner rounds the same way.
        return self.value(self.number((d.low * d.high) ** 0.5 if d.log else (d.low + d.high) / 2))

    def value(self, number: float) -> Any:
        d = self.distribution
        return d.to_external_repr(min(d.low + number * d.step, d.high) if self.stepped else number)


def range_of(name: str, trials: Sequence[FrozenTrial]) -> BaseDistribution:
    """Return the range to search for a parameter: the latest, if the user has edited it.

    A range may also depend on other parameters, and then the one that covers all is searched.
    Trials that were added from elsewhere have a say only until one of ours has the parameter.
    """
    trials = [t for t in trials if name in t.params]
    trials = [t for t in trials if plan_of(t)] or trials
    last: Any = trials[-1].distributions[name]
    if _is_pinned(name, trials):
        value = trials[-1].params[name]
        is_category = isinstance(last, CategoricalDistribution)
        return CategoricalDistribution([value]) if is_category else FloatDistribution(value, value)
    trials = [t for t in trials if type(t.distributions[name]) is type(last)]
    ranges: set[Any] = {t.distributions[name] for t in trials}
    if len(ranges) == 1 or isinstance(last, CategoricalDistribution) or _is_edited(name, trials):
        return last
    low, high = min(d.low for d in ranges), max(d.high for d in ranges)
    same_grid = last.step and all(
        d.step == last.step and (d.low - low) % d.step == 0 for d in ranges
    )
    step = last.step if same_grid else 1 if isinstance(low, int) else None
    return type(last)(low, high, log=last.log and low > 0, step=step)


def _is_edited(name: str, trials: Sequence[FrozenTrial]) -> bool:
    """Return whether the range changed by an edit, and not with the value of an earlier parameter.

    An edited range changes seldom, or has stayed the same for the last three trials.
    """
    ranges = [t.distributions[name] for t in trials]
    changes = [distribution for distribution, _ in itertools.groupby(ranges)]

    def decides(parent: str) -> bool:
        seen = defaultdict(set)  # For each value of the parent, it holds the ranges that followed.
        for trial, distribution in zip(trials, ranges, strict=True):
            seen[repr(trial.params.get(parent))].add(distribution)
        is_discrete = not isinstance(trials[-1].distributions[parent], FloatDistribution)
        return is_discrete and all(len(each) == 1 for each in seen.values())

    is_steady = len(changes) == len(set(changes)) <= 3 or len(set(ranges[-3:])) == 1
    earlier = itertools.takewhile(lambda other: other != name, trials[-1].params)
    return is_steady and not any(map(decides, earlier))


def _is_pinned(name: str, trials: Sequence[FrozenTrial]) -> bool:
    """Return whether the latest trials all have one value, although another was planned.

    That is what a sampler does that wraps ours, such as Optuna's `PartialFixedSampler`.
    """
    value = trials[-1].params[name]
    for trial in itertools.takewhile(lambda t: t.params[name] == value, reversed(trials)):
        axis, planned = Axis(trial.distributions[name]), plan_of(trial).get("params", {})
        is_free = name not in trial.system_attrs.get("fixed_params", ())
        if (
            is_free
            and name in planned
            and axis.contains(planned[name])
            and (axis.value(axis.number(planned[name])) != value)
        ):
            return True
    return False
