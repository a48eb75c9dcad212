"""The baseline, earlier searches and limits in the scikit-learn search."""

import numpy as np
import pytest
from scipy.stats import loguniform, uniform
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


class BestUntuned(MadeUp):
    """One value is better than any other, even one that is equal to it but of another type."""

    def __init__(self, c=1.0, best=1.0):
        self.c, self.best = c, best

    def score(self, X, y=None):
        is_best = type(self.c) is type(self.best) and self.c == self.best
        return (0.91 if is_best else 0.63) - 1 / self.rows_


@pytest.mark.parametrize(
    ("own", "values"),
    [
        (0.0, uniform(0, 1)),
        ("scale", loguniform(1e-3, 1e3)),
        (1, uniform(0.5, 1)),
        (1.0, [1, 2, 3]),
        (None, [1, 2, 3]),
    ],
    ids=["edge", "text", "integer", "float", "none"],
)
def test_the_untuned_estimator_is_scored_and_kept_though_it_is_no_point_of_the_space(own, values):
    found = search(BestUntuned(own, own), {"c": values}, n_iter=4)
    assert found.best_score_ == 0.91 - 1 / 256
    for params in found.best_params_, found.result_.best_config, {"c": found.best_estimator_.c}:
        assert repr(params) == repr({"c": own})


def test_an_untuned_estimator_outside_the_space_is_replaced_by_what_beats_it():
    found = search(BestUntuned("scale", 2), {"c": [1, 2]}, n_iter=5)
    assert (found.best_params_, found.best_score_) == ({"c": 2}, 0.91 - 1 / 256)
    assert "the best config beats it by 0.28" in found.result_.answer.baseline


def test_the_ranks_put_what_meets_the_limits_before_higher_scores():
    scoring = {"main": lambda model, X: model.score(X), "size": lambda model, X: model.c}
    options = {"scoring": scoring, "refit": "main", "limits": {"size": 5}, "min_resources": 256}
    found = search(MadeUp(c=30), {"c": [1, 4, 10, 30]}, n_iter=4, **options)
    ranks = found.cv_results_["rank_test_main"]
    assert dict(zip(found.cv_results_["param_c"], ranks, strict=True)) == {4: 1, 1: 2, 10: 3, 30: 4}
    assert found.best_params_ == found.result_.best_config == {"c": 4}
    assert ranks[found.best_index_] == 1


class Reversed(MadeUp):
    """The best value on all rows is the worst on subsets."""

    def score(self, X, y=None):
        return super().score(X) if self.rows_ == 256 else 0.9 - super().score(X)


def test_advice_on_the_smallest_subsets_names_the_argument_that_the_search_has():
    summary = repr(search(Reversed(), {"c": loguniform(1e-3, 1e3)}, n_iter=14).result_)
    assert "rank configurations badly: raise min_resources" in summary
    assert "min_fraction" not in summary
