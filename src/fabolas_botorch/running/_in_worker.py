"""What a worker process does with each task."""

import contextlib
import math
import os
import pickle
import sys
import time
import traceback
from dataclasses import replace
from typing import NamedTuple

import psutil

from fabolas_botorch.running import _guard, _processes
from fabolas_botorch.running._outcome import Objective, Outcome, detached
from fabolas_botorch.running._program import run_program
from fabolas_botorch.running._task import Task
from fabolas_botorch.running._training import Training, run_trial


class Started(NamedTuple):
    """The trial's time starts now."""

    pid: int


class Progress(NamedTuple):
    """The outcome so far. It has only the epochs from `first` on, since the others were sent."""

    first: int
    outcome: Outcome


class Ended(NamedTuple):
    outcome: Outcome
    is_paused: bool


class _State:
    """What the worker keeps between trials."""

    def __init__(self) -> None:
        self.objective: Objective
        self.at_import: set[psutil.Process] = set()  # Loading the objective started these.
        self.paused: dict[int, tuple[Training, set[psutil.Process]]] = {}
        self.epochs_sent, self.so_far = 0, Outcome([], 0.0)  # These are of the running trial.

    @property
    def spared(self) -> set[psutil.Process]:
        """The processes that may outlast a trial. A paused training needs its data loaders."""
        return self.at_import.union(*(processes for _, processes in self.paused.values()))


_state = _State()


def run_task(objective: bytes | None, sent: bytes, unwanted: list[int], patience: float) -> None:
    """Run a task, and tell the owner of its start, each epoch and its end.

    Args:
        objective: The pickled objective, which comes with a worker's first task only.
        sent: The pickled task.
        unwanted: The ids of paused trainings to close first.
        patience: The seconds between SIGTERM and SIGKILL for the processes that the trial leaves.
    """
    try:
        _run_and_tell(objective, sent, unwanted, patience)
    except BaseException:  # A signal handler can raise anywhere, and the owner must hear of it.
        traceback.print_exc()
        os._exit(1)


def _run_and_tell(
    objective: bytes | None, sent: bytes, unwanted: list[int], patience: float
) -> None:
    try:
        if objective is not None:
            _state.objective = pickle.loads(objective)
            _state.at_import = _processes.descendants()
        task = pickle.loads(sent)
    except BaseException as error:
        error.add_note("A worker process raised this as it loaded the objective.")
        _guard.news.send(Ended(Outcome(math.nan, 0.0, detached(error), stopped="set-up"), False))
        return
    _guard.news.send(Started(os.getpid()))
    start, _state.epochs_sent, _state.so_far = time.perf_counter(), 0, Outcome([], 0.0)
    try:
        close_paused(unwanted, patience)
        outcome = _run(task, patience)
    except BaseException as error:  # `sys.exit` in an objective ends that trial alone.
        so_far = replace(_state.so_far, cost=time.perf_counter() - start)
        outcome = so_far.failed(task.trial, detached(error))
    outcome.seconds = time.perf_counter() - start
    if outcome.training is not None:
        _state.paused[task.trial.id] = outcome.training, _processes.descendants(_state.spared)
    _stop_processes_left(patience)
    for stream in sys.stdout, sys.stderr:  # A later kill would lose what is still in a buffer.
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    _guard.news.send(Ended(outcome, outcome.training is not None))


def close_paused(ids: list[int] | None, patience: float) -> None:
    """Close these paused trainings, or with None all of them, and stop their processes."""
    if ids := list(_state.paused) if ids is None else ids:
        for id in ids:
            _state.paused.pop(id)[0].close()
        _stop_processes_left(patience)


def _stop_processes_left(patience: float) -> None:
    _processes.close_shared_pools(_state.spared)
    _processes.stop_descendants(patience, _state.spared)


def _run(task: Task, patience: float) -> Outcome:
    trial = task.trial
    if task.launch is not None:
        return run_program(task, _report, patience)
    if task.max_epochs is None:
        return run_trial(_state.objective, trial, task.quantity)
    paused = _state.paused.pop(trial.resumes.id, None) if trial.resumes else None
    training = paused[0] if paused else Training(task.max_epochs)
    outcome = training.advance(_state.objective, trial, task.quantity, _report)
    if task.may_pause:
        return outcome
    training.close()
    return replace(outcome, training=None)


def _report(so_far: Outcome) -> None:
    assert isinstance(so_far.loss, list)
    first, _state.epochs_sent = min(_state.epochs_sent, len(so_far.loss)), len(so_far.loss)
    _state.so_far = so_far
    new = replace(so_far, loss=so_far.loss[first:], by_epoch=(so_far.by_epoch or [])[first:])
    _guard.news.send(Progress(first, new))
