"""Checks of users' arguments. Each error names the argument and the cause."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_FORECAST = 100  # multiples of the full data; a documented limit


def as_number(name: str, value: Any) -> float:
    """Return the number in anything that holds exactly one, such as a tensor. Text is refused."""
    if np.ma.is_masked(value):
        return math.nan
    value = value.detach() if isinstance(value, Tensor) else value
    if not hasattr(value, "__float__") or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name} must be one number, not {value!r}.")
    return float(value.item() if hasattr(value, "item") else value)


def as_device(device: str | torch.device | None) -> torch.device:
    try:
        return torch.zeros((), dtype=torch.float64, device=device or "cpu").device
    except (RuntimeError, AssertionError, TypeError) as error:  # Torch raises all of these here.
        raise ValueError(f"device {device!r} cannot be used: {error}") from None


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(value)}.")


def check_all(conditions: Mapping[str, Tensor]) -> None:
    """Raise the first message whose mask is not true everywhere.

    The masks are read together, so that a GPU is waited for only once.
    """
    holds = torch.stack([mask.all() for mask in conditions.values()]).tolist()
    if not all(holds):
        raise ValueError(list(conditions)[holds.index(False)])


def finite(name: str, values: Tensor) -> dict[str, Tensor]:
    """Return the condition, for `check_all`, that the values are finite."""
    return {f"{name} contains NaN or infinity.": values.isfinite()}


def ordered(bounds: Tensor) -> dict[str, Tensor]:
    """Return the conditions, for `check_all`, that `2 x d` bounds are finite and in order."""
    message = "bounds are reversed: the first row must hold the lower ones."
    return finite("bounds", bounds) | {message: bounds[0] <= bounds[1]}


def plain_fractions(name: str, s: Tensor) -> dict[str, Tensor]:
    """Return the condition, for `check_all`, that the fidelities `s` of `name` are in [0, 1]."""
    message = f"{name} must hold the plain fraction s, from 0 to 1, in the column fraction_dim."
    return {message: (s >= 0) & (s <= 1)}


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


def check_fraction(name: str, value: float, most: int = 1) -> None:
    if not isinstance(value, Real) or not 0 < float(value) <= most:
        kind = "fraction" if most == 1 else "multiple"
        raise ValueError(f"{name} must be a {kind} of the data in (0, {most}], not {value!r}.")
