"""Optuna's constraints, as the attributes "constraint NAME". One above 0 is broken."""

import math
import re
from typing import Any

import pandas as pd

from fabolas_botorch.records._headers import ATTR, renamed

CONSTRAINT = ATTR + "constraint "
# `trials_dataframe` has a column for each `set_constraint`, and a list from `constraints_func`.
NAMED = re.compile("system_attrs_constraints:|" + CONSTRAINT, re.IGNORECASE)
ASKED_FOR = re.compile("constraints_", re.IGNORECASE)  # With "constraints" among its `attrs`.
LISTED = "system_attrs_constraints"


def with_constraints(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with a column of ours for each constraint that Optuna's columns hold."""
    columns: dict[str, Any] = {}
    for header in (header for header in frame if str(header).casefold() == LISTED):
        lists = [_listed(label, cell) for label, cell in frame[header].items()]
        for i in range(max(map(len, lists), default=0)):
            columns[f"{CONSTRAINT}{i}"] = [v[i] if i < len(v) else math.nan for v in lists]
    names: dict[str, str] = {}
    for pattern in [NAMED, ASKED_FOR] if "state" in frame else [NAMED]:
        for header in frame:
            if found := pattern.match(str(header)):
                ours = CONSTRAINT + header[found.end() :]
                if ours not in (*frame, *names.values()):
                    names[header] = ours
    frame = renamed(frame, names)
    return frame.assign(**{name: each for name, each in columns.items() if name not in frame})


def constraint_columns(frame: pd.DataFrame) -> list[str]:
    return [header for header in frame if str(header).startswith(CONSTRAINT)]


def _listed(label: Any, cell: Any) -> list[float]:
    """Read a list of constraints. A CSV file holds it as text, perhaps with NumPy's type names."""
    if pd.isna(cell) is True:
        return []
    try:
        if isinstance(cell, str):
            parts = re.sub(r"np\.\w+|[][()]", "", cell).replace("True", "1").replace("False", "0")
            return [float(part) for part in parts.split(",") if part.strip()]
        return [float(value) for value in cell]
    except (TypeError, ValueError):
        raise ValueError(
            f"Row {label!r} of frame: {LISTED} must be a list of numbers, not {cell!r}."
        ) from None
