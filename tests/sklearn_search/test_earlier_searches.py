"""What a search takes from an earlier one."""

import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from fabolas_botorch import EarlierRun
from fabolas_botorch.sklearn import FabolasSearchCV
from fabolas_botorch.sklearn._earlier_searches import earlier_runs
from tests.sklearn_search.test_knowledge import MadeUp, X, search

SPACE = {"c": [2, 5, 30, 100]}
SCORING = {"main": lambda model, X: model.score(X), "size": lambda model, X: model.c}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    storage = tmp_path_factory.mktemp("earlier") / "old.db"
    return search(MadeUp(), SPACE, n_iter=5, scoring=SCORING, refit="main", storage=storage)


def test_a_search_whose_earlier_is_a_fitted_search_can_be_cross_validated(old):
    new = FabolasSearchCV(MadeUp(), SPACE, n_iter=1, cv=2, random_state=0, earlier=old)
    expected = MadeUp(**old.best_params_).fit(X[:256]).score(X)
    assert cross_val_score(new, X, cv=2, error_score="raise").tolist() == [expected] * 2
    assert clone(new.set_params(earlier=[EarlierRun(old), old])).earlier[1].result_ is old.result_
    with pytest.raises(TypeError, match="earlier is a FabolasSearchCV without a result_"):
        new.set_params(earlier=clone(old)).fit(X)


@pytest.mark.parametrize("name", ["size", "mean_size", "mean_test_size"])
def test_a_metric_that_was_measured_without_a_limit_is_found(old, name):
    for earlier in old, old.storage:
        (run,) = earlier_runs(earlier, SPACE, [name, "mean_fit_time"])
        assert run.trials[f"attr_{name}"].tolist() == run.trials.param_c.tolist()
        is_searched = old.cv_results_["param_c"] != MadeUp().c
        times = old.cv_results_["mean_fit_time"][is_searched.data]
        assert run.trials.attr_mean_fit_time.tolist() == times.tolist()
    for header in "attr_size", "attr_mean_size":
        frame = pd.DataFrame({"param_c": [2, 5], "loss": [0.2, 0.1], header: [7, 8]})
        assert earlier_runs(frame, SPACE, [name])[0].trials[f"attr_{name}"].tolist() == [7, 8]


def test_a_released_store_gives_the_mean_of_the_last_epoch():
    def evaluation(epoch, scores):
        return [{"epoch": epoch, "task": "", "facts": [64, 1.0, {"test_size": scores}]}]

    kept = {"attr_evaluation 16": evaluation(16, [3, 5]), "attr_evaluation 2": evaluation(2, [1])}
    frame = pd.DataFrame({"param_c": [2], "loss": [0.1]} | kept)
    assert earlier_runs(frame, SPACE, ["size"])[0].trials.attr_size.tolist() == [4]


def test_the_choices_none_and_3_keep_their_types():
    frame = pd.DataFrame({"param_depth": pd.Series([None, 3], dtype=object), "loss": [0.2, 0.1]})
    (run,) = earlier_runs(frame, {"depth": [None, 3, 3.0]})
    assert repr(run.trials.param_depth.tolist()) == "[None, 3]"
