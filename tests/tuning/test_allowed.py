"""The user's rule on which configurations may run."""

import pickle

import numpy as np
import pandas as pd
import pytest

from fabolas_botorch import Tuner, load
from tests.tuning.toys import CUBE, LINE, REPEATABLE, beyond_the_simplex, line_of, run, train


@pytest.fixture(scope="module")
def result():
    def allowed(config):  # Plain pickle refuses a local function.
        return sum(config.values()) <= 1

    return run(beyond_the_simplex, CUBE, allowed=allowed, min_fraction=1 / 4, max_trials=16)


def test_no_trial_breaks_the_rule_and_an_optimum_on_its_boundary_is_found(result):
    trials = result.trials
    assert (trials.param_a + trials.param_b + trials.param_c <= 1).all()
    assert 0.98 < sum(result.best_config.values()) <= 1
    assert result.best_config == pytest.approx(dict.fromkeys(CUBE, 1 / 3), abs=0.1)


def test_a_result_with_a_rule_pickles(result):
    copied = pickle.loads(pickle.dumps(result))
    assert (copied.best_config, copied.measured_loss) == (result.best_config, result.measured_loss)


def at_most_half(config):
    return config["x"] <= 0.5


def test_an_added_or_earlier_trial_that_breaks_the_rule_is_never_the_answer():
    x = np.array([0.1, 0.4, 0.9])
    frame = pd.DataFrame({"param_x": x, "fraction": 1.0, "loss": 1 - x, "cost": 1.0})
    (tuner := Tuner(LINE, allowed=at_most_half, **REPEATABLE)).add(frame)
    assert (len(tuner.trials), tuner.best_config) == (3, {"x": 0.4})
    assert "breaks no rule" in tuner.result.answer.reason
    later = Tuner(LINE, allowed=at_most_half, earlier=frame, **REPEATABLE)
    assert later.best_config == later.ask().config == {"x": 0.4}


def test_without_an_allowed_result_there_is_no_answer(tmp_path):
    frame = pd.DataFrame({"param_x": [0.8, 0.9], "fraction": 1.0, "loss": [0.2, 0.1], "cost": 1.0})
    with Tuner(LINE, allowed=at_most_half, storage=(path := tmp_path / "run.db"), seed=0) as tuner:
        tuner.add(frame)
        for each in tuner.result, load(path):
            assert (each.best_config, line_of(each, "best config")) == (None, "none yet")
        assert tuner.result.trade_off("cost").empty
        assert at_most_half(tuner.ask().config)
    with Tuner(LINE, storage=path) as without_the_rule:
        assert without_the_rule.best_config == {"x": 0.9}


def test_a_run_that_is_resumed_with_a_rule_drops_what_breaks_it(tmp_path):
    with Tuner(LINE, storage=(path := tmp_path / "run.db"), **REPEATABLE) as first:
        for x in 0.4, 0.9:
            train(first, {"x": x}, loss=1 - x)
        for x in 0.8, 0.7, 0.2:
            first.enqueue({"x": x}, 1.0)
        first.ask()
    with pytest.warns(UserWarning, match="allowed is false for 2 of the trials"):
        second = Tuner(LINE, allowed=at_most_half, storage=path, **REPEATABLE)
    with second:
        assert second.best_config == load(path).best_config == {"x": 0.4}
        assert second.trials.status.tolist() == ["done", "done", "failed"]
        assert second.ask().config == {"x": 0.2}


def test_a_configuration_of_the_users_that_breaks_the_rule_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"allowed is false for \{'x': 0.9\}"):
        Tuner(LINE, allowed=at_most_half, initial=[{"x": 0.9}])
    with pytest.raises(ValueError, match=r"allowed is false for \{'x': 0.9\}"):
        Tuner(LINE, allowed=at_most_half).enqueue({"x": 0.9})
    Tuner(LINE, initial=[{"x": 0.9}], storage=tmp_path / "run.db").close()
    with pytest.raises(ValueError, match="allowed is false for the stored run's baseline"):
        Tuner(LINE, allowed=at_most_half, storage=tmp_path / "run.db")


@pytest.mark.parametrize(
    ("allowed", "error", "message"),
    [
        (lambda config: None, TypeError, "allowed must return True or False, not None"),
        (lambda config: config["x"] - 0.5, TypeError, "allowed must return True or False"),
        (lambda config: False, ValueError, "allowed is false for all of 32,768"),
        ("x <= 0.5", TypeError, "allowed"),
    ],
)
def test_a_bad_rule_is_named_before_any_trial(allowed, error, message):
    with pytest.raises(error, match=message):
        Tuner(LINE, allowed=allowed)
