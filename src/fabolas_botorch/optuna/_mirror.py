"""A study as one of the tuner's runs. All of it can be rebuilt from the study."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import torch
from optuna.trial import FrozenTrial, TrialState

from fabolas_botorch._checks import as_number, check_seconds
from fabolas_botorch.optuna._search_space import SearchSpace
from fabolas_botorch.tuning._run import RunState, ladder
from fabolas_botorch.tuning._steps import refit
from fabolas_botorch.tuning.fitting._factory import ModelFactory
from fabolas_botorch.tuning.records._curves import extended
from fabolas_botorch.tuning.records._history import Direction, History, Record
from fabolas_botorch.tuning.space._space import Space
from fabolas_botorch.tuning.strategies._base import Strategy

PLAN = "fabolas:plan"  # the system attribute in which a trial keeps what was proposed, and why


class Mirror:
    def __init__(
        self,
        search_space: SearchSpace,
        fraction: str,
        min_fraction: float,
        max_epochs: int | None,
        direction: Direction,
        strategy: Strategy,
        seed: int,
    ) -> None:
        self.search_space, self.fraction = search_space, fraction
        self.shape = search_space, min_fraction, max_epochs
        self.space = Space(search_space.configuration_space(), torch.device("cpu"), max_epochs)
        fractions = self.space.tensor(ladder(min_fraction))
        self.run = RunState(History(self.space, direction), fractions, seed)
        self.trials: list[FrozenTrial] = []  # by record id
        self._factory = ModelFactory(
            strategy.loss_model(self.run.sizes, self.space.columns), self.run.sizes
        )
        self._ids: dict[int, int] = {}  # by trial number

    def follow(self, trials: Sequence[FrozenTrial], paused: FrozenTrial | None = None) -> None:
        """Take in the trials that are new or have ended. Only the `paused` one can be resumed."""
        records, ids, known = [], dict(self._ids), list(self.trials)
        for trial in trials:
            id = ids.get(trial.number, len(known))
            if id < len(known) and known[id].state.is_finished():
                continue
            if record := self._record(id, trial, trial is paused):
                ids[trial.number], known[id : id + 1] = id, [trial]
                records.append(record)
        news = any(map(self._is_news, records))
        self.run.history.put(records)
        self._ids, self.trials = ids, known
        self.run.held = tuple(id for id, trial in enumerate(known) if trial is paused)
        if news:
            refit(self.run, self._factory)

    def _is_news(self, record: Record) -> bool:
        """A trial that is pruned where it paused has nothing to add."""
        history = self.run.history
        if record.status == "pending" or record.id >= len(history):
            return record.status != "pending"
        before = history.records[record.id]
        return (before.status, before.losses, before.ended) != ("done", record.losses, record.ended)

    def _record(self, id: int, trial: FrozenTrial, paused: bool) -> Record | None:
        plan = trial.system_attrs.get(PLAN, {})
        params = plan.get("params", {}) | trial.params
        complete = trial.state == TrialState.COMPLETE
        has_epochs = self.space.max_epochs and trial.intermediate_values
        if not (complete or self.fraction in params or has_epochs):
            return None  # it has not said what it would run
        fraction = float(params.get(self.fraction, 1.0))
        purpose = plan.get(
            "purpose", "enqueued" if "fixed_params" in trial.system_attrs else "design"
        )
        record = Record(id, self._numbers(params), fraction, purpose, cold=plan.get("cold", False))
        if self.space.max_epochs:
            return self._with_epochs(record, trial, paused)
        if not trial.state.is_finished():
            return record
        # A pruned trial has no result, and was not worth finishing: it is avoided as a failure is.
        return record.told(trial.values[0] if complete else math.nan, cost_of(trial))

    def _with_epochs(self, record: Record, trial: FrozenTrial, paused: bool) -> Record:
        most = self.space.max_epochs or 1
        losses = reported(trial)[:most]
        if not (paused or trial.state.is_finished()):
            if record.id < len(self.run.history) and self.run.history.done[record.id]:
                return self.run.history.records[record.id]  # as at its last pause
            planned = trial.system_attrs.get(PLAN, {}).get("epochs") or most
            return replace(record, epochs=min(planned, most))
        if trial.state == TrialState.COMPLETE and not losses:
            losses = [*[None] * (most - 1), trial.values[0]]
        elif trial.state == TrialState.FAIL and len(losses) < most:
            losses.append(math.nan)
        stopped = paused or trial.state == TrialState.PRUNED
        epochs = max(len(losses), 1) if stopped else most
        return extended(replace(record, epochs=epochs), None, losses, cost_of(trial))

    def _numbers(self, params: dict[str, Any]) -> tuple[float, ...]:
        """A parameter that was not asked for, by no rule that is known, counts as its centre."""
        space, axes = self.space, self.search_space.axes
        given = {name: value for name, value in params.items() if name in axes}
        numbers = np.array([self.search_space.numbers(given, list(space.source))])
        centre = space.numbers(space.tensor(np.full_like(numbers, 0.5))).numpy()
        return tuple(space.constrain(np.where(np.isnan(numbers), centre, numbers))[0][0].tolist())


def reported(trial: FrozenTrial) -> list[float | None]:
    """One for each epoch. One that is not finite is no failure if the training recovered."""
    values = [value for _, value in sorted(trial.intermediate_values.items())]
    last = max((i for i, value in enumerate(values) if math.isfinite(value)), default=0)
    return [value if math.isfinite(value) or i >= last else None for i, value in enumerate(values)]


def returns_a_report(trial: FrozenTrial) -> bool:
    values = trial.intermediate_values.values()
    return any(math.isclose(trial.values[0], value, rel_tol=1e-6) for value in values)


def cost_of(trial: FrozenTrial) -> float:
    """A bad cost stays in the study for good, so it must not stop the sampler."""
    if "cost" in trial.user_attrs:
        name = f'The user attribute "cost" of trial {trial.number}'
        try:
            check_seconds(name, cost := as_number(name, trial.user_attrs["cost"]))
            return cost
        except (TypeError, ValueError) as error:
            warnings.warn(f"{error} Its duration counts instead.", stacklevel=2)
    end = trial.datetime_complete or datetime.now()
    seconds = (end - (trial.datetime_start or end)).total_seconds()
    return max(seconds - own_seconds(trial), 0.0)


def own_seconds(trial: FrozenTrial) -> float:
    """The sampler's. Optuna counts them into the trial's duration."""
    return trial.system_attrs.get(PLAN, {}).get("seconds", 0.0)
