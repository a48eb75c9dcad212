"""The loop, as ask and tell."""

import contextlib
import copy
import math
import os
import secrets
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd
import torch
from botorch.models.model import Model
from torch import Tensor

from fabolas_botorch._checks import as_number, check_count, check_fraction, check_seconds
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.tuning._clock import Clock
from fabolas_botorch.tuning._result import Prediction, Result
from fabolas_botorch.tuning._run import RunState, ladder
from fabolas_botorch.tuning._steps import pending_seconds, propose, refit
from fabolas_botorch.tuning.fitting._factory import MakeModel, ModelFactory, checked
from fabolas_botorch.tuning.records._frames import from_frame
from fabolas_botorch.tuning.records._history import MAX_TRIALS, History, Record, Trial
from fabolas_botorch.tuning.records._store import Store
from fabolas_botorch.tuning.space._space import Config, Space, SpaceLike
from fabolas_botorch.tuning.strategies import STRATEGIES
from fabolas_botorch.tuning.strategies._base import Progress, Strategy
from fabolas_botorch.tuning.strategies._custom import Custom, MakeAcquisition
from fabolas_botorch.tuning.strategies._moves import Proposal

MAX_ATTEMPTS = 3  # a trial that was running at this many crashes is taken to cause them


class TuningFinished(Exception):
    """Raised by `Tuner.ask` when the budget, the trials or the space are used up."""


