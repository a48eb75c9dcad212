"""Reading and writing CSV files so that text stays text."""

import csv
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

# What pandas takes for a gap. Here they are one only among numbers, since "None" can be a choice.
GAPS = {"NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "None", "NULL", "null"}
GAPS |= {"NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}

FORMULA = re.compile(r"[\s']*[-+=@]")  # With apostrophes too, so that two texts never become one.
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


def read_csv(file: str | os.PathLike[str], numeric: Collection[str]) -> pd.DataFrame:
    """Return a table's file. The columns with these names, in any case, are known to be numbers."""
    try:
        frame = pd.read_csv(
            file,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            keep_default_na=False,
            na_values=[""],
        )
    except (ValueError, csv.Error) as error:
        raise ValueError(f"table {file} must be a CSV file in UTF-8: {error}") from None
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[name].astype(str).str.strip()
        is_gap = frame[name].isna() | text.isin(GAPS) | (text == "")
        are_numbers = pd.to_numeric(text[~is_gap], errors="coerce").notna()
        if name.strip().lower() in numeric or (are_numbers.any() and are_numbers.all()):
            frame[name] = frame[name].mask(is_gap)
    return frame


def write_csv(frame: pd.DataFrame, file: Path) -> None:
    """Write the columns, with an apostrophe before any text that a spreadsheet would compute."""
    texts = {name: frame[name].map(_as_text) for name in frame.select_dtypes(exclude="number")}
    frame.assign(**texts).rename(columns=_as_text).to_csv(file, index=False)


def _as_text(cell: Any) -> Any:
    if isinstance(cell, str) and FORMULA.match(cell) and not NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
