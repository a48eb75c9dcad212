"""The loop, run for you."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing
from typing import Any

import torch

from fabolas_botorch._checks import check_count
from fabolas_botorch._fidelities import share_of
from fabolas_botorch._scale import Scale
from fabolas_botorch.records import Direction, Location, despite_interrupt
from fabolas_botorch.running._command import Command
from fabolas_botorch.running._outcome import Objective, Outcome
from fabolas_botorch.search import MakeAcquisition, MakeModel, Strategy
from fabolas_botorch.space import Config, SpaceLike
from fabolas_botorch.tuning._managed import MAX_PAUSED, ManagedTuner
from fabolas_botorch.tuning._options import Options
from fabolas_botorch.tuning._placement import Placement
from fabolas_botorch.tuning._progress_bar import ProgressBar
from fabolas_botorch.tuning._result import Result
from fabolas_botorch.tuning._tuner import Callback
from fabolas_botorch.tuning._workers import Outcomes, one_by_one, side_by_side

# `_is_hopeless` explains these, and docs/tuning.md states them.
LEAST_FAILURES, MOST_FAILURES, FREE_SECONDS = 10, 200, 1.0
MISTAKES = AttributeError, ImportError, LookupError, NameError, OSError, TypeError


def minimize(
    objective: Objective | Command,
    space: SpaceLike,
    *,
    allowed: Callable[[Config], bool] | None = None,
    min_fraction: float | None = None,
    max_fraction: float | None = None,
    scales: Mapping[str, Scale] | None = None,
    max_epochs: int | None = None,
    max_paused: int | None = None,
    budget: float | None = None,
    max_trials: int | None = None,
    tolerance: float | None = None,
    direction: Direction = "minimize",
    initial: Sequence[Mapping[str, Any]] | None = None,
    earlier: Any = None,
    limits: Mapping[str, Any] | None = None,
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
    gpus: Sequence[int | Sequence[int]] | None = None,
    trial_timeout: float | None = None,
    progress: bool = True,
) -> Result:
    """Find the configuration with the lowest loss on the full data. Ctrl-C ends the run early.

    The arguments not listed here are those of `Tuner`.

    With `max_epochs`, a generator that ends early has finished its training. One that raises, or
    yields NaN or infinity after a finite loss, has failed, but its earlier epochs count. Epochs
    before the first finite loss are not scored, and a trial waits up to three epochs past its last
    for one before it fails. A generator that never yields has failed too.

    A worker process continues its own paused generators when it is free. On an executor (except
    threads without a time limit), or after a restart, the training starts again and is charged so.
    Ctrl-C keeps the epochs that a running trial has finished, unless it runs in an executor's
    process. A crash loses those of the running trials alone.

    Args:
        objective: Trains `config` on a `fraction` of the data. It returns the validation loss,
            `(loss, seconds)`, or a dict with "loss", perhaps "cost", and attributes to keep. An
            exception, NaN or infinity is a failed trial. With `max_epochs` it is a generator, which
            yields one of those after each epoch. It may also be a `Command`. When maximizing, the
            dict has "score" in place of "loss". Its attributes may be anything that JSON can hold.
            An objective that returns no number is an error at once.
        space: A `ConfigurationSpace`, or a dict of bounds, choices and distributions.
        max_paused: How many such generators are kept to be continued later; 8 by default.
        budget: The most seconds to spend. With an executor or several workers, this is wall-clock
            time. A run needs a budget, `max_trials` or a `tolerance`. Trials in worker processes
            are stopped in time for the run to end within another tenth, of which they get at least
            half. They stay "pending", and their finished epochs are kept as shorter trials of
            their own if `max_trials` has room.
        executor: An executor that runs the trials. It is left open. With a `trial_timeout` or a
            `Command`, each of its workers keeps a worker process, which exits with the run or after
            an idle minute. Otherwise it may go on with a trial that the budget has cut off. If it
            breaks or is closed, the run ends with a warning, and no configuration counts as failed.
            One dead worker breaks a `ProcessPoolExecutor` for good. Dask replaces the worker, and a
            trial fails only if it kills again.
        workers: How many trials to keep running. Without an executor, several run in worker
            processes, which share out the cores unless `OMP_NUM_THREADS` is set. Each is sent the
            objective once. A process that a trial starts is stopped when the trial ends, or when
            its paused generator is closed.
        gpus: The GPU of each worker, such as `[0, 1]`, or a list of several for each. They are
            numbered as this process sees them. `workers` is their number by default.
        trial_timeout: The most seconds that a trial may run, without its worker's start-up or any
            time in a queue. The trial then runs in a worker process, also on an executor. One that
            is stopped has failed, but its finished epochs count.
        progress: Whether to show a progress bar.

    Returns:
        The best configuration, all trials and the fitted models.

    Raises:
        Exception: The objective's own error, if no trial gives a result. Any error that ends a run
            has the run so far as its attribute `result`. The objective's traceback is kept as a
            note.

    Example:
        >>> from fabolas_botorch import minimize
        >>> def objective(config, fraction):  # It returns a made-up loss, and its seconds.
        ...     return (config["rate"] - 0.3) ** 2 + 0.01 / fraction, 60 * fraction
        >>> options = {"seed": 0, "overhead": 0.1, "progress": False}
        >>> result = minimize(objective, {"rate": (0.0, 1.0)}, max_trials=12, **options)
        >>> round(result.best_config["rate"], 1)
        0.3
    """
    arguments = dict(locals())
    if budget is None and max_trials is None and tolerance is None:
        raise ValueError("minimize needs a budget in seconds, max_trials or a tolerance.")
    if max_paused is not None and max_epochs is None:
        raise ValueError("max_paused needs max_epochs.")
    check_count(
        "max_paused", max_paused := MAX_PAUSED if max_paused is None else max_paused, least=0
    )
    options = Options.of(arguments)
    placement = Placement.of(arguments, options)
    has_checkpoints = placement.template is not None and placement.template.can_resume
    tuner = ManagedTuner(options, max_paused, has_checkpoints)
    try:
        run_to_the_end(tuner, objective, progress, placement)
    except BaseException as error:
        broken = isinstance(error, BrokenExecutor) and tuner.run.has_result
        if not (broken or isinstance(error, KeyboardInterrupt)):
            vars(error).setdefault("result", tuner.result)
            raise
        warnings.warn(f"Stopped early by {error!r}. All results are kept.", stacklevel=2)
    finally:
        despite_interrupt(tuner.end)
    return tuner.result


def maximize(objective: Objective | Command, space: SpaceLike, **options: Any) -> Result:
    """Find the configuration with the highest score. Every "loss" in the result is that score.

    Args:
        objective: A function as for `minimize`, which returns a score.
        space: A `ConfigurationSpace`, or a dict of bounds, choices and distributions.
        options: Any other argument of `minimize`.

    Returns:
        The best configuration, all trials and the fitted models.

    Example:
        >>> from fabolas_botorch import maximize
        >>> def accuracy(config, fraction):
        ...     return {"linear": 0.7, "tree": 0.9}[config["model"]]
        >>> space = {"model": ["linear", "tree"]}
        >>> maximize(accuracy, space, max_trials=8, progress=False).best_config
        {'model': 'tree'}
    """
    return minimize(objective, space, direction="maximize", **options)


def run_to_the_end(
    tuner: ManagedTuner, objective: Any, progress: bool, placement: Placement | None = None
) -> None:
    """Run the tuner's trials until it has no more. Any error gets through, as does Ctrl-C."""
    if placement is None or placement.is_in_this_thread:
        outcomes = one_by_one(tuner, objective)
    else:
        outcomes = side_by_side(tuner, objective, placement)
    try:
        with closing(outcomes), ProgressBar(tuner, *tuner.ends, progress) as bar:
            try:
                _tell_all(tuner, outcomes, bar)
            except (KeyboardInterrupt, SystemExit) as interrupt:
                # If it came during a `tell`, other trials may have ended since. They are kept.
                for trial, outcome in itertools.chain([outcomes.throw(interrupt)], outcomes):
                    tuner.tell_outcome(trial, outcome)
    except (KeyboardInterrupt, SystemExit):
        tuner.keep_epochs_so_far()
        raise


