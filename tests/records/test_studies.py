"""The constraints and the choices of an Optuna study that is added, or is an earlier run."""

import io

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution

from fabolas_botorch import Tuner
from fabolas_botorch.optuna import FabolasSampler
from fabolas_botorch.optuna._earlier_studies import EarlierStudies

SPACE = {"x": (0.0, 1.0)}
FORMS = {
    "study": lambda study: study,
    "frame": lambda study: study.trials_dataframe(),
    "csv": lambda study: pd.read_csv(io.StringIO(study.trials_dataframe().to_csv())),
    "capitals": lambda study: FORMS["csv"](study).rename(columns=str.upper),
}


def constrained(named=False, most=0.5):
    """The loss falls with x, which breaks the constraint above `most`."""

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if named:
            trial.set_constraint("0", x - most)
        return 1 - x

    def constraints(trial):
        return np.float64(trial.params["x"] - most), -1.0

    options = {} if named else {"constraints_func": constraints}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, **options))
    for x in 0.25, 0.5, 0.75:
        study.enqueue_trial({"x": x})
    study.optimize(objective, 3)
    return study


def best_of(earlier):
    return FabolasSampler(earlier=earlier).best_params(optuna.create_study())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("named", [False, True][: 1 + hasattr(optuna.Trial, "set_constraint")])
def test_constraints_reach_the_records_from_every_form_of_a_study(named, form):
    given = FORMS[form](constrained(named))
    (tuner := Tuner(SPACE)).add(given)
    assert tuner.trials["attr_constraint 0"].tolist() == [-0.25, 0, 0.25]
    (past,) = Tuner(SPACE, earlier=given).result._found.earlier
    assert [record.attrs["constraint 0"] for record in past.records] == [-0.25, 0, 0.25]
    assert list(best_of(given).values()) == list(best_of(tuner.result).values()) == [0.5]


def test_the_largest_trial_decides_and_without_a_feasible_one_the_nearest_is_taken():
    rows = [(0.1, 0.5, 0.1, -1), (0.1, 1, 0.1, 2), (0.2, 0.5, 0.3, -1)]
    frame = pd.DataFrame(rows, columns=["param_x", "fraction", "loss", "attr_constraint ms"])
    assert best_of(frame) == {"x": 0.2}
    with pytest.warns(UserWarning, match="No trial of earlier meets its constraints"):
        assert best_of(constrained(most=0)) == {"x": 0.25}


def test_a_list_of_constraints_that_cannot_be_read_is_named():
    frame = constrained().trials_dataframe().assign(system_attrs_constraints="fast")
    with pytest.raises(ValueError, match=r"Row 0 .* must be a list of numbers, not 'fast'"):
        Tuner(SPACE).add(frame)


def with_depths(depths, choices=(5, 4, 3.5, None, 3)):
    """The first depth is the best."""
    study = optuna.create_study()
    ranges = {"depth": CategoricalDistribution(choices), "x": FloatDistribution(0, 1)}
    for i, depth in enumerate(depths):
        params = {"depth": depth, "x": i / 4}
        study.add_trial(optuna.create_trial(value=i + 1, params=params, distributions=ranges))
    return study


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("depths", [[None, 3], [3, None], [3, 3.5], [None, None]])
def test_choices_keep_their_values_and_types(depths):
    old, choices = with_depths(depths), [5, 4, 3.5, None, 3]
    expected = repr(depths[0])
    assert repr(best_of(old)["depth"]) == expected
    study = optuna.create_study(sampler=FabolasSampler(earlier=old, seed=0))
    assert repr(study.ask().suggest_categorical("depth", choices)) == expected
    space = SPACE | {"depth": choices}
    assert repr(Tuner(space, earlier=old).best_config["depth"]) == expected
    (tuner := Tuner(space)).add(old)
    assert repr(tuner.trials.param_depth.tolist()) == repr(depths)
    assert repr(best_of(tuner.result)["depth"]) == expected


def test_a_studys_none_is_not_an_empty_cell():
    with pytest.warns(UserWarning, match="1 of its 2 trials are left out"):
        tuner = Tuner(SPACE | {"depth": [5, 3]}, earlier=with_depths([None, 3]))
    assert tuner.best_config == {"depth": 3, "x": 0.25}
    with pytest.warns(UserWarning, match=r"lacks \['cap'\]"):
        tuner = Tuner(SPACE | {"depth": [3], "cap": ["a", None]}, earlier=with_depths([3, 3]))
    assert tuner.best_config["cap"] == Tuner({"cap": ["a", None]}).ask().config["cap"] == "a"


def test_a_studys_frame_gives_back_what_pandas_changed():
    assert repr(best_of(with_depths([3, None]).trials_dataframe())["depth"]) == "3"
    earlier = EarlierStudies(with_depths([None, 3]).trials_dataframe(), "fraction")
    assert earlier.best_params(optuna.create_study(), gaps_as_none=True)["depth"] is None


@pytest.mark.parametrize("form", ["study", "csv"])
def test_the_best_of_a_study_that_is_added_or_earlier_is_its_best_feasible_trial(form):
    given = FORMS[form](constrained())
    (tuner := Tuner(SPACE, seed=0)).add(given)
    assert (tuner.best_config, tuner.result.measured_loss) == ({"x": 0.5}, 0.5)
    later = Tuner(SPACE, earlier=given, seed=0)
    assert later.best_config == later.ask().config == {"x": 0.5}
