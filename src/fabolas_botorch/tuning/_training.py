"""Running a trial. With epochs, that starts a generator objective or continues one."""

import contextlib
import math
import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fabolas_botorch.records import Trial
from fabolas_botorch.tuning._outcome import Objective, Outcome, attempt, read_result, running

UNSCORED: Any = object()  # The scikit-learn search yields this for an epoch without a loss.
_END: Any = object()


def run_trial(
    objective: Objective, trial: Trial, quantity: str, training: "Training | None" = None
) -> Outcome:
    """Run one trial. It takes the whole `Trial`, because Dask merges calls with equal arguments."""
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
        """Train up to the trial's last epoch. The generator is closed if it ends or fails first."""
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
        """A generator cannot be pickled, so another process gets None, and starts again."""
        return type(None), ()


class _NotAGenerator(TypeError):
    """The objective of a run with epochs returned, and did not yield."""


def _steps_of(objective: Objective, trial: Trial) -> Generator[Any, None, None]:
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
