"""The loop, run for you: in this thread, or on an executor's workers."""

import math
import os
import time
import warnings
from collections.abc import Generator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    wait,
)
from contextlib import closing

import torch
from tqdm.auto import tqdm

from fabolas_botorch._checks import check_count
from fabolas_botorch.tuning._history import Trial
from fabolas_botorch.tuning._outcome import Objective, Outcome
from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._space import SpaceLike
from fabolas_botorch.tuning._tuner import Tuner, TuningFinished
from fabolas_botorch.tuning.strategies._base import Strategy

HOPELESS = 10, 3  # failures in all, and on the full data, without one result
GRACE = 0.1  # of the budget: how long running trials are waited for once it is spent

Outcomes = Generator[tuple[Trial, Outcome], None, None]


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
        space, min_fraction, seed, strategy, storage, device, overhead: As for `Tuner`.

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
    )
    if executor is None:
        outcomes = _one_by_one(tuner, objective)
    else:
        outcomes = _side_by_side(tuner, objective, executor, workers or 1)
    with tuner, closing(outcomes), _Bar(tuner, budget, max_trials, progress) as bar:
        try:
            _tell_all(tuner, outcomes, bar)
        except (KeyboardInterrupt, BrokenExecutor) as cause:
            if isinstance(cause, BrokenExecutor) and tuner.best_config is None:
                raise
            warnings.warn(f"Stopped early by {cause!r}. All results are kept.", stacklevel=2)
            tuner._planner.refit()  # which it may have cut short
        return tuner.result


def _tell_all(tuner: Tuner, outcomes: Outcomes, bar: "_Bar") -> None:
    fractions, error = [], None  # of the failures before any result
    for trial, outcome in outcomes:
        tuner.tell(trial, outcome.loss, outcome.cost, reason=outcome.reason)
        bar.show()
        if tuner.best_config is None:
            fractions.append(trial.fraction)
            error = outcome.error or error
            if len(fractions) >= HOPELESS[0] and fractions.count(1) >= HOPELESS[1]:
                break
    if fractions and tuner.best_config is None:
        error = error or ValueError("objective returned NaN or infinity.")
        error.add_note(
            f"All {len(fractions)} trials failed, at fractions up to {max(fractions):g}."
        )
        raise error


def _one_by_one(tuner: Tuner, objective: Objective) -> Outcomes:
    while trial := _next_trial(tuner):
        yield trial, Outcome.of(objective, trial)


def _side_by_side(tuner: Tuner, objective: Objective, executor: Executor, workers: int) -> Outcomes:
    clock = tuner._clock
    clock.follow_the_wall()
    running: dict[Future[Outcome], tuple[Trial, float]] = {}

    def collect(future: Future[Outcome]) -> tuple[Trial, Outcome]:
        trial, start = running.pop(future)
        try:
            return trial, future.result()
        except Exception as error:  # the worker died, or the call did not reach it
            return trial, Outcome(math.nan, time.perf_counter() - start, error)

    try:
        while True:
            while len(running) < workers and (trial := _next_trial(tuner)):
                running[executor.submit(Outcome.of, objective, trial)] = trial, time.perf_counter()
            patience = clock.left + GRACE * clock.budget + 1
            endless = math.isinf(patience) or tuner.best_config is None
            done, _ = wait(running, None if endless else max(patience, 0), FIRST_COMPLETED)
            if not done:
                return
            yield collect(min(done, key=lambda future: running[future][0].id))
    except (KeyboardInterrupt, BrokenExecutor):
        yield from [collect(future) for future in list(running) if future.done()]
        raise
    finally:
        for future in running:
            future.cancel()


def _next_trial(tuner: Tuner) -> Trial | None:
    try:
        return tuner.ask()
    except TuningFinished:
        return None


class _Bar(tqdm):
    """Counts seconds if there is a budget, and trials if not."""

    monitor_interval = 0  # its thread would make forking a process pool unsafe

    def __init__(self, tuner: Tuner, budget: float | None, trials: int | None, shown: bool) -> None:
        self.tuner, self.in_seconds = tuner, budget is not None
        form = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit}{postfix}"
        unit = "s" if self.in_seconds else "trials"
        super().__init__(total=budget or trials, unit=unit, bar_format=form, disable=not shown)
        self.show()

    def show(self) -> None:
        if self.disable:
            return
        told = [r for r in self.tuner._history.records if r.status != "pending"]
        notes = [f"{len(told)} trials"] * self.in_seconds
        if failed := sum(r.status == "failed" for r in told):
            notes.append(f"{failed} failed")
        if (surrogate := self.tuner._planner.surrogate) is not None:
            notes.append(f"predicted loss {surrogate.best_loss:.4g}")
        count = (
            self.tuner._clock.spent if self.in_seconds else sum(r.purpose != "added" for r in told)
        )
        self.n = min(count, self.total)
        self.set_postfix_str(", ".join(notes))
