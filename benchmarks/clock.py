"""The simulated clock of a race: recorded trial costs plus the tuner's own processor time."""

import contextlib
import time
from typing import NamedTuple


class Trial(NamedTuple):
    finished: float
    fraction: float
    loss: float
    cost: float
    full_loss: float  # which the tuner is not told
    config: dict


class TimeIsUp(BaseException):
    """Not an `Exception`, so that no tuner takes it for a failed trial."""


class Clock:
    """Runs trials for one tuner, and records the true full-data loss of its incumbent."""

    def __init__(self, problem, own_limit):
        self.problem, self.own_limit = problem, own_limit
        self.training = self.own = 0.0
        self.curve = []  # (seconds, true loss), whenever a tuner names a new incumbent
        self.trials = []
        self.before = []  # what `curve` would hold at the start, for a peer that names no incumbent
        self.checks = []  # whether the interval of an unmeasured incumbent held its true loss
        self._incumbent = None
        self._resumed = None  # imports and set-up before the first trial are free for everyone

    @contextlib.contextmanager
    def paused(self):
        if self._resumed is not None:
            self.own += time.process_time() - self._resumed
        yield
        self._resumed = time.process_time()

    @property
    def now(self):
        return self.training + self.own

    def evaluate(self, config, fraction):
        with self.paused():
            loss, cost = self.problem.evaluate(config, fraction)
            self._record(config, fraction, loss, cost)
        return loss, cost

    def train(self, config, fraction, first, last):
        """Those epochs alone. The trial is recorded by its share of a full run."""
        with self.paused():
            losses, cost = self.problem.train(config, fraction, first, last)
            self._record(config, fraction * last / self.problem.max_epochs, min(losses), cost)
        return losses, cost

    def _record(self, config, fraction, loss, cost):
        self.training += cost
        if self.now > self.problem.budget or self.own > self.own_limit:
            raise TimeIsUp
        truth = self.true_loss(config)
        self.trials.append(Trial(self.now, fraction, loss, cost, truth, config))

    def true_loss(self, config):
        """The full-data loss, unless the problem scores a configuration in its own way."""
        if hasattr(self.problem, "true_loss"):
            return self.problem.true_loss(config)
        return self.problem.evaluate(config, 1.0)[0]

    def recommend(self, config):
        with self.paused():
            if config is not None and config != self._incumbent:
                self._incumbent = config
                self.curve.append((self.now, self.true_loss(config)))
