"""The sampler."""

import contextlib
import math
import threading
import time
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from fabolas_botorch._checks import check_fraction
from fabolas_botorch._fidelities import Fidelities
from fabolas_botorch._private_api import all_trials, set_system_attr
from fabolas_botorch.optuna import _records
from fabolas_botorch.optuna._earlier_studies import EarlierStudies
from fabolas_botorch.optuna._pruner import FabolasPruner
from fabolas_botorch.optuna._ranges import PLAN, Axis, plan_of
from fabolas_botorch.optuna._study_space import StudySpace, smallest_fraction
from fabolas_botorch.records import MAX_TRIALS, History
from fabolas_botorch.running._training import START_PATIENCE
from fabolas_botorch.search import Budget, Strategy
from fabolas_botorch.space import Space
from fabolas_botorch.tuning import _arguments, _drift
from fabolas_botorch.tuning._run import Run
from fabolas_botorch.tuning.answers import Answer


class Reading(NamedTuple):
    """A study as a run of the tuner."""

    study_space: StudySpace
    run: Run
    trials: list[FrozenTrial]  # The trial behind each of the run's records.
    results: Any  # What the run's models were fitted to, in a form that can be compared.
    added: Run | None = None  # The trials that no `FabolasSampler` planned, on their own.


class FabolasSampler(BaseSampler):
    """An Optuna sampler that chooses a trial's parameters and its share of the data together.

    A trial's cost is its user attribute "cost", or else its duration. All that the sampler knows
    is in the study, so threads and processes can share one. It follows `trial.set_constraint`.

    The space is learned from the completed trials. A parameter that is new is drawn at random. One
    that is left out by any rule but a category or a large enough integer counts as being at its
    centre. If you change a range, the latest one is searched, and trials outside it stop counting.
    The same goes for a value that `PartialFixedSampler` fixes.

    Failed and pruned trials that reported nothing have no result, and the search avoids their like.
    `enqueue_trial` works, also with only some parameters, and without a fraction the sampler picks
    one. Trials that were added, or run by another sampler, count until the sampler's own contradict
    them. A study stops once every configuration has run on the full data.

    If a trial returns none of the values that it gave to `trial.report`, but their mean for
    example, only returned values count. With `FabolasPruner` or `max_epochs`, the reports still
    count, and you get a warning. With neither, a trial counts with its best report only if that is
    what trials return, and otherwise with its last value.

    Args:
        fraction: The name of that share, which the objective asks for with
            `trial.suggest_float(fraction, smallest, 1, log=True)`.
        budget: The seconds that the study will run for. The end of them is kept for the full data,
            and `study.optimize` stops, at most one small trial late, once they are spent. Each
            worker may be that late, and time in which trials run side by side counts once. Time is
            kept only if the budget covers a few full runs. A finished study that is run again
            warns, and stops after one trial: raise the limit to go on.
        seed: With a given `overhead` and reported costs, it repeats a sequential study exactly.
        max_trials: The number of trials that the study will have. It works as `budget` does.
        max_fraction: The largest share to plan, if all rows are too many to train on. The answer
            is still for all of them. It follows from scaling laws, and need not have been tried.
            The study does not hold it, so give it to every sampler that works on it.
        max_epochs: The most values that a trial gives to `trial.report`. By default, it is the most
            that a completed trial has given, so the first trial runs to its end.
        overhead: The sampler's own seconds per step, in place of the measured time.
        earlier: Runs on related tasks, as for `Tuner`. The study does not hold them, so give them
            to every sampler that works on it. The first trial is the best of the last of them.

    Example:
        >>> import optuna
        >>> from fabolas_botorch.optuna import FabolasSampler
        >>> def objective(trial):
        ...     fraction = trial.suggest_float("fraction", 1 / 64, 1, log=True)
        ...     trial.set_user_attr("cost", 60 * fraction)
        ...     return (trial.suggest_float("rate", 0, 1) - 0.3) ** 2 + 0.01 / fraction
        >>> study = optuna.create_study(sampler=FabolasSampler(max_trials=12, seed=0, overhead=0.1))
        >>> study.optimize(objective)
        >>> round(study.sampler.best_params(study)["rate"], 1)
        0.3
    """

    _has_started: bool

    def __init__(
        self,
        fraction: str = "fraction",
        budget: float | None = None,
        seed: int | None = None,
        *,
        max_trials: int | None = None,
        max_fraction: float | None = None,
        max_epochs: int | None = None,
        overhead: float | None = None,
        earlier: Any = None,
    ) -> None:
        if not isinstance(fraction, str):
            raise TypeError(f"fraction must be the name of a parameter, not {fraction!r}.")
        _arguments.check_ends(budget, max_trials, None, overhead)
        check_fraction("max_fraction", most := 1.0 if max_fraction is None else max_fraction)
        self._max_fraction = float(most)
        self._seed = _arguments.as_seed(seed)
        self._max_epochs = _arguments.as_max_epochs(max_epochs)
        self._fraction, self._overhead = fraction, overhead
        self._budget, self._max_trials = budget or math.inf, max_trials or math.inf
        self._earlier = None if earlier is None else EarlierStudies(earlier, fraction)
        self.__setstate__({})

    def answer(self, study: Study) -> Answer:
        """Return what the study recommends for the full data, and all that is known of that.

        Unlike `best_params`, it also gives one that breaks the constraints, if all do.

        Unless the study has a limit still to reach, each call of this or of `best_params` fits the
        models afresh, so that the answer depends on the study alone.
        """
        with self._lock:
            reading = self._read(study, all_trials(study))
            if reading is None or reading.run.best is None:
                raise ValueError("study has no completed trial yet.")
            # While more trials are to come, the chains that the search carries on will do.
            # An untried answer moves with every fit, so all samplers must make the same one.
            goes_on = self._has_limit and not self._limit_is_met(study)
            goes_on &= not reading.run.setup.fidelities.needs_laws
            run = reading.run if goes_on else replace(reading.run, models=None).fitted(Strategy())
        if run.choice is None or run.untried is not None:  # No trial has its parameters.
            assert run.best is not None
            fixed = {name: axis.centre() for name, axis in reading.study_space.fixed.items()}
            searched = reading.study_space.params(run.history.space.values(run.best.numbers))
            return Answer(run, fixed | searched)
        params = reading.trials[run.choice.trial].params
        return Answer(
            run, {name: value for name, value in params.items() if name != self._fraction}
        )

    def best_params(self, study: Study) -> dict[str, Any]:
        """Return the best parameters for the full data, without the fraction.

        `study.best_params` only knows the best value seen, which may be luck on a small subset.

        Raises:
            ValueError: If no trial has completed, or none is likely to meet the constraints.
        """
        if self._earlier and not any(t.state.is_finished() for t in all_trials(study)):
            return self._earlier.best_params(study)
        answer = self.answer(study)
        if (chance := answer.chance_within_limits) <= 0.5:
            raise ValueError(
                "study has no trial that is likely to be feasible on the full data. The "
                "sampler's `answer` gives the one that comes nearest."
            )
        if not answer.meets_limits:
            message = f"best_params have a chance of only {chance:.0%} to be feasible."
            warnings.warn(message, stacklevel=2)
        return answer.config

    def best_epochs(self, study: Study) -> int | None:
        """Return after how many reports `best_params` is best, or None if no trial makes any."""
        return self.answer(study).epochs

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return nothing, since Optuna would refuse a value from a range that has changed."""
        if len(study.directions) > 1:
            raise ValueError("study has several objectives, but FabolasSampler takes only one.")
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Any
    ) -> dict[str, Any]:
        """Return nothing, since every parameter comes from `sample_independent`."""
        return self.infer_relative_search_space(study, trial)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        """Plan the whole trial at its first parameter, and then answer from the plan."""
        self.infer_relative_search_space(study, trial)  # It refuses several objectives.
        axis, smallest = Axis(param_distribution), None
        if param_name == self._fraction:
            smallest = smallest_fraction(param_name, param_distribution, self._max_fraction)
        with self._lock:
            if not (plan := plan_of(trial)):
                set_system_attr(study, trial, PLAN, plan := self._plan(study, trial))
        # The parameter may have become a category, or have ceased to be one, since it was planned.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return axis.value(axis.number(plan["params"][param_name]))
        if smallest or trial.number == 0:
            return smallest or axis.centre()
        # With the trial's number in the seed, processes that share a seed draw different values.
        random = RandomSampler(zlib.crc32(ascii((self._seed, trial.number, param_name)).encode()))
        return random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Stop `study.optimize` if the study has met a limit, or there was nothing left to try."""
        if self._limit_is_met(study, trial) or plan_of(trial).get("last"):
            with contextlib.suppress(RuntimeError):  # Under ask and tell, there is no loop to stop.
                study.stop()

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        """Warn if the study had met a limit before this sampler saw it. Optuna runs one trial."""
        if self._has_started:
            return
        self._has_started, earlier = True, [t for t in all_trials(study) if t.state.is_finished()]
        if (
            len(earlier) >= self._max_trials
            or _records.seconds_spent(earlier, self._overhead) >= self._budget
        ):
            warnings.warn(
                "study was already finished, so it stops again after this trial. To go on, raise "
                "the sampler's limits. If the data or the objective have changed, start a new one.",
                stacklevel=2,
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_earlier": None, "_max_fraction": 1.0} | vars(self) | state)
        self._lock, self._has_started = threading.RLock(), False
        self._last: Reading | None = None  # It only saves time: its chains are continued.

    @property
    def _has_limit(self) -> bool:
        return min(self._budget, self._max_trials) < math.inf

    def _limit_is_met(self, study: Study, ending: FrozenTrial | None = None) -> bool:
        """Return whether the study's trials, with one that is just `ending`, have met a limit."""
        started = [t for t in all_trials(study) if t.state != TrialState.WAITING]
        if len(started) >= self._max_trials:
            return True
        ended = [
            t for t in started if t.state.is_finished() or (ending and t.number == ending.number)
        ]
        return (
            self._budget < math.inf
            and _records.seconds_spent(ended, self._overhead) >= self._budget
        )

    def _plan(self, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        """Return what the search proposes for the trial, in a form that a study can store."""
        start, plan = time.perf_counter(), dict[str, Any](params={})
        others = [t for t in all_trials(study) if t.number != trial.number]
        if reading := self._read(study, others):
            record = reading.run.propose(Strategy(), self._budget_at(trial, others))
            # A trial that is marked as the last makes `after_trial` stop the study.
            # With neither a limit nor sizes to choose, Optuna expects `n_trials` to be run.
            plan["last"] = record is None and (self._has_limit or len(reading.run.setup.sizes) > 1)
            plan["overrules"] = any(r.status == "outdated" for r in reading.run.history.records)
            if record is not None:
                params = reading.study_space.params(
                    reading.run.history.space.values(record.numbers)
                )
                params[self._fraction] = record.fraction
                plan |= {"params": params, "purpose": record.purpose, "epochs": record.epochs}
        elif self._earlier and trial.number == 0:
            plan["params"] = self._earlier.best_params(study, gaps_as_none=True)
        return plan | {"cold": reading is None, "seconds": time.perf_counter() - start}

    def _should_stop(self, study: Study, trial: FrozenTrial) -> bool:
        """Answer `FabolasPruner`: after its planned epochs, a trial goes on only if proposed."""
        start, plan = time.perf_counter(), dict[str, Any](params={}) | plan_of(trial)
        values, planned = trial.intermediate_values.values(), plan.get("epochs") or 1
        patience = 0 if any(map(math.isfinite, values)) else START_PATIENCE
        if (reports := len(values)) < planned + patience:
            return False
        with self._lock:
            others = [t for t in all_trials(study) if t.number != trial.number]
            # Optuna needs a completed trial, and only a limit's closing full run is sure to be one.
            ends_in_full = self._has_limit and self._max_fraction == 1
            if not (ends_in_full or any(t.state == TrialState.COMPLETE for t in others)):
                return False
            reading = self._read(study, [*others, trial], paused=trial)
            if reading is None or reports >= (reading.study_space.max_epochs or 0):
                return False
            taken = _records.cost_of(trial) + _records.own_seconds(trial)
            budget = self._budget_at(trial, others)
            record = reading.run.propose(
                Strategy(), budget._replace(seconds_left=budget.seconds_left - taken)
            )
        if goes_on := record is not None and reading.run.to_resume(record) is not None:
            plan["epochs"] = record and record.epochs
        plan["seconds"] = _records.own_seconds(trial) + time.perf_counter() - start
        set_system_attr(study, trial, PLAN, plan)
        return not goes_on

    def _budget_at(self, trial: FrozenTrial, others: list[FrozenTrial]) -> Budget:
        """Return what the finished trials have left of the budget.

        A trial past a limit is one that the user asked for regardless, so it is planned without.
        """
        ended = [t for t in others if t.state.is_finished()]
        recent = [_records.own_seconds(t) for t in ended[-8:]] or [0.0]
        overhead = sum(recent) / len(recent) if self._overhead is None else self._overhead
        left = self._budget - _records.seconds_spent(ended, self._overhead)
        budget = Budget(
            overhead, self._budget, left, self._max_trials, self._max_trials - trial.number
        )
        return budget if left > 0 and budget.trials_left > 0 else Budget(overhead)

    def _read(
        self, study: Study, trials: list[FrozenTrial], paused: FrozenTrial | None = None
    ) -> Reading | None:
        """Return the trials as a fitted run, or None until one has shown the parameters."""
        if len(trials) > MAX_TRIALS:
            raise ValueError(f"study is too large: FabolasSampler takes {MAX_TRIALS:,} trials.")
        stoppable = isinstance(study.pruner, FabolasPruner)
        study_space = StudySpace.of(
            trials, self._fraction, study.direction, self._max_epochs, stoppable, self._max_fraction
        )
        if study_space is None:
            return None
        if (last := self._last) is None or last.study_space != study_space:
            least, epochs = study_space.min_fraction, study_space.max_epochs
            fidelities = Fidelities.of_rows(least, self._max_fraction, epochs, stoppable)
            space = Space(study_space.configuration_space(), torch.device("cpu"), fidelities)
            run = Run.start(History.empty(space, study_space.direction), self._seed)
            settings = {"limits": dict.fromkeys(study_space.constraints, (None, 0.0))}
            past = []
            if self._earlier:
                past = self._earlier.in_space(run.history, last is None, study_space.constraints)
            run = replace(run, budget=self._budget).given(settings, past)
            last = Reading(study_space, run, [], None)
        space = last.run.history.space
        records, sources = _records.records_of(trials, study_space, space, paused)
        resumable = frozenset(id for id, trial in enumerate(sources) if trial is paused)
        run = replace(
            last.run,
            history=History.empty(space, study_space.direction).updated(records),
            resumable=resumable,
        )
        # In text, NaN equals itself. A paused trial's duration grows, so costs are left out.
        results = repr([replace(r, cost=0, total_cost=0) for r in records if r.status != "pending"])
        added = last.added
        if results != last.results:
            run = run.fitted(Strategy())
            if _drift.contradicts(run, added := _drift.added_alone(run, added, Strategy())):
                history = run.history.updated(_drift.overrule(records))
                run, added = replace(run, history=history, models=None).fitted(Strategy()), None
                results = ""  # The marks are only in the study once a trial's plan holds them.
        self._last = Reading(study_space, run, sources, results, added)
        return self._last
