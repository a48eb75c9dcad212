"""Reading a study's trials as the tuner's records."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from fabolas_botorch._checks import as_number, check_seconds
from fabolas_botorch.optuna._ranges import plan_of
from fabolas_botorch.optuna._study_space import StudySpace, constraints_of
from fabolas_botorch.records import Record, extended
from fabolas_botorch.space import Space


def records_of(
    trials: Sequence[FrozenTrial], study_space: StudySpace, space: Space, paused: FrozenTrial | None
) -> tuple[list[Record], list[FrozenTrial]]:
    """Return records for the trials in the space that have said what they run, and those trials.

    A `paused` trial is running, but counts with the reports that it has made so far.
    """
    usable = []
    for trial in trials:
        params = plan_of(trial).get("params", {}) | trial.params
        has_run = trial.state == TrialState.COMPLETE or (
            space.max_epochs and trial.intermediate_values
        )
        if (has_run or study_space.fraction in params) and study_space.contains(params):
            usable.append((trial, params))
    # A parameter that was not asked for, by no rule that is known, counts as being at its centre.
    names, records = list(space.source), []
    numbers = np.array([study_space.numbers(params, names) for _, params in usable]).reshape(
        -1, len(names)
    )
    centre = space.numbers(space.tensor([0.5] * len(names))).numpy()
    numbers, _ = space.constrain(np.where(np.isnan(numbers), centre, numbers))
    overruled = max((t.number for t in trials if plan_of(t).get("overrules")), default=0)
    for id, (trial, params) in enumerate(usable):
        plan, fraction = plan_of(trial), float(params.get(study_space.fraction, 1.0))
        purpose = plan.get("purpose", "design") if plan or trial is paused else "added"
        purpose = "enqueued" if "fixed_params" in trial.system_attrs else purpose
        record = Record(
            id, tuple(numbers[id].tolist()), fraction, purpose, cold=plan.get("cold", False)
        )
        if not (trial is paused or trial.state.is_finished()):
            record = replace(
                record, epochs=(most := space.max_epochs) and min(plan.get("epochs") or most, most)
            )
        elif space.max_epochs:
            record = _with_curve(record, trial, space.max_epochs, study_space.whole_curves)
        else:  # A pruned trial was not worth finishing, so it is avoided as a failure is.
            record = record.told(
                trial.values[0] if trial.state == TrialState.COMPLETE else math.nan, cost_of(trial)
            )
        if purpose == "added" and trial.number < overruled and record.status != "pending":
            record = replace(record, status="outdated")
        records.append(replace(record, attrs=constraints_of(trial)))
    return records, [trial for trial, _ in usable]


def _with_curve(record: Record, trial: FrozenTrial, max_epochs: int, whole: bool) -> Record:
    """Add the trial's reports to its record, or if not `whole`, only its last value."""
    values = [value for _, value in sorted(trial.intermediate_values.items())][:max_epochs]
    complete = trial.state == TrialState.COMPLETE
    # A value that is not finite is no failure if the training recovered from it.
    last = max((i for i, value in enumerate(values) if math.isfinite(value)), default=0)
    losses = [
        v if i >= last or (whole and math.isfinite(v)) else None for i, v in enumerate(values)
    ]
    if complete and not (losses and whole):
        losses = [*[None] * (len(losses or range(max_epochs)) - 1), trial.values[0]]
    elif trial.state == TrialState.FAIL and len(losses) < max_epochs:
        losses.append(math.nan)
    # A trial that was stopped could have gone on. One that completed or failed has ended for good.
    epochs = max_epochs if complete or trial.state == TrialState.FAIL else max(len(losses), 1)
    return extended(replace(record, epochs=epochs), None, losses, cost_of(trial))


def cost_of(trial: FrozenTrial) -> float:
    """Return the trial's seconds. A bad value stays in the study, so it only gets a warning."""
    if "cost" in trial.user_attrs:
        name = f'The user attribute "cost" of trial {trial.number}'
        try:
            check_seconds(name, cost := as_number(name, trial.user_attrs["cost"]))
            return cost
        except (TypeError, ValueError) as error:
            warnings.warn(f"{error} Its duration counts instead.", stacklevel=2)
    start, end = _span(trial)
    return max(end - start - own_seconds(trial), 0.0)


def own_seconds(trial: FrozenTrial) -> float:
    """Return the sampler's own time for the trial, which Optuna counts into its duration."""
    return plan_of(trial).get("seconds", 0.0)


def seconds_spent(trials: Sequence[FrozenTrial], overhead: float | None) -> float:
    """Return the budget that the trials took. Time in which they ran side by side counts once."""
    durations, covered, until = 0.0, 0.0, -math.inf
    for start, end in sorted(map(_span, trials)):
        durations += end - start
        covered, until = covered + max(end - max(start, until), 0.0), max(until, end)
    total = sum(cost_of(t) + (own_seconds(t) if overhead is None else overhead) for t in trials)
    return total * (covered / durations if durations > 0 else 1.0)


def _span(trial: FrozenTrial) -> tuple[float, float]:
    end = trial.datetime_complete or datetime.now()
    return (trial.datetime_start or end).timestamp(), end.timestamp()
