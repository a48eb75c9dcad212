"""Running a tuner's trials: in this thread, or on an executor's workers."""

import math
import pickle
import threading
import time
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Executor, Future

from fabolas_botorch.tuning._outcome import Objective, Outcome
from fabolas_botorch.tuning._pausing import Paused
from fabolas_botorch.tuning._training import Training, run_trial
from fabolas_botorch.tuning._tuner import Tuner, clock_of, ledger_of
from fabolas_botorch.tuning.records._history import Trial

GRACE = 0.1  # of the budget: how long running trials are waited for once it is spent
NOT_SENT = pickle.PicklingError, AttributeError, TypeError  # all of which pickling raises

Outcomes = Generator[tuple[Trial, Outcome], None, None]


def one_by_one(tuner: Tuner, objective: Objective, paused: Paused) -> Outcomes:
    quantity = ledger_of(tuner).history.quantity
    while not tuner.finished:
        trial = tuner.ask()
        yield trial, run_trial(objective, trial, quantity, paused.take(trial))


def side_by_side(
    tuner: Tuner, objective: Objective, paused: Paused, executor: Executor, workers: int
) -> Outcomes:
    clock, ledger = clock_of(tuner), ledger_of(tuner)
    pool = _Pool(executor, objective, ledger.history.quantity)
    clock.follow_the_wall()

    def has_room() -> bool:
        alone = any(ledger.must_run_alone(trial.id) for trial, _ in pool.running.values())
        return len(pool.running) < workers and not alone

    try:
        while True:
            while has_room() and not tuner.finished:
                trial = tuner.ask()
                pool.submit(trial, paused.take(trial))
            if (future := pool.next_done(clock.left + GRACE * clock.budget)) is None:
                return
            if told := pool.collect(future):
                yield told
    except (KeyboardInterrupt, SystemExit, BrokenExecutor):
        yield from pool.results()
        raise
    finally:
        for future in pool.running:
            future.cancel()


class _Pool:
    """The trials on an executor. Its own failures raise `BrokenExecutor`, and blame no trial."""

    def __init__(self, executor: Executor, objective: Objective, quantity: str) -> None:
        self.executor, self.objective, self.quantity = executor, objective, quantity
        self.running: dict[Future[Outcome], tuple[Trial, float]] = {}
        self._lost_a_worker: set[int] = set()
        self._news = threading.Event()  # `concurrent.futures.wait` misses a cancelled future

    def submit(self, trial: Trial, training: Training | None = None) -> None:
        try:
            future = self.executor.submit(run_trial, self.objective, trial, self.quantity, training)
        except (*NOT_SENT, BrokenExecutor):
            raise
        except Exception as error:
            raise BrokenExecutor(f"executor takes no more trials: {error}") from error
        self.running[future] = trial, time.perf_counter()
        future.add_done_callback(lambda _: self._news.set())

    def next_done(self, seconds: float) -> Future[Outcome] | None:
        deadline = time.perf_counter() + seconds
        while self.running:
            self._news.clear()
            if done := [future for future in self.running if future.done()]:
                return min(done, key=lambda future: self.running[future][0].id)
            if (left := deadline - time.perf_counter()) <= 0:
                break
            self._news.wait(min(left, threading.TIMEOUT_MAX))
        return None

    def collect(self, future: Future[Outcome]) -> tuple[Trial, Outcome] | None:
        """None if the trial's worker died, and it has gone to another."""
        trial, start = self.running.pop(future)
        if future.cancelled():
            raise BrokenExecutor("executor has cancelled a trial, as it does when it is closed.")
        try:
            return trial, future.result()
        except (*NOT_SENT, BrokenExecutor):
            raise
        except Exception as error:
            if trial.id in self._lost_a_worker:
                return trial, Outcome(math.nan, time.perf_counter() - start, error)
        self._lost_a_worker.add(trial.id)
        self.submit(trial)
        return None

    def results(self) -> list[tuple[Trial, Outcome]]:
        """Those that have come in."""
        done = [f for f in self.running if f.done() and not f.cancelled() and not f.exception()]
        return [(self.running.pop(future)[0], future.result()) for future in done]
