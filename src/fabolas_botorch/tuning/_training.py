"""Running a trial. With epochs, that starts a generator objective or carries one on."""

import contextlib
import math
import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fabolas_botorch.tuning._outcome import (
    Objective,
    Outcome,
    Reported,
    attempt,
    read_result,
    running,
)
from fabolas_botorch.tuning.records._history import Trial

UNSCORED: Any = object()  # which our own front ends yield for an epoch without a loss
_END: Any = object()


def run_trial(
    objective: Objective, trial: Trial, quantity: str, training: "Training | None" = None
) -> Outcome:
    """It takes the whole trial because Dask merges calls whose arguments are equal."""
    if trial.epochs is None:
        return attempt(
            partial(objective, trial.config, trial.fraction), trial, quantity, read_result
        )
    if training is None:
        training = Training(objective, trial := replace(trial, resumes=None))
    return training.advance(trial, quantity)


class Training:
    """A generator objective, from its first trial to its last."""

    def __init__(self, objective: Objective, trial: Trial) -> None:
        self.trial, self.epochs = trial, 0
        self._steps = _steps_of(objective, trial)

    def advance(self, trial: Trial, quantity: str) -> Outcome:
        """Up to the trial's last epoch. It is closed if it ends or fails before that."""
        assert trial.epochs is not None
        losses: list[float | None] = []
        self.trial, outcome = trial, Outcome(losses, 0.0, resumed=self.epochs > 0)
        while self.epochs < trial.epochs:
            epoch = attempt(partial(next, self._steps, _END), trial, quantity, _read_epoch)
            outcome.cost += epoch.cost
            outcome.attrs |= epoch.attrs
            new = epoch.loss if isinstance(epoch.loss, list) else [epoch.loss]
            losses += new
            if not new or not math.isfinite(new[0] or 0.0):
                self.close()
                malformed = epoch.malformed or isinstance(epoch.error, _NotAGenerator)
                return replace(outcome, error=epoch.error, malformed=malformed)
            self.epochs += 1
        return replace(outcome, training=self)

    def close(self) -> None:
        try:
            with running(self.trial):
                self._steps.close()
        except Exception as error:
            warnings.warn(f"objective raised {error!r} as it was closed.", stacklevel=2)

    def __reduce__(self) -> tuple[Any, ...]:
        """A generator cannot travel, so a trial in another process starts again."""
        return type(None), ()


class _NotAGenerator(TypeError):
    pass


def _steps_of(objective: Objective, trial: Trial) -> Generator[Reported, None, None]:
    steps = objective(trial.config, trial.fraction)
    if not isinstance(steps, Iterator):
        raise _NotAGenerator(
            f"With max_epochs, objective must yield a loss after each epoch, not return {steps!r}."
        )
    with contextlib.closing(steps) if isinstance(steps, Generator) else contextlib.nullcontext():
        if (first := next(steps, _END)) is _END:
            raise ValueError("objective ended without yielding a loss.")
        yield first
        yield from steps


def _read_epoch(result: Any, seconds: float, quantity: str) -> Outcome:
    if result is _END or result is UNSCORED:
        return Outcome([], seconds) if result is _END else Outcome([None], 0.0)
    return read_result(result, seconds, quantity)
