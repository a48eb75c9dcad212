"""The clock of a race: the seconds of a tuner's trials, plus its own processor time."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fabolas_botorch._trial import Config
from fabolas_botorch.benchmark._job import Job
from fabolas_botorch.benchmark._scores import places, value_at


class Trial(NamedTuple):
    """A finished trial. Its `share` of a full run counts both its rows and its epochs."""

    end: float
    config: Config
    share: float
    loss: float


# A tuner that names no incumbent gets one by each of these, and is scored by the better.
RULES: tuple[Callable[[Trial], Any], ...] = (
    lambda trial: trial.loss,
    lambda trial: (-trial.share, trial.loss),
)


class TimeIsUp(BaseException):
    """The budget is spent. It is no `Exception`, so that no tuner takes it for a failed trial."""


class Clock:
    """Runs the trials of one tuner on a job, and keeps its incumbents.

    The tuner's own time counts from its first call of the clock, so its imports are free.

    Args:
        job: What is tuned.
        own_limit: The seconds of its own after which the tuner is stopped.

    Attributes:
        own: The tuner's own seconds so far.
        trials: Those that have ended within the budget.
    """

    def __init__(self, job: Job, own_limit: float = math.inf) -> None:
        self.job, self.own_limit = job, own_limit
        self.own, self._training, self.trials = 0.0, 0.0, list[Trial]()
        self._named = list[tuple[float, Config]]()
        self._trainings = dict[str, tuple[Iterator[tuple[float, float]], list[float]]]()
        self._full_losses = dict[str, float]()
        self._running_since: float | None = None

    @property
    def now(self) -> float:
        """The seconds on the clock when the tuner last called it."""
        return self._training + self.own

    def run(self, tuner: Callable[..., Any], seed: int) -> None:
        """Call `tuner(clock, seed)`, and stop it once the budget is spent."""
        with contextlib.suppress(TimeIsUp):
            tuner(self, seed)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Do not charge the tuner for what happens inside."""
        if self._running_since is not None:
            self.own += time.process_time() - self._running_since
        yield
        self._running_since = time.process_time()

    def train(
        self, config: Config, fraction: Any = 1.0, epochs: int | None = None, resume: bool = True
    ) -> tuple[list[float], float]:
        """Return the losses up to that epoch, by default the last, and the seconds that it added.

        With epochs, a training of the same configuration and rows goes on where it had paused.
        """
        with self.stopped():
            last, key, seconds = self.job.max_epochs or 1, _key(config, fraction), 0.0
            if key not in self._trainings or not resume or self.job.max_epochs is None:
                self._trainings[key] = self.job.train(config, fraction), []
            (training, losses), epochs = self._trainings[key], epochs or last
            for loss, taken in itertools.islice(training, max(epochs - len(losses), 0)):
                losses.append(loss)
                seconds, self._training = seconds + taken, self._training + taken
                if self.now > self.job.budget or self.own > self.own_limit:
                    raise TimeIsUp
            share = epochs / last * (1.0 if isinstance(fraction, dict) else fraction)
            self.trials.append(Trial(self.now, config, share, min(losses[:epochs])))
            # This saves a live training for the score. A table may score in a way of its own.
            if fraction == 1 and epochs == last and self.job.full_losses is None:
                self._full_losses[_key(config)] = min(losses)
        return losses[:epochs], seconds

    def evaluate(self, config: Config, share: float = 1.0) -> tuple[float, float]:
        """Return the loss and the seconds of that share of the epochs, or if none, of the rows."""
        if self.job.max_epochs is None:
            losses, seconds = self.train(config, share)
        else:
            losses, seconds = self.train(config, 1.0, max(round(share * self.job.max_epochs), 1))
        return min(losses), seconds

    def recommend(self, config: Config | None, at: float | None = None) -> None:
        """Note the tuner's incumbent. One that times its own trials says `at` which second."""
        with self.stopped():
            last = self._named[-1][1] if self._named else None
            if config is not None and config != last:
                self._named.append((self.now if at is None else at, config))

    def full_loss(self, config: Config) -> float:
        """Return the job's score of a configuration, which is trained at most once for this."""
        if (key := _key(config)) not in self._full_losses:
            self._full_losses[key] = self.job.full_loss(config)
        return self._full_losses[key]

    def curves(
        self, shares: Sequence[float] | None = None, first: Config | None = None
    ) -> list[list[list[float]]]:
        """Return the curve of the tuner's own incumbents, or if it named none, one for each rule.

        Args:
            shares: The shares of the budget at which to score. By default it is at each change.
            first: The incumbent that a tuner has from the start, if it names none.

        Returns:
            For each curve, rows of the share of the budget, the loss, and for a table the place.
        """
        start = [] if first is None else [(0.0, first)]
        histories = [self._named] if self._named else [start + self._leaders(r) for r in RULES]
        return [self._scored(history, shares) for history in histories]

    def _leaders(self, rule: Callable[[Trial], Any]) -> list[tuple[float, Config]]:
        """Return each trial that was the best by the rule when it ended."""
        leaders = list[Trial]()
        for trial in self.trials:
            if math.isfinite(trial.loss) and (not leaders or rule(trial) < rule(leaders[-1])):
                leaders.append(trial)
        return list({trial.end: trial.config for trial in leaders}.items())

    def _scored(
        self, history: list[tuple[float, Config]], shares: Sequence[float] | None
    ) -> list[list[float]]:
        """Return the rows of one curve, the first of which is from before any incumbent."""
        job, changes = self.job, np.array([at for at, _ in history]) / self.job.budget
        moments = changes[changes <= 1] if shares is None else np.array(shares)
        held = value_at(changes, np.arange(len(history)), -1, moments)
        losses = [job.worst_loss if i < 0 else self.full_loss(history[i][1]) for i in held]
        columns = [np.append(0.0, moments), np.append(job.worst_loss, losses)]
        if job.full_losses is not None:
            columns.append(places(job.full_losses, columns[1]))
        return np.column_stack(columns).tolist()


def _key(config: Config, fraction: Any = 1.0) -> str:
    """Return a text that is equal for equal trials, whether or not they hold NumPy's scalars."""
    return repr([(name, str(config[name])) for name in sorted(config)]) + str(fraction)
