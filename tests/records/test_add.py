import io
import math

import optuna
import pandas as pd
import pytest

from benchmarks import synthetic
from fabolas_botorch import Tuner
from fabolas_botorch.records._history import MAX_TRIALS
from tests.tuning.toys import REPEATABLE, advance, awkward, awkward_space


@pytest.fixture(scope="module")
def earlier():
    tuner = Tuner(awkward_space(), **REPEATABLE)
    advance(tuner, 14, awkward)
    tuner.tell(tuner.ask(), math.nan, 2.0, reason="out of memory")
    tuner.ask()
    return tuner.trials


def through_csv(frame):
    return pd.read_csv(io.StringIO(frame.assign(note="extra").to_csv()))


@pytest.mark.parametrize("trip", [pd.DataFrame.copy, through_csv])
def test_earlier_results_come_back_whole_and_cost_no_budget(earlier, trip):
    tuner = Tuner(awkward_space(), budget=1, **REPEATABLE)
    tuner.add(trip(earlier))
    kept = earlier.columns[: earlier.columns.get_loc("purpose")]
    pd.testing.assert_frame_equal(tuner.trials[kept], earlier[kept][:-1])
    assert tuner.result.elapsed == 0
    assert tuner.ask().id == 15
    assert tuner.trials.purpose[15] != "design"


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("param_rate", 7.0),
        ("param_rate", math.nan),
        ("param_model", "forest"),
        ("fraction", 0.0),
        ("cost", -1.0),
        ("status", "lost"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_added(earlier, column, value):
    frame, tuner = earlier.copy(), Tuner(awkward_space())
    frame.loc[9, column] = value
    with pytest.raises(ValueError, match=f"Row 9 .*{column.removeprefix('param_')}"):
        tuner.add(frame)
    assert tuner.trials.empty


def test_a_missing_column_is_named(earlier):
    with pytest.raises(ValueError, match="cost"):
        Tuner(awkward_space()).add(earlier.drop(columns="cost"))


def test_thousands_of_trials_are_held_and_too_many_refused():
    tuner = Tuner(synthetic.space(2), **REPEATABLE)
    with pytest.raises(ValueError, match="at most 50,000"):
        tuner.add(synthetic.frame(MAX_TRIALS + 1, 2))
    tuner.add(synthetic.frame(5000, 2))
    advance(tuner, 1, synthetic.objective)
    assert len(tuner.model.train_targets) == 256
    assert synthetic.objective(tuner.best_config, 1.0)[0] < 0.11


def test_headers_in_another_case_and_booleans_as_numbers(earlier):
    frame, tuner = earlier.assign(param_bias=earlier.param_bias.astype(int)), Tuner(awkward_space())
    tuner.add(through_csv(frame).rename(columns=lambda name: f" {name.upper()}"))
    assert tuner.trials.param_bias.equals(earlier.param_bias[:-1])


@pytest.mark.parametrize("sep", [";", "\t"])
def test_a_wrong_separator_is_named(earlier, sep):
    text = earlier.drop(columns="reason").to_csv(sep=sep)
    with pytest.raises(ValueError, match="wrong separator"):
        Tuner(awkward_space()).add(pd.read_csv(io.StringIO(text)))


def test_of_an_optuna_study_or_its_frame_only_completed_trials_count():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(-1.0, 0)
        if trial.number % 2:
            raise optuna.TrialPruned
        return x

    study = optuna.create_study()
    study.optimize(objective, n_trials=6)
    frame = study.trials_dataframe()
    renamed = frame.rename(columns={"params_x": "param_x", "value": "loss"})
    named = frame.rename(columns={"value": "value_error"})
    for given in study, through_csv(frame), named, renamed.assign(fraction=1, cost=1):
        tuner = Tuner({"x": (0.0, 1.0)})
        tuner.add(given)
        assert list(tuner.trials.fraction) == [1, 1, 1]
        assert tuner.best_config == pytest.approx(study.best_params)
    with pytest.raises(ValueError, match="directions"):
        Tuner({"x": (0.0, 1.0)}, direction="maximize").add(study)
    with pytest.raises(ValueError, match=r"lacks: \['x'\]"):
        Tuner({"y": (0.0, 1.0)}).add(study)
