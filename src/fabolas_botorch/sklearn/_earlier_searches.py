"""Earlier searches, read by their parameters' values, since their quantiles may mean others now."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fabolas_botorch.records._headers import frame_of, renamed
from fabolas_botorch.space._parameter import STAND_IN
from fabolas_botorch.tuning._earlier_sources import sources_of


def earlier_runs(earlier: Any, distributions: Any, limited: Collection[str] = ()) -> Any:
    """Return a user's `earlier`, with each earlier search in the terms of today's dicts.

    `limited` holds the names that have a limit today.
    """
    given = list(earlier) if isinstance(earlier, list | tuple) else [earlier]
    for i, source in enumerate(sources_of(earlier)):
        if source.direction != "maximize" and isinstance(frame := source.trials, pd.DataFrame):
            # An untuned estimator from outside that search's space has no stand-ins.
            if len((stand_ins := frame.filter(regex=f"^param_(branch$|.*{STAND_IN})")).columns):
                frame = frame[stand_ins.notna().any(axis=1)]
            rows = [_in_branch(row, distributions) for row in _values(frame, source.argument)]
            columns = {c: frame[c] for c in frame if not str(c).startswith("param_")}
            for name in dict.fromkeys(name for row in rows for name in row):
                values = [row.get(name, math.nan) for row in rows]
                columns[f"param_{name}"] = pd.Series(values, frame.index, object)
            for name in set(limited) - {"cost"}:
                means = _means(frame, name)
                if not all(pd.isna(mean) is True for mean in means):
                    columns[f"attr_{name}"] = pd.Series(means, frame.index, object)
            given[i] = replace(source, trials=frame_of(columns))
    return given


def _means(frame: pd.DataFrame, name: str) -> list[Any]:
    """Return each trial's mean of a limited metric or time, however the earlier search kept it."""

    def plain(name: str) -> str:
        return name.casefold().removeprefix("mean_").removeprefix("test_")

    attrs = [c for c in frame if str(c).casefold().startswith("attr_")]
    alike = [c for c in attrs if plain(c[len("attr_") :]) == plain(name)]
    alike.sort(key=lambda header: header != f"attr_{name}")
    evaluations = [c for c in attrs if c.startswith("attr_evaluation ")]

    def mean(row: dict[str, Any]) -> Any:
        if kept := [row[c] for c in alike if pd.isna(row[c]) is not True]:
            return kept[0]
        # A released store has only the scores of each fold, at each epoch that was scored.
        scored = [row[c] for c in evaluations if isinstance(row[c], dict)]
        scores = max(scored, key=lambda each: each["epoch"])["facts"][-1] if scored else {}
        return next((np.mean(v) for k, v in scores.items() if plain(k) == plain(name)), math.nan)

    return [mean(row) for row in frame.to_dict("records")]


def _values(frame: pd.DataFrame, argument: str) -> list[dict[str, Any]]:
    """Return each trial's parameters, as `set_params` takes them."""
    params = frame.filter(regex="^param_")
    params = renamed(params, {name: name.removeprefix("param_") for name in params})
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
