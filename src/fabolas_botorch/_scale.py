"""`Scale`: a fidelity of the user's own, such as the width of a network."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from fabolas_botorch._engine.formulas import SMALLEST_SCALE
from fabolas_botorch._fidelities import EPOCHS, MAX_FIDELITIES, ROWS, Fidelities, Fidelity

MOST_VALUES = 8  # of one scale, among which the search chooses; documented
RESERVED = ROWS, EPOCHS, "checkpoint", "config", "outcome"  # placeholders, and names of arguments


class Scale(Fidelity):
    """A size of the training that trials may vary, such as the model's parameters or its tokens.

    If the target is among the values, it is measured at the end, and if it is the largest value of
    every scale, the usual search runs. `Result.scaling_laws` and `Result.best_config_at` work after
    any run. Where the target cannot run, these rules hold:

    - Epochs are one more scale, along which a training can be resumed. A run has at most four in
      all.
    - Earlier runs need the same scales, and bring their laws. `Result.scaling_laws` is of today's
      trials alone.
    - A resumed run may change the values, but not the names or the targets.
    - `strategy`, `model` and `acquisition` are refused.

    Args:
        values: A list of the values that can be run, or a tuple `(low, high)` for a range. The
            search uses up to eight, spread from end to end, and the target if that is among them.
            A range of integers gives integers.
        target: The value for which the best configuration is wanted. It may be among the values,
            or lie on either side of them. All must be positive.

    Example:
        >>> from fabolas_botorch import Scale, Tuner
        >>> scales = {"width": Scale([64, 128, 256], 4096), "steps": Scale((100, 400), 10000)}
        >>> Tuner({"rate": (0.0, 1.0)}, scales=scales).ask().scales
        {'width': 64, 'steps': 400}
    """

    given: Sequence[float]

    def __init__(self, values: Sequence[float], target: float) -> None:
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple | range) or len(values) == 0:
            raise TypeError(f"values must be a list, or a tuple (low, high), not {values!r}.")
        target = _positive("target", target)
        numbers = [_positive("Each of values", value) for value in values]
        if not all(SMALLEST_SCALE <= n / target <= 1 / SMALLEST_SCALE for n in numbers):
            raise ValueError(f"values must be within a factor of a billion of target={target!r}.")
        if not isinstance(values, tuple):
            given: Sequence[float] = sorted(set(numbers))
        elif len(numbers) == 2 and numbers[0] <= numbers[1]:
            given = tuple(numbers)
        else:
            raise ValueError(f"values must be (low, high) if it is a tuple, not {values!r}.")
        listed = _within(given, target) if isinstance(given, tuple) else given
        spread = Fidelity("", tuple(listed), target).spaced(MOST_VALUES)
        super().__init__("", tuple(spread), target)
        object.__setattr__(self, "given", given)  # The class is frozen.

    def __repr__(self) -> str:
        return f"Scale({self.given!r}, target={self.target!r})"

    def named(self, name: str) -> Self:
        object.__setattr__(scale := copy(self), "name", name)
        return scale


def read_scales(scales: Any, has_epochs: bool) -> tuple[Scale, ...]:
    """Return a user's `scales`, each with its name."""
    if not isinstance(scales, Mapping) or not all(isinstance(s, Scale) for s in scales.values()):
        raise TypeError(f'scales must be a dict such as {{"width": Scale(...)}}, not {scales!r}.')
    most = MAX_FIDELITIES - has_epochs
    if not 1 <= len(scales) <= most:
        raise ValueError(f"scales must have from 1 to {most} names here, but has {len(scales)}.")
    for name, scale in scales.items():
        if not isinstance(name, str) or not name or name in RESERVED:
            raise ValueError(f"A name in scales must be text other than {RESERVED}, not {name!r}.")
        if len(scale.values) == 1 and scale.values[0] != scale.target:
            raise ValueError(
                f"scales[{name!r}] can only run at {scale.values[0]!r}, which is not its target, "
                "so no law can be learnt from it. Give it a second value."
            )
    return tuple(scale.named(name) for name, scale in scales.items())


def read_amount(fidelities: Fidelities, amount: Any, named: Mapping[str, Any]) -> dict[str, float]:
    """Return the values of a run's scales that a user gave as a dict `amount`, or by keywords."""
    names = [scale.name for scale in fidelities.scales]
    if names and not isinstance(amount, Mapping) and amount not in (None, 1):
        raise ValueError(f"This run has the scales {names}: give those in place of a fraction.")
    given = {**(amount if isinstance(amount, Mapping) else {}), **named}
    if unknown := [name for name in given if name not in names]:
        known = [each.name for each in fidelities]
        raise ValueError(f"{unknown[0]!r} is not a scale of this run, whose sizes are {known}.")
    return {name: _positive(name, value) for name, value in given.items()}


def check_below_target(fidelities: Fidelities, values: Mapping[str, float]) -> None:
    """Refuse a trial above a target, in a run whose models take that for the largest size."""
    for scale in () if fidelities.needs_laws else fidelities.scales:
        if values[scale.name] > scale.target:
            raise ValueError(
                f"{scale.name}={values[scale.name]!r} is above its target, so the run's "
                f"scales[{scale.name!r}] must have such a value too."
            )


def _within(ends: Sequence[float], target: float) -> Sequence[float]:
    """Return a range's ends, values between them about a factor of two apart, and any target."""
    low, high = ends
    count = max(3, round(math.log2(high / low)) + 1)
    is_whole = isinstance(low, int) and isinstance(high, int)
    inner = np.geomspace(low, high, count)[1:-1].tolist() if low < high else []
    values = {low, high, *(round(v) if is_whole else float(f"{v:.12g}") for v in inner)}
    target = int(target) if is_whole and target == int(target) else target
    return Fidelity("", tuple(sorted(values)), target).including_target().values


def _positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)
