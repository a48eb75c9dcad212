"""The loop, as ask and tell."""

import contextlib
import copy
import math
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

from fabolas_botorch import records
from fabolas_botorch._checks import as_number, check_seconds
from fabolas_botorch._fidelities import Amount
from fabolas_botorch._scale import Scale
from fabolas_botorch.models._cost import FabolasCostModel
from fabolas_botorch.records import Direction, Location, PastRun, Record, Request, Trial
from fabolas_botorch.search import Budget, MakeAcquisition, MakeModel, Strategy
from fabolas_botorch.space import Config, SpaceLike, read_config
from fabolas_botorch.tuning import _arguments, _drift, _earlier_sources, _stored_choice
from fabolas_botorch.tuning._clock import Clock
from fabolas_botorch.tuning._options import Options
from fabolas_botorch.tuning._result import Prediction, Result
from fabolas_botorch.tuning._run import Run, falling_back
from fabolas_botorch.tuning.answers import regret

Callback = Callable[["Tuner", Trial], object]


class TuningFinished(Exception):
    """Raised by `Tuner.ask` when the run has been stopped, or has met one of its limits.

    Example:
        >>> from fabolas_botorch import Tuner, TuningFinished
        >>> tuner = Tuner({"rate": (0.0, 1.0)})
        >>> tuner.stop()
        >>> try:
        ...     tuner.ask()
        ... except TuningFinished as error:
        ...     print(error)
        The run was stopped, or has met one of its limits.
    """


