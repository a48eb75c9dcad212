"""The simulated clock of a race: recorded trial costs plus the tuner's own processor time."""

import contextlib
import math
import time


class TimeIsUp(BaseException):
    """Not an `Exception`, so that no tuner takes it for a failed trial."""


class Clock:
    """Runs trials for one tuner, and records the true full-data loss of its incumbent."""

    def __init__(self, problem, own_limit):
        self.problem, self.own_limit = problem, own_limit
        self.training = self.own = 0.0
        self.curve = []  # (seconds, true loss), whenever the incumbent changes
        self.trials = []  # (seconds, fraction, loss, cost)
        self._lowest, self._incumbent = math.inf, None
        self._resumed = None  # imports and set-up before the first trial are free for everyone

    @contextlib.contextmanager
    def _paused(self):
        if self._resumed is not None:
            self.own += time.process_time() - self._resumed
        yield
        self._resumed = time.process_time()

    @property
    def now(self):
        return self.training + self.own

    def evaluate(self, config, fraction):
        with self._paused():
            loss, cost = self.problem.evaluate(config, fraction)
            self.training += cost
            if self.now > self.problem.budget or self.own > self.own_limit:
                raise TimeIsUp
            self.trials.append((self.now, fraction, loss, cost))
        return loss, cost

    def recommend(self, config):
        with self._paused():
            if config is not None and config != self._incumbent:
                self._incumbent = config
                self.curve.append((self.now, self.problem.evaluate(config, 1.0)[0]))

    def evaluate_for_peer(self, config, fraction):
        """A peer's incumbent is its lowest loss at any size."""
        loss, cost = self.evaluate(config, fraction)
        if loss < self._lowest:
            self._lowest = loss
            self.recommend(config)
        return loss, cost