class Tuner:
    """Finds the configuration with the lowest full-data loss, mostly from trials on subsets.

    Args:
        space: A `ConfigurationSpace`, or a dict that its constructor takes.
        min_fraction: The smallest share of the training data to try.
        budget: Seconds: the trials' costs plus the tuner's own time.
        max_trials: The most trials to hand out. Those from `add` count towards neither limit.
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
        budget: float | None = None,
        max_trials: int | None = None,
        seed: int | None = None,
        strategy: str | Strategy = "auto",
        storage: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        overhead: float | None = None,
        model: MakeModel | None = None,
        acquisition: MakeAcquisition | None = None,
    ) -> None:
        check_fraction("min_fraction", min_fraction)
        if budget is not None:
            check_seconds("budget", budget, positive=True)
        if overhead is not None:
            check_seconds("overhead", overhead)
        if max_trials is not None:
            check_count("max_trials", max_trials, most=MAX_TRIALS)
        seed = secrets.randbits(63) if seed is None else seed
        check_count("seed", seed, least=0)
        _check_maker("model", model, "train_X, train_loss")
        _check_maker("acquisition", acquisition, "model, cost_model, bounds, X_pending")
        chosen = STRATEGIES.get(strategy) if isinstance(strategy, str) else strategy
        if not isinstance(chosen, Strategy):
            raise ValueError(f"strategy must be one of {list(STRATEGIES)}, not {strategy!r}.")
        self._strategy = chosen if acquisition is None else Custom(chosen, acquisition)
        self._space = Space(space, _usable(device))
        self._history = History(self._space)
        fractions = self._space.tensor(ladder(float(min_fraction)))
        self._run = RunState(self._history, fractions, int(seed))
        make_model = chosen.loss_model(fractions) if model is None else checked(model)
        self._factory = ModelFactory(make_model, fractions)
        self._max_trials = math.inf if max_trials is None else max_trials
        self._store = None if storage is None else Store(storage, self._space)
        stored = self._store.records if self._store else []
        spent = max((r.elapsed for r in stored if r.status != "pending"), default=0.0)
        self._clock = Clock(budget, overhead, spent)
        self._lock = threading.RLock()
        self._asked_at: dict[int, float] = {}
        self._next: list[Proposal | None] = []  # holds the next proposal, once it is known
        self._added_before = Counter(_likeness(r) for r in stored if r.purpose == "added")
        self._orphans = [r.id for r in stored if r.status == "pending"]  # to be handed out again
        try:
            self._resume(stored)
        except BaseException:  # a user's model can raise here
            self.close()
            raise

    def ask(self) -> Trial:
        """The next trial to run. Several may be open at once."""
        with self._step():
            if self._orphans and self._clock.left > 0:
                record = self._history.records[self._orphans[0]]
            elif proposal := self._proposal():
                numbers = tuple(self._space.numbers(proposal.row).tolist())
                record = Record(len(self._history), numbers, proposal.fraction, proposal.purpose)
            else:
                raise TuningFinished("The budget, the trials or the space are used up.")
            self._commit([replace(record, attempts=record.attempts + 1)])
            self._asked_at[record.id] = time.perf_counter()
            return self._history.trial(record.id)

    def tell(
        self, trial: Trial, loss: float, cost: float | None = None, *, reason: str | None = None
    ) -> None:
        """Record a trial's result. With `storage`, it is on the disk when this returns.

        Args:
            trial: From `ask`.
            loss: Lower is better. NaN or infinity marks a failure.
            cost: The seconds that it took. By default, those since it was asked for.
            reason: Why it failed.
        """
        now = time.perf_counter()
        with self._step():
            record = self._open_record(trial)
            loss = as_number("loss", loss)
            cost = (
                now - self._asked_at.get(trial.id, now) if cost is None else as_number("cost", cost)
            )
            check_seconds("cost", cost)
            record = replace(
                record, status="done", loss=loss, cost=cost, elapsed=self._clock.charge(cost)
            )
            if not math.isfinite(loss):
                reason = f"the loss was {loss}" if reason is None else str(reason)
                record = replace(record, status="failed", loss=math.nan, reason=reason)
            self._commit([record])
            self._clock.end_step(cost)
            self._asked_at.pop(trial.id, None)
            self._refit(record)

    def add(self, frame: pd.DataFrame) -> None:
        """Take earlier results, in the columns of `trials`: all of them, or with an error, none.

        Pending rows are skipped, and so are rows that a resumed run was given before.
        """
        with self._lock:
            records: list[Record] = []
            known = self._added_before.copy()
            for record in from_frame(frame, self._space):
                known[_likeness(record)] -= 1
                if known[_likeness(record)] < 0:
                    records.append(replace(record, id=len(self._history) + len(records)))
            if len(self._history) + len(records) > MAX_TRIALS:
                raise ValueError(
                    f"frame has too many rows: a run holds at most {MAX_TRIALS:,} trials."
                )
            if records:
                self._commit(records)
                self._refit(records[-1])
            self._added_before = Counter({row: n for row, n in known.items() if n > 0})

    @property
    def finished(self) -> bool:
        """Whether `ask` has nothing more to give."""
        with self._step():
            return not (self._orphans and self._clock.left > 0) and self._proposal() is None

    @property
    def best_config(self) -> Config | None:
        """The evaluated configuration that is best on the full data, or None without a result."""
        return self._run.best_config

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

    def encode(self, config: Mapping[str, Any], fraction: float = 1.0) -> Tensor:
        """A trial as the models see it, `1 x (d + 1)`: in the unit cube, then the fraction."""
        return self.result.encode(config, fraction)

    def predict(self, config: Mapping[str, Any], fraction: float = 1.0) -> Prediction:
        """The loss of any configuration at any size, and the seconds that training would take."""
        return self.result.predict(config, fraction)

    def close(self) -> None:
        """Release the `storage` file. The results stay readable."""
        if self._store:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        with self._lock, self._clock.own_time():
            yield

    def _lend(self) -> Result:
        """The next proposal reads the models again, since the caller may edit them."""
        with self._lock:
            self._run.models = copy.copy(self._run.models)
            return self.result

    def _proposal(self) -> Proposal | None:
        history, clock = self._history, self._clock
        trials = sum(r.purpose != "added" for r in history.records)
        if clock.left <= 0 or trials >= self._max_trials or len(history) >= MAX_TRIALS:
            return None
        if not self._next:
            promised = 0.0 if clock.on_the_wall else pending_seconds(self._run)
            progress = Progress(clock.overhead, clock.budget, trials, self._max_trials)
            self._next = [propose(self._run, self._strategy, clock.left - promised, progress)]
        return self._next[0]

    def _commit(self, records: Sequence[Record]) -> None:
        """The disk first: if that fails, nothing has changed, and the call can be made again."""
        if self._store:
            self._store.save(records)
        self._history.put(records)
        self._orphans = [id for id in self._orphans if all(id != r.id for r in records)]
        self._next = []

    def _refit(self, latest: Record) -> None:
        try:
            refit(self._run, self._factory)
        except KeyboardInterrupt:
            refit(self._run, self._factory)  # so that the result still has its models
            raise
        best, predicted = self._run.incumbent, self._run.predicted_loss
        self._commit([replace(latest, incumbent=best, incumbent_predicted_loss=predicted)])

    def _resume(self, stored: Sequence[Record]) -> None:
        self._history.put(stored)
        reason = f"the process died {MAX_ATTEMPTS} times while it ran"
        for record in stored:
            if record.status == "pending" and record.attempts >= MAX_ATTEMPTS:
                failed = replace(record, status="failed", cost=0.0, reason=reason)
                self._commit([replace(failed, elapsed=self._clock.spent)])
        if self._history.failed.any() and not self._history.done.any():
            warnings.warn(
                "Every trial in storage failed, and the search will avoid their like. If the "
                "objective has been mended since, delete the file or name a new one.",
                stacklevel=3,
            )
        refit(self._run, self._factory)

    def _open_record(self, trial: Trial) -> Record:
        if not isinstance(trial, Trial):
            raise TypeError(f"trial must be a Trial from ask(), not {type(trial)}.")
        records = self._history.records
        if not 0 <= trial.id < len(records) or records[trial.id].fraction != trial.fraction:
            raise ValueError(f"trial {trial.id} was not handed out by this tuner.")
        if records[trial.id].status != "pending":
            raise ValueError(f"trial {trial.id} was already told.")
        return records[trial.id]


def clock_of(tuner: Tuner) -> Clock:
    """For the package's own front ends."""
    return tuner._clock


def _check_maker(name: str, make: Any, arguments: str) -> None:
    if make is not None and (not callable(make) or isinstance(make, torch.nn.Module)):
        raise TypeError(
            f"{name} must be a function of ({arguments}) that builds a new one at each step, "
            f"not {type(make)}."
        )


def _likeness(record: Record) -> str:
    """Equal for one result before and after a trip through CSV."""
    return " ".join(
        f"{x:.10g}" for x in (*record.numbers, record.fraction, record.loss, record.cost)
    )


def _usable(device: str | torch.device | None) -> torch.device:
    try:
        return torch.zeros((), dtype=torch.float64, device=device or "cpu").device
    except (RuntimeError, AssertionError, TypeError) as error:  # all of which torch raises here
        raise ValueError(f"device {device!r} cannot be used: {error}") from None
