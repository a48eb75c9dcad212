"""Earlier runs for a sampler, which only learns the space as its study goes on."""

import math
import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from optuna import Study

from fabolas_botorch.records import History, PastRun, as_frame
from fabolas_botorch.records._constraints import constraint_columns
from fabolas_botorch.records._frames import finished_rows
from fabolas_botorch.records._headers import PARAM, renamed
from fabolas_botorch.records._limited import number_in_cell
from fabolas_botorch.records._studies import study_frame
from fabolas_botorch.space import Space
from fabolas_botorch.space._parameter import plain
from fabolas_botorch.tuning._earlier_sources import past_runs, sources_of


class EarlierStudies:
    """A user's `earlier`. Files are read at once, and `fraction` names the share of the data."""

    def __init__(self, earlier: Any, fraction: str) -> None:
        self.sources = [replace(s, trials=_frame(s.trials, fraction)) for s in sources_of(earlier)]

    def __len__(self) -> int:
        return len(self.sources)

    def in_space(self, today: History, warn: bool, limited: Collection[str] = ()) -> list[PastRun]:
        return past_runs(self.sources, today, warn, limited)

    def best_params(self, study: Study, gaps_as_none: bool = False) -> dict[str, Any]:
        """Return the last run's best within its constraints, which needs no knowledge of the space.

        A user's frame has a gap both for the choice None and for a parameter that was not asked
        for. With `gaps_as_none`, each becomes None, which does no harm in the plan of a trial.
        """
        source, direction = self.sources[-1], study.direction.name.lower()
        frame = as_frame(source.trials, Space({"": 0}, torch.device("cpu")), direction)
        ranked = _ranked(frame := finished_rows(frame), direction)
        if source.direction not in (None, direction) or len(ranked) == 0:
            cause = "has no result" if len(ranked) == 0 else f"has the direction {source.direction}"
            raise ValueError(f"{source.argument} cannot be used, since it {cause}.")
        if ranked.excess.iloc[0] > 0:
            warnings.warn(
                f"No trial of {source.argument} meets its constraints, so the nearest is taken.",
                stacklevel=3,
            )
        params = {}
        for header in (c for c in frame if str(c).startswith(PARAM)):
            value = _value(frame[header], ranked.index[0])
            if pd.isna(value) is not True or (value is None and source.is_exact):
                params[header.removeprefix(PARAM)] = value
            elif gaps_as_none and not source.is_exact:
                params[header.removeprefix(PARAM)] = None
        return params


def _ranked(frame: pd.DataFrame, direction: str) -> pd.DataFrame:
    """Return the results by their places in the frame, and the best first.

    A configuration is as far over its constraints as its largest trial is. That `excess` ranks
    first, then the size, and then the loss.
    """

    def numbers(header: str, default: float = math.nan) -> np.ndarray:
        cells = frame.get(header, [default] * len(frame))
        return np.array([number_in_cell(cell) for cell in cells], float)

    params = [frame[c] for c in frame if str(c).startswith(PARAM)]
    broken = (np.fmax(numbers(header), 0) for header in constraint_columns(frame))
    results = pd.DataFrame(
        {
            "config": [ascii(values) for values in zip(*params, strict=True)] or "",
            "excess": sum(broken, np.zeros(len(frame))),
            "fraction": numbers("fraction", 1.0),
            "loss": numbers("loss"),
        }
    ).dropna(subset="loss")
    largest = results.sort_values(["fraction", "excess"]).groupby("config").excess.transform("last")
    return results.assign(excess=largest).sort_values(
        ["excess", "fraction", "loss"], ascending=[True, False, direction == "minimize"]
    )


def _value(column: pd.Series, place: int) -> Any:
    """Return a cell's value. pandas holds integers as floats in a column that has gaps."""
    value = plain(column.iloc[place])
    was_whole = column.dtype.kind == "f" and column.hasnans and (column.dropna() % 1 == 0).all()
    return int(value) if was_whole and pd.notna(value) else value


def _frame(trials: Any, fraction: str) -> pd.DataFrame:
    """Return a study as a frame that also has its reports."""
    if not isinstance(trials, pd.DataFrame):
        trials = study_frame(trials, "intermediate_values")
    return renamed(trials, {f"params_{fraction}": "params_fraction"})
