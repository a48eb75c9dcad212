"""An Optuna study, or its data frame, in the columns of `trials`."""

import math
import warnings
from typing import Any

import pandas as pd

from fabolas_botorch.records._constraints import with_constraints
from fabolas_botorch.records._headers import ATTR, PARAM, REPORT, renamed, with_plain_headers
from fabolas_botorch.records._history import MAX_TRIALS
from fabolas_botorch.space._space import Space


def as_frame(given: Any, space: Space, direction: str) -> pd.DataFrame:
    """Return what a user gave to `add` as a frame with our headers."""
    if is_study := hasattr(given, "trials_dataframe"):
        if (directions := [d.name.lower() for d in given.directions]) != [direction]:
            raise ValueError(f"frame is a study with the directions {directions}, not {direction}.")
        if not (trials := given.get_trials(deepcopy=False)):
            raise ValueError("frame is a study without trials.")
    elif not isinstance(given, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame or an Optuna study, not {type(given)}.")
    if (count := len(trials if is_study else given)) > MAX_TRIALS:
        raise ValueError(
            f"frame has {count:,} rows, but a run holds at most {MAX_TRIALS:,} trials."
        )
    frame = with_constraints(with_plain_headers(study_frame(given) if is_study else given, space))
    ours = any(str(column).startswith(PARAM) for column in frame)
    values = [c for c in frame if str(c).partition("_")[0] == "value"]  # It may carry a name.
    if ours or len(values) != 1 or "state" not in frame:
        return frame
    frame = renamed(frame, {values[0]: "value"})
    if space.max_epochs and "epochs" not in frame:
        reports = (
            [_in_order(t.intermediate_values) for t in trials] if is_study else _reports(frame)
        )
        return _from_optuna(_with_curves(frame, reports, space.max_epochs), space)
    # A failed trial is left out, since Optuna does not say if its configuration was to blame.
    return _from_optuna(frame[_states(frame) == "COMPLETE"], space)


def study_frame(study: Any, *more: str) -> pd.DataFrame:
    """Return a study's `trials_dataframe` with `more` of its attrs, and its parameters as they are.

    Optuna's own columns turn the choices None and 3 into NaN and 3.0.
    """
    kept = "value", "duration", "user_attrs", "system_attrs", "state"
    frame = study.trials_dataframe((*kept, *more))
    trials = study.get_trials(deepcopy=False)[: len(frame)]  # Another process may have added some.
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        values = [trial.params.get(name, math.nan) for trial in trials]
        frame = renamed(
            frame.assign(new=pd.Series(values, dtype=object)), {"new": f"params_{name}"}
        )
    return frame


def _states(frame: pd.DataFrame) -> pd.Series:
    return frame.state.astype(str).str.strip().str.upper()


def _in_order(reports: dict[int, float]) -> list[float]:
    return [value for _, value in sorted(reports.items())]


def _reports(frame: pd.DataFrame) -> list[list[float]]:
    """Return each row's reports, from the columns that `trials_dataframe` adds when asked to."""
    steps = {c: int(c.removeprefix(REPORT)) for c in frame if str(c).startswith(REPORT)}
    if not steps and (_states(frame) == "PRUNED").any():
        warnings.warn(
            "frame lacks the reports of its pruned trials, so those are left out. Add the study "
            'itself, or ask trials_dataframe for "intermediate_values" too.',
            stacklevel=4,
        )
    rows = frame[list(steps)].rename(columns=steps).to_dict("split")["data"] or [[]] * len(frame)
    pairs = (zip(steps.values(), row, strict=True) for row in rows)
    return [_in_order({step: v for step, v in row if not pd.isna(v)}) for row in pairs]


def _with_curves(frame: pd.DataFrame, reports: list[list[float]], max_epochs: int) -> pd.DataFrame:
    """Give each trial its reports as its learning curve, and drop those with nothing to tell.

    If a completed trial returned none of its reports, they are of some other quantity.
    """
    states, rows = _states(frame).tolist(), list[tuple[Any, ...]]()
    are_losses = all(
        any(math.isclose(value, report, rel_tol=1e-6) for report in curve)
        for state, value, curve in zip(states, frame.value, reports, strict=True)
        if state == "COMPLETE" and curve
    )
    for state, value, curve in zip(states, frame.value, reports, strict=True):
        if curve and are_losses and state in ("COMPLETE", "PRUNED", "FAIL"):
            ended = state != "PRUNED" and len(curve) < max_epochs
            rows.append((math.nan if state == "FAIL" else curve[-1], len(curve), curve, ended))
        else:
            rows.append((value, max_epochs if state == "COMPLETE" else 0, None, False))
    curves = pd.DataFrame(rows, frame.index, ["value", "epochs", "losses", "ended"])
    return frame.assign(**curves, state="COMPLETE")[curves.epochs.to_numpy() > 0]


def _from_optuna(frame: pd.DataFrame, space: Space) -> pd.DataFrame:
    """Rename Optuna's columns, and find each trial's fraction and cost."""
    for theirs, ours in ("params_", PARAM), ("user_attrs_", ATTR):
        names = [name for name in frame if str(name).startswith(theirs)]
        frame = renamed(frame, {name: name.replace(theirs, ours, 1) for name in names})
    suggested = [PARAM + "fraction"] * ("fraction" not in space.source)
    sizes = "fraction", *suggested, ATTR + "fraction"
    fraction = next(
        (frame[name].infer_objects().fillna(1.0) for name in sizes if name in frame), 1.0
    )
    cost = next((frame[name] for name in ("cost", ATTR + "cost") if name in frame), None)
    if "duration" in frame and (cost is None or cost.isna().any()):
        if frame.duration.dtype.kind in "iuf":
            raise ValueError("frame has durations without a unit: give seconds in a column cost.")
        seconds = pd.to_timedelta(frame.duration).dt.total_seconds()
        cost = seconds if cost is None else cost.fillna(seconds)
    frame = frame.drop(columns=suggested, errors="ignore")
    return frame.assign(loss=frame.value, fraction=fraction, cost=cost)
