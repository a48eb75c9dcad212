"""Whatever Optuna lets a user do to a study, the sampler goes on, and stops when it should."""

import math
import pickle

import optuna
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from optuna import pruners
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from fabolas_botorch.optuna import FabolasPruner, FabolasSampler
from tests.test_optuna import objective, reporting, study_of
from tests.tuning.test_interruptions import processes
from tests.tuning.toys import REPEATABLE, distance

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
PRUNERS = [
    pruners.NopPruner(),
    pruners.MedianPruner(1),
    pruners.PercentilePruner(25, 1),
    pruners.SuccessiveHalvingPruner(1, 2),
    pruners.HyperbandPruner(1, 4, 2),
    pruners.ThresholdPruner(upper=0.8),
    pruners.PatientPruner(pruners.MedianPruner(1), 1),
    pruners.WilcoxonPruner(),
    FabolasPruner(),
]


class AnyStudy(RuleBasedStateMachine):
    LIMIT = 14

    @initialize(sign=st.sampled_from([1, -1]), pruner=st.sampled_from(PRUNERS))
    def start(self, sign, pruner):
        self.sign, self.range, self.fixed, self.open = sign, (0.0, 1.0), {}, []
        direction = "minimize" if sign > 0 else "maximize"
        self.study = optuna.create_study(direction=direction, pruner=pruner)
        self.restart(pickled=False)

    def objective(self, trial, mishap=None):
        if mishap == "fails at once":
            raise MemoryError
        x, kind = trial.suggest_float("x", *self.range), trial.suggest_categorical("kind", "ab")
        depth = trial.suggest_int("depth", 1, 3) if kind == "a" else 0
        trial.set_user_attr("cost", abs(s := trial.suggest_float("fraction", 1 / 8, 1, log=True)))
        for epoch in range(1, 5):
            loss = math.nan if mishap == "diverges" and epoch > 1 else abs(x - 0.3) + depth / 9
            trial.report(value := self.sign * (loss + 0.1 / epoch - s / 20), epoch)
            if mishap == "is pruned" or trial.should_prune():
                raise optuna.TrialPruned
        return self.sign * math.inf if mishap == "is infinite" else value

    def started(self):
        return [t for t in self.study.trials if t.state.name != "WAITING"]

    @rule(mishap=st.sampled_from([None, "fails at once", "diverges", "is pruned", "is infinite"]))
    def optimize(self, mishap):
        before = len(self.started())
        self.study.optimize(lambda trial: self.objective(trial, mishap), 3, catch=[MemoryError])
        assert len(self.started()) == before + max(1, min(3, self.LIMIT - before))

    @rule()
    def abandon_a_trial(self):
        self.study.ask().suggest_float("x", *self.range)

    @rule(pickled=st.booleans())
    def restart(self, pickled):
        sampler = FabolasSampler(max_trials=self.LIMIT, **REPEATABLE)
        self.sampler = pickle.loads(pickle.dumps(self.sampler)) if pickled else sampler
        self.study.sampler = self.sampler

    @rule(fixed=st.sampled_from([{"kind": "b"}, {"fraction": 1.0}, {"x": 0.55}]))
    def wrap(self, fixed):
        self.study.sampler = optuna.samplers.PartialFixedSampler(fixed, self.sampler)

    @rule(params=st.sampled_from([{"x": 7.0}, {"fraction": 3.0}, {"fraction": 0.01}, {"z": 1}]))
    def enqueue(self, params):
        self.study.enqueue_trial(params)

    @rule(x=st.sampled_from([(5.0, FloatDistribution(2, 9)), ("?", CategoricalDistribution("?!"))]))
    def add_a_trial_of_another_space(self, x):
        if isinstance(x[0], float) or any("x" in trial.params for trial in self.study.trials):
            trial = optuna.create_trial(value=0.0, params={"x": x[0]}, distributions={"x": x[1]})
            self.study.add_trial(trial)

    @rule(bounds=st.sampled_from([(0.0, 1.0), (0.5, 0.6), (-3.0, 3.0)]))
    def change_the_range(self, bounds):
        self.range = bounds

    @invariant()
    def the_best_was_tried(self):
        try:
            best = self.sampler.best_params(self.study)
        except ValueError as error:
            if "no completed trial" not in str(error):
                raise
        else:
            assert any(best.items() <= trial.params.items() for trial in self.study.trials)


