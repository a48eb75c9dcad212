import pickle

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from fabolas_botorch import Tuner
from fabolas_botorch.optuna import FabolasPruner, FabolasSampler
from tests.tuning.toys import REPEATABLE, SQUARE, bowl, curve, distance

optuna.logging.set_verbosity("ERROR")


def objective(trial):
    config = {name: trial.suggest_float(name, 0, 1) for name in "xy"}
    loss, seconds = bowl(config, trial.suggest_float("fraction", 1 / 64, 1, log=True))
    trial.set_user_attr("cost", seconds)
    return loss


def study_of(storage=None, direction="minimize", **options):
    sampler = FabolasSampler(**REPEATABLE | options)
    return optuna.create_study(
        storage=storage, sampler=sampler, direction=direction, study_name="a", load_if_exists=True
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_the_optimum_on_subsets_and_stops_at_its_budget(sign):
    study = study_of(direction="minimize" if sign > 0 else "maximize", budget=60)
    study.optimize(lambda trial: sign * objective(trial), n_trials=500)
    best, trials = study.sampler.best_params(study), study.trials_dataframe()
    assert set(best) == {"x", "y"}
    assert distance(best) < 0.06
    assert trials.params_fraction.median() < 0.2
    assert trials.params_fraction.max() == 1
    assert 50 < trials.user_attrs_cost.sum() < 61


def test_a_space_that_is_defined_by_running_it():
    def branching(trial):
        fraction = trial.suggest_float("fraction", 1 / 16, 1, log=True)
        trial.set_user_attr("cost", fraction)
        if trial.suggest_categorical("model", ["linear", "net", None]) != "net":
            return 0.8 + trial.suggest_float("rate", 1e-4, 1, log=True)
        layers = range(trial.suggest_int("layers", 1, 3))
        widths = [trial.suggest_int(f"width{i}", 8, 64, step=8) for i in layers]
        return 0.1 + abs(sum(widths) - 96) / 200 + trial.suggest_float("drop", 0, 0.3, step=0.1)

    study = study_of(max_trials=35)
    study.optimize(branching)
    assert len(study.trials) == 35
    best = study.sampler.best_params(study)
    assert branching(optuna.trial.FixedTrial(best | {"fraction": 1})) < 0.2
    conditions = study.sampler._last.study_space.conditions
    assert {conditions[name][0] for name in ("rate", "layers", "drop")} == {"model"}


def test_enqueued_failed_and_pruned_trials():
    def awkward(trial):
        loss = objective(trial)
        if trial.number in (1, 5):
            trial.report(0.0, 0)
            raise optuna.TrialPruned if trial.number == 5 else MemoryError
        return loss

    study = study_of()
    study.enqueue_trial({"x": 0.9})
    study.optimize(awkward, n_trials=7, catch=[MemoryError])
    assert study.trials[0].params["x"] == 0.9
    assert study.sampler.best_params(study)["x"] != study.trials[5].params["x"]
    study.enqueue_trial({"x": 0.3, "y": 0.7, "fraction": 1.0})
    study.optimize(awkward, n_trials=1)
    assert distance(study.sampler.best_params(study)) == 0


@pytest.mark.parametrize("kind", ["rdb", "journal"])
def test_samplers_that_share_a_storage_see_each_others_trials(kind, tmp_path):
    def storage():
        file = str(tmp_path / "study")
        return f"sqlite:///{file}" if kind == "rdb" else JournalStorage(JournalFileBackend(file))

    first, second = study_of(storage()), study_of(storage())
    first.optimize(objective, n_trials=1)
    for _ in range(5):
        running = [(study, study.ask()) for study in (first, second)]
        for (study, trial), loss in [(pair, objective(pair[1])) for pair in running]:
            study.tell(trial, loss)
    assert len({tuple(trial.params.values()) for trial in first.trials}) == 11
    restored = pickle.loads(pickle.dumps(first.sampler))
    assert distance(restored.best_params(second)) < 0.2


def test_threads_run_no_trial_twice():
    study = study_of()
    study.optimize(objective, n_trials=12, n_jobs=3)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 12


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="budget"):
        FabolasSampler(budget=-1)
    with pytest.raises(ValueError, match="fraction must be suggested as"):
        study_of().optimize(lambda trial: trial.suggest_int("fraction", 1, 100), n_trials=1)
    with pytest.warns(UserWarning, match="suggests no such parameter"):
        study_of(fraction="share").optimize(objective, n_trials=2)
    with pytest.raises(ValueError, match="no completed trial"):
        FabolasSampler().best_params(study_of())


