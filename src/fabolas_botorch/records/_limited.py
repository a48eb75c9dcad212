"""The columns of a frame that limits apply to, which a CSV file may have turned into text."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import pandas as pd

from fabolas_botorch.records._constraints import constraint_columns
from fabolas_botorch.records._headers import ATTR, COLUMNS, EPOCH_COLUMNS, renamed

MAX_NAMED = 5  # cells in a message


def with_limited(frame: pd.DataFrame, limited: Collection[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return the frame with numbers in the column of each limited name and each constraint.

    A sentence names each such column that has no number, and each cell that is not one.
    """
    headers = [ATTR + name for name in limited if name != "cost"]
    frame = renamed(frame, {c: h for h in headers if (c := _other_spelling(frame, h, headers))})
    notes = []
    for header in dict.fromkeys([*headers, *constraint_columns(frame)]):
        cells = frame[header].tolist() if header in frame else [math.nan] * len(frame)
        numbers = [number_in_cell(cell) for cell in cells]
        rows = zip(frame.index.tolist(), cells, numbers, strict=True)
        bad = [f"{cell!r} in row {label!r}" for label, cell, number in rows if number is None]
        if bad:
            more = f" and {len(bad) - MAX_NAMED:,} more" if len(bad) > MAX_NAMED else ""
            notes.append(
                f"Cells of {header!r} that are not numbers count as unknown: "
                f"{', '.join(bad[:MAX_NAMED])}{more}. Write inf for one that breaks an upper limit."
            )
        if header in headers and len(frame) and all(map(pd.isna, numbers)):
            name = header.removeprefix(ATTR)
            notes.append(f"It has no number for the limit on {name!r}, in a column {header!r}.")
        if header in frame:
            frame = with_numbers(frame, header)
    return frame, notes


def with_numbers(frame: pd.DataFrame, header: str) -> pd.DataFrame:
    """Return the frame with numbers in place of this column's text, where that spells one."""
    if frame[header].dtype.kind != "O":
        return frame
    cells = [
        number if isinstance(cell, str) and (number := number_in_cell(cell)) is not None else cell
        for cell in frame[header]
    ]
    return frame.assign(**{header: pd.Series(cells, frame.index, object)})


def number_in_cell(cell: Any) -> float | None:
    """Return a cell's number, NaN if it is empty, or None if it holds anything else."""
    while isinstance(cell, list) and len(cell) == 1:  # It was an array with one number.
        (cell,) = cell
    if pd.isna(cell) is True:
        return math.nan
    try:
        if isinstance(cell, str):
            text = cell.strip().strip("[]").lower()
            return float({"": "nan", "true": "1", "false": "0"}.get(text, text))
        return float(cell) if isinstance(cell, Real) or hasattr(cell, "item") else None
    except (TypeError, ValueError, OverflowError):
        return None


def _other_spelling(frame: pd.DataFrame, header: str, taken: list[str]) -> str | None:
    """Return the column that stands for an absent `header`: in another case, or without attr_."""
    if header in frame:
        return None
    free = [c for c in frame if isinstance(c, str) and c not in (*taken, *COLUMNS, *EPOCH_COLUMNS)]
    for spelling in header, header.removeprefix(ATTR):
        alike = [c for c in free if c.casefold() == spelling.casefold()]
        if len(alike) > 1:
            raise ValueError(
                f"frame has the columns {alike}: rename the limited one to {header!r}."
            )
        if alike:
            return alike[0]
    return None
