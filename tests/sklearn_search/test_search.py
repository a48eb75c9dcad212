import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from ConfigSpace import ConfigurationSpace, Float
from scipy import sparse
from scipy.stats import loguniform, norm, randint, rv_discrete
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RandomizedSearchCV,
    cross_val_score,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from fabolas_botorch import plots
from fabolas_botorch.sklearn import FabolasSearchCV

X, Y = make_classification(600, 8, n_informative=5, random_state=0)
SVM = {"C": loguniform(1e-3, 1e3), "gamma": loguniform(1e-4, 1e2), "kernel": ["rbf", "sigmoid"]}
RIDGE = {"alpha": loguniform(1e-3, 1e3)}


def search(estimator, distributions, **options):
    defaults = {"n_iter": 8, "cv": 3, "random_state": 0}
    return FabolasSearchCV(estimator, distributions, **defaults | options)


def test_the_best_score_is_that_of_the_full_data_and_near_a_grids():
    found = search(SVC(), SVM, n_iter=35).fit(X, Y)
    best = SVC(**found.best_params_)
    assert found.best_score_ == pytest.approx(cross_val_score(best, X, Y, cv=3).mean())
    grid = GridSearchCV(SVC(), {"C": [0.1, 1, 10, 100], "gamma": [0.01, 0.1, 1]}, cv=3).fit(X, Y)
    assert found.best_score_ > grid.best_score_ - 0.02
    assert set(grid.cv_results_) <= set(found.cv_results_)
    assert pd.DataFrame(found.cv_results_).n_resources.agg(["min", "max"]).tolist() == [64, 400]
    restored = pickle.loads(pickle.dumps(found))
    assert list(restored.decision_function(X)) == list(best.fit(X, Y).decision_function(X))
    assert not hasattr(found, "transform")


def test_even_a_tiny_budget_ends_with_a_measured_score():
    found = search(SVC(), SVM, n_iter=None, budget=0.01).fit(X, Y)
    assert found.cv_results_["fraction"][found.best_index_] == 1


def test_random_state_repeats_the_search_with_any_n_jobs():
    first, second = (search(SVC(), SVM, n_iter=12, n_jobs=jobs).fit(X, Y) for jobs in (None, 2))
    assert first.cv_results_["params"] == second.cv_results_["params"]


def test_a_pipeline_on_a_dataframe_with_lists_of_objects():
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=np.arange(600)[::-1])
    pipeline = Pipeline([("scale", None), ("model", SVC())])
    scalers = [
        make_column_transformer((s, list("abc"))) for s in (StandardScaler(), MinMaxScaler())
    ]
    branches = [
        {"scale": scalers, "model__class_weight": [None, {0: 1, 1: 2}], "model__coef0": norm()},
        {"model": [KNeighborsClassifier()], "model__n_neighbors": randint(1, 9)},
    ]
    found = search(pipeline, branches, n_iter=12, error_score="raise").fit(frame, pd.Series(Y))
    sizes = [len(params) for params in found.cv_results_["params"]]
    assert (set(sizes), sizes.count(4)) == ({2, 3, 4}, 1)  # The untuned pipeline has all four.
    assert found.score(frame, Y) > 0.8
    assert not hasattr(scalers[0], "transformers_")


def test_sparse_regression_over_a_configspace_space_with_several_metrics():
    X, y = make_regression(400, 5, noise=1, random_state=0)
    space = ConfigurationSpace({"alpha": Float("alpha", (1e-3, 1e5), log=True)})
    scoring = ["r2", "neg_mean_absolute_error"]
    found = search(Ridge(), space, n_iter=12, scoring=scoring, refit=scoring[1])
    found.fit(sparse.coo_array(X), y)
    assert -1.5 < found.best_score_ < 0
    assert found.cv_results_["mean_test_r2"][found.best_index_] > 0.99


def test_without_y_or_refit():
    found = search(KMeans(random_state=0), {"n_clusters": [2, 9]}, refit=False).fit(X)
    assert found.best_params_ == {"n_clusters": 9}
    assert not hasattr(found, "predict")


