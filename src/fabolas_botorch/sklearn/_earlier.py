"""Earlier searches, read by their parameters' values, since their quantiles may mean others now."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fabolas_botorch.tuning._earlier import EarlierRun, sources_of

STAND_IN = r" \((?:quantile|position)\)$"  # the end of the name of a parameter that stands for one


def earlier_runs(earlier: Any, distributions: Any) -> Any:
    """Return a user's `earlier`, with each earlier search in the terms of today's dicts."""
    given = list(earlier) if isinstance(earlier, list | tuple) else [earlier]
    for i, source in enumerate(sources_of(earlier)):
        if source.direction != "maximize" and isinstance(frame := source.trials, pd.DataFrame):
            rows = _values(frame, source.argument)
            params = pd.DataFrame([_in_branch(row, distributions) for row in rows], frame.index)
            others = frame.drop(columns=frame.filter(regex="^param_").columns)
            trials = pd.concat([params.add_prefix("param_"), others], axis=1)
            given[i] = EarlierRun(trials, source.fraction, source.name)
    return given


def _values(frame: pd.DataFrame, argument: str) -> list[dict[str, Any]]:
    """Return each trial's parameters, as `set_params` takes them."""
    params = frame.filter(regex="^param_").rename(columns=lambda name: name.removeprefix("param_"))
    stand_ins = params.filter(regex=STAND_IN).columns
    if len(stand_ins) and re.sub(STAND_IN, "", stand_ins[0]) not in params:
        if "attr_params" not in frame:
            raise ValueError(f"{argument} holds quantiles alone: give that search's result_.")
        return [each if isinstance(each, dict) else {} for each in frame.attr_params]
    rows = params.drop(columns=[*stand_ins, "branch"], errors="ignore").to_dict("records")
    return [
        {re.sub(r"^\d+:", "", name): value for name, value in row.items() if value == value}
        for row in rows
    ]


def _in_branch(values: dict[str, Any], distributions: Any) -> dict[str, Any]:
    """Of a list of dicts, a trial belongs to the one that has most of its names and choices."""
    if not isinstance(distributions, Sequence) or len(distributions) == 1:
        return values

    def misfit(branch: Mapping[str, Any]) -> tuple[int, int]:
        lists = (name for name in values if isinstance(branch.get(name), list))
        unlisted = sum(repr(values[name]) not in map(repr, branch[name]) for name in lists)
        return unlisted + len(values.keys() - branch.keys()), len(branch.keys() - values.keys())

    i = min(range(len(distributions)), key=lambda i: misfit(distributions[i]))
    shares_a_name = values.keys() & distributions[i].keys() or not values
    # No dict has the position −1, so a trial that fits none is left out, with a warning.
    return {"branch": i if shares_a_name else -1} | {f"{i}:{k}": v for k, v in values.items()}
