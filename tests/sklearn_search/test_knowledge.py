"""The baseline, earlier searches and limits in the scikit-learn search."""

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn.base import BaseEstimator

from fabolas_botorch.sklearn import FabolasSearchCV

X = np.zeros((512, 1))


class MadeUp(BaseEstimator):
    """Its score is best at c = 30. But c = 0.3 is the worst on subsets and the best on all rows."""

    def __init__(self, c=1.0, kind="a"):
        self.c, self.kind = c, kind

    def fit(self, X, y=None):
        self.rows_ = len(X)
        return self

    def score(self, X, y=None):
        if self.c == 0.3:
            return 0.99 if self.rows_ == 256 else 0.0
        return 0.9 - np.log10(self.c / 30) ** 2 / 40 - 1 / self.rows_


def search(estimator, distributions, **options):
    return FabolasSearchCV(estimator, distributions, cv=2, random_state=0, **options).fit(X)


@pytest.mark.parametrize(
    "space",
    [
        {"c": loguniform(1e-3, 1e3), "kind": ["b", "a"]},
        [{"c": [5, 30], "kind": ["b"]}, {"c": [0.1, 0.3, 1], "kind": ["a"]}],
    ],
)
def test_the_estimators_own_values_are_the_baseline(space):
    found = search(MadeUp(c=0.3), space, n_iter=7)
    assert (found.best_params_, found.best_score_) == ({"c": 0.3, "kind": "a"}, 0.99)


def test_an_earlier_search_is_read_by_its_values_and_not_by_its_quantiles(tmp_path):
    old = search(MadeUp(c=-1), {"c": loguniform(1e-3, 1e3)}, n_iter=12, storage=tmp_path / "old.db")
    wider = {"c": loguniform(1, 1e8)}
    for earlier, space in (old.result_, [{"kind": ["a"]}, wider]), (tmp_path / "old.db", wider):
        new = search(MadeUp(c=-1, kind="z"), space, n_iter=2, earlier=earlier)
        assert new.cv_results_["params"][0] == pytest.approx(old.best_params_)


def test_any_metric_and_the_times_can_be_limited():
    scoring = {"main": lambda model, X: model.score(X), "size": lambda model, X: model.c}
    options = {"scoring": scoring, "refit": "main", "n_iter": 12}
    space = {"c": loguniform(1e-3, 1e3)}
    assert (
        1
        <= search(MadeUp(), space, limits={"size": 5, "fit_time": 9}, **options).best_params_["c"]
        <= 5
    )
    with pytest.warns(UserWarning, match="do not meet the limits"):
        search(MadeUp(), space, limits={"size": 1e-9}, **options | {"n_iter": 3})
    with pytest.raises(ValueError, match="limits names 'ms', which is none of"):
        search(MadeUp(), space, limits={"ms": 5}, **options)