WEIGHTS_SCORES = pytest.mark.skipif(
    sklearn.__version__.startswith("1.6."), reason="Its own searches do not weight scores yet."
)


@pytest.mark.parametrize("routing", [pytest.param(False, marks=WEIGHTS_SCORES), True])
def test_weights_reach_the_fit_and_the_score_as_in_a_grid_search(routing):
    weights = np.random.default_rng(0).exponential(size=len(Y)) ** 2
    with config_context(enable_metadata_routing=routing):
        model, scorer = LogisticRegression(), get_scorer("accuracy")
        if routing:
            model.set_fit_request(sample_weight=True)
            scorer.set_score_request(sample_weight=True)
        options = {"cv": 3, "scoring": scorer}
        ours = search(model, {"C": [0.1]}, **options).fit(X, Y, sample_weight=weights)
        theirs = GridSearchCV(model, {"C": [0.1]}, **options).fit(X, Y, sample_weight=weights)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.best_estimator_.coef_ == pytest.approx(theirs.best_estimator_.coef_)


class Spy(DummyClassifier):
    def fit(self, X, y):
        self.rows_ = X[:, 0]
        return super().fit(X, y)


def test_every_subset_has_every_class_no_group_leaks_and_validation_is_whole():
    rows, seen = np.arange(3000), []
    y, groups = (rows % 100 == 0).astype(int), rows // 100

    def scoring(spy, X, _):
        seen.append((spy.rows_, X[:, 0]))
        return 0.5

    found = search(Spy(), {"random_state": randint(0, 99)}, cv=GroupKFold(3), scoring=scoring)
    found.fit(rows[:, None], y, groups=groups)
    assert {64, 2000} <= {len(train) for train, _ in seen}
    for train, validation in seen:
        assert set(y[train]) == {0, 1}
        assert not set(groups[train]) & set(groups[validation])
        assert len(validation) == 1000


def test_more_neighbours_than_a_subset_has_rows_can_still_win():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 2))
    y = X[:, 0] + random.normal(size=1500) > 0
    neighbours = {"n_neighbors": [1, 2, 3, 4, 101]}
    found = search(KNeighborsClassifier(), neighbours, n_iter=16, random_state=4)
    with pytest.warns(FitFailedWarning, match="n_neighbors"):
        found.fit(X, y)
    assert "retry" in set(found.result_.trials.purpose)
    assert found.best_params_ == {"n_neighbors": 101}


