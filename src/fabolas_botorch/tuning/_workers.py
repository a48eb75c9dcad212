"""Running a tuner's trials: in this thread, or on an executor's workers."""

import math
import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait

from fabolas_botorch.tuning._outcome import Objective, Outcome
from fabolas_botorch.tuning._tuner import Tuner, TuningFinished, clock_of
from fabolas_botorch.tuning.records._history import Trial

# Once the budget is spent, running trials are waited for this share of it, and these seconds.
GRACE_SHARE, GRACE_SECONDS = 0.1, 1.0

Outcomes = Generator[tuple[Trial, Outcome], None, None]


def one_by_one(tuner: Tuner, objective: Objective) -> Outcomes:
    while trial := _next_trial(tuner):
        yield trial, Outcome.of(objective, trial)


def side_by_side(tuner: Tuner, objective: Objective, executor: Executor, workers: int) -> Outcomes:
    clock = clock_of(tuner)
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
            patience = clock.left + GRACE_SHARE * clock.budget + GRACE_SECONDS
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