@pytest.mark.filterwarnings("ignore:The user attribute")
def test_a_bad_trial_does_not_spoil_the_study_and_limits_hold_without_results():
    def picky(trial):
        trial.set_user_attr("cost", float("nan"))
        return trial.suggest_categorical("c", [1, 2]) * trial.suggest_float("fraction", 0.1, 1)

    study = study_of()
    study.optimize(picky, n_trials=2)
    study.enqueue_trial({"c": "typo", "fraction": 0.5})
    study.optimize(picky, n_trials=3, catch=[ValueError])
    assert [t.state.name for t in study.trials[2:]] == ["FAIL", "COMPLETE", "COMPLETE"]
    for limit in {"max_trials": 3}, {"budget": 0.15}:
        study = study_of(**limit)
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1) * float("nan"), n_trials=20)
        assert len(study.trials) == 3


def reporting(trial, epochs=16):
    config = {name: trial.suggest_float(name, 0, 1) for name in "xy"}
    fraction = trial.suggest_float("fraction", 1 / 16, 1, log=True)
    for epoch in range(1, epochs + 1):
        trial.set_user_attr("cost", fraction * epoch)
        trial.report(loss := curve(config, fraction, epoch), 10 * epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


@pytest.mark.parametrize("max_epochs", [16, None])
def test_the_pruner_stops_most_trials_and_their_reports_count(max_epochs):
    sampler = FabolasSampler(budget=120, max_epochs=max_epochs, **REPEATABLE)
    study = optuna.create_study(sampler=sampler, pruner=FabolasPruner())
    study.optimize(reporting, n_trials=500)
    trials = study.trials_dataframe()
    assert (trials.state == "PRUNED").mean() > 0.5
    assert 100 < trials.user_attrs_cost.sum() < 121
    assert distance(sampler.best_params(study)) < 0.1
    assert sampler.best_epochs(study) == 6


@pytest.mark.parametrize(("returned", "epochs"), [(min, 6), (lambda losses: losses[-1], 16)])
def test_without_the_pruner_the_report_that_is_returned_counts(returned, epochs):
    def objective(trial):
        reporting(trial)
        return returned(list(trial.study.trials[trial.number].intermediate_values.values()))

    sampler = FabolasSampler(max_trials=8, **REPEATABLE)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.NopPruner())
    study.optimize(objective)
    assert sampler.best_epochs(study) == epochs


def test_reports_of_something_else_do_not_displace_the_returned_value():
    def by_folds(trial):
        loss = objective(trial)
        trial.report(-loss, 0)
        return loss

    plain, folded = study_of(max_trials=8), study_of(max_trials=8)
    plain.optimize(objective)
    folded.optimize(by_folds)
    assert [trial.params for trial in folded.trials] == [trial.params for trial in plain.trials]
    assert folded.sampler.best_epochs(folded) is None
    with pytest.warns(UserWarning, match="had not reported"):
        study_of(max_trials=2, max_epochs=4).optimize(by_folds)


def test_more_reports_than_max_epochs_get_a_warning_and_a_study_can_be_added():
    study = study_of(max_trials=2, max_epochs=4)
    with pytest.warns(UserWarning, match="reported 16 values"):
        study.optimize(reporting)
    tuner = Tuner(SQUARE, max_epochs=16)
    tuner.add(study)
    assert list(tuner.trials.epochs) == [16, 16]


