"""The loop, run for you."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from fabolas_botorch._checks import check_count
from fabolas_botorch.tuning._arguments import check_function
from fabolas_botorch.tuning._outcome import Objective
from fabolas_botorch.tuning._pausing import Paused
from fabolas_botorch.tuning._progress_bar import ProgressBar
from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._tuner import Callback, Tuner, ledger_of
from fabolas_botorch.tuning._workers import Outcomes, one_by_one, side_by_side
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.records._history import Direction
from fabolas_botorch.tuning.records._store import Location
from fabolas_botorch.tuning.space._space import SpaceLike
from fabolas_botorch.tuning.strategies._base import Strategy
from fabolas_botorch.tuning.strategies._candidates import PAUSED
from fabolas_botorch.tuning.strategies._custom import MakeAcquisition

# Without one result, the run gives up after this many failures, some of them on the full data.
HOPELESS, HOPELESS_ON_FULL_DATA = 10, 3


def minimize(
    objective: Objective,
    space: SpaceLike,
    *,
    min_fraction: float = 1 / 64,
    max_epochs: int | None = None,
    max_paused: int | None = None,
    budget: float | None = None,
    max_trials: int | None = None,
    tolerance: float | None = None,
    direction: Direction = "minimize",
    initial: Sequence[Mapping[str, Any]] | None = None,
    callbacks: Sequence[Callback] | None = None,
    seed: int | None = None,
    strategy: str | Strategy = "auto",
    storage: Location | None = None,
    device: str | torch.device | None = None,
    overhead: float | None = None,
    model: MakeModel | None = None,
    acquisition: MakeAcquisition | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Result:
    """Find the configuration with the lowest loss on the full data. Ctrl-C ends the run early.

    The arguments not listed here are those of `Tuner`.

    Args:
        objective: Trains `config` on a `fraction` of the data. It returns the validation loss,
            `(loss, seconds)`, or a dict with "loss", perhaps "cost", and attributes to keep.
            An exception, NaN or infinity is a failed trial. With `max_epochs` it is a generator,
            which yields one of those after each epoch.
        max_paused: How many such generators are kept to be carried on later; 8 by default.
        budget, max_trials, tolerance: One of them is needed. With an executor, the budget is
            wall-clock time.
        executor: Runs the trials. It is left open.
        workers: How many trials to keep running on the executor.
        progress: Whether to show a progress bar.

    Raises:
        The objective's own error, if no trial gives a result. Any error that ends a run has the
        run so far as its attribute `result`.
    """
    check_function("objective", objective, "config", "fraction")
    if budget is None and max_trials is None and tolerance is None:
        raise ValueError("minimize needs a budget in seconds, max_trials or a tolerance.")
    if executor is not None:
        check_count("workers, the executor's number of workers,", workers)
    elif workers not in (None, 1):
        raise ValueError("workers needs an executor, such as ProcessPoolExecutor(workers).")
    if max_paused is not None and max_epochs is None:
        raise ValueError("max_paused needs max_epochs.")
    max_paused = PAUSED if max_paused is None else max_paused
    check_count("max_paused", max_paused, least=0)
    tuner = Tuner(
        space,
        min_fraction=min_fraction,
        max_epochs=max_epochs,
        budget=budget,
        max_trials=max_trials,
        tolerance=tolerance,
        direction=direction,
        initial=initial,
        callbacks=callbacks,
        seed=seed,
        strategy=strategy,
        storage=storage,
        device=device,
        overhead=overhead,
        model=model,
        acquisition=acquisition,
    )
    paused = Paused(tuner, max_paused)
    if executor is None:
        outcomes = one_by_one(tuner, objective, paused)
    else:
        outcomes = side_by_side(tuner, objective, paused, executor, workers or 1)
    try:
        with (
            closing(paused),
            closing(outcomes),
            ProgressBar(tuner, budget, max_trials, progress) as bar,
        ):
            _tell_all(tuner, outcomes, paused, bar)
    except BaseException as error:
        broken = isinstance(error, BrokenExecutor) and tuner.best_config is not None
        if not (broken or isinstance(error, KeyboardInterrupt)):
            vars(error).setdefault("result", tuner.result)
            raise
        warnings.warn(f"Stopped early by {error!r}. All results are kept.", stacklevel=2)
    finally:
        ledger_of(tuner).close(orderly=False)  # a trial that is still running may be hanging
    return tuner.result


def maximize(objective: Objective, space: SpaceLike, **options: Any) -> Result:
    """As `minimize`, for a score. Every "loss" in the result is then that score."""
    return minimize(objective, space, direction="maximize", **options)


def _tell_all(tuner: Tuner, outcomes: Outcomes, paused: Paused, bar: ProgressBar) -> None:
    fractions, error = [], None  # of the failures before any result
    for trial, outcome in outcomes:
        if outcome.error and outcome.malformed and tuner.best_config is None:
            raise outcome.error
        trial = trial if outcome.resumed else replace(trial, resumes=None)
        tuner.tell(trial, outcome.loss, outcome.cost, reason=outcome.reason, attrs=outcome.attrs)
        paused.put(trial, outcome)
        bar.show()
        if tuner.best_config is None:
            fractions.append(trial.fraction)
            error = outcome.error or error
            if len(fractions) >= HOPELESS and fractions.count(1) >= HOPELESS_ON_FULL_DATA:
                break
    if fractions and tuner.best_config is None:
        error = error or ValueError("objective returned NaN or infinity.")
        error.add_note(
            f"All {len(fractions)} trials failed, at fractions up to {max(fractions):g}."
        )
        raise error
    if tuner.best_config is None:
        warnings.warn("The run ended before any trial had a result.", stacklevel=3)
