"""The tuner that `minimize` runs."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fabolas_botorch.records import Trial
from fabolas_botorch.search import worth_resuming
from fabolas_botorch.space import SpaceLike
from fabolas_botorch.tuning._clock import Clock
from fabolas_botorch.tuning._outcome import Outcome
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning._training import Training
from fabolas_botorch.tuning._tuner import Tuner


class ManagedTuner(Tuner):
    """A `Tuner` whose trials the library runs.

    It holds the paused generators of a run with epochs, up to `max_paused` of the most promising,
    and proposes to continue no others. It tells the search so through `Run.resumable`.
    """

    def __init__(self, space: SpaceLike, max_paused: int = 0, **options: Any) -> None:
        super().__init__(space, **options)
        self.max_paused, self.quantity = max_paused, self._run.history.quantity
        self._trainings: dict[int, Training] = {}
        self._last_run = replace(self._run, resumable=frozenset())

    @property
    def run(self) -> Run:
        return self._run

    @property
    def has_room(self) -> bool:
        """Whether another trial may start. One that may have caused crashes must run alone."""
        return not any(map(self._ledger.must_run_alone, self._asked_at))

    def on_the_wall(self, now: Callable[[], float] = time.perf_counter) -> Clock:
        """Count the budget by the clock on the wall from now on, and return the run's clock."""
        self._clock.follow_the_wall(now)
        return self._clock

    def take_training(self, trial: Trial) -> Training | None:
        """Hand over the paused generator that the trial continues, if there is one."""
        return self._trainings.pop(trial.resumes.id, None) if trial.resumes else None

    def tell_outcome(self, trial: Trial, outcome: Outcome) -> None:
        """Tell the outcome. Keep its generator if that is among the most promising."""
        if outcome.training is not None:
            self._trainings[trial.id] = outcome.training
        trial = trial if outcome.resumed else replace(trial, resumes=None)
        self.tell(trial, outcome.loss, outcome.cost, reason=outcome.reason, attrs=outcome.attrs)
        with self._step():
            run = replace(self._run, resumable=frozenset(self._trainings))
            if self._trainings and run.ranking:
                kept = worth_resuming(run.table, run.ranking, self.max_paused).tolist()
                self._last_run = replace(run, resumable=frozenset(kept))
        for id in self._trainings.keys() - (self._run.resumable or ()):
            self._trainings.pop(id).close()

    def end(self) -> None:
        """Close the generators and the store.

        A trial that is still running may be why the user interrupted, so it counts as if the
        process had crashed while it ran.
        """
        self._ledger.close(orderly=False)
        while self._trainings:
            self._trainings.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no generators. Its user runs the trials, and may continue any training."""
        run = replace(self._run, resumable=None)
        return super().__getstate__() | {"_trainings": {}, "_last_run": run}
