"""Reading users' values as numbers, also after a trip through a CSV file."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fabolas_botorch.space._parameter import Parameter, plain
from fabolas_botorch.space._space import Space

READ_AS_BLANK = {"", "none", "null", "nan", "na", "n/a", "<na>"}  # as `pandas.read_csv` does
ROUNDING = 1e-9  # a relative error; spreadsheets and `read_csv` lose a float's last digits


class BadRow(ValueError):
    """A configuration that is not in the space, with its position among those that were read."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def read_config(
    config: Any, space: Space, name: str = "config", partial: bool = False
) -> tuple[float, ...]:
    """Return the numbers of a user's configuration. An error calls it by `name`.

    If it may be `partial`, the parameters that it leaves out get their defaults.
    """
    if not isinstance(config, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(config)}.")
    values = _as_stand_ins(config, space) or space.flat(config)
    if unknown := sorted(set(values) - set(space.source), key=str):
        raise ValueError(f"{name} has parameters that the space lacks: {unknown}.")
    if partial:
        values = space.values(space.defaults) | values
    try:
        numbers = read_columns({key: [value] for key, value in values.items()}, 1, space, False)
    except BadRow as error:
        raise ValueError(f"{name} is not in the space: {error}") from None
    return tuple(numbers[0].tolist())


def _as_stand_ins(config: Mapping[str, Any], space: Space) -> dict[str, Any] | None:
    """Undo `Space.shown`. Return None unless the configuration has the user's own values."""
    aliased = [p for p in space.parameters if p.alias and p.alias.number and p.key != p.name]
    if not any(p.key in config for p in aliased):
        return None
    finders: Any = {p.name: p.alias and p.alias.number for p in aliased if p.key in config}
    found = [
        finders[p.name](config[p.key]) if p.name in finders else math.nan for p in space.parameters
    ]
    lowest = np.where(np.isnan(found), [p.lower for p in space.parameters], found)
    branch = np.array([not p.key for p in space.parameters])
    for choice in range(1 + int(sum(p.upper for p in space.parameters if not p.key))):
        (numbers,), _ = space.constrain(np.where(branch, choice, lowest)[None])
        is_complete = not (np.isnan(found) & ~np.isnan(numbers) & ~branch).any()
        if is_complete and space.shown(numbers).keys() == config.keys():
            return space.values(numbers)
    raise ValueError(f"config is not in the space that was searched: {dict(config)}.")


def unit_config(config: Any, space: Space) -> Tensor:
    """Return a user's configuration as a `1 x p` point of the unit cube."""
    return space.unit(space.tensor([read_config(config, space)]))


def read_columns(
    columns: Mapping[str, Any], count: int, space: Space, have_run: bool = True
) -> np.ndarray:
    """Return the numbers of `count` configurations. Values of inactive parameters are ignored.

    Those that `have_run` already may break the user's rule, since they still inform the models.
    """
    given = [columns.get(p.name, [_if_left_out(p)] * count) for p in space.parameters]
    numbers = np.column_stack(list(map(numbers_of, space.parameters, given)))
    bad, allowed = np.isnan(numbers), np.ones(count, dtype=bool)
    if space.constrained:
        lowest = [p.lower for p in space.parameters]
        numbers, allowed = space.constrain(np.where(bad, lowest, numbers))
        bad &= ~np.isnan(numbers)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise BadRow(row, _complaint(space.parameters[column], plain(given[column][row])))
    for row in np.flatnonzero(~allowed).tolist():
        if not space.breaks_rule(numbers[row]):
            raise BadRow(row, f"the space forbids {space.config(numbers[row])}.")
        if not have_run:
            raise BadRow(row, f"allowed is false for {space.config(numbers[row])}.")
    return numbers


def _if_left_out(p: Parameter) -> Any:
    return p.value(p.lower) if p.lower == p.upper else math.nan


def numbers_of(p: Parameter, values: Any) -> np.ndarray:
    """Return the values' numbers, with NaN where a value is missing or wrong."""
    if p.choices is not None:
        return np.array(list(map(finder(p.choices), values)), dtype=float)
    series = pd.Series(values, dtype=getattr(values, "dtype", object))
    numbers = pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=math.nan)
    inside = numbers.clip(p.lower, p.upper)
    if p.whole:
        return np.where(numbers == inside.round(), inside, math.nan)
    return np.where(
        np.isclose(numbers, inside, ROUNDING, ROUNDING * abs(p.lower)), inside, math.nan
    )


def finder(choices: Sequence[Any]) -> Callable[[Any], float]:
    """Return a function that finds a value's choice, also after a trip through CSV."""
    known: dict[Any, float] = {}

    def search(value: Any) -> float:
        for i, choice in enumerate(choices):
            if choice is value or (type(choice) is type(value) and choice == value):
                return i
        text = _as_read(value)
        alike = [i for i, choice in enumerate(choices) if _as_read(choice) == text] or [
            i for i, c in enumerate(choices) if isinstance(c, bool) and str(int(c)) == text
        ]
        return alike[0] if len(alike) == 1 else math.nan

    def find(value: Any) -> float:
        if not isinstance(value, str | int | float | np.generic):
            return search(value)
        if (key := (type(value), repr(value))) not in known:
            known[key] = search(plain(value))
        return known[key]

    return find


def _as_read(value: Any) -> str:
    """Return a text that is the same for a value before and after a trip through CSV."""
    text = str(value).strip()
    if text.lower() in READ_AS_BLANK:
        return ""
    if text.lower() in ("true", "false") or isinstance(value, Integral):
        return text.lower()
    try:
        return f"{float(text):.12g}"
    except ValueError:
        return text


def _complaint(p: Parameter, value: Any) -> str:
    if pd.isna(value) is True:
        return f"{p.name} is active, but has no value."
    if p.choices is not None:
        return f"{p.name} must be one of {list(p.choices)}, not {value!r}."
    kind = "an integer" if p.whole else "a number"
    return f"{p.name} must be {kind} from {p.lower} to {p.upper}, not {value!r}."
