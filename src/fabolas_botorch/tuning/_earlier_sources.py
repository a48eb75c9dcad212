"""Reading what a user gives as `earlier`."""

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fabolas_botorch import records
from fabolas_botorch._checks import MAX_FORECAST, check_fraction
from fabolas_botorch.records import History, PastRun, StorageError
from fabolas_botorch.tuning._result import Result

MAX_EARLIER = 100  # runs; a documented limit


@dataclass(frozen=True, eq=False)
class EarlierRun:
    """An earlier run for `earlier=`, with what you know of it.

    A frame needs only `loss` and some `param_` columns. The space may have changed since the run:

    - Trials outside a narrower range still count, up to one and a half widths away. Nothing is
      known yet of the new part of a wider one.
    - Up to eight new choices get one of the first trials each. The trials of a choice that is gone
      are left out.
    - If a parameter is new or a cell is empty, those trials count as having been at its default, or
      its middle. The effect of a parameter that is gone counts as noise.
    - Curves are cut to today's `max_epochs`, and a run without epochs counts as trained to the end.
      If today has no epochs, only trainings that reached their end count.

    Args:
        run: A `Result`, the path of a store, a frame of trials or an Optuna study.
        fraction: Its full data as a share of today's: 0.5 if the data has doubled since.
        name: What the result calls it. By default it is the file's name, or its place in the list.

    Example:
        >>> from fabolas_botorch import EarlierRun, Tuner, minimize
        >>> space = {"rate": (0.0, 1.0)}
        >>> last_week = minimize(lambda c, s: c["rate"] + 1 / s, space, max_trials=6)
        >>> tuner = Tuner(space, earlier=EarlierRun(last_week, fraction=0.5))
        >>> tuner.best_config == last_week.best_config
        True
    """

    run: Any
    fraction: float = 1.0
    name: str | None = None

    def __post_init__(self) -> None:
        check_fraction("fraction", self.fraction, most=MAX_FORECAST)
        if isinstance(self.run, EarlierRun | list | tuple):
            raise TypeError("run must be one run: give each its own EarlierRun.")


@dataclass(frozen=True, eq=False)
class Source:
    """An earlier run that has been read from its file, but not yet put into today's space."""

    argument: str  # What a message calls it.
    name: str
    fraction: float
    trials: Any  # A frame or an Optuna study.
    direction: str | None  # A frame does not say.

    @property
    def is_exact(self) -> bool:
        """Whether its values are the trials' own. A user's frame may have lost their types."""
        return self.direction is not None


def read(
    earlier: Any, today: History, storage: Any, limited: Collection[str] = ()
) -> list[PastRun]:
    """Return a user's `earlier` in today's space. None of them may be today's own `storage`."""
    for each in earlier if isinstance(earlier, list | tuple) else [earlier]:
        run = each.run if isinstance(each, EarlierRun) else each
        is_file = storage is not None and isinstance(run, str | os.PathLike)
        if is_file and records.path_of(run) == records.path_of(storage):
            raise ValueError("storage and earlier name the same file: give storage another file.")
    return past_runs(sources_of(earlier), today, limited=limited)


def sources_of(earlier: Any) -> list[Source]:
    """Return the runs in a user's `earlier`, which is one run or a list of them."""
    is_list = isinstance(earlier, list | tuple)
    if is_list and len(earlier) > MAX_EARLIER:
        raise ValueError(f"earlier has {len(earlier):,} runs, but may have {MAX_EARLIER}.")
    if not is_list:
        return [_source(earlier, "earlier")]
    return [_source(each, f"earlier[{i}]") for i, each in enumerate(earlier)]


def past_runs(
    sources: Sequence[Source], today: History, warn: bool = True, limited: Collection[str] = ()
) -> list[PastRun]:
    """Put the runs into today's space, and say in one warning what could not be used.

    `limited` holds the names that have a limit today.
    """
    runs, notes = [], []
    for source in sources:
        try:
            if source.direction not in (None, today.direction):
                raise ValueError(f"Its direction is {source.direction}, not {today.direction}.")
            if source.fraction != 1 and today.space.fidelities.scales:
                raise ValueError("Its fraction must be 1, since this run has scales in its place.")
            frame = records.as_frame(source.trials, today.space, today.direction)
            kept, own = records.related_records(
                frame, today.space, today.sign, limited, source.is_exact
            )
        except ValueError as error:
            raise ValueError(f"{source.argument} cannot be used. {error}") from None
        renumbered = [replace(record, id=id) for id, record in enumerate(kept)]
        runs.append(PastRun(source.name, float(source.fraction), renumbered))
        notes += [f"{source.argument}: {' '.join(own)}"] if own else []
    if notes and warn:
        warnings.warn(
            "\n".join(["Not all of earlier could be used as it is.", *notes]), stacklevel=4
        )
    return runs


def _source(given: Any, argument: str) -> Source:
    if isinstance(given, Source):  # A front end has read it already.
        return given
    given = given if isinstance(given, EarlierRun) else EarlierRun(given)
    run, name, direction = getattr(given.run, "result_", given.run), argument, None
    if isinstance(run, str | os.PathLike):
        try:
            stored = records.read_store(run)
        except StorageError as error:
            hint = "Give a CSV file as a frame, and Optuna's storage as a study."
            raise StorageError(f"{argument} cannot be used: {error} {hint}") from None
        name, direction = os.path.basename(run), stored.settings.get("direction", "minimize")
        run = records.to_frame(stored.records, stored.space)
    elif isinstance(run, Result):
        run, direction = run.trials, run._found.history.direction
    elif hasattr(run, "trials_dataframe"):
        direction = " and ".join(each.name.lower() for each in run.directions)
    elif hasattr(run, "param_distributions"):
        raise TypeError(
            f"{argument} is a {type(run).__name__} without a result_. It must be a "
            "FabolasSearchCV that has been fitted."
        )
    elif not isinstance(run, pd.DataFrame):
        raise TypeError(
            f"{argument} must be a Result, the path of a store, a frame of trials or an Optuna "
            f"study, not {type(run)}."
        )
    return Source(argument, records.printable(given.name or name), given.fraction, run, direction)
