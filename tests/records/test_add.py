import io
import math

import optuna
import pandas as pd
import pytest

from benchmarks.speed import synthetic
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


def one_row(**columns):
    return pd.DataFrame([{"param_x": 0.5, "fraction": 1, "loss": 0.2, "cost": 1} | columns])


def test_columns_that_would_be_ignored_are_named():
    tuner = Tuner({"x": (0.0, 1.0)}, max_epochs=3)
    with pytest.raises(ValueError, match="neither the last nor the best of losses"):
        tuner.add(one_row(epochs=3, losses=[0.9, 0.8, 0.7]))
    with pytest.raises(ValueError, match=r"lacks: \['z'\]"):
        tuner.add(pd.concat([one_row(epochs=3, param_z=z) for z in (1, 2)]))
    with pytest.warns(UserWarning, match=r"lacks: \['z'\]. They never vary"):
        tuner.add(one_row(epochs=3, losses=[0.9, 0.2, 0.7], param_z=1))
    assert len(tuner.trials) == 1


def test_any_header_and_any_choice_may_be_padded(earlier):
    tuner = Tuner(awkward_space())
    frame = earlier.assign(param_model=" " + earlier.param_model + " ", attr_NOTE="kept")
    tuner.add(through_csv(frame).rename(columns=lambda name: f" {name.upper()}\t"))
    assert tuner.trials.param_model.equals(earlier.param_model[:-1])
    assert set(tuner.trials.attr_NOTE) == {"kept"}
    study = optuna.create_study()
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    (other := Tuner({"x": (0.0, 1.0)})).add(study.trials_dataframe().rename(columns=str.title))
    assert other.best_config == study.best_params


@pytest.mark.parametrize(
    "extra",
    [{"param_x": "m", "fraction": "share", "cost": "s"}, {"param_x": "Total", "fraction": 7}],
)
def test_a_row_of_units_or_totals_is_named(extra):
    frame = through_csv(pd.concat([one_row(), one_row(**extra)], ignore_index=True))
    with pytest.raises(ValueError, match=r"Row 1 .* units or totals"):
        Tuner({"x": (0.0, 1.0)}).add(frame)


def test_too_many_rows_are_refused_before_any_is_read():
    with pytest.raises(ValueError, match="500,000 rows"):
        Tuner({"x": (0.0, 1.0)}).add(pd.DataFrame(index=range(500_000)))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_reports_of_a_study_count_as_if_its_trials_had_run_here(sign):
    curves = {0.1: [0.9, 0.4, 0.5, 0.6], 0.5: [0.8, 0.3], 0.7: [0.7, 0.45, 0.44], 0.9: [1.0]}
    study = optuna.create_study(direction=(direction := "minimize" if sign > 0 else "maximize"))
    for (x, losses), state in zip(curves.items(), ["COMPLETE", "PRUNED"] * 2, strict=True):
        trial = optuna.create_trial(
            state=optuna.trial.TrialState[state],
            value=sign * losses[-1],
            params={"x": x},
            distributions={"x": optuna.distributions.FloatDistribution(0, 1)},
            intermediate_values={10 * i: sign * loss for i, loss in enumerate(losses)},
            user_attrs={"cost": len(losses)},
        )
        study.add_trial(trial)
    attrs = "value", "params", "user_attrs", "state", "intermediate_values"
    for given in study, through_csv(study.trials_dataframe(attrs)):
        (tuner := Tuner({"x": (0.0, 1.0)}, max_epochs=4, direction=direction)).add(given)
        assert tuner.trials.losses.tolist() == [[sign * v for v in c] for c in curves.values()]
        assert tuner.trials.ended.tolist() == [False, False, True, False]
        assert tuner.best_config == {"x": 0.5}
    with pytest.warns(UserWarning, match="lacks the reports of its pruned trials"):
        Tuner({"x": (0.0, 1.0)}, max_epochs=4, direction=direction).add(study.trials_dataframe())