def test_the_pruner_refuses_another_sampler():
    with pytest.raises(TypeError, match="needs a study with a FabolasSampler"):
        optuna.create_study(pruner=FabolasPruner()).optimize(reporting, n_trials=1)


def test_a_range_that_depends_on_a_category_is_not_taken_for_an_edit():
    def by_kind(trial):
        small = trial.suggest_categorical("kind", ["a", "b"]) == "a"
        x = trial.suggest_float("x", *((0, 1) if small else (10, 100)))
        return x + 0 * trial.suggest_float("fraction", 0.1, 1)

    study = study_of()
    for kind, x in ("a", 0.5), ("a", 0.4), ("b", 20), ("b", 30):
        study.enqueue_trial({"kind": kind, "x": x, "fraction": 1.0})
    study.optimize(by_kind, n_trials=4)
    assert study.sampler.best_params(study) == {"kind": "a", "x": 0.4}


def test_after_a_range_is_narrowed_the_new_one_is_searched():
    def within(low):
        def objective(trial):
            trial.set_user_attr("cost", fraction := trial.suggest_float("fraction", 0.1, 1))
            return (trial.suggest_float("x", low, 1) - 0.2) ** 2 + 0.01 / fraction

        return objective

    study = study_of()
    study.optimize(within(0.0), n_trials=8)
    study.optimize(within(0.5), n_trials=8)
    assert len({tuple(trial.params.values()) for trial in study.trials[8:]}) >= 7
    assert study.sampler.best_params(study)["x"] >= 0.5


@pytest.mark.parametrize("pruner", [None, optuna.pruners.HyperbandPruner(1, 16)])
def test_a_finished_study_that_is_run_again_stops_after_one_trial(pruner):
    storage = optuna.storages.InMemoryStorage()
    for expected in (6, 7):
        options = {"study_name": "a", "load_if_exists": True, "pruner": pruner}
        sampler = FabolasSampler(max_trials=6, **REPEATABLE)
        study = optuna.create_study(storage=storage, sampler=sampler, **options)
        study.optimize(reporting, n_trials=30)
        assert len(study.trials) == expected


def test_an_enqueued_fraction_outside_its_range_does_not_spoil_the_study():
    study = study_of()
    study.enqueue_trial({"fraction": 3.0})
    with pytest.warns(UserWarning, match="out of range"):
        study.optimize(objective, n_trials=4)
    assert [trial.params["fraction"] <= 1 for trial in study.trials] == [False, True, True, True]


@pytest.mark.filterwarnings("ignore:fraction is")
@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="Older Optuna has none.")
def test_without_a_feasible_trial_there_are_no_best_params_and_the_answer_is_the_nearest():
    def infeasible(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("ms", 1 + x)
        trial.set_user_attr("cost", 1.0)
        return 1 - x

    study = study_of()
    for x in 0.5, 0.25, 0.75:
        study.enqueue_trial({"x": x})
    study.optimize(infeasible, n_trials=3)
    with pytest.raises(ValueError, match="no trial that is likely to be feasible"):
        study.sampler.best_params(study)
    answer = study.sampler.answer(study)
    assert (answer.config, answer.meets_limits) == ({"x": 0.25}, False)


@pytest.mark.parametrize(("limit", "n_trials"), [({}, 1), ({}, 4), ({"max_trials": 3}, None)])
def test_a_short_study_does_not_end_with_every_trial_pruned(limit, n_trials):
    sampler = FabolasSampler(max_epochs=16, **limit, **REPEATABLE)
    study = optuna.create_study(sampler=sampler, pruner=FabolasPruner())
    study.optimize(reporting, n_trials=n_trials)
    assert len(study.best_trial.intermediate_values) == 16