def _tell_all(tuner: ManagedTuner, outcomes: Outcomes, bar: ProgressBar) -> None:
    """Tell each outcome. If there is never a result, raise the objective's error."""
    fractions, seconds, error = [], 0.0, None  # These are of the failures before any result.
    for trial, outcome in outcomes:
        if outcome.error and outcome.malformed and not tuner.run.has_result:
            raise outcome.error
        tuner.tell_outcome(trial, outcome)
        bar.show()
        if not tuner.run.has_result:
            fractions.append(trial.fraction)
            seconds, error = seconds + outcome.cost, outcome.error or error
            largest = share_of(tuner.run.setup.fidelities.ladder[-1])
            if _is_hopeless(fractions, largest, seconds, outcome):
                break
    if fractions and not tuner.run.has_result:
        error = error or ValueError("objective returned NaN or infinity.")
        error.add_note(
            f"All {len(fractions)} trials failed, at fractions up to {max(fractions):g}."
        )
        raise error
    if not tuner.run.has_result:
        warnings.warn("The run ended before any trial had a result.", stacklevel=3)


def _is_hopeless(fractions: list[float], largest: float, seconds: float, last: Outcome) -> bool:
    """Return whether to give up, after nothing but failures at these fractions in these seconds.

    An objective may refuse most of the space at once, so failures that cost nothing may go on for
    longer, unless the `last` one lost its worker, or its error points to a mistake in the code.
    """
    if len(fractions) < LEAST_FAILURES or sum(f >= largest for f in fractions) < 3:
        return False
    is_mistake = isinstance(last.error, MISTAKES) or last.stopped is not None
    return is_mistake or seconds > FREE_SECONDS or len(fractions) >= MOST_FAILURES