class Tuner:
    """Finds the configuration with the lowest full-data loss, mostly from trials on subsets.

    You ask it for a trial, train that however you like, and tell it the result. `minimize` runs
    this loop for you.

    A tuner can be pickled or copied, and the copy carries on alike, but without the `storage`.

    The entries of a dict that is a space have these rules:

    - A range of integers must lie below 2⁵³. A `range` or an array has at most 10,000 steps.
    - A distribution's open end is cut at its 0.1% quantile, and a skewed one gets a log scale.
    - A nested dict gives nested configurations, and columns such as `param_net.width`. One with
      nothing to search in it is a constant.
    - To keep any value as it is, make it the one choice of a list. A range inside one of a list's
      choices is a constant, and gets a warning.
    - ConfigSpace rounds its own parameters' bounds to 13 decimals, so give smaller ones as a tuple
      or a distribution.

    A space may have 200 parameters, or 1,000 if each choice of a category counts as one. A run
    holds 50,000 trials. More is refused at once. A small discrete space ends the run when it is
    used up.

    In a `storage`, a trial fails once the run has ended three times while it ran, by a crash,
    `sys.exit` or Ctrl-C, and at two of them no other was running. To find that out, a trial that
    was at two such endings runs alone. Closing a tuner in good order never counts.

    Args:
        space: A `ConfigurationSpace`, or a dict of bounds, choices and distributions.
        allowed: A cheap function of a configuration. No trial and no answer is one for which it is
            false. It is called thousands of times, and must admit one of 32,768 random
            configurations. The search can find an optimum on its boundary. Added and stored trials
            that break it still inform the models. A store does not hold it, so give it again when
            you resume.
        min_fraction: The smallest share of the training data to try. By default it is 1/64, or an
            eighth of `max_fraction` if that is less. The other sizes are the powers of two from 1.4
            times that up to 1.
        max_fraction: The largest share to try, if all rows are too many to train on. The answer is
            still for all of them. It follows from scaling laws, and need not have been tried.
        scales: In place of the fraction, a `Scale` for each of up to four names, such as a model's
            parameters and its tokens. The answer is for their targets, which need not be runnable.
        max_epochs: The longest training. With it, trials also differ in their `epochs`. It is at
            most 10,000, and a stored run can raise it but not lower it. While short trials give no
            finite loss, the tuner asks for longer ones.
        budget: The most seconds to spend, counting the trials' costs and the tuner's own time. No
            trial starts that is predicted to overrun it, except the second, since the first one's
            cost may be mostly start-up. Configurations from `initial` or `enqueue` run while any
            budget is left, whatever they cost.
        max_trials: The most trials to hand out. Those from `add` count towards neither limit.
        tolerance: A difference in loss. The run ends once `Result.regret` is below it.
        direction: "maximize" if the losses are really scores, of which more is better.
        initial: Configurations to try first, which may leave parameters out. The first is the
            baseline, such as a library's defaults: the run does not end on anything worse. Without
            it, the best of the `earlier` runs is. A resumed run does not repeat them.
        earlier: Runs on related tasks, as evidence: a `Result`, the path of a store, a frame of
            trials, an Optuna study, an `EarlierRun`, or a list of those.
        limits: For "cost", or any number that a trial reports, its upper limit on the full data, or
            `(low, high)` with None for an open end. `best_config` is the best within them. There
            may be eight, but no `acquisition` with them. A name that the first result lacks is an
            error. After that, a trial whose value is missing or no number gets a warning, and does
            not count as meeting the limit. Infinity breaks an upper limit, so it can stand for a
            timeout. With epochs, a value is measured at each epoch for which a generator yields it
            or `tell` gets it in `by_epoch`, and `attrs` are of a trial's last epoch. The limits
            hold at `best_epochs`, but the search looks for configurations that meet them after all
            epochs.
        callbacks: Each is called as `callback(tuner, trial)` after each result.
        seed: With a given `overhead` and reported costs, it repeats a sequential run exactly.
        strategy: "auto", "paper", or "paper-short" for the paper's 10-trial initial design.
        storage: A SQLite file that keeps the run. If it exists, the run in it is resumed. It keeps
            its baseline, `earlier` and `limits`, unless you give new or empty ones. Give a path, or
            `sqlite:///` and a path. The tuner locks a file beside it, `run.db-lock` for `run.db`.
            If the run was already finished, `minimize` warns that the result is the stored one.
        device: Where the models are fitted and searched, such as "cuda". ConfigSpace checks any
            conditions and forbidden clauses on the host, once for each batch of candidates.
        overhead: The tuner's own seconds per step, in place of the measured time.
        model: `(train_X, train_loss) -> an unfitted BoTorch GP`, called after each result. By
            default it is the strategy's: `FabolasModel.for_losses` for "auto".
        acquisition: `(model, cost_model, bounds, X_pending) -> an AcquisitionFunction`, whose
            maximum is then every trial after the initial design.

    Example:
        >>> from fabolas_botorch import Tuner
        >>> tuner = Tuner({"rate": (0.0, 1.0)}, max_trials=12, seed=0, overhead=0.1)
        >>> while not tuner.finished:
        ...     trial = tuner.ask()
        ...     loss = (trial.config["rate"] - 0.3) ** 2 + 0.01 / trial.fraction
        ...     tuner.tell(trial, loss, cost=60 * trial.fraction)
        >>> round(tuner.best_config["rate"], 1)
        0.3
    """

    _last_run: Run

    def __init__(
        self,
        space: SpaceLike,
        *,
        allowed: Callable[[Config], bool] | None = None,
        min_fraction: float | None = None,
        max_fraction: float | None = None,
        scales: Mapping[str, Scale] | None = None,
        max_epochs: int | None = None,
        budget: float | None = None,
        max_trials: int | None = None,
        tolerance: float | None = None,
        direction: Direction = "minimize",
        initial: Sequence[Mapping[str, Any]] | None = None,
        earlier: Any = None,
        limits: Mapping[str, Any] | None = None,
        callbacks: Sequence[Callback] | None = None,
        seed: int | None = None,
        strategy: str | Strategy = "auto",
        storage: Location | None = None,
        device: str | torch.device | None = None,
        overhead: float | None = None,
        model: MakeModel | None = None,
        acquisition: MakeAcquisition | None = None,
    ) -> None:
        self._open(Options.of(locals()))

    def _open(self, options: Options) -> None:
        """Start the run, or resume the stored one."""
        self._options, self._space, self._strategy = options, options.space, options.strategy
        settings, history = (
            options.settings(),
            records.History.empty(self._space, options.direction),
        )
        past, storage = None, options.storage
        if options.earlier is not None:
            past = _earlier_sources.read(options.earlier, history, storage, options.limits or ())
        _arguments.check_strategy(self._strategy, settings, past)

        store = None if storage is None else records.Store(storage, self._space, settings, past)
        self._max_trials = options.max_trials or math.inf
        self._stopped, self._lock = False, threading.RLock()
        self._asked_at: dict[int, float] = {}
        self._cold = True  # It stays so until this process has seen a trial end.
        # This holds the state for which the next trial was chosen, and that trial.
        self._next: tuple[Any, Record | None] = None, None
        self._is_over = False  # It is so once the tuner has had no trial to give, or is closed.
        self._added: Run | None = None  # The added trials alone, to compare new results with.
        self._promised: Record | None = None  # The trial that `finished` has said there is.
        try:
            self._ledger = records.Ledger(history, store)
            if store is not None:
                settings, past = store.header.settings, store.earlier
            self._resume(settings, past or [])
        except BaseException:  # A user's model or rule can raise an error here.
            if store is not None:
                store.close()
            raise

    def ask(self) -> Trial:
        """Return the next trial to run. Several may be open at once.

        Raises:
            TuningFinished: If the run was stopped, or has met one of its limits.
        """
        with self._step():
            run, record = self._run, self._next_record()
            if record is None and self._promised:  # A late result has used up the budget.
                record = self._ledger.orphan or replace(self._promised, id=len(run.history))
            if record is None:
                raise TuningFinished("The run was stopped, or has met one of its limits.")
            # An unfinished trial of an earlier process keeps a checkpoint that the user holds.
            if record.resumes is None or run.resumable is not None:
                record = replace(record, resumes=run.to_resume(record))
            record = self._handed_out(record)
            was_queued = record.purpose == "enqueued" and record.id == len(run.history)
            try:
                self._ledger.commit([record], self._ledger.queue[1:] if was_queued else None)
            except records.ToldElsewhere:  # A job that was given up on has told it after all.
                return self.ask()
            self._asked_at[record.id], self._promised = time.perf_counter(), None
            return self._ledger.history.trial(record.id)

    def tell(
        self,
        trial: Trial | int,
        loss: float | Sequence[float | None] | Tensor | np.ndarray,
        cost: float | None = None,
        *,
        reason: str | None = None,
        attrs: Mapping[str, Any] | None = None,
        by_epoch: Sequence[Mapping[str, Any]] | None = None,
        restarted: bool = False,
        timed_out: bool = False,
    ) -> None:
        """Record a trial's result. With `storage`, it is on the disk when this returns.

        Args:
            trial: A trial that `ask` gave, or its id.
            loss: The validation loss. NaN or infinity marks a failure. With `max_epochs`, give a
                loss for each new epoch, or None for one that was not scored. Fewer losses than that
                end the training for good. A plain number, not in a list, is the loss after the last
                epoch.
            cost: The seconds that it took, for its new epochs alone. By default, it is the time
                since the trial was asked for.
            reason: Why it failed, or any other note.
            attrs: Values that JSON can hold. They come back as the columns `attr_NAME`, and
                `limits` apply to them.
            by_epoch: With `max_epochs`, a dict of such values for each new epoch, which may also
                hold its "cost". Limits are then measured at every epoch, and not only the last.
            restarted: Whether the checkpoint of `trial.resumes` was lost, so that these losses
                start from the first epoch.
            timed_out: Whether a time limit stopped the trial after `cost` seconds. It has then
                failed, but any epochs that it had finished count.
        """
        if (restarted or by_epoch is not None) and self._space.max_epochs is None:
            raise ValueError(
                f"{'restarted' if restarted else 'by_epoch'} needs a run with max_epochs."
            )
        now = time.perf_counter()
        with self._step():
            history = self._ledger.history
            record = history.open_record(trial := history.as_trial(trial))
            waited = record.seconds_since_asked or now - self._asked_at.get(trial.id, now)
            cost = waited if cost is None else as_number("cost", cost)
            check_seconds("cost", cost)
            _arguments.check_epochs(trial.epochs, self._space.max_epochs)
            record = records.with_result(
                history.records,
                replace(record, epochs=trial.epochs or record.epochs),
                loss,
                cost,
                reason=reason,
                attrs=attrs,
                by_epoch=by_epoch,
                restarted=restarted or not trial.resumes,
                timed_out=timed_out,
            )
            self._check_outcomes(record)
            record = replace(record, elapsed=self._clock.charge(cost))
            records.despite_interrupt(lambda: self._take_result(record))
        for callback in self._options.callbacks:
            callback(self, trial)

    def enqueue(
        self,
        config: Mapping[str, Any],
        fraction: Amount | None = None,
        epochs: int | None = None,
        **scales: float,
    ) -> None:
        """Have `ask` give this configuration next.

        Without any size, the tuner chooses it. With a part of one, the rest is the largest.

        Args:
            config: A value for each active parameter.
            fraction: The share of the training rows to use, or a dict of the `scales`.
            epochs: The epoch to train up to.
            scales: The values of the run's scales, by name.
        """
        _arguments.check_epochs(epochs, self._space.max_epochs)
        amount = _arguments.as_amount_to_run(self._space.fidelities, fraction, scales)
        request = Request.of(read_config(config, self._space), self._space, amount, epochs)
        with self._lock:
            self._ledger.commit([], [*self._ledger.queue, request])

    def add(self, frame: Any) -> None:
        """Add earlier results of the very same task. After an error, none has been added.

        A frame needs the `param_` columns, `fraction`, `loss` and `cost`, and keeps its `status`,
        `reason` and `attr_` columns. A trip through CSV does no harm. A bad row is an error that
        names it, and so is a parameter that varies in the frame but is not in the space. With
        `max_epochs`, it also needs `epochs`, and `losses`, `total_cost` and `ended` are read too. A
        `loss` must be the last or the best of its `losses`.

        An Optuna study's completed trials count, on the full data unless they have a `fraction`,
        and at their user attribute "cost" or else their duration. With `max_epochs`, their reports
        are their learning curves, and pruned trials count too. A study's frame has the reports only
        if you ask `trials_dataframe` for "intermediate_values". A trial that broke one of the
        study's constraints is not recommended while another meets them.

        Args:
            frame: A DataFrame in the columns of `trials`, or an Optuna study or its data frame.
                Unfinished rows are skipped, and so are rows that a resumed run was given before.
        """
        frame = records.as_frame(frame, self._space, self._ledger.history.direction)
        with self._lock:
            limited = [limit.name for limit in self._run.setup.limits]
            new = records.from_frame(frame, self._space, len(self._ledger.history), limited)
            if added := self._ledger.add(new):
                records.despite_interrupt(lambda: self._refit(added[-1].id))

    def stop(self) -> None:
        """Hand out no more trials. Running ones can still be told. `minimize` waits for them."""
        self._stopped = True

    @property
    def finished(self) -> bool:
        """Whether `ask` has nothing more to give. If not, the next `ask` gives a trial."""
        with self._step():
            self._promised = self._next_record()
            return self._promised is None

    @property
    def best_config(self) -> Config | None:
        """The configuration that is best on the full data, or None without a result."""
        return self.result.best_config

    @property
    def best_epochs(self) -> int | None:
        """How long to train `best_config` on the full data. None without epochs or a result."""
        return self.result.best_epochs

    @property
    def result(self) -> Result:
        """The run as it stands now."""
        with self._lock:
            final = self._is_over or (self._trials_left <= 0 and not self._asked_at)
            return Result(self._run, self._clock.spent, self._clock.overhead, final)

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial. `Result.trials` lists the columns."""
        return self.result.trials

    @property
    def model(self) -> Model:
        """The fitted model of the loss. Edits hold until the next result, or the end of the run."""
        return self.result.model

    @property
    def cost_model(self) -> FabolasCostModel:
        """The fitted model of a trial's seconds. Edits hold as for `model`."""
        return self.result.cost_model

    def encode(
        self,
        config: Mapping[str, Any],
        fraction: Amount = 1.0,
        epochs: int | None = None,
        **scales: float,
    ) -> Tensor:
        """Return a trial as the models see it. `Result.encode` has the details."""
        return self.result.encode(config, fraction, epochs, **scales)

    def predict(
        self,
        config: Mapping[str, Any],
        fraction: Amount = 1.0,
        epochs: int | None = None,
        *,
        outcome: str | None = None,
        **scales: float,
    ) -> Prediction:
        """Predict the loss and the seconds of any trial. `Result.predict` has the details."""
        return self.result.predict(config, fraction, epochs, outcome=outcome, **scales)

    def close(self) -> None:
        """Release the `storage` file. The results stay readable."""
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        self._is_over = True
        self._ledger.close(orderly=kind is None)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no lock and no store, and its open trials keep the time that they have run."""
        ledger = copy.copy(self._ledger)
        if ledger.store:
            warnings.warn("A copy of a Tuner does not write to its storage.", stacklevel=2)
            ledger.store = None
        waited = {id: time.perf_counter() - then for id, then in self._asked_at.items()}
        own = {"_ledger": ledger, "_clock": copy.copy(self._clock), "_asked_at": waited}
        return vars(self) | own | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        asked_at = {id: time.perf_counter() - ago for id, ago in state["_asked_at"].items()}
        vars(self).update(state, _lock=threading.RLock(), _asked_at=asked_at)

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        """Keep other threads out, charge the time to the tuner's own, and read jobs' results."""
        with self._lock, self._clock.own_time():
            if told := self._ledger.read_jobs():
                self._clock.end_step(self._clock.charge(sum(record.cost for record in told)))
                self._refit(max(told, key=lambda record: record.elapsed).id)
            yield

    def _handed_out(self, record: Record) -> Record:
        """Return the record as it is stored while this process runs its trial."""
        return replace(record, attempts=record.attempts + 1, running=True, cold=self._cold)

    @property
    def _run(self) -> Run:
        """The run with all recorded trials, and with the models of the last fit."""
        if self._last_run.history is not self._ledger.history:
            self._last_run = replace(self._last_run, history=self._ledger.history)
        return self._last_run

    @property
    def _trials_left(self) -> float:
        return self._max_trials - self._trials_used

    @property
    def _trials_used(self) -> int:
        """The number of trials, but for added ones and those from outside the space."""
        return sum(r.purpose != "added" and not r.is_outside for r in self._ledger.history.records)

    def _next_record(self) -> Record | None:
        """Return the trial that `ask` would give now. It is chosen again only after a change."""
        record = None
        if not self._stopped and self._clock.left > 0:
            if self._next[0] != (state := (self._run, self._ledger.queue)):
                self._next = state, self._ledger.orphan or self._new_record()
            record = self._next[1]
        was_over, self._is_over = self._is_over, record is None
        if self._is_over and not (was_over or self._stopped or self._asked_at) and self._cold:
            self._warn_if_stored()
        return record

    def _warn_if_stored(self) -> None:
        """Say so if the run is over before this process has run a trial, because of stored ones."""
        if (store := self._ledger.store) and store.records:
            warnings.warn(
                f"The run in storage {store.path} was already finished, so no trial was run, and "
                "the result is the stored one. To go on, raise its budget or max_trials. If the "
                "data or the objective have changed, name a new file.",
                stacklevel=4,
            )

    def _new_record(self) -> Record | None:
        """Return the user's next request, or else the search's proposal, within the limits."""
        run, clock, trials_left = self._run, self._clock, self._trials_left
        if trials_left <= 0 or len(run.history) >= records.MAX_TRIALS:
            return None
        left = clock.left - (0.0 if clock.on_the_wall else run.pending_seconds())
        budget = Budget(clock.overhead, clock.budget, left, self._max_trials, trials_left)
        if self._ledger.queue:
            request = self._ledger.queue[0]
            numbers, epochs = request.numbers(self._space), request.epochs or self._space.max_epochs
            if request.amount is None and request.epochs is None:
                return run.propose(self._strategy, budget, numbers)
            amount = request.amount or self._space.fidelities.nearest_to_target
            return run.new_record(numbers, "enqueued", amount, epochs)
        with falling_back("going on without the regret"):
            # The result will report the regret of the settled run, so that must be low too.
            if (
                (tolerance := self._options.tolerance)
                and regret(run) < tolerance
                and regret(run.settled) < tolerance
            ):
                return None
        return run.propose(self._strategy, budget)

    def _check_outcomes(self, record: Record) -> None:
        """Refuse a first result that lacks a limited name, and warn of any that is no number."""
        names = [limit.name for limit in self._run.setup.limits]
        records.check_outcomes(names, record, self._run.history.records)

    def _take_result(self, record: Record) -> None:
        self._ledger.commit([record])
        self._clock.end_step(record.elapsed)
        self._asked_at.pop(record.id, None)
        self._cold = False
        self._refit(record.id)

    def _refit(self, latest: int) -> None:
        """Fit the models to all results, of which this trial is the `latest`."""
        unfitted = self._run  # It has the same trials, and keeps the table that the fit makes.
        self._last_run, self._is_over = unfitted.fitted(self._strategy), False
        self._added = _drift.added_alone(self._run, self._added, self._strategy)
        if _drift.contradicts(unfitted, self._added):
            self._ledger.commit(_drift.overrule(self._run.history.records))
            self._last_run = replace(self._run, models=None).fitted(self._strategy)
            self._added = None
        self._note_choice(latest)

    def _note_choice(self, latest: int) -> None:
        """Store the incumbent, and note it with the `latest` result."""
        run, record = self._run, self._run.history.records[latest]
        if run.choice is not None:
            loss = run.history.sign * run.choice.predicted_loss
            record = replace(record, incumbent=run.choice.trial, incumbent_predicted_loss=loss)
        if run.ranking is not None:
            self._ledger.commit([record], answer=_stored_choice.described(run))

    def _resume(self, settings: dict[str, Any], past: list[PastRun]) -> None:
        """Take up any trials in the store, fit the earlier runs, and queue `initial`."""
        options, ledger = self._options, self._ledger
        _arguments.check_strategy(self._strategy, settings, past)
        self._clock = Clock(options.budget, options.overhead, ledger.spent)
        run = Run.start(ledger.history, options.seed, options.trial_timeout)
        with self._clock.own_time(is_step=False) if past else contextlib.nullcontext():
            self._last_run = replace(run, budget=self._clock.budget).given(settings, past)
        if (baseline := self._run.baseline) and self._space.breaks_rule(baseline):
            raise ValueError("allowed is false for the stored run's baseline: give initial again.")
        ledger.recover()
        ledger.withdraw_forbidden()
        ledger.request_once(options.initial or [])
        if unseen := ledger.unseen_result:
            self._refit(unseen.id)
        else:
            self._last_run = _stored_choice.restored(self._run.fitted(self._strategy), settings)
        answer = _stored_choice.described(self._run)
        if answer is not None and answer != settings.get("answer"):
            ledger.commit([], answer=answer)
        if not self._run.has_result and any(
            r.status == "failed" for r in self._run.history.records
        ):
            warnings.warn(
                "Every trial in storage failed, and the search will avoid their like. If the "
                "objective has been mended since, delete the file or name a new one.",
                stacklevel=4,
            )
