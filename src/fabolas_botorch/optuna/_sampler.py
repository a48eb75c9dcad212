"""The sampler."""

import math
import secrets
import threading
import time
import warnings
import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fabolas_botorch._checks import check_count
from fabolas_botorch.optuna._mirror import PLAN, Mirror, cost_of, own_seconds, returns_a_report
from fabolas_botorch.optuna._pruner import FabolasPruner
from fabolas_botorch.optuna._search_space import Axis, SearchSpace
from fabolas_botorch.tuning._arguments import MOST_EPOCHS, as_max_epochs, check_limits
from fabolas_botorch.tuning._steps import propose
from fabolas_botorch.tuning.answers._epochs import best_epochs
from fabolas_botorch.tuning.records._history import MAX_TRIALS, Direction
from fabolas_botorch.tuning.strategies import STRATEGIES
from fabolas_botorch.tuning.strategies._base import Progress
from fabolas_botorch.tuning.strategies._moves import Proposal

STRATEGY = STRATEGIES["auto"]
RECENT = 8  # steps, over which the sampler's own time is averaged


class FabolasSampler(BaseSampler):
    """Chooses a trial's parameters together with the share of the data that it trains on.

    A trial's cost is its user attribute "cost", or else its duration. All that the sampler knows
    is in the study, so threads and processes can share one.

    Args:
        fraction: The name of that share, which the objective asks for with
            `trial.suggest_float(fraction, smallest, 1, log=True)`.
        budget: The seconds that the study will run for. The end of them is kept for the full data,
            and `study.optimize` stops once no trial fits in them.
        max_trials: Likewise, for a study that runs for a number of trials.
        max_epochs: The most values that a trial gives to `trial.report`. By default, the most that
            a completed trial has given, so the first runs to its end.
        seed: With a given `overhead` and reported costs, repeats a sequential study exactly.
        overhead: The sampler's own seconds per step, in place of the measured time.
    """

    def __init__(
        self,
        fraction: str = "fraction",
        budget: float | None = None,
        seed: int | None = None,
        *,
        max_trials: int | None = None,
        max_epochs: int | None = None,
        overhead: float | None = None,
    ) -> None:
        if not isinstance(fraction, str):
            raise TypeError(f"fraction must be the name of a parameter, not {fraction!r}.")
        check_limits(budget, max_trials, None, overhead)
        seed = secrets.randbits(63) if seed is None else seed
        check_count("seed", seed, least=0)
        self._seed, self._max_epochs = int(seed), as_max_epochs(max_epochs)
        self._fraction, self._overhead = fraction, overhead
        self._budget, self._max_trials = budget or math.inf, max_trials or math.inf
        self.__setstate__({})

    def best_params(self, study: Study) -> dict[str, Any]:
        """The best for the full data. `study.best_params` only knows the best value seen."""
        with self._lock:
            mirror = self._with_a_result(study)
            params = mirror.trials[mirror.run.ranking[0]].params
        return {name: value for name, value in params.items() if name != self._fraction}

    def best_epochs(self, study: Study) -> int | None:
        """After how many reports `best_params` is best on the full data. None if none are made."""
        with self._lock:
            mirror = self._with_a_result(study)
            return best_epochs(mirror.run)[0] if mirror.space.max_epochs else None

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Empty, since Optuna would refuse a value from a range that has changed since."""
        self._raise_error_if_multi_objective(study)
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._raise_error_if_multi_objective(study)
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        """Plans the whole trial at its first parameter, and then answers from the plan."""
        self._raise_error_if_multi_objective(study)
        if param_name == self._fraction:
            _check_fraction(param_name, param_distribution)
        with self._lock:
            if (plan := trial.system_attrs.get(PLAN)) is None:
                plan = self._plan(study, trial)
                study._storage.set_trial_system_attr(trial._trial_id, PLAN, plan)
        if param_name in plan["params"]:
            axis = Axis(param_distribution)
            return axis.value(axis.number(plan["params"][param_name]))
        if param_name == self._fraction:
            return param_distribution.low
        if trial.number == 0:
            return Axis(param_distribution).centre()
        # By the trial's number, so that processes with one seed draw different values.
        random = RandomSampler(zlib.crc32(ascii((self._seed, trial.number, param_name)).encode()))
        return random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if trial.system_attrs.get(PLAN, {}).get("last") and study._thread_local.in_optimize_loop:
            study.stop()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_mirror": None, "_study": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.RLock()
        self._mirror: Mirror | None = None
        self._study: Study | None = None

    def _with_a_result(self, study: Study) -> Mirror:
        if (mirror := self._follow(study)) is None or mirror.run.incumbent is None:
            raise ValueError("study has no completed trial yet.")
        return mirror

    def _plan(self, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        start, plan = time.perf_counter(), dict[str, Any](params={})
        others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        left, progress = self._progress(trial, others)
        plan["last"] = left <= 0 or trial.number + 1 >= progress.max_trials
        if mirror := self._follow(study, others):
            if proposal := propose(mirror.run, STRATEGY, left, progress):
                numbers = mirror.space.values(mirror.run.history.numbers_of(proposal.row))
                params = mirror.search_space.params(numbers) | {self._fraction: proposal.fraction}
                epochs = mirror.space.epochs(proposal.length)
                plan |= {"params": params, "purpose": proposal.purpose, "epochs": epochs}
            plan["last"] |= proposal is None and math.isfinite(left)
        if "fixed_params" in trial.system_attrs:
            plan["purpose"] = "enqueued"
        return plan | {"cold": mirror is None, "seconds": time.perf_counter() - start}

    def _should_stop(self, study: Study, trial: FrozenTrial) -> bool:
        """Once it has had its planned epochs, a trial goes on only if it is the next proposal."""
        start, plan = time.perf_counter(), {"params": {}} | trial.system_attrs.get(PLAN, {})
        if len(trial.intermediate_values) < (plan.get("epochs") or 1):
            return False
        with self._lock:
            others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
            most = self._most_epochs(study, others)
            if most is None or len(trial.intermediate_values) >= most:
                return False
            mirror = self._follow(study, [*others, trial], paused=trial)
            assert mirror is not None
            left, progress = self._progress(trial, others)
            left -= cost_of(trial) + own_seconds(trial)
            proposal = propose(mirror.run, STRATEGY, left, progress)
            epochs = proposal and _epochs_if_resumed(proposal, mirror)
        seconds = own_seconds(trial) + time.perf_counter() - start
        plan |= {"epochs": epochs or plan.get("epochs"), "seconds": seconds}
        study._storage.set_trial_system_attr(trial._trial_id, PLAN, plan)
        return not epochs

    def _progress(self, trial: FrozenTrial, others: list[FrozenTrial]) -> tuple[float, Progress]:
        """With the seconds that were left when the trial began."""
        ended = [t for t in others if t.state.is_finished()]
        left, budget, most = self._budget - self._spent(ended), self._budget, self._max_trials
        over = trial.number >= most or left <= 0
        if over and any(t.system_attrs.get(PLAN, {}).get("last") for t in ended):
            left = budget = most = math.inf  # the user has chosen to go on
        recent = [own_seconds(t) for t in ended[-RECENT:]] or [0.0]
        overhead = sum(recent) / len(recent) if self._overhead is None else self._overhead
        return left, Progress(overhead, budget, trial.number, most)

    def _asks_for_epochs(self, study: Study) -> bool:
        return self._max_epochs is not None or isinstance(study.pruner, FabolasPruner)

    def _most_epochs(self, study: Study, trials: Sequence[FrozenTrial]) -> int | None:
        """None if reports are no learning curves of the objective, like the scores of folds."""
        complete = [t for t in trials if t.state == TrialState.COMPLETE and t.intermediate_values]
        longest = max((len(t.intermediate_values) for t in complete), default=0)
        returned = all(map(returns_a_report, complete))
        if not self._asks_for_epochs(study):
            return longest if returned and 0 < longest <= MOST_EPOCHS else None
        if not returned:
            warnings.warn(
                "The objective returned a value that it had not reported. The sampler goes by "
                "the reports, so they must be the objective's own values, in its direction.",
                stacklevel=2,
            )
        if longest > (limit := self._max_epochs or MOST_EPOCHS):
            warnings.warn(
                f"A trial reported {longest:,} values, but only max_epochs, {limit:,}, count.",
                stacklevel=2,
            )
        return self._max_epochs or min(longest, limit) or None

    def _spent(self, ended: Sequence[FrozenTrial]) -> float:
        """Time in which trials ran side by side counts once, as it does for a `timeout`."""
        durations, covered, until = 0.0, 0.0, datetime.min
        spans: Any = ((t.datetime_start, t.datetime_complete) for t in ended)
        for start, end in sorted(spans):
            durations += (end - start).total_seconds()
            covered += max((end - max(start, until)).total_seconds(), 0.0)
            until = max(until, end)
        own = sum(own_seconds(t) if self._overhead is None else self._overhead for t in ended)
        return (sum(map(cost_of, ended)) + own) * (covered / durations if durations else 1.0)

    def _follow(
        self,
        study: Study,
        trials: list[FrozenTrial] | None = None,
        paused: FrozenTrial | None = None,
    ) -> Mirror | None:
        """None until a trial has shown what the objective asks for."""
        trials = study.get_trials(deepcopy=False) if trials is None else trials
        if len(trials) >= MAX_TRIALS:
            raise ValueError(f"study is too large: FabolasSampler takes {MAX_TRIALS:,} trials.")
        most = self._most_epochs(study, trials)
        shown = [
            t for t in trials if t.state == TrialState.COMPLETE or (most and t.intermediate_values)
        ]
        shown = shown or [t for t in trials if t.state.is_finished() and self._fraction in t.params]
        if not shown:
            return None
        space = SearchSpace.of(shown, self._fraction)
        smallest = self._smallest_fraction(shown, needed=not self._asks_for_epochs(study))
        mirror = self._mirror if study is self._study else None
        if mirror is None or mirror.shape != (space, smallest, most):
            more = study.direction == StudyDirection.MAXIMIZE
            direction: Direction = "maximize" if more else "minimize"
            mirror = Mirror(space, self._fraction, smallest, most, direction, STRATEGY, self._seed)
        mirror.run.stoppable = isinstance(study.pruner, FabolasPruner)
        mirror.follow(trials, paused)
        self._mirror, self._study = mirror, study
        return mirror

    def _smallest_fraction(self, trials: Sequence[FrozenTrial], needed: bool) -> float:
        for trial in reversed(trials):
            if (distribution := trial.distributions.get(self._fraction)) is not None:
                return _check_fraction(self._fraction, distribution)
        if needed and any(PLAN in trial.system_attrs for trial in trials):
            warnings.warn(
                f"fraction is {self._fraction!r}, but the objective suggests no such parameter, "
                "so every trial counts as a run on the full data.",
                stacklevel=2,
            )
        return 1.0


def _epochs_if_resumed(proposal: Proposal, mirror: Mirror) -> int | None:
    run, epochs = mirror.run, mirror.space.epochs(proposal.length)
    resumes = run.to_resume(run.history.numbers_of(proposal.row), proposal.fraction, epochs)
    return None if resumes is None else epochs


def _check_fraction(name: str, distribution: Any) -> float:
    """Gives its lower bound."""
    plain = isinstance(distribution, FloatDistribution) and distribution.step is None
    if not (plain and 0 < distribution.low <= distribution.high == 1):
        raise ValueError(
            f"fraction must be suggested as suggest_float({name!r}, smallest, 1, log=True), "
            f"with smallest above 0, not as {distribution}."
        )
    return distribution.low
