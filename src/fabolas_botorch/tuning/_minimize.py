"""The loop, run for you."""

import os
import warnings
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing

import torch

from fabolas_botorch._checks import check_count
from fabolas_botorch.tuning._outcome import Objective
from fabolas_botorch.tuning._progress_bar import ProgressBar
from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._tuner import Tuner
from fabolas_botorch.tuning._workers import Outcomes, one_by_one, side_by_side
from fabolas_botorch.tuning.fitting._factory import MakeModel
from fabolas_botorch.tuning.space._space import SpaceLike
from fabolas_botorch.tuning.strategies._base import Strategy
from fabolas_botorch.tuning.strategies._custom import MakeAcquisition

# Without one result, the run gives up after this many failures, some of them on the full data.
HOPELESS, HOPELESS_ON_FULL_DATA = 10, 3


def minimize(
    objective: Objective,
    space: SpaceLike,
    *,
    min_fraction: float = 1 / 64,
    budget: float | None = None,
    max_trials: int | None = None,
    seed: int | None = None,
    strategy: str | Strategy = "auto",
    storage: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    overhead: float | None = None,
    model: MakeModel | None = None,
    acquisition: MakeAcquisition | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Result:
    """Find the configuration with the lowest loss on the full data. Ctrl-C ends the run early.

    Args:
        objective: Trains `config` on a `fraction` of the data, and returns the validation loss, or
            `(loss, seconds)`. An exception, NaN or infinity is a failed trial.
        budget, max_trials: As for `Tuner`; one of the two is needed. With an executor, the budget
            is wall-clock time.
        executor: Runs the trials. It is left open.
        workers: How many trials to keep running on the executor.
        progress: Whether to show a progress bar.
        space, min_fraction, seed, strategy, storage, device, overhead, model, acquisition: As for
            `Tuner`.

    Raises:
        The objective's own error, if no trial gives a result.
    """
    if not callable(objective):
        raise TypeError(
            f"objective must be a function of (config, fraction), not {type(objective)}."
        )
    if budget is None and max_trials is None:
        raise ValueError("minimize needs a budget in seconds, or max_trials.")
    if executor is not None:
        check_count("workers, the executor's number of workers,", workers)
    elif workers not in (None, 1):
        raise ValueError("workers needs an executor, such as ProcessPoolExecutor(workers).")
    tuner = Tuner(
        space,
        min_fraction=min_fraction,
        budget=budget,
        max_trials=max_trials,
        seed=seed,
        strategy=strategy,
        storage=storage,
        device=device,
        overhead=overhead,
        model=model,
        acquisition=acquisition,
    )
    if executor is None:
        outcomes = one_by_one(tuner, objective)
    else:
        outcomes = side_by_side(tuner, objective, executor, workers or 1)
    with tuner, closing(outcomes), ProgressBar(tuner, budget, max_trials, progress) as bar:
        try:
            _tell_all(tuner, outcomes, bar)
        except (KeyboardInterrupt, BrokenExecutor) as cause:
            if isinstance(cause, BrokenExecutor) and tuner.best_config is None:
                raise
            warnings.warn(f"Stopped early by {cause!r}. All results are kept.", stacklevel=2)
        return tuner.result


def _tell_all(tuner: Tuner, outcomes: Outcomes, bar: ProgressBar) -> None:
    fractions, error = [], None  # of the failures before any result
    for trial, outcome in outcomes:
        tuner.tell(trial, outcome.loss, outcome.cost, reason=outcome.reason)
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
