"""An Optuna study, or its data frame, in the columns of `trials`."""

from typing import Any

import pandas as pd

from fabolas_botorch.records._frames import ATTR, PARAM
from fabolas_botorch.space._space import Space


def as_frame(given: Any, space: Space, direction: str) -> pd.DataFrame:
    if hasattr(given, "trials_dataframe"):
        if (directions := [d.name.lower() for d in given.directions]) != [direction]:
            raise ValueError(f"frame is a study with the directions {directions}, not {direction}.")
        if len(given := given.trials_dataframe()) == 0:
            raise ValueError("frame is a study without trials.")
    if not isinstance(given, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame or an Optuna study, not {type(given)}.")
    ours = any(str(column).startswith(PARAM) for column in given)
    values = [c for c in given if str(c).partition("_")[0] == "value"]  # It may carry a name.
    if ours or len(values) != 1 or "state" not in given:
        return given
    return _from_optuna(given.rename(columns={values[0]: "value"}), space)


def _from_optuna(frame: pd.DataFrame, space: Space) -> pd.DataFrame:
    """A failed trial is left out: Optuna does not say whether its configuration was to blame."""
    frame = frame[frame.state == "COMPLETE"]
    for theirs, ours in ("params_", PARAM), ("user_attrs_", ATTR):
        names = [name for name in frame if str(name).startswith(theirs)]
        frame = frame.rename(columns={name: name.replace(theirs, ours, 1) for name in names})
    tuned = [
        c.removeprefix(PARAM) for c in frame.dropna(axis=1, how="all") if str(c).startswith(PARAM)
    ]
    if unknown := sorted(set(tuned) - {*space.source, "fraction"}):
        raise ValueError(
            f"frame has parameters that the space lacks: {unknown}. Drop their columns, or if one "
            "is the share of the data, rename it to fraction."
        )
    sizes = "fraction", *[PARAM + "fraction"] * ("fraction" not in space.source), ATTR + "fraction"
    fraction = next((frame[name].fillna(1.0) for name in sizes if name in frame), 1.0)
    cost = next((frame[name] for name in ("cost", ATTR + "cost") if name in frame), None)
    if "duration" in frame and (cost is None or cost.isna().any()):
        if frame.duration.dtype.kind in "iuf":
            raise ValueError("frame has durations without a unit: give seconds in a column cost.")
        seconds = pd.to_timedelta(frame.duration).dt.total_seconds()
        cost = seconds if cost is None else cost.fillna(seconds)
    if space.max_epochs and "epochs" not in frame:  # A completed trial has run to its end.
        frame = frame.assign(epochs=space.max_epochs)
    return frame.assign(loss=frame.value, fraction=fraction, cost=cost)
