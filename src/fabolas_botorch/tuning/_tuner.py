"""The loop, as ask and tell."""

import contextlib
import copy
import math
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._checks import as_number, check_count, check_fraction, check_seconds
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.tuning import _arguments
from fabolas_botorch.tuning._clock import Clock
from fabolas_botorch.tuning._result import Prediction, Result
from fabolas_botorch.tuning._run import RunState, ladder
from fabolas_botorch.tuning._steps import is_within, pending_seconds, propose, refit, size_for
from fabolas_botorch.tuning.fitting._factory import MakeModel, ModelFactory, checked
from fabolas_botorch.tuning.records._curves import told
from fabolas_botorch.tuning.records._frames import from_frame
from fabolas_botorch.tuning.records._history import MAX_TRIALS, Direction, History, Record, Trial
from fabolas_botorch.tuning.records._ledger import Ledger, Request
from fabolas_botorch.tuning.records._store import Location, Store
from fabolas_botorch.tuning.records._studies import as_frame
from fabolas_botorch.tuning.space._reading import read_config
from fabolas_botorch.tuning.space._space import Config, Space, SpaceLike
from fabolas_botorch.tuning.strategies._base import Progress, Strategy
from fabolas_botorch.tuning.strategies._custom import Custom, MakeAcquisition

Callback = Callable[["Tuner", Trial], object]


class TuningFinished(Exception):
    """Raised by `Tuner.ask` when the run has been stopped, or has met one of its limits."""