TestAnyStudy = pytest.mark.filterwarnings("ignore::UserWarning")(AnyStudy.TestCase)
TestAnyStudy.settings = settings(max_examples=10, stateful_step_count=20)


def work_on(file, limit):
    study_of(JournalStorage(JournalFileBackend(file)), **limit).optimize(objective, n_trials=40)


@pytest.mark.filterwarnings("ignore:study was already")
@pytest.mark.parametrize("limit", [{"max_trials": 8}, {"budget": 2}])
def test_processes_and_threads_stop_at_most_one_trial_late(limit, tmp_path):
    shared = study_of(JournalStorage(JournalFileBackend(file := str(tmp_path / "log"))), **limit)
    workers = [processes.Process(target=work_on, args=(file, limit)) for _ in range(2)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    (threaded := study_of(**limit)).optimize(objective, n_trials=40, n_jobs=2)
    assert [worker.exitcode for worker in workers] == [0, 0]
    for study in shared, threaded:
        # Trials side by side count once, so two workers have twice the budget between them.
        before_the_last = sum(trial.user_attrs["cost"] + 0.05 for trial in study.trials[:-2])
        assert 8 <= len(study.trials) <= 10 if "max_trials" in limit else before_the_last < 2 * 2


def test_a_finished_study_that_is_run_again_says_so():
    (study := study_of(budget=0.5)).optimize(objective)
    study.sampler, before = FabolasSampler(budget=0.5, **REPEATABLE), len(study.trials)
    with pytest.warns(UserWarning, match="already finished"):
        study.optimize(objective, n_trials=9)
    assert len(study.trials) == before + 1


def test_a_study_stops_once_every_configuration_has_run_in_full():
    def discrete(trial):
        trial.set_user_attr("cost", fraction := trial.suggest_float("fraction", 0.5, 1))
        return trial.suggest_int("a", 1, 4) + trial.suggest_categorical("b", [1, 2, 3]) / fraction

    (study := study_of()).optimize(discrete, n_trials=100)
    tried = [tuple(trial.params.values()) for trial in study.trials]
    assert len({params for params in tried if params[0] == 1}) == 12
    assert len(tried) <= len(set(tried)) + 1


def test_a_parameter_that_a_wrapping_sampler_fixes_is_not_searched():
    study = study_of(max_trials=20)
    ours, study.sampler = (
        study.sampler,
        optuna.samplers.PartialFixedSampler({"y": 0.1}, study.sampler),
    )
    study.optimize(objective)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 20
    assert distance(ours.best_params(study), y=0.1) < 0.05


def test_a_range_that_is_edited_back_and_forth_is_followed():
    def within(low, high):
        return lambda t: (
            t.suggest_float("x", low, high) + 0.01 / t.suggest_float("fraction", 0.1, 1)
        )

    study = study_of()
    for bounds, trials in ((0.5, 1), 3), ((0, 1), 4), ((0.5, 1), 5):
        study.optimize(within(*bounds), n_trials=trials)
    assert study.sampler.best_params(study)["x"] >= 0.5


def test_tiny_bounds_and_an_undefined_first_report():
    def tiny(trial):
        trial.suggest_float("eps", 1e-16, 1e-6, log=True)
        trial.report(math.nan, 0)
        if trial.should_prune():
            raise optuna.TrialPruned
        return reporting(trial, epochs=7)

    sampler = FabolasSampler(max_trials=8, max_epochs=8, **REPEATABLE)
    (study := optuna.create_study(sampler=sampler, pruner=FabolasPruner())).optimize(tiny)
    assert len({trial.params["eps"] for trial in study.trials}) > 2
    assert min(len(trial.intermediate_values) for trial in study.trials) > 1
