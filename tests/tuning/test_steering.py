import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from fabolas_botorch import StorageError, Tuner, current_trial, load, maximize, minimize
from tests.tuning.toys import REPEATABLE, SQUARE, advance, bowl, run

DEFAULTS = {"x": 0.31, "y": 0.7}


def test_initial_configurations_run_first_exactly_and_once_across_a_restart(tmp_path):
    options = {"initial": [DEFAULTS, {"x": 1.0, "y": 0.1}], "storage": tmp_path / "run.db"}
    assert run(max_trials=1, **options).best_config == DEFAULTS
    trials = run(max_trials=12, **options).trials
    assert list(trials.param_x[trials.purpose == "enqueued"]) == [0.31, 1.0]
    assert list(trials.purpose[:4]) == ["enqueued", "enqueued", "baseline", "design"]


def test_an_enqueued_trial_is_next_at_its_own_size_or_at_a_new_one():
    tuner = Tuner(SQUARE, **REPEATABLE)
    advance(tuner, 5)
    assert not tuner.finished
    tuner.enqueue(DEFAULTS, 0.3)
    tuner.enqueue(DEFAULTS)
    first, second, third = (tuner.ask() for _ in range(3))
    assert (first.config, first.fraction) == (DEFAULTS, 0.3)
    assert second.config == DEFAULTS != third.config
    assert second.fraction in (0.5, 1)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_callback_sees_each_result_and_can_stop_the_run(workers):
    seen = {}

    def callback(tuner, trial):
        seen[trial.id] = tuner.trials.loss[trial.id]
        if len(seen) == 4:
            tuner.stop()

    with ThreadPoolExecutor(workers) as executor:
        trials = run(budget=1e4, callbacks=[callback], executor=executor, workers=workers).trials
    assert seen == trials.loss.to_dict()
    assert len(trials) == 3 + workers


def test_attributes_and_the_current_trial_reach_the_store_and_come_back(tmp_path):
    def objective(config, fraction):
        path = Path(f"model-{current_trial().id}.pt")
        return {"loss": config["x"], "cost": 2.0, "path": path, "norm": torch.tensor(1.5)}

    with ThreadPoolExecutor(2) as executor:
        run(objective, max_trials=4, storage=tmp_path / "run.db", executor=executor, workers=2)
    tuner = Tuner(SQUARE)
    tuner.add(load(tmp_path / "run.db").trials)
    assert list(tuner.trials.attr_path) == [f"model-{id}.pt" for id in range(4)]
    assert set(tuner.trials.attr_norm) == {1.5}
    assert set(tuner.trials.cost) == {2.0}
    with pytest.raises(RuntimeError, match="only works in an objective"):
        current_trial()


def test_maximizing_a_score_is_minimizing_its_negative(tmp_path):
    def score(config, fraction):
        loss, seconds = bowl(config, fraction)
        return 1 - loss, seconds

    path, options = tmp_path / "run.db", REPEATABLE | {"max_trials": 10, "progress": False}
    high = maximize(score, SQUARE, storage=path, **options)
    low = minimize(lambda c, s: (-score(c, s)[0], 10 * s), SQUARE, **options)
    assert high.best_config == low.best_config == load(path).best_config
    assert high.measured_loss == -low.measured_loss == load(path).measured_loss
    for column in "loss", "incumbent_predicted_loss":
        assert high.trials[column].equals(-low.trials[column])
    assert high.predict(DEFAULTS).lower == -low.predict(DEFAULTS).upper
    assert "measured score" in repr(high)
    with pytest.raises(StorageError, match="direction is maximize"):
        Tuner(SQUARE, storage=path)


@pytest.mark.parametrize("strategy", ["auto", "paper-short"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_carries_on_alike(duplicate, strategy):
    tuner = Tuner(SQUARE, strategy=strategy, **REPEATABLE)
    advance(tuner, 5)
    assert not tuner.finished
    twin = duplicate(tuner)
    for each in tuner, twin:
        advance(each, 3)
    assert twin.trials.equals(tuner.trials)


def test_a_copy_leaves_the_storage_to_the_original(tmp_path):
    with Tuner(SQUARE, storage=tmp_path / "run.db") as tuner:
        with pytest.warns(UserWarning, match="does not write"):
            advance(copy.deepcopy(tuner), 2)
        advance(tuner, 1)
    assert len(load(tmp_path / "run.db").trials) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial": DEFAULTS}, "initial must be a list"),
        ({"initial": [DEFAULTS, {"x": 2.0, "y": 0.0}]}, r"initial\[1\].* x must be"),
        ({"initial": [{"z": 0.5}]}, r"initial\[0\].*z"),
        ({"callbacks": print}, "callbacks must be a list"),
        ({"callbacks": [lambda trial: None]}, "callbacks must be a function of"),
        ({"tolerance": 0}, "tolerance"),
        ({"direction": "up"}, "direction"),
        ({"storage": "postgresql://host/db"}, "storage"),
    ],
)
def test_bad_arguments_are_named_before_any_trial(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(lambda config, fraction: pytest.fail("a trial ran"), max_trials=1, **options)


def test_bad_attributes_leave_the_trial_open():
    tuner = Tuner(SQUARE)
    trial = tuner.ask()
    with pytest.raises(TypeError, match="attrs"):
        tuner.tell(trial, 0.5, attrs={"model": object()})
    assert tuner.trials.status[0] == "pending"


def test_of_a_loss_and_a_score_the_direction_picks_one_and_a_constant_may_be_left_out():
    def both(config, fraction):
        return {"loss": config["x"], "score": -config["x"]}

    options = {"max_trials": 1, "initial": [DEFAULTS], "space": SQUARE | {"n_jobs": 4}}
    assert run(both, **options).trials.attr_score[0] == -0.31
    assert run(both, direction="maximize", **options).trials.attr_loss[0] == 0.31
