"""The trials of an earlier run, read in today's space, which may have changed since."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fabolas_botorch.records._frames import finished_rows, losses_in, records_of
from fabolas_botorch.records._headers import ATTR, PARAM, check_separator, varies
from fabolas_botorch.records._limited import with_limited, with_numbers
from fabolas_botorch.records._record import Record
from fabolas_botorch.space._parameter import Parameter
from fabolas_botorch.space._reading import numbers_of
from fabolas_botorch.space._space import Space


class PastRun(NamedTuple):
    """An earlier run as it is kept. Its numbers may lie outside today's ranges.

    Attributes:
        fraction: Its full data as a share of today's. Its records keep their own fractions.
    """

    name: str
    fraction: float
    records: list[Record]


def related_records(
    frame: pd.DataFrame,
    space: Space,
    sign: float,
    limited: Collection[str] = (),
    exact: bool = False,
) -> tuple[list[Record], list[str]]:
    """Return the trials that can serve as evidence, and a sentence for each thing that cannot.

    `limited` holds the names that have a limit today. If the frame is `exact`, a parameter that is
    None had that value. Otherwise None may also mark an empty cell.
    """
    check_separator(frame)
    frame, notes = frame.dropna(how="all"), list[str]()
    if len(frame) and "loss" not in frame:
        raise ValueError(f"It lacks the column 'loss', and starts with {list(frame)[:5]}.")
    if len(frame := finished_rows(frame)) == 0:
        raise ValueError("It has no finished trial.")
    if "fraction" not in frame:
        frame = frame.assign(fraction=1.0)
    if "cost" not in frame or frame.cost.isna().all():
        frame = frame.assign(cost=frame.fraction)  # Only the costs' ratios are used.
        notes += ["It has no number for the limit on 'cost'."] if "cost" in limited else []
    frame, unknown = with_limited(frame, limited)
    notes += unknown
    for header in [c for c in frame if str(c).startswith(ATTR)]:
        frame = with_numbers(frame, header)  # A stored run may be given other limits later.
    frame = _with_todays_epochs(frame, space.max_epochs, sign, notes)
    numbers, is_usable = _numbers(frame, space, exact, notes)
    records = records_of(frame[is_usable], numbers[is_usable], space, 0)
    records = [record for record in records if record.status != "outdated"]
    if all(math.isnan(record.loss) for record in records):
        cause = "All of its trials failed." if records else "None of its trials can be used."
        raise ValueError(" ".join([cause, *notes]))
    return records, notes


def _numbers(
    frame: pd.DataFrame, space: Space, exact: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters as numbers, and a mask of the rows that today's space can hold."""
    headers = {p.name: _header(frame, p) for p in space.parameters}
    varying = [p for p in space.parameters if p.lower < p.upper] or space.parameters
    theirs = [c for c in frame if str(c).startswith(PARAM) and _is_filled(frame[c], exact).any()]
    if not any(headers[p.name] in theirs for p in varying):
        raise ValueError(
            f"It shares no parameter with the space. Its {PARAM} columns are {_names(theirs)}."
        )
    ours = [PARAM + name for p in space.parameters for name in (p.name, p.label)]
    unknown = (c for c in theirs if not any(c == o or c.startswith(f"{o} (") for o in ours))
    if removed := [c for c in unknown if varies(frame[c])]:
        notes.append(f"The space lacks {_names(removed)}, whose effect counts as noise.")

    columns = [_column(frame, headers[p.name], p, exact) for p in space.parameters]
    numbers, is_given = map(np.column_stack, zip(*columns, strict=True))
    lower, upper = np.array([(p.lower, p.upper) for p in space.parameters], float).T
    filled = np.where(np.isnan(numbers), space.defaults, numbers)
    is_active = ~np.isnan(space.constrain(filled.clip(lower, upper))[0])
    pairs = zip(space.parameters, (is_active & ~is_given).any(0), strict=True)
    if lacking := [p.label for p, has_gaps in pairs if has_gaps and p in varying]:
        notes.append(f"Where it lacks {lacking}, they count as having been at their default.")
    # Another value of a constant only makes the task a little different. Another choice does not.
    matters = [p.lower < p.upper or not p.ordered for p in space.parameters]
    is_bad = np.isnan(numbers) & is_given & matters
    is_bad &= is_active
    if is_bad.any():
        labels = [p.label for p, bad in zip(space.parameters, is_bad.any(0), strict=True) if bad]
        count = f"{is_bad.any(1).sum():,} of its {len(frame):,} trials"
        notes.append(f"{count} are left out, for values of {labels} that the space cannot hold.")
    return np.where(is_active, filled, math.nan), ~is_bad.any(1)