def test_error_score_fills_the_table_or_raises():
    found = search(Ridge(), {"alpha": [-1.0, 1.0]}, error_score=-7)
    with pytest.warns(FitFailedWarning):
        results = pd.DataFrame(found.fit(X, Y).cv_results_)
    assert set(results.mean_test_score[results.param_alpha < 0]) == {-7}
    with pytest.raises(ValueError, match="alpha"):
        clone(found).set_params(error_score="raise").fit(X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_iter": None}, "budget"),
        ({"param_distributions": {"alpha": 1.0}}, "alpha"),
        ({"param_distributions": {"alhpa": [1, 2]}}, "alhpa"),
        ({"scoring": ["r2", "max_error_typo"]}, "max_error_typo"),
        ({"scoring": ["r2", "explained_variance"]}, "refit"),
        ({"error_score": "ignore"}, "error_score"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        search(Ridge(), RIDGE).set_params(**options).fit(X, Y)


@parametrize_with_checks(
    [
        search(LogisticRegression(), {"C": [0.5, 1.0]}, n_iter=2, cv=2),
        search(Ridge(), {"alpha": [0.1, 1.0]}, n_iter=2, cv=2),
    ]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test scores")
@pytest.mark.parametrize("error_score", [np.nan, -7.0])
def test_several_metrics_behave_as_in_a_randomized_search(error_score):
    X, y = make_regression(300, 5, noise=1, random_state=0)
    scoring = {"score": "neg_max_error", "r2": "r2", "log": "neg_mean_squared_log_error"}
    options = {"scoring": scoring, "refit": "r2", "error_score": error_score, "cv": 3}
    ours = search(Ridge(), {"alpha": [1.0, 1e5]}, **options).fit(X, y)
    theirs = RandomizedSearchCV(Ridge(), {"alpha": [1.0, 1e5]}, n_iter=2, **options).fit(X, y)
    assert (ours.best_params_, ours.multimetric_) == (theirs.best_params_, True)
    assert (ours.best_score_, ours.score(X, y)) == pytest.approx(
        (theirs.best_score_, theirs.score(X, y))
    )
    assert ours.scorer_["r2"](ours, X, y) == pytest.approx(ours.score(X, y))
    for key in (f"mean_test_{name}" for name in scoring):
        expected = pytest.approx(theirs.cv_results_[key][theirs.best_index_], nan_ok=True)
        assert ours.cv_results_[key][ours.best_index_] == expected


def test_metadata_is_routed_through_a_search_inside_cross_validate():
    params = {
        "sample_weight": np.random.default_rng(0).exponential(size=600),
        "groups": np.arange(600) % 7,
    }
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        options = {"cv": GroupKFold(3), "scoring": scorer}
        ours, theirs = (
            cross_validate(each, X, Y, params=params, cv=2, return_estimator=True)
            for each in (
                search(model, {"C": [0.1]}, **options),
                GridSearchCV(model, {"C": [0.1]}, **options),
            )
        )
    assert ours["test_score"] == pytest.approx(theirs["test_score"])
    assert ours["estimator"][0].best_score_ == pytest.approx(theirs["estimator"][0].best_score_)


def test_a_sparse_target():
    y, model = (
        sparse.csr_array(np.column_stack([Y, 1 - Y])),
        OneVsRestClassifier(LogisticRegression()),
    )
    ours = search(model, {"estimator__C": [0.1]}).fit(X, y)
    theirs = GridSearchCV(model, {"estimator__C": [0.1]}, cv=3).fit(X, y)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


def test_discrete_values_stay_as_given_and_two_numbers_in_a_tuple_are_queried():
    alphas = rv_discrete(values=([0.1, 0.5], [0.5, 0.5]))
    with pytest.warns(UserWarning, match="two values .* not as a range"):
        found = search(Ridge(), {"alpha": alphas, "tol": (0.001, 0.1)}).fit(X, Y)
    assert set(found.cv_results_["param_alpha"]) == {0.1, 0.5, Ridge().alpha}


def test_the_result_shows_values_in_place_of_quantiles():
    found = search(Ridge(), RIDGE).fit(X, Y)
    assert list(found.result_.trials.param_alpha) == list(found.cv_results_["param_alpha"])
    assert f"alpha={found.best_params_['alpha']:.4g}" in repr(found.result_)
    ax = plots.plot_gain(found.result_, "alpha")
    assert (ax.get_xlabel(), ax.get_xscale()) == ("alpha", "log")
    assert ax.get_xlim()[1] > 1e3


class Hungry(Ridge):
    """Weak penalties are the best, and run out of memory on many rows."""

    def fit(self, X, y):
        if self.alpha < 1 and len(X) > 300:
            raise MemoryError
        return super().fit(X, y)


def test_where_the_best_region_fails_on_many_rows_the_best_that_works_is_found():
    X, y = make_regression(900, 5, noise=1, random_state=0)
    with pytest.warns(FitFailedWarning, match="MemoryError"):
        found = search(Hungry(), RIDGE, n_iter=12, refit=False).fit(X, y)
    assert 1 <= found.best_params_["alpha"] < 100


def test_each_of_several_metrics_gets_the_weights():
    def total_weight(estimator, X, y, sample_weight=None):
        return sample_weight.sum()

    scoring = {"accuracy": "accuracy", "weight": total_weight}
    found = search(LogisticRegression(), {"C": [0.1]}, scoring=scoring, refit="accuracy")
    results = found.fit(X, Y, sample_weight=np.full(600, 2.0)).cv_results_
    assert set(results["mean_test_weight"]) == {400}
