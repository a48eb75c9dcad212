"""Checks of users' arguments. Each error names the argument and the cause."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import Tensor

MOST_DATA = 100  # times the rows that there are, in a forecast


def as_number(name: str, value: Any) -> float:
    """Anything that holds one number will do, such as a tensor; text will not."""
    if np.ma.is_masked(value):
        return math.nan
    value = value.detach() if isinstance(value, Tensor) else value
    if not hasattr(value, "__float__") or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name} must be one number, not {value!r}.")
    return float(value.item() if hasattr(value, "item") else value)


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(value)}.")


def check_finite(name: str, values: Tensor) -> None:
    if not values.isfinite().all():
        raise ValueError(f"{name} contains NaN or infinity.")


def check_fractions(name: str, s: Tensor) -> None:
    if not ((s >= 0) & (s <= 1)).all():
        raise ValueError(
            f"{name} must hold the plain fraction s in [0, 1], "
            f"but its values run from {s.min():g} to {s.max():g}."
        )


def check_columns(name: str, X: Tensor, columns: int) -> None:
    if X.shape[-1:] != (columns,):
        raise ValueError(f"{name} must have {columns} columns, but has shape {tuple(X.shape)}.")


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be an integer, {limits}, not {value!r}.")


def check_seconds(name: str, value: float, *, positive: bool = False) -> None:
    if not isinstance(value, Real) or not 0 <= value < math.inf or (positive and value == 0):
        sign = "positive" if positive else "non-negative"
        raise ValueError(f"{name} must be a finite, {sign} number of seconds, not {value!r}.")


def check_fraction(name: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError(f"{name} must be a fraction of the data in (0, 1], not {value!r}.")


def check_size(name: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 < float(value) <= MOST_DATA:
        raise ValueError(
            f"{name} must be a multiple of the data in (0, {MOST_DATA}], not {value!r}."
        )