class Tuner:
    """Finds the configuration with the lowest full-data loss, mostly from trials on subsets.

    Args:
        space: A `ConfigurationSpace`, or a dict of bounds, choices and distributions.
        min_fraction: The smallest share of the training data to try.
        max_epochs: The longest training. With it, trials also differ in their `epochs`.
        budget: Seconds: the trials' costs plus the tuner's own time.
        max_trials: The most trials to hand out. Those from `add` count towards neither limit.
        tolerance: Ends the run once `Result.regret` is below it.
        direction: "maximize" if the losses are really scores, of which more is better.
        initial: Configurations to try first, such as a library's defaults.
        callbacks: Each is called as `callback(tuner, trial)` after each result.
        seed: With a given `overhead` and reported costs, repeats a sequential run exactly.
        strategy: "auto", "paper", or "paper-short" for the paper's 10-trial initial design.
        storage: A SQLite file that keeps the run. If it exists, the run in it is resumed.
        device: Where the models are fitted and searched, such as "cuda".
        overhead: The tuner's own seconds per step, in place of the measured time.
        model: `(train_X, train_loss) -> an unfitted BoTorch GP`, called after each result. By
            default it is the strategy's: `FabolasModel.for_losses` for "auto".
        acquisition: `(model, cost_model, bounds, X_pending) -> an AcquisitionFunction`, whose
            maximum is then every trial after the initial design.
    """

    def __init__(
        self,
        space: SpaceLike,
        *,
        min_fraction: float = 1 / 64,
        max_epochs: int | None = None,
        budget: float | None = None,
        max_trials: int | None = None,
        tolerance: float | None = None,
        direction: Direction = "minimize",
        initial: Sequence[Mapping[str, Any]] | None = None,
        callbacks: Sequence[Callback] | None = None,
        seed: int | None = None,
        strategy: str | Strategy = "auto",
        storage: Location | None = None,
        device: str | torch.device | None = None,
        overhead: float | None = None,
        model: MakeModel | None = None,
        acquisition: MakeAcquisition | None = None,
    ) -> None:
        seed = secrets.randbits(63) if seed is None else seed
        check_count("seed", seed, least=0)
        check_fraction("min_fraction", min_fraction)
        _arguments.check_limits(budget, max_trials, tolerance, overhead)
        _arguments.check_direction(direction)
        _arguments.check_maker("model", model, "train_X, train_loss")
        _arguments.check_maker("acquisition", acquisition, "model, cost_model, bounds, X_pending")
        chosen = _arguments.as_strategy(strategy)
        self._strategy = chosen if acquisition is None else Custom(chosen, acquisition)
        self._callbacks = _arguments.as_callbacks(callbacks)
        max_epochs = _arguments.as_max_epochs(max_epochs)
        self._space = Space(space, _arguments.as_device(device), max_epochs)
        initial = _arguments.as_list("initial", initial, "configurations")
        first = [read_config(c, self._space, f"initial[{i}]") for i, c in enumerate(initial)]

        self._history = History(self._space, direction)
        fractions = self._space.tensor(ladder(float(min_fraction)))
        self._run = RunState(self._history, fractions, int(seed))
        sizes, columns = self._run.sizes, self._space.columns
        make_model = chosen.loss_model(sizes, columns) if model is None else checked(model, columns)
        self._factory = ModelFactory(make_model, sizes)
        settings = self._run.settings | {
            "strategy": strategy if isinstance(strategy, str) else "auto"
        }
        store = None if storage is None else Store(storage, self._space, settings)
        self._ledger = Ledger(self._history, store)
        self._clock = Clock(budget, overhead, self._ledger.spent)
        self._max_trials = math.inf if max_trials is None else max_trials
        self._tolerance, self._stopped = tolerance, False
        self._lock = threading.RLock()
        self._asked_at: dict[int, float] = {}
        self._cold = True  # until this process has seen a trial end
        self._next: list[Record | None] = []  # holds the next trial, once it is known
        self._promised: Record | None = None  # by `finished`, whatever happens before `ask`
        try:
            self._resume(first)
        except BaseException:  # a user's model can raise here
            self.close()
            raise

    def ask(self) -> Trial:
        """The next trial to run. Several may be open at once."""
        with self._step():
            if (record := self._next_record() or self._promise()) is None:
                raise TuningFinished("The run was stopped, or has met one of its limits.")
            new_request = record.purpose == "enqueued" and record.id == len(self._history)
            # An unfinished trial of an earlier process may still have its checkpoint.
            if record.resumes is None or self._run.held is not None:
                resumes = self._run.to_resume(record.numbers, record.fraction, record.epochs)
                record = replace(record, resumes=resumes)
            record = replace(record, attempts=record.attempts + 1, running=True, cold=self._cold)
            self._commit([record], self._ledger.queue[1:] if new_request else None)
            self._asked_at[record.id], self._promised = time.perf_counter(), None
            return self._history.trial(record.id)

    def tell(
        self,
        trial: Trial,
        loss: float | Sequence[float | None] | Tensor | np.ndarray,
        cost: float | None = None,
        *,
        reason: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """Record a trial's result. With `storage`, it is on the disk when this returns.

        Args:
            trial: From `ask`.
            loss: NaN or infinity marks a failure. With `max_epochs`, a loss for each new epoch:
                fewer end the training for good, and None is an epoch that was not scored.
            cost: The seconds that it took, for its new epochs alone.
                By default, those since it was asked for.
            reason: Why it failed, or any other note.
            attrs: Values that JSON can hold. They come back as the columns `attr_NAME`.
        """
        now = time.perf_counter()
        with self._step():
            record = self._history.open_record(trial)
            waited = now - self._asked_at.get(trial.id, now)
            cost = waited if cost is None else as_number("cost", cost)
            check_seconds("cost", cost)
            record = record if trial.resumes else replace(record, resumes=None)
            record = told(self._history, record, loss, cost, reason, attrs)
            self._commit([record := replace(record, elapsed=self._clock.charge(cost))])
            self._clock.end_step(cost)
            self._asked_at.pop(trial.id, None)
            self._cold = False
            self._refit(record)
        for callback in self._callbacks:
            callback(self, trial)

    def enqueue(
        self, config: Mapping[str, Any], fraction: float | None = None, epochs: int | None = None
    ) -> None:
        """Have `ask` give this configuration next.

        Without `fraction` and `epochs`, the tuner chooses the size. With one, the other is full.
        """
        _arguments.check_epochs(epochs, self._space.max_epochs)
        if fraction is not None:
            check_fraction("fraction", fraction)
        request = Request.of(read_config(config, self._space), self._space, fraction, epochs)
        with self._lock:
            self._commit([], [*self._ledger.queue, request])

    def add(self, frame: Any) -> None:
        """Take earlier results: all of them, or with an error, none.

        Args:
            frame: A DataFrame in the columns of `trials`, or an Optuna study or its data frame.
                Unfinished rows are skipped, and so are rows that a resumed run was given before.
        """
        frame = as_frame(frame, self._space, self._history.direction)
        with self._lock:
            if added := self._ledger.add(from_frame(frame, self._space, len(self._history))):
                self._refit(added[-1])

    def stop(self) -> None:
        """Hand out no more trials. Those that are running can still be told."""
        self._stopped = True

    @property
    def finished(self) -> bool:
        """Whether `ask` has nothing more to give. If not, the next `ask` gives a trial."""
        with self._step():
            self._promised = self._next_record()
            return self._promised is None

    @property
    def best_config(self) -> Config | None:
        """The evaluated configuration that is best on the full data, or None without a result."""
        return self._run.best_config

    @property
    def best_epochs(self) -> int | None:
        """How long to train `best_config` on the full data. None without epochs or a result."""
        return self.result.best_epochs

    @property
    def result(self) -> Result:
        """The run as it stands now."""
        with self._lock:
            return Result(replace(self._run, overhead=self._clock.overhead), self._clock.spent)

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial; docs/tuning.md lists the columns."""
        return self.result.trials

    @property
    def model(self) -> Model:
        """The fitted model of the loss. Edits to it hold until the next result replaces it."""
        return self._lend().model

    @property
    def cost_model(self) -> FabolasCostModel:
        """The fitted model of a trial's seconds, likewise."""
        return self._lend().cost_model

    def encode(
        self, config: Mapping[str, Any], fraction: float = 1.0, epochs: int | None = None
    ) -> Tensor:
        """A trial as the models see it: see `Result.encode`."""
        return self.result.encode(config, fraction, epochs)

    def predict(
        self, config: Mapping[str, Any], fraction: float = 1.0, epochs: int | None = None
    ) -> Prediction:
        """The loss of any configuration at any size, and the seconds that training would take."""
        return self.result.predict(config, fraction, epochs)

    def close(self) -> None:
        """Release the `storage` file. The results stay readable."""
        self._ledger.close(orderly=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        self._ledger.close(orderly=kind is None)

    def __getstate__(self) -> dict[str, Any]:
        ledger = copy.copy(self._ledger)
        if ledger.store:
            warnings.warn("A copy of a Tuner does not write to its storage.", stacklevel=2)
            ledger.store = None
        waited = {id: time.perf_counter() - then for id, then in self._asked_at.items()}
        return vars(self) | {"_ledger": ledger, "_lock": None, "_asked_at": waited}

    def __setstate__(self, state: dict[str, Any]) -> None:
        asked_at = {id: time.perf_counter() - ago for id, ago in state["_asked_at"].items()}
        vars(self).update(state, _lock=threading.RLock(), _asked_at=asked_at)

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        with self._lock, self._clock.own_time():
            yield

    def _lend(self) -> Result:
        """The next proposal reads the models again, since the caller may edit them."""
        with self._lock:
            self._run.models = copy.copy(self._run.models)
            return self.result

    def _next_record(self) -> Record | None:
        if self._stopped or self._clock.left <= 0:
            return None
        if not self._next:
            self._next = [self._ledger.orphan or self._new_record()]
        return self._next[0]

    def _promise(self) -> Record | None:
        """Trials may have been told or added since it was made."""
        if self._promised is None:
            return None
        return self._ledger.orphan or replace(self._promised, id=len(self._history))

    def _new_record(self) -> Record | None:
        history, clock, run = self._history, self._clock, self._run
        trials = sum(r.purpose != "added" for r in history.records)
        if trials >= self._max_trials or len(history) >= MAX_TRIALS:
            return None
        promised = 0.0 if clock.on_the_wall else pending_seconds(run)
        progress = Progress(clock.overhead, clock.budget, trials, self._max_trials)
        space, left = self._space, clock.left - promised
        for request in self._ledger.queue[:1]:
            numbers = request.numbers(space)
            fraction, length = request.size(space) or size_for(run, numbers, left, progress)
            return Record(len(history), numbers, fraction, "enqueued", epochs=space.epochs(length))
        if self._tolerance is not None and is_within(self._tolerance, run):
            return None
        if proposal := propose(run, self._strategy, left, progress):
            row, fraction, length, purpose = proposal
            numbers = history.numbers_of(row)
            return Record(len(history), numbers, fraction, purpose, epochs=space.epochs(length))
        return None

    def _commit(self, records: Sequence[Record], queue: list[Request] | None = None) -> None:
        self._ledger.commit(records, queue)
        self._next = []

    def _refit(self, latest: Record) -> None:
        self._next = []
        try:
            refit(self._run, self._factory)
        except KeyboardInterrupt:
            refit(self._run, self._factory)  # so that the result still has its models
            raise
        best, predicted = self._run.incumbent, self._run.predicted_loss
        self._commit([replace(latest, incumbent=best, incumbent_predicted_loss=predicted)])

    def _resume(self, initial: list[tuple[float, ...]]) -> None:
        self._ledger.recover()
        self._ledger.request_once(initial)
        if self._history.failed.any() and not self._history.done.any():
            warnings.warn(
                "Every trial in storage failed, and the search will avoid their like. If the "
                "objective has been mended since, delete the file or name a new one.",
                stacklevel=3,
            )
        refit(self._run, self._factory)


def clock_of(tuner: Tuner) -> Clock:
    """For the package's own front ends."""
    return tuner._clock


def ledger_of(tuner: Tuner) -> Ledger:
    """Likewise."""
    return tuner._ledger


def restrict_resuming(tuner: Tuner, ids: Sequence[int], most: int) -> tuple[int, ...]:
    """Let it resume only the most promising of these trials, and say which those are."""
    with tuner._step():
        held = tuple(replace(tuner._run, held=tuple(ids)).worth_resuming(most).tolist())
        tuner._run.held, tuner._next = held, []
    return held