def _header(frame: pd.DataFrame, p: Parameter) -> str | None:
    """Return a parameter's column. That of its value is preferred to that of its quantile."""
    names = [p.label, p.name] if p.alias and p.alias.number else [p.name]
    return next((PARAM + name for name in names if PARAM + name in frame), None)


def _is_filled(values: pd.Series, exact: bool) -> np.ndarray:
    return values.notna().to_numpy() | np.array([exact and v is None for v in values], bool)


def _column(
    frame: pd.DataFrame, header: str | None, p: Parameter, exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a parameter's numbers, and a mask of the rows that give it a value."""
    if header is None:
        return np.full(len(frame), math.nan), np.zeros(len(frame), bool)
    numbers, is_filled = _read(p, frame[header]), _is_filled(frame[header], exact)
    # An empty cell is read as the choice None, which is only right where pandas may have lost it.
    for row in np.flatnonzero(~is_filled & ~np.isnan(numbers)) if exact else ():
        if p.shown(numbers[row]) is None:
            numbers[row] = math.nan
    return numbers, is_filled | ~np.isnan(numbers)


def _read(p: Parameter, values: pd.Series) -> np.ndarray:
    """Return the numbers. Those up to 1.5 widths outside a range are kept, as they show a trend."""
    if p.alias and p.alias.number and values.name == PARAM + p.label:
        return np.array([p.alias.number(value) for value in values], float)
    if p.choices is not None:
        return numbers_of(p, values)
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=math.nan)
    with np.errstate(all="ignore"):
        place = ((np.log(numbers) if p.log else numbers) - p.span[0]) / (p.span[1] - p.span[0])
    return np.where(np.abs(place - 0.5) <= 2, numbers, math.nan)


def _with_todays_epochs(
    frame: pd.DataFrame, most: int | None, sign: float, notes: list[str]
) -> pd.DataFrame:
    """Cut the curves to today's `most` epochs, or without epochs, keep the best loss of each.

    A trial's `loss` is the last of its curve, so it changes with a cut too.
    """
    if "epochs" not in frame:
        return frame if most is None else frame.assign(epochs=most)
    epochs = pd.to_numeric(frame.epochs, errors="coerce").astype(float)
    cells = frame.losses if "losses" in frame else [None] * len(frame)
    curves = pd.Series([losses_in(cell)[:most] for cell in cells], frame.index, object)
    scored = [[loss for loss in curve if loss is not None] for curve in curves]
    cost = pd.to_numeric(frame.get("total_cost", frame.cost), errors="coerce")

    def loss_by(choose: Any) -> list[Any]:
        pairs = zip(scored, frame.loss, strict=True)
        return [choose(curve) if curve and pd.notna(loss) else loss for curve, loss in pairs]

    if most is not None:
        kept = epochs.clip(upper=most)
        changed = {"epochs": kept, "losses": curves, "total_cost": cost * kept / epochs}
        return frame.assign(loss=loss_by(lambda curve: curve[-1]), **changed)
    ended = frame.get("ended", pd.Series("", frame.index)).astype(str).str.lower() == "true"
    is_whole = (epochs == epochs.max()) | ended
    if not is_whole.all():
        notes.append(f"{(~is_whole).sum():,} that stopped early are left out, without max_epochs.")
    return frame.assign(loss=loss_by(min if sign > 0 else max), cost=cost)[is_whole.to_numpy()]


def _names(columns: list[str]) -> list[str]:
    return [column.removeprefix(PARAM) for column in columns[:10]]
