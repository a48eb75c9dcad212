"""Trials as a DataFrame, and back, also after a trip through CSV."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fabolas_botorch._checks import check_fraction, check_seconds
from fabolas_botorch.tuning.records._history import Record
from fabolas_botorch.tuning.space._parameter import Parameter, plain
from fabolas_botorch.tuning.space._space import Space

PREFIX = "param_"
COLUMNS = {
    "fraction": float,
    "loss": float,
    "cost": float,
    "status": str,
    "reason": object,
    "purpose": str,
    "elapsed": float,
    "incumbent": "Int64",
    "incumbent_predicted_loss": float,
}
READ_AS_BLANK = {"", "none", "null", "nan", "na", "n/a", "<na>"}  # by `read_csv`
ROUNDING = 1e-9  # `read_csv` does not keep a float's last digits


def to_frame(records: Sequence[Record], space: Space) -> pd.DataFrame:
    configs = [space.config(record.numbers) for record in records]
    columns = {}
    for p in space.parameters:
        values = [config.get(p.name, math.nan) for config in configs]
        columns[PREFIX + p.name] = pd.Series(values, dtype=object if p.choices else None)
    for name, dtype in COLUMNS.items():
        columns[name] = pd.Series([getattr(record, name) for record in records], dtype=dtype)
    return pd.DataFrame(columns).rename_axis("id")


def from_frame(frame: pd.DataFrame, space: Space) -> list[Record]:
    """The finished rows, as records that still need their ids."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame, not {type(frame)}.")
    always = [p.name for p in space.parameters if not space.source.parent_conditions_of[p.name]]
    needed = [*(PREFIX + name for name in always), "fraction", "loss", "cost"]
    if missing := [name for name in needed if name not in frame]:
        raise ValueError(f"frame lacks the columns {missing}.")
    records = []
    for label, row in zip(frame.index, frame.to_dict("records"), strict=True):
        try:
            if _or_default(row.get("status"), "done") != "pending":
                records.append(_record(row, space))
        except ValueError as error:
            raise ValueError(f"Row {label!r} of frame: {error} Nothing was added.") from None
    return records


def row_of(config: Any, space: Space) -> Tensor:
    """A configuration that a user asks about, as one row."""
    if not isinstance(config, Mapping):
        raise TypeError(f"config must be a dict, not {type(config)}.")
    if unknown := sorted(set(config) - set(space.source)):
        raise ValueError(f"config has parameters that the space lacks: {unknown}.")
    try:
        return space.rows(space.tensor([read_config(config, space)]))
    except ValueError as error:
        raise ValueError(f"config is not in the space: {error}") from None


def read_config(config: Mapping[str, Any], space: Space) -> tuple[float, ...]:
    """A configuration's numbers. Values of inactive parameters are ignored."""
    numbers, errors = [], {}
    for i, p in enumerate(space.parameters):
        try:
            numbers.append(_number(p, config.get(p.name, math.nan)))
        except ValueError as error:  # which only counts if the parameter turns out to be active
            numbers.append(p.lower)
            errors[i] = error
    allowed = True
    if space.constrained:
        (numbers,), (allowed,) = (a.tolist() for a in space.constrain(np.array([numbers], float)))
    for i, found in errors.items():
        if not math.isnan(numbers[i]):
            raise found
    if not allowed:
        raise ValueError(f"the space forbids {space.config(numbers)}.")
    return tuple(numbers)


def _record(row: dict[Any, Any], space: Space) -> Record:
    config = {p.name: row.get(PREFIX + p.name, math.nan) for p in space.parameters}
    fraction, loss, cost = (_float(name, row[name]) for name in ("fraction", "loss", "cost"))
    status = _or_default(row.get("status"), "done")
    if status not in ("done", "failed"):
        raise ValueError(f'status must be "done", "failed" or "pending", not {status!r}.')
    failed = status == "failed" or not math.isfinite(loss)
    if failed and math.isnan(cost):
        cost = 0.0
    check_fraction("fraction", fraction)
    check_seconds("cost", cost)
    reason = str(_or_default(row.get("reason"), f"the loss was {loss}")) if failed else None
    outcome = ("failed", math.nan) if failed else ("done", loss)
    return Record(-1, read_config(config, space), fraction, "added", *outcome, cost, reason, 0.0)  # type: ignore[arg-type]


def _number(p: Parameter, value: Any) -> float:
    if p.choices is not None:
        return _index(p, plain(value))
    number = _float(p.name, value)
    slack = ROUNDING * max(abs(number), abs(p.lower))
    if math.isnan(number):
        raise ValueError(f"{p.name} is active, but has no value.")
    if math.isinf(number) or not p.lower - slack <= number <= p.upper + slack:
        raise ValueError(f"{p.name} must be from {p.lower} to {p.upper}, not {value!r}.")
    if p.whole and not number.is_integer():
        raise ValueError(f"{p.name} must be an integer, not {value!r}.")
    return min(max(number, p.lower), p.upper)


def _index(p: Parameter, value: Any) -> int:
    """The choice that is this value, or else the only one that CSV could have turned into it."""
    choices = list(enumerate(p.choices or ()))
    same = [i for i, c in choices if c is value or (type(c) is type(value) and c == value)]
    alike = same[:1] or [i for i, c in choices if _as_read(c) == _as_read(value)]
    if not alike and pd.isna(value) is True:
        raise ValueError(f"{p.name} is active, but has no value.")
    if len(alike) != 1:
        raise ValueError(f"{p.name} must be one of {list(p.choices or ())}, not {value!r}.")
    return alike[0]


def _as_read(value: Any) -> str:
    text = str(value)
    if text.lower() in READ_AS_BLANK:
        return ""
    if text.lower() in ("true", "false"):
        return text.lower()
    try:
        return f"{float(text):.12g}"
    except ValueError:
        return text


def _float(name: str, value: Any) -> float:
    try:
        return float(_or_default(value, math.nan))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, not {value!r}.") from None


def _or_default(value: Any, default: Any) -> Any:
    return default if pd.isna(value) is True else value
